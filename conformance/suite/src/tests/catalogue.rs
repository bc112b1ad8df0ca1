//! The catalogue's faults are caught and named, and no other mistake is given one of their names.

use std::collections::BTreeMap;

use bitexact_api::{Case, Tensor, Tensors, f16};
use rayon::prelude::*;

use super::{Fake, op, variant};
use crate::cases::Cases;
use crate::diagnose::{Suspect, name_fault};
use crate::judge::{Verdict, judge};
use crate::mutants::mutation_score;
use crate::op::variant::{edited, with_output};
use crate::op::{Op, Variant};
use crate::ops::select_ops;
use crate::tool::CastDiagnosis;
use crate::{catalogue, ops};

/// The faults and legal variants of each family of ops. A variant that goes missing must be noticed.
#[test]
fn the_catalogue_has_all_of_its_variants() {
    let mut counts: BTreeMap<&str, [usize; 2]> = BTreeMap::new();
    for &op in ops::all() {
        let family = counts.entry(op.name().split('.').next().unwrap()).or_default();
        for variant in catalogue::variants(op) {
            family[usize::from(!variant.is_fault())] += 1;
        }
    }
    let row = |(family, [faults, legal]): (&str, [usize; 2])| {
        format!("{family}: {faults} faults, {legal} legal\n")
    };
    insta::assert_snapshot!(counts.into_iter().map(row).collect::<String>());
}

fn assert_full_score(globs: &[&str], seeds: u64) {
    let globs: Vec<String> = globs.iter().map(|&glob| glob.to_owned()).collect();
    let score = mutation_score(&globs, 1000, seeds, false).unwrap();
    let variants = select_ops(&globs).unwrap().into_iter().flat_map(catalogue::variants);
    assert_eq!(score.total, variants.filter(Variant::is_fault).count());
    assert!(score.passed(), "{}", score.to_terminal());
}

#[test]
fn quick_catches_every_fault_of_a_cast_with_no_false_alarm() {
    assert_full_score(&["cast.f32_to_bf16"], 1);
}

#[test]
#[ignore = "takes minutes; `cargo xtask test` runs it"]
fn quick_catches_every_fault_on_two_seeds_with_no_false_alarm() {
    assert_full_score(&[], 2);
}

/// The name that diagnosis gives to a kernel with this fault, from its first failure.
fn diagnosis_of(cases: &Cases, fault: &Variant) -> Option<String> {
    let op = cases.op();
    let kernel = &mut |case: &Case| fault.run(op, case);
    let trials = cases.small_trials(0).map(|(_, trial)| trial).chain(cases.large_trials(0));
    let mut trials = trials.filter(|trial| {
        (fault.validates || !trial.is_refusal()) && !fault.is_idle(op, &trial.case)
    });
    let failed = trials.find_map(|trial| {
        if let Verdict::Failed(failed) = judge(op, &trial, kernel) { Some(failed) } else { None }
    })?;
    let suspect = Suspect { cases, validates: fault.validates, seed: 0 };
    name_fault(suspect, &[&failed], kernel).map(|named| named.id)
}

