//! The ops' workloads, and the check of a backend's answer to one.

use std::time::Duration;

use bitexact_api::{Attrs, Backend, BackendError, Case, Info, Tensors};
use serde_json::Value;

use super::Outcome;
use crate::error::Error;
use crate::judge::{self, Verdict};
use crate::offer::{self, Offered};
use crate::op::{Draw, Op, PRECISION, Trial, Workload};
use crate::ops;
use crate::ops::op_names;
use crate::run::call;

/// The most settings of a backend's own that get workloads.
const OWN_SETTINGS: usize = 4;

/// The attributes with another declaration of precision, or with none.
fn declaring(attrs: &Attrs, precision: Option<&Value>) -> Attrs {
    let mut changed = Attrs::default();
    let others = attrs.iter().filter(|(name, _)| *name != PRECISION);
    for (name, value) in others.chain(precision.map(|value| (PRECISION, value))) {
        changed.set(name, value.clone());
    }
    changed
}

/// One workload of one op. Its data is made by [`Benchmark::prepare`], because it may be large.
pub struct Benchmark {
    pub(super) op: &'static dyn Op,
    workload: Workload,
    is_for_devices: bool,
}

impl Benchmark {
    pub(super) fn of(op: &'static dyn Op) -> impl Iterator<Item = Self> {
        let for_all = op.workloads().into_iter().map(|workload| (workload, false));
        (for_all.chain(op.device_workload().map(|workload| (workload, true))))
            .map(move |(workload, is_for_devices)| Self { op, workload, is_for_devices })
    }

    /// Whether it moves about 1 GB, and so is only for backends on a device.
    pub fn is_for_devices(&self) -> bool {
        self.is_for_devices
    }

    /// The op's name.
    pub fn op(&self) -> &'static str {
        self.op.name()
    }

    /// The workload's name, such as `2048x2048`.
    pub fn name(&self) -> &str {
        &self.workload.name
    }

    /// Whether it is for every backend, or this one offers its attributes.
    pub(super) fn is_meant_for(&self, info: &Info) -> bool {
        let Some(setting) = &self.workload.setting else { return true };
        let offers = offer::of_backend(info).unwrap_or_default();
        let own = offers.iter().find(|offered| offered.op.name() == self.op());
        let settings = own.map(Offered::settings).unwrap_or_default();
        settings.iter().any(|own| declaring(own, None) == declaring(setting, None))
    }

    /// Workloads in a backend's own settings, for each op on which it takes none of the usual ones.
    pub(super) fn fitted_to(info: &Info) -> Vec<Self> {
        let mut benchmarks = Vec::new();
        for offered in offer::of_backend(info).unwrap_or_default() {
            let op = offered.op;
            if !Self::of(op).any(|usual| usual.is_meant_for(info)) {
                let settings = offered.settings().into_iter().take(OWN_SETTINGS);
                let scopes = settings.map(|setting| offered.scopes_of(&setting).remove(0));
                let workloads = scopes.flat_map(|scope| op.workloads_for(&scope));
                let benchmark = |workload| Self { op, workload, is_for_devices: false };
                benchmarks.extend(workloads.map(benchmark));
            }
        }
        benchmarks
    }

    /// Makes the case, which is the same in every run, and the oracle's answer.
    pub fn prepare(&self) -> Result<Prepared, Error> {
        let label = format!("{} {}", self.op(), self.name());
        let mut trial = (self.workload.make)(&mut Draw::seeded(&label));
        let refused = |reason| Error(format!("the oracle refuses the workload {label}: {reason}"));
        let expected = trial.expected(self.op).clone().map_err(refused)?;
        let contract = self.op.contract_of_call(&trial.case);
        trial.contract = contract
            .ok_or_else(|| Error(format!("one call on the workload {label} cannot be judged")))?;
        Ok(Prepared { op: self.op, trial, expected })
    }
}

/// A workload's data.
pub struct Prepared {
    op: &'static dyn Op,
    trial: Trial,
    expected: Tensors,
}

impl Prepared {
    /// The case to time.
    pub fn case(&self) -> &Case {
        &self.trial.case
    }

