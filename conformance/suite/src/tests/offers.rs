//! Cases are generated inside an offer, with the power that they have outside one.

use std::sync::{Arc, Mutex};

use bitexact_api::{BackendError, Case, Dtype, Offer, Tensor};
use rayon::prelude::*;
use serde_json::json;

use super::{Fake, SMALL, op, variant};
use crate::cases::Cases;
use crate::judge::{Verdict, judge};
use crate::offer::Offered;
use crate::op::variant::{edited, with_output};
use crate::op::{Form, Op, Trial, Variant};
use crate::ops;

const QUANTISERS: [&str; 6] =
    ["fp8.encode", "gguf.quantize", "mx.quantize", "b93.quantize", "state.codes", "state.quantize"];

fn small_trials(op: &'static dyn Op, offer: &Offer, seed: u64) -> Vec<Trial> {
    let cases = Cases::new(Offered::new(op, std::slice::from_ref(offer)).unwrap());
    let trials = cases.small_trials(seed).filter(|(class, _)| class != "golden");
    trials.map(|(_, trial)| trial).filter(|trial| !trial.is_refusal()).collect()
}

fn is_caught(op: &dyn Op, fault: &Variant, trials: &[Trial]) -> bool {
    let fails =
        |trial| matches!(judge(op, trial, &mut |case| fault.run(op, case)), Verdict::Failed(_));
    trials.iter().any(fails)
}

/// The requests that a right kernel with these offers is sent, in a run that must be complete.
fn requests(name: &'static str, offers: Vec<Offer>, classes: &[&str]) -> Vec<Case> {
    let sent: Arc<Mutex<Vec<Case>>> = Arc::default();
    let log = Arc::clone(&sent);
    let mut fake = Fake::new(name, move |case| {
        log.lock().unwrap().push(case.clone());
        op(name).oracle(case)
    });
    fake.info.validates = true;
    let report = fake.offering(offers).report_on(classes);
    assert!(
        report.passed && report.complete && report.summary.skipped == 0,
        "{name}: {}",
        report.to_terminal()
    );
    sent.lock().unwrap().clone()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    let wide = Case::new("").with_input("x", tensor.clone()).with_widened("x");
    wide.input::<f32>("x").unwrap().to_vec()
}

#[test]
fn a_kernel_is_sent_only_what_it_offers_and_as_much_as_one_that_takes_all() {
    let offer = Offer::new("mx.quantize")
        .with_attr("element", ["e4m3"])
        .with_attr("scale_rule", ["rceil"])
        .with_attr("ties", ["even"])
        .with_dtypes([Dtype::BF16])
        .with_ranks([2])
        .with_multiple("columns", 128)
        .with_min("rows", 2)
        .with_max("elements", 1 << 17)
        .without(["nan", "infinity", "subnormal", "negative-zero"]);
    let sent = requests("mx.quantize", vec![offer], &["*"]);
    for case in &sent {
        assert_eq!(
            case.attrs.to_string(),
            r#"{"element":"e4m3","scale_rule":"rceil","ties":"even"}"#
        );
        let input = &case.inputs["values"];
        let &[rows, columns] = input.shape() else { panic!("{case:?}") };
        assert!(
            input.dtype() == Dtype::BF16
                && rows >= 2
                && columns % 128 == 0
                && rows * columns <= 1 << 17
        );
        assert!(
            values(input).iter().all(|value| value.is_normal() || value.to_bits() == 0),
            "{case:?}"
        );
    }
    let all = requests("mx.quantize", Vec::new(), &SMALL);
    assert!(sent.len() * 10 > all.len() * 6, "{} of {}", sent.len(), all.len());
}