/// The faults of size are the same code for every op, and each needs the large cases, so they are
/// named only on the ops in `with_sizes`.
fn assert_each_fault_is_named(ops: &[&'static dyn Op], with_sizes: &[&str]) {
    let mut misnamed = Vec::new();
    for &op in ops {
        let cases = Cases::of_catalogue(op).keeping_trials();
        let mut faults = catalogue::variants(op);
        let has_sizes = with_sizes.contains(&op.name());
        faults.retain(|fault| fault.is_fault() && (has_sizes || !fault.depends_on_shape()));
        misnamed.par_extend(faults.par_iter().with_max_len(1).filter_map(|fault| {
            let named = diagnosis_of(&cases, fault);
            (named.as_ref() != fault.recognisable.then_some(&fault.id))
                .then(|| format!("{} {} is named {named:?}", op.name(), fault.id))
        }));
    }
    assert_eq!(misnamed, [""; 0]);
}

#[test]
fn each_fault_of_a_cast_is_named() {
    assert_each_fault_is_named(&[op("cast.f32_to_bf16"), op("cast.f16_to_f32")], &[]);
}

#[test]
#[ignore = "takes minutes; `cargo xtask test` runs it"]
fn each_fault_of_every_op_is_named() {
    assert_each_fault_is_named(ops::all(), &["cast.bf16_to_f32", "mx.dequantize"]);
}

#[test]
fn failures_read_well() {
    for (name, id) in [
        ("cast.f32_to_bf16", "ties-away"),
        ("state.codes", "floor-of-z-plus-half"),
        ("state.scan", "heads-tiled"),
    ] {
        insta::assert_snapshot!(
            id,
            Fake::of_variant(op(name), variant(op(name), id)).failure_text()
        );
    }
}

#[track_caller]
fn assert_only_described(fake: Fake, remark: &str) {
    let text = fake.failure_text();
    assert!(text.contains(&format!("Pattern: {remark}")) && !text.contains("The kernel"), "{text}");
}

/// The oracle with the lowest bit flipped in each element that `is_wrong` picks by index and count.
fn flipping(
    name: &'static str,
    output: &'static str,
    is_wrong: fn(&Case, usize, usize) -> bool,
) -> Fake {
    Fake::new(name, move |case| {
        with_output(op(name), case, output, |bytes, width| {
            let count = bytes.len() / width;
            bytes
                .chunks_mut(width)
                .enumerate()
                .for_each(|(index, element)| element[0] ^= u8::from(is_wrong(case, index, count)));
        })
    })
}

#[test]
fn unknown_faults_are_described_and_not_named() {
    assert_only_described(
        flipping("lens.mean", "mean", |_, index, count| index + 1 == count),
        "only the last element",
    );
    let is_subnormal = |case: &Case, index: usize, _| {
        case.input::<f16>("x").unwrap()[index].classify() == std::num::FpCategory::Subnormal
    };
    assert_only_described(flipping("cast.f16_to_f32", "y", is_subnormal), "only subnormals");
    assert_only_described(
        flipping("state.quantize", "s8", |_, index, _| index >= 32),
        "only with at least 33 rows",
    );
    assert_only_described(
        flipping("b93.encode_uint", "text", |case, _, _| case.attrs.int("digits", 7..=7).is_ok()),
        "only with digits=7",
    );
    let scan = op("state.scan");
    assert_only_described(
        Fake::of_variant(scan, variant(scan, "chunks-differ")),
        "only after a split",
    );
    let quantize = op("state.quantize");
    assert_only_described(Fake::of_variant(quantize, variant(quantize, "race")), "not repeatable");
}

#[test]
fn a_fault_that_explains_only_some_failures_is_not_named() {
    let cast = op("cast.f32_to_bf16");
    let (truncates, ties_away) = (variant(cast, "truncates"), variant(cast, "ties-away"));
    let text = Fake::new(cast.name(), move |case| {
        if case.inputs["x"].len() == 4097 { &ties_away } else { &truncates }.run(cast, case)
    })
    .failure_text();
    assert!(!text.contains("The kernel"), "{text}");
}

#[test]
fn a_scan_fault_is_named_under_other_legal_arithmetic_but_a_near_miss_is_not() {
    let scan = op("state.scan");
    let with_a = |change: fn(f32) -> f32| {
        let legal = variant(scan, "exp2");
        let kernel = move |case: &Case| {
            let a = case.vector::<f32>("A")?.iter().map(|&a| change(a)).collect();
            legal.run(scan, &case.clone().with_input("A", Tensor::vector(a)))
        };
        diagnosis_of(&Cases::of_catalogue(scan), &Variant::fault("outside", "", "", kernel))
    };
    assert_eq!(with_a(|_| 0.0).as_deref(), Some("no-decay"));
    assert_eq!(with_a(|a| f16::from_f32(a).to_f32()), None);
}

#[test]
fn a_saved_cast_is_diagnosed_only_when_one_fault_explains_it() {
    let cast = op("cast.f32_to_bf16");
    let source = Tensor::vector((1..2000).map(|step| step as f32 * 0.0137).collect());
    let named = |outputs: Tensors| {
        let mut diagnosis = CastDiagnosis::new(bitexact_api::Dtype::BF16).unwrap();
        diagnosis.observe(source.clone(), outputs["y"].clone());
        diagnosis.finish().map(|diagnosis| diagnosis.fault)
    };
    let case = Case::new(cast.name()).with_input("x", source.clone());
    let right = cast.oracle(&case).unwrap();
    assert_eq!(
        named(variant(cast, "bare-shift").run(cast, &case).unwrap()).as_deref(),
        Some("truncates")
    );
    assert_eq!(named(Tensors::one("y", edited(&right["y"], |bytes, _| bytes[20] ^= 1))), None);
    assert_eq!(named(right), None);
}
