//! Timing several backends and a copy on one workload, in turns.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use bitexact_api::{Backend, BackendError, Tensors, cache};

use super::conditions::settle_heap;
use super::sampling::{HostCopy, ROUNDS, Samples};
use super::{BenchOptions, Entrant, Outcome, Prepared, Speed, Timing};

/// A backend's times so far.
struct Progress {
    /// The workload, judged as this backend's offer asks.
    prepared: Prepared,
    kernel: Samples,
    device_copy: Samples,
    /// The last outputs that were judged right.
    accepted: Option<Tensors>,
}

impl Progress {
    /// Judges a first call, and warms the backend up.
    fn start(prepared: Prepared, backend: &mut dyn Backend) -> Result<Self, Outcome> {
        let (outputs, _) = prepared.time(backend)?;
        let (kernel, device_copy) = Default::default();
        let mut progress = Self { prepared, kernel, device_copy, accepted: None };
        progress.accept(Some(outputs))?;
        settle_heap(|| progress.prepared.time(backend).map(drop))?;
        Ok(progress)
    }

    /// The turn's last outputs are judged, so a backend that goes wrong once warm gets no number.
    fn take_turn(&mut self, backend: &mut dyn Backend, budget: Duration) -> Result<(), Outcome> {
        let (prepared, mut last) = (&self.prepared, None);
        self.kernel.take_turn(budget, || {
            // Freed first, so that every backend can reuse its last output's memory.
            last = None;
            prepared.time(backend).map(|(outputs, time)| {
                last = Some(outputs);
                time
            })
        })?;
        let half = prepared.bytes() / 2;
        self.accept(last)?;
        if backend.time_device_copy(half).is_some() {
            let failed = |error| match error {
                BackendError::Unsupported(reason) => Outcome::NotTimed { reason },
                _ => Outcome::Failed { reason: format!("a copy on its device failed: {error}") },
            };
            self.device_copy
                .take_turn(budget, || backend.time_device_copy(half).unwrap_or(Ok(Duration::ZERO)))
                .map_err(failed)?;
        }
        Ok(())
    }

    fn accept(&mut self, outputs: Option<Tensors>) -> Result<(), Outcome> {
        if let Some(outputs) = outputs.filter(|outputs| Some(outputs) != self.accepted.as_ref()) {
            self.prepared.judge(&outputs)?;
            self.accepted = Some(outputs);
        }
        Ok(())
    }

    fn speed(&self, bytes: usize, host_copy_gb_per_s: f64) -> Result<Speed, Outcome> {
        let no_time = || Outcome::NotTimed { reason: "it reports a time of zero".to_owned() };
        let time = Timing::of(&self.kernel.times).ok_or_else(no_time)?;
        let on_device = !self.device_copy.times.is_empty();
        let copy_gb_per_s = match on_device {
            true => Timing::of(&self.device_copy.times).ok_or_else(no_time)?.gb_per_s(bytes),
            false => host_copy_gb_per_s,
        };
        let (gb_per_s, speedups) = (time.gb_per_s(bytes), BTreeMap::new());
        Ok(Speed {
            time,
            gb_per_s,
            gop_per_s: self.prepared.operations().map(|count| count as f64 / time.median / 1e9),
            speedups,
            copy_gb_per_s,
            copy_share: gb_per_s / copy_gb_per_s,
            on_device,
        })
    }
}

/// The outcome of each entrant, in order.
pub(super) fn measure(
    prepared: &Prepared,
    entrants: &mut [&mut Entrant],
    options: &BenchOptions,
) -> Vec<Outcome> {
    let start = |entrant: &mut &mut Entrant| {
        Progress::start(prepared.as_offered_by(&entrant.backend.info())?, entrant.backend.as_mut())
    };
    // The copy's buffers come first, or they would take the memory that the backends have freed.
    let mut host = HostCopy::new(prepared.bytes() / 2);
    let mut states: Vec<Result<Progress, Outcome>> = entrants.iter_mut().map(start).collect();

    let mut copy = |threads| {
        if cache::starts_cold(prepared.case()) {
            cache::evict();
        }
        Ok::<_, Infallible>(host.time(threads))
    };
    // One thread copies small buffers faster, and several large ones. The better of them counts.
    let mut copies = [1, options.threads].map(|threads| (threads, Samples::default()));
    for _ in 0..ROUNDS {
        for (threads, samples) in &mut copies {
            let Ok(()) = samples.take_turn(options.time / 2, || copy(*threads));
        }
        for (entrant, state) in entrants.iter_mut().zip(&mut states) {
            if let Ok(progress) = state
                && let Err(outcome) = progress.take_turn(entrant.backend.as_mut(), options.time)
            {
                *state = Err(outcome);
            }
        }
    }
    let copies = copies.iter().filter_map(|(_, samples)| Timing::of(&samples.times));
    let host_copy =
        copies.map(|time| time.gb_per_s(prepared.bytes())).fold(f64::MIN_POSITIVE, f64::max);

    let speeds: Vec<_> =
        states.into_iter().map(|state| state?.speed(prepared.bytes(), host_copy)).collect();
    let baselines: BTreeMap<String, f64> = (entrants.iter().zip(&speeds))
        .filter(|(entrant, _)| options.is_baseline(&entrant.name))
        .filter_map(|(entrant, speed)| {
            Some((entrant.name.clone(), speed.as_ref().ok()?.time.median))
        })
        .collect();
    let compared = |speed: Speed| {
        let speedups =
            baselines.iter().map(|(name, time)| (name.clone(), time / speed.time.median));
        Outcome::Timed(Speed { speedups: speedups.collect(), ..speed })
    };
    speeds.into_iter().map(|speed| speed.map_or_else(|outcome| outcome, compared)).collect()
}