/// Limits on each axis that an op has, which few of its own cases meet.
fn awkward(op: &dyn Op) -> Offer {
    let offer = Offer::new(op.name()).without(["nan", "infinity", "subnormal", "negative-zero"]);
    match op.signature().form {
        Form::Axes(["elements"]) => offer.with_max("elements", 4000),
        Form::Axes(axes) => {
            offer.with_multiple(axes[2], 2).with_multiple(axes[3], 8).with_max(axes[1], 5)
        }
        Form::Rank(1) => offer.with_multiple("elements", 96).with_max("elements", 20_000),
        Form::Rank(_) => {
            offer.with_multiple("columns", 96).with_min("rows", 3).with_max("elements", 20_000)
        }
        Form::Rows(_) => {
            offer.with_ranks([3]).with_multiple("rows", 6).with_max("elements", 20_000)
        }
        Form::Tensor => offer
            .with_ranks([2, 4])
            .with_multiple("columns", 96)
            .with_multiple("rows", 2)
            .with_max("elements", 20_000),
    }
}

#[test]
fn every_op_has_cases_inside_awkward_limits_and_a_right_kernel_passes_them() {
    ops::all().par_iter().with_max_len(1).for_each(|&op| {
        let classes: &[&str] = if op.name().starts_with("file.") { &SMALL } else { &["*"] };
        let sent = requests(op.name(), vec![awkward(op)], classes);
        let offered = Offered::new(op, &[awkward(op)]).unwrap();
        assert!(sent.iter().all(|case| offered.may_be_sent(case)), "{}", op.name());
        assert!(sent.len() >= 20, "{}: {}", op.name(), sent.len());
    });
}

#[test]
fn a_class_of_every_value_keeps_them_all_under_a_maximum() {
    let offer = Offer::new("cast.f16_to_f32")
        .with_ranks([2])
        .with_multiple("columns", 128)
        .with_max("elements", 3000);
    let mut seen = vec![false; 1 << 16];
    for case in requests("cast.f16_to_f32", vec![offer], &SMALL) {
        let x = &case.inputs["x"];
        (0..x.len()).for_each(|index| seen[x.bits(index) as usize] = true);
    }
    assert!(seen.iter().all(|&is_seen| is_seen));
}

#[test]
fn ties_are_found_in_the_offered_dtype() {
    for name in QUANTISERS {
        for dtype in [Dtype::BF16, Dtype::F16] {
            let offer = Offer::new(name).with_dtypes([dtype]);
            let trials = small_trials(op(name), &offer, 0);
            let main = op(name).signature().main_input();
            assert!(trials.iter().all(|trial| trial.case.inputs[main].dtype() == dtype));
            let mut of_ties = op(name).variants();
            of_ties.retain(|fault| fault.is_fault() && fault.id.starts_with("ties-"));
            if of_ties.is_empty() {
                // This op's tie rules are dialects.
                let (attr, other) =
                    if name == "mx.quantize" { ("ties", "away") } else { ("dialect", "neon") };
                of_ties.push(Variant::around_oracle("dialect", "", "", move |op, case| {
                    op.oracle(&case.clone().with_attr(attr, other)).or_else(|_| op.oracle(case))
                }));
            }
            for fault in of_ties {
                assert!(is_caught(op(name), &fault, &trials), "{name} {dtype} {}", fault.id);
            }
        }
    }
}

