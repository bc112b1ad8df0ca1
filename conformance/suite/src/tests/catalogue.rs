//! The catalogue's faults are caught and named, and no other mistake is given one of their names.

use bitexact_api::{Case, Tensor, Tensors, f16};
use rayon::prelude::*;

use super::{Fake, op, variant};
use crate::cases::Cases;
use crate::diagnose::{Suspect, name_fault};
use crate::judge::{Verdict, judge};
use crate::mutants::mutation_score;
use crate::op::variant::{edited, with_output};
use crate::op::{Op, Variant};
use crate::ops;
use crate::tool::CastDiagnosis;

#[test]
fn quick_catches_every_fault_with_no_false_alarm() {
    let score = mutation_score(&[], 1000, 1, false).unwrap();
    assert!(score.passed() && score.total >= 60, "{}", score.to_terminal());
}

/// The name that diagnosis gives to a kernel with this fault, from its first failure.
fn diagnosis_of(op: &'static dyn Op, fault: &Variant) -> Option<String> {
    let (cases, kernel) = (Cases::of_catalogue(op), &mut |case: &Case| fault.run(op, case));
    let trials = cases.small_trials(0).map(|(_, trial)| trial).chain(cases.large_trials(0));
    let mut trials = trials.filter(|trial| {
        (fault.validates || !trial.is_refusal()) && !fault.is_idle(op, &trial.case)
    });
    let failed = trials.find_map(|trial| {
        if let Verdict::Failed(failed) = judge(op, &trial, kernel) { Some(failed) } else { None }
    })?;
    let suspect = Suspect { cases: &cases, validates: fault.validates, seed: 0 };
    name_fault(suspect, &[&failed], kernel).map(|named| named.id)
}

fn assert_each_fault_is_named(ops: &[&'static dyn Op]) {
    let faults: Vec<_> = ops
        .iter()
        .flat_map(|&op| {
            op.variants().into_iter().filter(Variant::is_fault).map(move |fault| (op, fault))
        })
        .collect();
    let misnamed = faults.par_iter().with_max_len(1).filter_map(|(op, fault)| {
        let named = diagnosis_of(*op, fault);
        (named.as_ref() != fault.recognisable.then_some(&fault.id))
            .then(|| format!("{} {} is named {named:?}", op.name(), fault.id))
    });
    assert_eq!(misnamed.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn each_fault_of_a_cast_is_named() {
    assert_each_fault_is_named(&[op("cast.f32_to_bf16"), op("cast.f16_to_f32")]);
}

#[test]
#[ignore = "takes minutes; `cargo xtask test` runs it"]
fn each_fault_of_every_op_is_named() {
    assert_each_fault_is_named(ops::all());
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
        diagnosis_of(scan, &Variant::fault("outside", "", "", kernel))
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
