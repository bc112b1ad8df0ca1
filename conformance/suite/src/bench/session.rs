//! A benchmark run: check each backend, then time those that are right.

use std::time::Duration;

use bitexact_api::{Backend, Info};

use super::conditions::{memory_is_recycled, processor};
use super::measure::measure;
use super::{BenchResults, Benchmark, Measurement, Outcome, memory};
use crate::error::Error;
use crate::interrupt::is_interrupted;
use crate::op::Op;
use crate::ops::select_ops;
use crate::progress::Progress;
use crate::report::{BackendReport, OpReport, Report};
use crate::run::{Candidate, Options, Plan, run_plan};
use crate::selection::glob_matches;
use crate::text::counted;

/// The settings of the timing.
#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// Globs of workload names. None means every workload.
    pub workloads: Vec<String>,
    /// The host threads for each backend.
    pub threads: usize,
    /// About how long each backend runs each workload. A slow one is still called three times.
    pub time: Duration,
    /// The backends that the others are compared with. None means `torch` and `torch-cuda`.
    pub baselines: Vec<String>,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self {
            workloads: Vec::new(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            time: Duration::from_millis(200),
            baselines: Vec::new(),
        }
    }
}

impl BenchOptions {
    /// Refuses a selection that holds no benchmark, before any file is made.
    pub fn validate(&self, suite: &Options) -> Result<(), Error> {
        select(&suite.ops, &self.workloads).map(drop)
    }

    pub(super) fn is_baseline(&self, name: &str) -> bool {
        match self.baselines.as_slice() {
            [] => matches!(name, "torch" | "torch-cuda"),
            named => named.iter().any(|baseline| baseline == name),
        }
    }
}

/// An open backend, with what the suite found out about it.
pub struct Entrant {
    /// Its name in the results.
    pub name: String,
    /// The backend, which has been given its threads.
    pub backend: Box<dyn Backend>,
    info: Info,
    /// Whether it gets the workloads that are for devices.
    is_on_device: bool,
    /// `None` for an emulated backend, which is neither checked nor timed.
    checked: Option<BackendReport>,
}

impl Entrant {
    /// Whether it lists the benchmark's op, and any attribute values that have to be offered.
    pub fn offers(&self, benchmark: &Benchmark) -> bool {
        self.info.ops.iter().any(|op| op == benchmark.op())
            && benchmark.is_meant_for(&self.info)
            && (self.is_on_device || !benchmark.is_for_devices())
    }

    /// Why it may not be timed on the benchmark's op, if there is a reason.
    pub fn objection(&self, benchmark: &Benchmark) -> Option<Outcome> {
        let Some(checked) = &self.checked else {
            return Some(Outcome::NotTimed { reason: "it is emulated".to_owned() });
        };
        let counts = checked.op(benchmark.op()).map(|op| op.counts).unwrap_or_default();
        if counts.failed > 0 {
            let reason = format!(
                "it fails {} of the quick level; `bitexact run` shows how",
                counted(counts.failed, "case")
            );
            return Some(Outcome::Failed { reason });
        }
        if let Some(reason) = benchmark.is_for_devices().then(memory::shortage).flatten() {
            return Some(Outcome::NotTimed { reason });
        }
        let is_checked = checked.op(benchmark.op()).is_some_and(OpReport::has_compared);
        let reason = "it passes no case of the quick level that has any elements".to_owned();
        (counts.passed == 0 || !is_checked).then_some(Outcome::NotTimed { reason })
    }
}

/// Backends that have been through the quick level, and the benchmarks for them.
pub struct BenchSession {
    /// The selected workloads of the selected ops.
    pub benchmarks: Vec<Benchmark>,
    /// The backends that are available.
    pub entrants: Vec<Entrant>,
    options: BenchOptions,
    shows_progress: bool,
    report: Report,
}