/// A kernel that offers one setting sees only that setting's cases, so they must be enough. What a
/// setting can catch at all is judged from the cases of all settings, which are made in other ways.
#[test]
#[ignore = "takes a minute; `cargo xtask test` runs it"]
fn no_setting_catches_a_fault_by_luck() {
    let names = [
        "fp8.encode",
        "fp8.decode",
        "gguf.quantize",
        "gguf.dequantize",
        "mx.quantize",
        "mx.dequantize",
    ];
    names.par_iter().with_max_len(1).for_each(|name| {
        let op = op(name);
        let plain = Offer::new(name);
        let is_small =
            |trial: &Trial| trial.case.inputs.iter().all(|(_, input)| input.len() < 8192);
        let of_all: Vec<Trial> =
            (3..5).flat_map(|seed| small_trials(op, &plain, seed)).filter(is_small).collect();
        let mut faults = op.variants();
        faults
            .retain(|fault| fault.is_fault() && !fault.validates && is_caught(op, fault, &of_all));
        assert!(faults.len() >= 4, "{name}");
        for setting in Offered::usual(op).unwrap().settings() {
            let offer = setting
                .iter()
                .fold(plain.clone(), |offer, (name, value)| offer.with_attr(name, [value.clone()]));
            let witnesses: Vec<Trial> =
                of_all.iter().filter(|trial| trial.case.attrs == setting).cloned().collect();
            let cases = Cases::new(Offered::new(op, &[offer]).unwrap());
            let catchable: Vec<&Variant> =
                faults.iter().filter(|fault| is_caught(op, fault, &witnesses)).collect();
            for seed in [1, 2] {
                let mut left = catchable.clone();
                let mut trials = cases
                    .small_trials(seed)
                    .filter(|(class, trial)| class != "golden" && !trial.is_refusal());
                while let Some(fault) = left.first() {
                    let Some((_, trial)) = trials.next() else {
                        panic!("{name} {} {setting}", fault.id)
                    };
                    left.retain(|fault| !is_caught(op, fault, std::slice::from_ref(&trial)));
                }
            }
        }
    });
}

/// A cast that reads subnormals as zero, flushes subnormal results, and loses the sign of zero.
fn flushing_cast(also: Option<&'static str>) -> Fake {
    let cast = op("cast.f32_to_f16");
    Fake::new(cast.name(), move |case| {
        let flushed = edited(&case.inputs["x"], |bytes, _| {
            let values = bytes.as_chunks_mut().0.iter_mut();
            values
                .filter(|value| f32::from_le_bytes(**value).abs() < 6.103_515_6e-5)
                .for_each(|value| *value = [0; 4]);
        });
        let case = case.clone().with_input("x", flushed);
        also.map_or_else(|| cast.oracle(&case), |id| variant(cast, id).run(cast, &case))
    })
}

