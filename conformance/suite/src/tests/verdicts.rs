//! Whatever a backend declines, and however a run is split up, a pass has compared something.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bitexact_api::{BackendError, Case, Offer, Tensors};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Fake, op};
use crate::expect::Expectations;
use crate::identify::identify;
use crate::op::variant::with_output;
use crate::report::{Report, ReportFolder};
use crate::run::{Candidate, Options};
use crate::selection::Shard;

const OP: &str = "state.pack_nibbles";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Answers,
    Declines,
    Errs,
    IsWrong,
}

/// What a backend does with invalid cases, empty ones, short ones and the others.
#[derive(Clone, Copy, Debug)]
struct Conduct([Act; 4]);

/// What a backend has really done, counted by itself.
#[derive(Default)]
struct Deeds {
    elements_given: AtomicU64,
    declines: AtomicU64,
    misdeeds: AtomicU64,
}

fn backend(conduct: Conduct, deeds: &Arc<Deeds>) -> Fake {
    let deeds = Arc::clone(deeds);
    let mut fake = Fake::new(OP, move |case: &Case| {
        let right = op(OP).oracle(case);
        let len = right.as_ref().map_or(0, |outputs| outputs["packed"].len());
        let group =
            if right.is_err() { 0 } else { 1 + usize::from(len > 0) + usize::from(len > 40) };
        let count = |counter: &AtomicU64, amount: usize| {
            _ = counter.fetch_add(amount as u64, Ordering::Relaxed)
        };
        match conduct.0[group] {
            Act::Answers => count(&deeds.elements_given, len),
            Act::Declines => {
                count(&deeds.declines, 1);
                return Err(BackendError::Unsupported(format!("group {group}")));
            }
            Act::Errs => {
                count(&deeds.misdeeds, 1);
                return Err(BackendError::Error("no".to_owned()));
            }
            Act::IsWrong => {
                count(&deeds.misdeeds, 1);
                count(&deeds.elements_given, len);
                return if len == 0 {
                    Ok(Tensors::new())
                } else {
                    with_output(op(OP), case, "packed", |bytes, _| bytes[0] ^= 0x88)
                };
            }
        }
        right
    });
    fake.info.validates = true;
    fake.offering([Offer::new(OP).with_max("elements", 256)])
}

fn conduct() -> impl Strategy<Value = Conduct> {
    let act = || prop_oneof![4 => Just(Act::Answers), 5 => Just(Act::Declines), 1 => Just(Act::Errs), 1 => Just(Act::IsWrong)];
    [act(), act(), act(), act()].prop_map(Conduct)
}

/// Runs a backend, and requires the verdict that its own deeds call for.
fn checked_run(conduct: Conduct, options: &Options) -> Report {
    let deeds = Arc::default();
    let report = backend(conduct, &deeds).report_with(options);
    let [given, declines, misdeeds] = [&deeds.elements_given, &deeds.declines, &deeds.misdeeds]
        .map(|count| count.load(Ordering::Relaxed));
    let (code, text) = (report.exit_code(), report.to_terminal());
    assert_eq!(report.passed, code == 0);
    if code == 0 {
        assert!(given > 0 && report.cells().all(|(_, op)| op.has_compared()), "{text}");
    }
    if misdeeds == 0 {
        let is_short = options.strict && report.summary.skipped > 0;
        let is_stale = !report.unexpected_passes().is_empty();
        assert_eq!(
            code,
            if is_stale {
                1
            } else if given == 0 || is_short {
                2
            } else {
                0
            },
            "{text}"
        );
    }
    // A shard's search for a case that is answered may meet more than it reports.
    if options.shard.is_none_or(|shard| shard.count == 1) {
        assert_eq!(report.complete, declines == 0 && (given > 0 || code == 1), "{text}");
        assert!(misdeeds == 0 || code == 1 || !options.expectations.entries.is_empty(), "{text}");
    }
    report
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_verdict_follows_from_what_was_compared(
        conduct in conduct(),
        count in 1..=9usize,
        strict: bool,
        expects_all in proptest::bool::weighted(0.3),
    ) {
        let list = if expects_all { "[[expect]]\nop = '*'\nreason = 'known'" } else { "" };
        let options = Options { strict, expectations: Expectations::parse(list).unwrap(), ..Options::default() };
        let whole = checked_run(conduct, &options);

        let folder = tempfile::tempdir().unwrap();
        let mut paths = Vec::new();
        for index in 1..=count {
            let shard = checked_run(conduct, &Options { shard: Some(Shard { index, count }), ..options.clone() });
            paths.push(folder.path().join(index.to_string()));
            ReportFolder::claim(&paths[index - 1], false).unwrap().write(&shard).unwrap();
        }
        let merge = |paths: &[_]| Report::merge(paths, &folder.path().join("all"), true, false).unwrap();
        let merged = merge(&paths);
        prop_assert_eq!((merged.exit_code(), merged.complete, merged.summary), (whole.exit_code(), whole.complete, whole.summary));
        if count > 1 {
            prop_assert_ne!(merge(&paths[1..]).exit_code(), 0);
        }

        let fake = backend(conduct, &Arc::default());
        let identified = identify(&Candidate::new("fake", move || Ok(fake.clone())), &[]);
        let is_right = conduct.0[1..].iter().all(|act| matches!(act, Act::Answers | Act::Declines));
        let passes = identified.is_ok_and(|found| found.exit_code() == 0);
        prop_assert_eq!(passes, is_right && conduct.0[2..].contains(&Act::Answers));
    }
}
