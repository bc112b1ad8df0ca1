//! How well two mistakes at once are named, for every op whose faults are replaced stages.

use std::collections::BTreeSet;

use bitexact_api::{Case, Offer};
use rayon::prelude::*;

use super::op;
use crate::cases::Cases;
use crate::diagnose::{Suspect, mistakes};
use crate::judge::{Failed, Verdict};
use crate::offer::Offered;
use crate::op::{Kernel, Op, Variant};

/// One pair in this many is tried. All of them take about eight minutes.
const STRIDE: usize = 5;

/// The pairs by what was said of them.
#[derive(Debug, Default, PartialEq)]
struct Score {
    /// Both were named, and nothing else.
    named: usize,
    /// One was. The other may not show beside it.
    half_named: usize,
    unnamed: usize,
    /// The pairs for which a fault was named that the kernel does not have.
    wrongly_named: Vec<String>,
}

/// The first failure of each class.
fn failures(cases: &Cases, kernel: &mut Kernel<'_>) -> Vec<Failed> {
    let mut classes = BTreeSet::new();
    let mut failures = Vec::new();
    let aimed = cases.small_trials(0).take_while(|(class, _)| !class.ends_with("sizes"));
    for (class, trial) in aimed {
        if classes.contains(&class) {
            continue;
        }
        if let Verdict::Failed(failed) = cases.judge(&class, &trial, kernel) {
            failures.push(*failed);
            classes.insert(class);
        }
    }
    failures
}

/// Scores one in `stride` of the pairs of faults that each fail inside the offer. With `dialect`,
/// the kernel follows that one.
fn score(op: &'static dyn Op, offer: Offer, dialect: Option<&str>, stride: usize) -> Score {
    let offer = offer.with_max("elements", 4096);
    let cases = || Cases::new(Offered::new(op, std::slice::from_ref(&offer)).unwrap());
    let answer = |fault: &Variant, case: &Case| {
        let own = dialect.iter().fold(case.clone(), |case, &name| case.with_attr("dialect", name));
        fault.run(op, &own)
    };
    let mut faults = op.variants();
    faults.retain(|fault| op.combined(fault, fault).is_some());
    faults.retain(|fault| !failures(&cases(), &mut |case| answer(fault, case)).is_empty());
    let pairs = faults
        .iter()
        .enumerate()
        .flat_map(|(at, first)| faults[at + 1..].iter().map(move |second| [first, second]));
    let pairs = Vec::from_iter(pairs.step_by(stride));
    let named = pairs.par_iter().map(|&[first, second]| {
        let both = op.combined(first, second).unwrap();
        let kernel = &mut |case: &Case| answer(&both, case);
        let cases = cases();
        let failures = failures(&cases, kernel);
        let suspect = Suspect { cases: &cases, validates: false, seed: 0 };
        let named = mistakes(suspect, &Vec::from_iter(&failures), &[], kernel);
        BTreeSet::from_iter(named.into_iter().flatten().map(|fault| fault.id))
    });
    let mut score = Score::default();
    for ([first, second], named) in pairs.iter().zip(named.collect::<Vec<_>>()) {
        match named.len() {
            _ if named.iter().any(|id| *id != first.id && *id != second.id) => {
                score.wrongly_named.push(format!("{} + {} as {named:?}", first.id, second.id));
            }
            0 => score.unnamed += 1,
            1 => score.half_named += 1,
            _ => score.named += 1,
        }
    }
    score
}

fn scores(stride: usize) {
    let offer = |op: &str, attrs: &[(&str, &str)]| {
        attrs.iter().fold(Offer::new(op), |offer, &(name, value)| offer.with_attr(name, [value]))
    };
    let quantize =
        |format, dialect| offer("quant.quantize", &[("format", format), ("dialect", dialect)]);
    let inferred = |format| offer("quant.quantize", &[("format", format)]);
    let subjects = [
        (quantize("int8_1x128", "guarded"), None),
        (quantize("nvfp4_swizzled", "modelopt"), None),
        (quantize("awq4_1x32", "awq"), None),
        (inferred("fp8_1x128"), Some("deepgemm")),
        (offer("quant.dequantize", &[("format", "nvfp4")]), None),
        (
            offer("mx.quantize", &[("element", "e4m3"), ("scale_rule", "floor"), ("ties", "even")]),
            None,
        ),
        (offer("gguf.quantize", &[("type", "q8_0"), ("dialect", "reference")]), None),
        (offer("b93.quantize", &[]).with_attr("digits", [1]).with_attr("group_size", [32]), None),
        (
            offer("state.quantize", &[("layout", bitexact_oracle::state::Layout::ALL[0].name())]),
            None,
        ),
    ];
    let mut total = Score::default();
    for (offer, dialect) in subjects {
        let score =
            score(op(offer.as_json()["op"].as_str().unwrap()), offer.clone(), dialect, stride);
        println!("{}: {score:?}", offer.as_json());
        total.named += score.named;
        total.half_named += score.half_named;
        total.unnamed += score.unnamed;
        total.wrongly_named.extend(score.wrongly_named);
    }
    println!("{total:?}");
    assert_eq!(total.wrongly_named, [""; 0]);
    assert!(total.named > 2 * (total.half_named + total.unnamed), "{total:?}");
}

#[test]
#[ignore = "takes a minute; `cargo xtask test` runs it"]
fn most_pairs_of_faults_are_named_and_none_wrongly() {
    scores(STRIDE);
}