#[test]
fn without_leaves_only_its_own_points_unjudged() {
    let without =
        |values: &[&'static str]| [Offer::new("cast.f32_to_f16").without(values.iter().copied())];
    let both = ["subnormal", "negative-zero"];
    assert_eq!(flushing_cast(None).report().exit_code(), 1);
    assert_eq!(flushing_cast(None).offering(without(&both[..1])).report().exit_code(), 1);
    assert_eq!(flushing_cast(None).offering(without(&both[1..])).report().exit_code(), 1);
    let report = flushing_cast(None).offering(without(&both)).report();
    assert!(report.passed && report.complete, "{}", report.to_terminal());
    assert!(
        report
            .to_terminal()
            .contains("limits: cast.f32_to_f16 on fake: without subnormal, negative-zero")
    );
    let text = flushing_cast(Some("ties-away")).offering(without(&both)).failure_text();
    assert!(text.contains("fault = \"ties-away\""), "{text}");
}

#[test]
fn many_limits_take_one_line_and_the_page_has_each() {
    let cast = "cast.f32_to_f16";
    let offers = (2..=10).map(|step| Offer::new(cast).with_multiple("columns", step));
    let report = Fake::oracle(cast).offering(offers).report_on(&["ties"]);
    let text = report.to_terminal();
    assert!(text.contains("limits: fake: in 9 offers") && !text.contains("multiple"), "{text}");

    let parent = tempfile::tempdir().unwrap();
    let folder = crate::report::ReportFolder::claim(&parent.path().join("report"), false).unwrap();
    folder.write(&report).unwrap();
    let page = std::fs::read_to_string(folder.page()).unwrap();
    assert!(page.contains("limits: columns a multiple of 10"));
}

#[test]
fn a_failure_shrinks_inside_the_offer() {
    let offer = Offer::new("cast.f32_to_bf16")
        .with_ranks([2])
        .with_multiple("columns", 96)
        .with_min("rows", 2);
    let cast = op("cast.f32_to_bf16");
    let fake = Fake::new(cast.name(), move |case| {
        assert!(
            matches!(*case.inputs["x"].shape(), [rows, columns] if rows > 1 && columns % 96 == 0)
        );
        with_output(cast, case, "y", |bytes, _| bytes[0] ^= 1)
    });
    let report = fake.offering([offer]).op_report();
    assert_eq!(report.main_failure().unwrap().1.inputs[0].shape, [2, 96]);
    assert_eq!(
        report
            .distinct_failures()
            .iter()
            .filter(|(_, each)| each.message.contains("panicked"))
            .count(),
        0
    );
}

#[test]
fn declining_inside_an_offer_is_a_skip() {
    let declines_q4 = |case: &Case| match case.attrs.text("type") {
        Ok("q4_0") => Err(BackendError::Unsupported("later".to_owned())),
        _ => op("gguf.dequantize").oracle(case),
    };
    let fake = Fake::new("gguf.dequantize", declines_q4);
    let offer = Offer::new("gguf.dequantize").with_attr("type", ["q8_0", "q4_0"]);
    assert!(fake.clone().report().complete);
    let report = fake.offering([offer]).report();
    assert!(report.passed && !report.complete && report.summary.skipped > 0);
}

#[test]
fn a_new_value_or_dtype_goes_only_to_a_backend_that_offers_it() {
    let is_new = |case: &Case| {
        case.attrs.text("overflow") == Ok("saturate-finite")
            || matches!(case.inputs["x"].dtype(), Dtype::BF16 | Dtype::F16)
    };
    let of_e5m2 = || Offer::new("fp8.encode").with_attr("format", ["e5m2"]);
    assert!(!requests("fp8.encode", vec![of_e5m2()], &SMALL).iter().any(is_new));
    let sent =
        requests("fp8.encode", vec![of_e5m2().with_attr("overflow", ["saturate-finite"])], &SMALL);
    assert!(sent.iter().all(is_new));

    // AMD's rule: a finite value saturates, and an infinity does not.
    let x = Tensor::vector(vec![1e9, f32::NEG_INFINITY]);
    let case = sent[0].clone().with_input("x", x);
    assert_eq!(op("fp8.encode").oracle(&case).unwrap()["y"].bytes(), [0x7B, 0xFC]);
}

#[test]
fn a_bad_offer_says_what_is_wrong() {
    let mx = |field: &str, value| json!({"op": "mx.quantize", field: value});
    let offers = [
        json!("mx.quantize"),
        json!({"op": "mx.quantise"}),
        json!({"op": "fp8.encode"}),
        mx("limit", json!({})),
        mx("attrs", json!({"elements": ["e4m3"]})),
        mx("attrs", json!({"element": ["e4m3fn"]})),
        mx("attrs", json!({"element": "e4m3"})),
        mx("attrs", json!({"element": []})),
        mx("dtypes", json!(["bf16"])),
        mx("limits", json!({"multiples": {}})),
        mx("limits", json!({"multiple": {"cols": 128}})),
        mx("limits", json!({"multiple": {"columns": 0}})),
        mx("limits", json!({"min": {"rows": 9}, "max": {"rows": 8}})),
        mx("limits", json!({"min": {"rows": 9, "columns": 64}, "max": {"elements": 100}})),
        mx("limits", json!({"without": ["subnormals"]})),
    ];
    let problem = |offer| {
        let report = Fake::oracle("mx.quantize").offering([Offer::from_json(offer)]).report();
        assert_eq!((report.exit_code(), report.problems.len()), (2, 1), "{:?}", report.problems);
        report.problems[0].clone() + "\n"
    };
    insta::assert_snapshot!(offers.map(problem).concat());
}
