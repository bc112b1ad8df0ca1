//! What the benchmarks say about backends whose times and faults are known.

use std::time::Duration;

use bitexact_api::{Backend, BackendError, Case, Info, Tensor, Tensors, bf16};
use bitexact_suite::tool::{
    BenchOptions, BenchResults, BenchSession, Candidate, Options, OracleBackend, Outcome, Speed,
};

const OP: &str = "cast.f32_to_bf16";
/// The bytes that a cast of 256 × 256 values reads and writes.
const BYTES: usize = 256 * 256 * (4 + 2);

/// Gives the oracle's answers and claims a fixed time.
#[derive(Clone, Copy)]
struct Scripted {
    name: &'static str,
    micros: u64,
    device_copy_micros: Option<u64>,
    emulated: bool,
    /// Whether it is wrong on the few values that the suite aims at, but not on ordinary weights.
    flushes_subnormals: bool,
    /// The number of timed calls that it gets right.
    right_calls: usize,
}

const RIGHT: Scripted = Scripted {
    name: "mine",
    micros: 100,
    device_copy_micros: None,
    emulated: false,
    flushes_subnormals: false,
    right_calls: usize::MAX,
};

impl Backend for Scripted {
    fn info(&self) -> Info {
        let mut info = Info::new(self.name, [OP]);
        info.emulated = self.emulated;
        info
    }

    fn run(&mut self, case: &Case) -> Result<Tensors, BackendError> {
        let x = case.input::<f32>("x")?;
        let flush = |&x: &f32| if self.flushes_subnormals && x.is_subnormal() { 0.0 } else { x };
        OracleBackend
            .run(&case.clone().with_input("x", Tensor::new(x.shape, x.iter().map(flush).collect())))
    }

    fn run_timed(&mut self, case: &Case) -> Result<(Tensors, Duration), BackendError> {
        let mut outputs = self.run(case)?;
        match self.right_calls.checked_sub(1) {
            Some(left) => self.right_calls = left,
            None => {
                let mut y = outputs["y"].values::<bf16>().unwrap().to_vec();
                y[60_000] = bf16::MAX;
                outputs.insert("y", Tensor::new(&[256, 256], y));
            }
        }
        Ok((outputs, Duration::from_micros(self.micros)))
    }

    fn time_device_copy(&mut self, bytes: usize) -> Option<Result<Duration, BackendError>> {
        // One byte only asks whether there is a device.
        assert!(bytes == 1 || 2 * bytes == BYTES, "a copy reads and writes each byte");
        self.device_copy_micros.map(|micros| Ok(Duration::from_micros(micros)))
    }
}

fn session(backends: &[Scripted], workload: &str) -> BenchSession {
    let candidate = |&backend: &Scripted| Candidate::new(backend.name, move || Ok(backend));
    let candidates: Vec<Candidate> = backends.iter().map(candidate).collect();
    let suite = Options { ops: vec![OP.to_owned()], ..Options::default() };
    let options = BenchOptions {
        workloads: vec![workload.to_owned()],
        time: Duration::ZERO,
        ..BenchOptions::default()
    };
    BenchSession::open(&candidates, &suite, options).unwrap()
}

fn bench(backends: &[Scripted]) -> (BenchResults, u8) {
    let report = session(backends, "256x256").run().unwrap();
    (report.benchmarks.clone().unwrap(), report.exit_code())
}

fn outcome<'a>(results: &'a BenchResults, backend: &str) -> &'a Outcome {
    &results.measurements.iter().find(|entry| entry.backend == backend).unwrap().outcome
}

fn speed<'a>(results: &'a BenchResults, backend: &str) -> &'a Speed {
    results.timed().find(|(entry, _)| entry.backend == backend).unwrap().1
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-9, "{found} is not {expected}");
}

#[test]
fn figures_follow_from_the_backends_own_times() {
    let torch = Scripted { name: "torch", micros: 400, ..RIGHT };
    let device = Scripted { name: "device", micros: 8, device_copy_micros: Some(6), ..RIGHT };
    let (results, exit_code) = bench(&[RIGHT, torch, device]);
    assert_eq!(exit_code, 0);
    let (mine, device) = (speed(&results, "mine"), speed(&results, "device"));
    assert_close(mine.gb_per_s, BYTES as f64 / 100e-6 / 1e9);
    assert_close(mine.speedups["torch"], 4.0);
    assert_close(device.speedups["torch"], 50.0);
    assert_close(device.copy_share, 0.75);
    assert!(device.on_device && !mine.on_device);
    let row =
        "| cast.f32\\_to\\_bf16 | 256x256 | device | 8.00 µs | 49.2 | ±0% | 50.0 | 75% (device) |";
    assert!(results.to_markdown().contains(row), "{}", results.to_markdown());
}

#[test]
fn a_workload_of_a_gigabyte_is_only_for_a_device() {
    let device = Scripted { name: "device", device_copy_micros: Some(6), ..RIGHT };
    let BenchSession { benchmarks, entrants, .. } = session(&[RIGHT, device], "*1GB");
    let takers = entrants.iter().filter(|entrant| entrant.offers(&benchmarks[0]));
    assert_eq!(Vec::from_iter(takers.map(|entrant| &entrant.name)), ["device"]);
}

#[test]
fn a_wrong_backend_gets_no_number_and_is_no_baseline() {
    let wrong = [
        (Scripted { flushes_subnormals: true, ..RIGHT }, "of the quick level"),
        (Scripted { right_calls: 0, ..RIGHT }, "1 of 65536 output elements is wrong"),
        (Scripted { right_calls: 2, ..RIGHT }, "1 of 65536 output elements is wrong"),
    ];
    for (backend, expected) in wrong {
        let (results, exit_code) = bench(&[Scripted { name: "torch", ..backend }, RIGHT]);
        let found = outcome(&results, "torch");
        assert!(
            matches!(found, Outcome::Failed { reason } if reason.contains(expected)),
            "{found:?}"
        );
        assert!(speed(&results, "mine").speedups.is_empty());
        assert_eq!(exit_code, 1);
    }
}

#[test]
fn an_emulator_and_a_time_of_zero_get_no_number() {
    let untimed = [
        (Scripted { emulated: true, ..RIGHT }, "it is emulated"),
        (Scripted { micros: 0, ..RIGHT }, "it reports a time of zero"),
    ];
    for (backend, reason) in untimed {
        let (results, exit_code) = bench(&[backend]);
        assert_eq!(outcome(&results, "mine"), &Outcome::NotTimed { reason: reason.to_owned() });
        assert_eq!(exit_code, 2);
    }
}

#[test]
fn a_backends_name_stays_text() {
    let name = "a|b\u{1b}[2J<i>";
    let (results, _) =
        bench(&[Scripted { name, ..RIGHT }, Scripted { name, right_calls: 0, ..RIGHT }]);
    let (terminal, markdown) = (results.to_terminal(), results.to_markdown());
    assert!(
        terminal.contains("a|b\\u{1b}[2J<i> (2) on") && !terminal.contains('\u{1b}'),
        "{terminal}"
    );
    assert!(!markdown.contains("a|b") && !markdown.contains("<i>"), "{markdown}");
}