    /// The bytes that the op has to read and write.
    pub fn bytes(&self) -> usize {
        self.op.traffic(self.case(), &self.expected)
    }

    pub(super) fn operations(&self) -> Option<u64> {
        self.op.operations(self.case())
    }

    /// One timed call whose outputs are then judged.
    pub fn check(&self, backend: &mut dyn Backend) -> Result<(), Outcome> {
        let offered = self.as_offered_by(&backend.info())?;
        offered.judge(&offered.time(backend)?.0)
    }

    /// The same data, judged as a backend's offer asks, unless it lies outside that.
    pub(super) fn as_offered_by(&self, info: &Info) -> Result<Self, Outcome> {
        let offers = offer::of_backend(info).map_err(|reason| Outcome::NotTimed { reason })?;
        let own = offers.iter().find(|offered| offered.op.name() == self.op.name());
        let as_declared = |offered: &Offered| {
            offered.settings().iter().find_map(|setting| {
                let mut case = self.case().clone();
                case.attrs = declaring(&case.attrs, setting.get(PRECISION));
                let is_other = case.attrs != self.case().attrs;
                is_other.then(|| offered.admitted(self.trial.with_case(case)))?
            })
        };
        let trial =
            own.and_then(|own| own.admitted(self.trial.clone()).or_else(|| as_declared(own)));
        let reason = "the workload is outside its offer".to_owned();
        Ok(Self {
            trial: trial.ok_or(Outcome::NotTimed { reason })?,
            expected: self.expected.clone(),
            ..*self
        })
    }

    pub(super) fn time(&self, backend: &mut dyn Backend) -> Result<(Tensors, Duration), Outcome> {
        let mut timed = Timed { backend, time: Duration::ZERO };
        let outputs = call(&mut timed, self.case())
            .map_err(|error| outcome_of(judge::declined(&self.trial, error)))?;
        Ok((outputs, timed.time))
    }

    pub(super) fn judge(&self, got: &Tensors) -> Result<(), Outcome> {
        match judge::judge(self.op, &self.trial, &mut |_| Ok(got.clone())) {
            Verdict::Passed(_) => Ok(()),
            other => Err(outcome_of(other)),
        }
    }
}

/// Remembers the time of each call, so that timed calls survive a panic like any other.
struct Timed<'a> {
    backend: &'a mut dyn Backend,
    time: Duration,
}

impl Backend for Timed<'_> {
    fn info(&self) -> Info {
        self.backend.info()
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let (outputs, time) = self.backend.run_timed(case)?;
        self.time = time;
        Ok(outputs)
    }
}

fn outcome_of(verdict: Verdict) -> Outcome {
    match verdict {
        Verdict::Failed(failed) => Outcome::Failed { reason: failed.mismatch.message },
        Verdict::Unsupported(reason) | Verdict::Void(reason) => Outcome::NotTimed { reason },
        Verdict::Passed(_) => unreachable!("a pass is timed"),
    }
}

/// The oracle, so that it can be timed and asked like a backend. It is never a candidate in a run.
#[derive(Clone, Copy, Debug)]
pub struct OracleBackend;

impl Backend for OracleBackend {
    fn info(&self) -> Info {
        Info::new("oracle", op_names()).validating()
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        ops::named(&case.op).ok_or_else(|| BackendError::unknown_op(case))?.oracle(case)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A workload that spells an attribute otherwise than offers do would be timed on nobody.
    #[test]
    fn the_built_in_offers_take_the_workloads_of_described_formats() {
        let names = ["quant.quantize", "quant.dequantize", "quant.repack"];
        let info = Info::new("built in", names).with_offers(bitexact_api::quant::broad_offers());
        for offered in offer::of_backend(&info).unwrap() {
            // The first is square and the last a real layer. The others differ only in format.
            let workloads = offered.op.workloads();
            for workload in [&workloads[0], &workloads[workloads.len() - 1]] {
                let trial = (workload.make)(&mut Draw::seeded("offers"));
                let label = format!("{} {}", offered.op.name(), workload.name);
                assert!(offered.admitted(trial).is_some(), "{label}");
            }
        }
    }
}
