//! Criterion benchmarks of every op's workloads, on the oracle and on each available backend.
//!
//! They are named `op/workload/backend`. The cases come from the suite, so a new op needs no edit here.

use std::env;
use std::time::Duration;

use anyhow::{Result, ensure};
use bitexact_backend_cuda::Cuda;
use bitexact_backend_half::Half;
use bitexact_backend_simd::SimdBackend;
use bitexact_suite::api::{Backend, Case};
use bitexact_suite::tool::{
    BenchOptions, BenchSession, Candidate, Expectations, Options, OracleBackend, Outcome,
    restart_for_timing,
};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};

/// Globs of op names, separated by spaces. Criterion's own filter comes too late to save making and
/// checking the data of the others.
const OPS: &str = "BITEXACT_BENCH_OPS";

fn candidates() -> Result<Vec<Candidate>> {
    let half = Expectations::parse(bitexact_backend_half::KNOWN_DEVIATIONS)?;
    let mut all = vec![
        Candidate::new("half", || Ok(Half)).with_known_failures(half),
        Candidate::new("simd", || Ok(SimdBackend::default())),
    ];
    #[cfg(feature = "torch")]
    {
        use bitexact_backend_torch::{KNOWN_DEVIATIONS, Torch};
        let known = Expectations::parse(KNOWN_DEVIATIONS)?;
        all.push(Candidate::new("torch", || Ok(Torch::cpu())).with_known_failures(known.clone()));
        all.push(Candidate::new("torch-cuda", Torch::cuda).with_known_failures(known));
    }
    all.push(Candidate::new("cuda", || Cuda::open().map_err(|reason| reason.to_string())));
    Ok(all)
}

/// Criterion is given the backend's own time, which leaves out transfers.
fn time(group: &mut BenchmarkGroup<WallTime>, name: &str, backend: &mut dyn Backend, case: &Case) {
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            (0..calls)
                .map(|_| backend.run_timed(case).expect("it has answered this before").1)
                .sum()
        });
    });
}

fn main() -> Result<()> {
    let options = BenchOptions::default();
    restart_for_timing(options.threads)?;
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .nresamples(10_000)
        .configure_from_args();

    // `cargo test` gives no `--bench`, and only wants to see that this runs.
    let fallback =
        if env::args().any(|argument| argument == "--bench") { "*" } else { "state.decode" };
    let ops = env::var(OPS).unwrap_or_else(|_| fallback.to_owned());
    let suite =
        Options { ops: ops.split_whitespace().map(str::to_owned).collect(), ..Options::default() };
    let mut session = BenchSession::open(&candidates()?, &suite, options)?;

    let mut failures = 0;
    // Criterion takes too many samples for a workload of 1 GB, and would take them of the oracle too.
    for benchmark in session.benchmarks.iter().filter(|benchmark| !benchmark.is_for_devices()) {
        let (prepared, name) =
            (benchmark.prepare()?, format!("{}/{}", benchmark.op(), benchmark.name()));
        let mut group = criterion.benchmark_group(&name);
        group
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::BytesDecimal(prepared.bytes() as u64));
        time(&mut group, "oracle", &mut OracleBackend, prepared.case());
        for entrant in session.entrants.iter_mut().filter(|entrant| entrant.offers(benchmark)) {
            let objection = entrant.objection(benchmark);
            match objection.or_else(|| prepared.check(entrant.backend.as_mut()).err()) {
                None => time(&mut group, &entrant.name, entrant.backend.as_mut(), prepared.case()),
                Some(outcome) => {
                    failures += usize::from(matches!(outcome, Outcome::Failed { .. }));
                    eprintln!(
                        "{name}/{} is not timed: {}",
                        entrant.name,
                        outcome.reason().unwrap_or_default()
                    );
                }
            }
        }
        group.finish();
    }
    criterion.final_summary();
    ensure!(failures == 0, "{failures} benchmarks gave wrong outputs");
    Ok(())
}