impl BenchSession {
    /// Runs the suite on the selected ops, because ordinary weights alone would hide most faults.
    pub fn open(
        candidates: &[Candidate],
        suite: &Options,
        options: BenchOptions,
    ) -> Result<Self, Error> {
        let mut benchmarks = select(&suite.ops, &options.workloads)?;
        let opened: Vec<_> = candidates.iter().map(Candidate::open).collect();
        for own in opened.iter().flatten().flat_map(|backend| Benchmark::fitted_to(&backend.info()))
        {
            let globs = &options.workloads;
            let is_wanted =
                globs.is_empty() || globs.iter().any(|glob| glob_matches(glob, own.name()));
            let is_new =
                benchmarks.iter().all(|old| (old.op(), old.name()) != (own.op(), own.name()));
            let last_of_op = benchmarks.iter().rposition(|old| old.op() == own.op());
            if let Some(last) = last_of_op.filter(|_| is_wanted && is_new) {
                benchmarks.insert(last + 1, own);
            }
        }
        let is_emulated = |opened: &Result<Box<dyn Backend>, String>| {
            opened.as_ref().is_ok_and(|backend| backend.info().emulated)
        };
        let real: Vec<Candidate> = (candidates.iter().zip(&opened))
            .filter(|(_, opened)| !is_emulated(opened))
            .map(|(candidate, _)| candidate.clone())
            .collect();

        let mut timed_ops: Vec<&dyn Op> = benchmarks.iter().map(|benchmark| benchmark.op).collect();
        timed_ops.dedup_by_key(|op| op.name());
        let mut plan = Plan::new(suite)?;
        plan.ops = timed_ops;
        let report = run_plan(&real, &plan, suite, &mut |_| {});

        let (mut entrants, mut reports) = (Vec::new(), report.backends.iter());
        for opened in opened {
            let checked = if is_emulated(&opened) { None } else { reports.next().cloned() };
            if let Ok(mut backend) = opened {
                backend.set_threads(options.threads);
                let info = backend.info();
                let name = checked.as_ref().map_or(&info.name, |checked| &checked.name).clone();
                let is_on_device = benchmarks.iter().any(Benchmark::is_for_devices)
                    && backend.time_device_copy(1).is_some();
                entrants.push(Entrant { name, backend, info, is_on_device, checked });
            }
        }
        let names: Vec<&str> = entrants.iter().map(|entrant| entrant.name.as_str()).collect();
        if let Some(missing) = options.baselines.iter().find(|name| !names.contains(&name.as_str()))
        {
            return Err(Error(format!(
                "baseline: expected one of {}, found {missing:?}",
                names.join(", ")
            )));
        }
        Ok(Self { benchmarks, entrants, options, shows_progress: suite.shows_progress, report })
    }

    /// Times everything. The report holds the results of the check too.
    pub fn run(mut self) -> Result<Report, Error> {
        let progress = Progress::new(self.shows_progress, self.benchmarks.len());
        let mut measurements = Vec::new();
        for benchmark in self.benchmarks.iter().take_while(|_| !is_interrupted()) {
            progress.describe(&format!("timing {} {}", benchmark.op(), benchmark.name()));
            let found = run_benchmark(benchmark, &mut self.entrants, &self.options)?;
            // An interruption kills external backends, which is no fault of theirs.
            measurements.extend(found.into_iter().filter(|_| !is_interrupted()));
            progress.advance(1);
        }
        let device = |entrant: &Entrant| Some((entrant.name.clone(), entrant.info.device.clone()?));
        let results = BenchResults {
            processor: processor(),
            threads: self.options.threads,
            memory_recycled: memory_is_recycled(),
            debug_build: cfg!(debug_assertions),
            devices: self.entrants.iter().filter_map(device).collect(),
            measurements,
        };
        let mut report = self.report;
        if results.timed().next().is_none() {
            report.errors.push("nothing was timed".to_owned());
        }
        report.finished &= !is_interrupted();
        report.benchmarks = Some(results);
        report.settle();
        Ok(report)
    }
}

/// The selected workloads. Each glob must match one.
fn select(op_globs: &[String], globs: &[String]) -> Result<Vec<Benchmark>, Error> {
    let mut benchmarks: Vec<Benchmark> =
        select_ops(op_globs)?.into_iter().flat_map(Benchmark::of).collect();
    let mut names: Vec<&str> = benchmarks.iter().map(Benchmark::name).collect();
    if names.is_empty() {
        return Err(Error("none of the selected ops has a benchmark".to_owned()));
    }
    if let Some(glob) = globs.iter().find(|glob| !names.iter().any(|name| glob_matches(glob, name)))
    {
        names.sort_unstable();
        names.dedup();
        return Err(Error(format!(
            "no workload matches {glob:?}; the selected ops have {}",
            names.join(", ")
        )));
    }
    benchmarks.retain(|benchmark| {
        globs.is_empty() || globs.iter().any(|glob| glob_matches(glob, benchmark.name()))
    });
    Ok(benchmarks)
}

fn run_benchmark(
    benchmark: &Benchmark,
    entrants: &mut [Entrant],
    options: &BenchOptions,
) -> Result<Vec<Measurement>, Error> {
    let (mut admitted, mut outcomes, mut bytes) = (Vec::new(), Vec::new(), 0);
    for entrant in entrants.iter_mut().filter(|entrant| entrant.offers(benchmark)) {
        match entrant.objection(benchmark) {
            Some(outcome) => outcomes.push((entrant.name.clone(), outcome)),
            None => admitted.push(entrant),
        }
    }
    if !admitted.is_empty() {
        let prepared = benchmark.prepare()?;
        let measured = measure(&prepared, &mut admitted, options);
        outcomes.extend(admitted.iter().map(|entrant| entrant.name.clone()).zip(measured));
        bytes = prepared.bytes();
    }
    let (op, workload) = (benchmark.op(), benchmark.name());
    let entry = |(backend, outcome)| Measurement {
        op: op.to_owned(),
        workload: workload.to_owned(),
        backend,
        bytes,
        outcome,
    };
    Ok(outcomes.into_iter().map(entry).collect())
}
