//! The generators make valid cases, the same ones each time, at every size that is promised.

use std::collections::BTreeSet;

use bitexact_api::Case;
use rayon::prelude::*;

use super::{classes, op};
use crate::cases::{Cases, LARGE, SUCCESSIVE};
use crate::catalogue;
use crate::judge::{Verdict, judge};
use crate::op::{Effort, Level, Op};
use crate::ops;

fn valid_cases(op: &'static dyn Op) -> Vec<Case> {
    let trials =
        Cases::of_catalogue(op).small_trials(0).map(|(_, trial)| trial).collect::<Vec<_>>();
    trials.into_iter().filter(|trial| !trial.is_refusal()).map(|trial| trial.case).collect()
}

#[test]
fn the_oracle_passes_every_small_trial_and_none_is_void() {
    let short = ops::all().par_iter().flat_map_iter(|&op| {
        let mut short = Vec::new();
        for class in classes(op).into_iter().filter(|class| class.name != LARGE) {
            let mut made = 0;
            for index in 0..class.count(Level::Quick) {
                let Some(trial) = class.trial(op.name(), 7, index).unwrap() else { continue };
                let verdict = judge(op, &trial, &mut |case| op.oracle(case));
                let is_fully_judged =
                    matches!(verdict, Verdict::Passed(tally) if tally.unjudged == 0);
                assert!(is_fully_judged, "{} {} {index}: {verdict:?}", op.name(), class.name);
                made += 1;
            }
            // Inside the widest offer nothing is left out, but a change to a case may not show.
            let is_whole = made == class.count(Level::Quick) || class.name == SUCCESSIVE;
            // No one offer holds the vectors of every format, nor a format that is invalid.
            let is_described =
                ["quant.", "gguf."].iter().any(|family| op.name().starts_with(family));
            let is_open =
                made > 0 && class.name == "invalid" || is_described && class.name == "golden";
            let count = class.count(Level::Quick);
            let problem = || format!("{} {}: {made} of {count}", op.name(), class.name);
            short.extend((!is_whole && !is_open).then(problem));
        }
        short
    });
    assert_eq!(short.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_ends_of_every_sweep_are_valid() {
    for &op in ops::all() {
        for class in classes(op).iter().filter(|class| class.effort == Effort::Sweep) {
            for part in [0, class.count(Level::Exhaustive) - 1] {
                let trial = class.trial(op.name(), 0, part).unwrap().unwrap();
                assert!(op.oracle(&trial.case).is_ok(), "{} {} {part}", op.name(), class.name);
            }
        }
    }
}

#[test]
fn a_narrowing_sweep_covers_all_32_bits() {
    let op = op("cast.f32_to_f16");
    let sweep = classes(op).into_iter().find(|class| class.name == "exhaustive").unwrap();
    let part = |index| sweep.trial(op.name(), 0, index).unwrap().unwrap().case.inputs["x"].clone();
    let (parts, second) = (sweep.count(Level::Exhaustive), part(1));
    assert_eq!(parts * second.len(), 1 << 32);
    assert!((0..second.len()).all(|index| second.bits(index) == (second.len() + index) as u64));
    assert_eq!(part(parts - 1).bits(second.len() - 1), 0xFFFF_FFFF);
}

#[test]
fn names_are_unique_and_every_op_has_vectors_and_faults() {
    for &op in ops::all() {
        let (classes, variants) = (classes(op), catalogue::variants(op));
        assert_eq!(
            BTreeSet::from_iter(classes.iter().map(|class| &class.name)).len(),
            classes.len(),
            "{}",
            op.name()
        );
        assert_eq!(
            BTreeSet::from_iter(variants.iter().map(|variant| &variant.id)).len(),
            variants.len(),
            "{}",
            op.name()
        );
        assert!(
            classes.iter().any(|class| class.name == "golden" && class.count(Level::Quick) > 0),
            "{}",
            op.name()
        );
        assert!(variants.iter().any(|variant| variant.is_fault()), "{}", op.name());
    }
}

#[test]
fn a_seed_fixes_the_cases() {
    let op = op("lens.mean");
    let first = |seed| classes(op)[0].trial(op.name(), seed, 0).unwrap().unwrap().case;
    assert_eq!(first(1), first(1));
    assert_ne!(first(1), first(2));
}

#[track_caller]
fn assert_crosses(
    cases: &[Case],
    from: usize,
    top: usize,
    extent: impl Fn(&Case) -> Option<usize>,
) {
    let seen: BTreeSet<usize> = cases.iter().filter_map(extent).collect();
    let wanted =
        (0..=top.ilog2()).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let missing: Vec<usize> = wanted.filter(|size| *size >= from && !seen.contains(size)).collect();
    assert!(missing.is_empty(), "{} never has the sizes {missing:?}", cases[0].op);
}

fn extent(input: &'static str, dimension: usize) -> impl Fn(&Case) -> Option<usize> {
    move |case| case.inputs[input].shape().get(dimension).copied()
}

#[test]
fn element_counts_cross_every_power_of_two() {
    let counted = [
        ("cast.f32_to_f16", "x"),
        ("cast.f32_to_bf16", "x"),
        ("cast.f16_to_f32", "x"),
        ("cast.bf16_to_f32", "x"),
        ("cast.f16_error", "x"),
        ("lens.mean", "sum"),
        ("table.rows", "ids"),
        ("table.rows", "table"),
        ("patch.scatter", "weights"),
        ("patch.scatter", "bits"),
        ("state.codes", "values"),
        ("b93.encode_uint", "values"),
        ("b93.pack_f32", "values"),
        ("b93.quantize", "values"),
        ("b93.dequantize", "codes"),
    ];
    counted.par_iter().for_each(|&(name, input)| {
        assert_crosses(&valid_cases(op(name)), 0, 1 << 17, extent(input, 0))
    });
}

#[test]
fn widths_and_group_sizes_cross_every_power_of_two() {
    assert_crosses(&valid_cases(op("table.rows")), 0, 256, extent("table", 1));
    let cases = valid_cases(op("b93.quantize"));
    assert_crosses(&cases, 0, 256, extent("values", 1));
    assert_crosses(&cases, 1, 256, |case| case.attrs.int("group_size", 0..=usize::MAX).ok());
}

#[test]
fn each_layout_of_the_scan_crosses_every_axis() {
    let all = valid_cases(op("state.scan"));
    for layout in ["16_64_48", "8_80_40", "24_48_56", "32_32_64"] {
        let cases: Vec<Case> =
            all.iter().filter(|case| case.attrs.text("layout") == Ok(layout)).cloned().collect();
        assert_crosses(&cases, 0, 4, extent("x", 0));
        assert_crosses(&cases, 1, 128, extent("x", 1));
        assert_crosses(&cases, 0, 64, extent("x", 3));
        assert_crosses(&cases, 1, 4, extent("table", 0));
        assert_crosses(&cases, 1, 16, |case| {
            Some(extent("x", 2)(case)? / extent("table", 0)(case)?)
        });
    }
}

#[test]
fn no_oracle_panics_on_a_missing_or_misshapen_input() {
    ops::all().par_iter().for_each(|&op| {
        let case = classes(op)[0].trial(op.name(), 0, 0).unwrap().unwrap().case;
        for (name, tensor) in case.inputs.iter() {
            let mut missing = case.clone();
            missing.inputs.remove(name);
            let is_optional = op.name().starts_with("file.");
            assert!(
                op.oracle(&missing).is_err() || is_optional,
                "{} runs without {name}",
                op.name()
            );
            for shape in [&[][..], &[0], &[1], &[0, 0], &[1, 1, 1, 1]] {
                let zeros = vec![0; tensor.dtype().byte_len(shape).unwrap()];
                let _ = op.oracle(&case.clone().with_input(
                    name,
                    bitexact_api::Tensor::from_bytes(tensor.dtype(), shape, &zeros).unwrap(),
                ));
            }
        }
    });
}
