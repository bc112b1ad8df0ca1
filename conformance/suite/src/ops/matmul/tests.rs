//! Exact classes are exact, declarations change the verdict, and failures say where they lie.

use bitexact_api::{Case, Dtype, Offer, Tensor, View};
use bitexact_oracle::gguf::Type;
use bitexact_oracle::matmul::Product;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::contracts::legal;
use super::matrix::widened;
use super::model::{Model, repeat_terms};
use super::setting::Setting;
use super::{Matmul, faults};
use crate::cases::Cases;
use crate::judge::{Failed, Verdict, judge};
use crate::offer::Offered;
use crate::op::{Answer, Draw, Limits, Op, Variant};
use crate::shrink::shrink;

fn offer(op: Matmul, attrs: &Value) -> Offer {
    let listed = attrs.as_object().unwrap().iter();
    let offer = listed
        .fold(Offer::new(op.name()), |offer, (name, value)| offer.with_attr(name, [value.clone()]));
    offer.with_dtypes([Dtype::from_name(attrs["dtype"].as_str().unwrap_or("F32")).unwrap()])
}

fn op_of(attrs: &Value) -> &'static Matmul {
    if attrs["type"].is_null() { &Matmul::Described } else { &Matmul::Gguf }
}

fn cases(attrs: &Value) -> Cases {
    let op = op_of(attrs);
    Cases::new(Offered::new(op, &[offer(*op, attrs)]).unwrap())
}

fn variant(op: Matmul, id: &str) -> Variant {
    op.variants().into_iter().find(|variant| variant.id == id).unwrap()
}

fn first_failure(cases: &Cases, kernel: impl Fn(&Case) -> Answer) -> Option<Failed> {
    let trials = cases.small_trials(0).filter(|(_, trial)| !trial.is_refusal());
    trials.into_iter().find_map(|(_, trial)| {
        match judge(cases.op(), &trial, &mut |case| kernel(case)) {
            Verdict::Failed(failed) => Some(*failed),
            _ => None,
        }
    })
}

fn passes(attrs: Value, id: &str) -> bool {
    let op = op_of(&attrs);
    let variant = variant(*op, id);
    first_failure(&cases(&attrs), |case| variant.run(op, case)).is_none()
}

#[test]
fn the_exact_classes_are_exact_in_every_format() {
    let mut all = Vec::from_iter(Type::ALL.iter().map(|stored| json!({"type": stored.name()})));
    let listed = Matmul::Described.settings(&Vec::new()).unwrap();
    let formats = listed.iter().map(|attrs| attrs.get("format").unwrap().clone());
    all.extend(
        formats
            .chain(["bf16".into()])
            .map(|format| json!({"format": format, "dtype": "BF16", "bias": true})),
    );
    for [format, x_format] in [
        ["fp8_128x128", "fp8_1x128"],
        ["fp8_tensor", "fp8_tensor"],
        ["int8_row", "int8_row"],
        ["int8_row", "uint8_tensor"],
        ["int8_128x128", "int8_1x128"],
        ["mxfp4", "mxfp8"],
        ["nvfp4", "nvfp4"],
    ] {
        all.push(json!({"format": format, "x_format": x_format, "dtype": "BF16", "bias": true}));
    }
    for precision in [json!({"sum_bits": 11}), json!({"requantize": [32]}), json!("tight")] {
        all.push(json!({"format": "awq4_1x32", "dtype": "F16", "precision": precision}));
    }
    let inexact: Vec<String> = (all.par_iter())
        .flat_map_iter(|attrs| {
            let classes =
                cases(attrs).classes().into_iter().filter(|class| class.name.starts_with("exact-"));
            let inexact = classes.filter(|class| {
                let mut trials = class.quick_trials(op_of(attrs).name(), 5).take(2);
                trials.any(|trial| legal(&trial.case).unwrap().iter().any(|legal| !legal.is_exact))
            });
            Vec::from_iter(inexact.map(|class| format!("{attrs} {}", class.name)))
        })
        .collect();
    assert_eq!(inexact, [""; 0]);
}

#[test]
fn each_rule_is_checked() {
    let is_exact = |x: &[f32], w: &[f32], precision: Value, bias: f32| {
        let case = Case::new("quant.matmul")
            .with_attr("format", "f32")
            .with_attr("shape", [1, w.len()])
            .with_attr("precision", precision)
            .with_attr("dtype", "BF16")
            .with_attr("bias", true)
            .with_input("x", Tensor::new(&[1, x.len()], x.to_vec()))
            .with_input("codes", Tensor::new(&[1, w.len()], w.to_vec()))
            .with_input("bias", Tensor::vector(vec![bitexact_api::bf16::from_f32(bias)]));
        legal(&case).unwrap()[0].is_exact
    };
    let usual = || json!("default");
    assert!(is_exact(&[255.0], &[1.0], usual(), 0.0));
    assert!(!is_exact(&[257.0], &[1.0], usual(), 0.0), "an operand of 9 bits");
    assert!(is_exact(&[257.0], &[1.0], json!("tight"), 0.0));
    assert!(is_exact(&[8_388_608.0, 1.0], &[1.0, 1.0], usual(), 0.0));
    assert!(!is_exact(&[16_777_216.0, 1.0], &[1.0, 1.0], usual(), 0.0), "the budget");
    assert!(!is_exact(&[2048.0, 1.0], &[1.0, 1.0], json!({"sum_bits": 11}), 0.0));
    assert!(is_exact(&[127.0, 3.0], &[1.0, 1.0], json!({"requantize": [32]}), 0.0));
    assert!(!is_exact(&[126.0, 3.0], &[1.0, 1.0], json!({"requantize": [32]}), 0.0), "no anchor");
    // 257 rounds to 256 first, and 257 to 256 again. At once it is 258.
    assert!(!is_exact(&[256.0, 1.0], &[1.0, 1.0], usual(), 1.0), "a late bias");
    assert!(is_exact(&[256.0, 1.0], &[1.0, 1.0], json!({"late_bias": false}), 1.0));
    assert!(!is_exact(&[0.0], &[1.0], usual(), 0.0), "an empty row");
}

#[test]
fn a_declaration_widens_or_narrows_what_passes() {
    let awq = |precision| json!({"format": "awq4_1x32", "dtype": "F16", "precision": precision});
    assert!(!passes(awq(json!("default")), "sums-in-f16"));
    assert!(passes(awq(json!({"sum_bits": 11})), "sums-in-f16"));
    assert!(!passes(awq(json!({"sum_bits": 11})), "sums-in-bf16"));
    assert!(passes(awq(json!({"requantize": [32]})), "q8-activations"));
    let fp8 =
        |precision| json!({"format": "fp8_row", "x_format": "fp8_row", "precision": precision});
    assert!(passes(fp8("default"), "hopper-fp8"));
    assert!(!passes(fp8("tight"), "hopper-fp8"));
}

#[test]
fn batch_invariance_is_judged_only_if_it_is_declared() {
    let [in_order, pairwise] = ["in-order", "pairwise"].map(|id| variant(Matmul::Described, id));
    let kernel = |case: &Case| {
        if case.inputs["x"].shape()[0] == 1 { &in_order } else { &pairwise }
            .run(&Matmul::Described, case)
    };
    let declaring =
        |flag| cases(&json!({"format": "int8_row", "precision": {"batch_invariant": flag}}));
    assert!(first_failure(&declaring(false), kernel).is_none());
    assert!(first_failure(&declaring(true), kernel).unwrap().mismatch.message.contains("alone"));
}

#[test]
fn a_view_may_be_summed_in_another_order() {
    let [in_order, pairwise] = ["in-order", "pairwise"].map(|id| variant(Matmul::Described, id));
    let mut kernel = |case: &Case| {
        if case.view.is_some() { &in_order } else { &pairwise }.run(&Matmul::Described, case)
    };
    let cases = cases(&json!({"format": "int8_row"}));
    for (_, mut trial) in cases.small_trials(0).filter(|(_, trial)| !trial.is_refusal()) {
        trial.case.view = Some(View::Strided);
        assert!(!matches!(judge(cases.op(), &trial, &mut kernel), Verdict::Failed(_)));
    }
}

#[test]
fn a_kernel_whose_order_varies_fails_only_the_law() {
    let orders = ["in-order", "pairwise"].map(|id| variant(Matmul::Described, id));
    let mut order = orders.iter().cycle();
    let mut kernel = |case: &Case| order.next().unwrap().run(&Matmul::Described, case);
    let cases = cases(&json!({"format": "int8_row"}));
    let mut failing = Vec::new();
    for (class, trial) in cases.small_trials(0).filter(|(_, trial)| !trial.is_refusal()) {
        if matches!(judge(cases.op(), &trial, &mut kernel), Verdict::Failed(_)) {
            failing.push(class);
        }
    }
    failing.dedup();
    assert_eq!(failing, ["law-rows-independent"]);
}

#[test]
fn a_row_that_depends_on_its_place_fails_the_law() {
    let [in_order, pairwise] = ["in-order", "pairwise"].map(|id| variant(Matmul::Described, id));
    let kernel = |case: &Case| {
        let (even, odd) =
            (in_order.run(&Matmul::Described, case)?, pairwise.run(&Matmul::Described, case)?);
        let (mut y, shape) = (widened(&even["y"]), even["y"].shape());
        y[..shape[1]].copy_from_slice(&widened(&odd["y"])[..shape[1]]);
        Ok(even.clone().with("y", Tensor::new(shape, y)))
    };
    let failed = first_failure(&cases(&json!({"format": "int8_row"})), kernel).unwrap();
    assert!(failed.mismatch.message.contains("in reverse order"), "{}", failed.mismatch.message);
}

#[test]
fn a_bad_declaration_names_its_field() {
    let error = |attrs: Value| {
        Offered::new(&Matmul::Described, &[offer(Matmul::Described, &attrs)]).err().unwrap()
    };
    assert!(error(json!({"precision": {"sum_bit": 11}})).contains("did you mean sum_bits?"));
    assert_eq!(
        error(json!({"precision": {"sum_bits": 32}})),
        "attrs.precision.sum_bits: expected an integer from 8 to 24, found 32"
    );
    assert!(error(json!({"format": "nf4_nested"})).starts_with("attrs.format: expected one whose"));
    assert!(error(json!({"x_format": "awq4_1x32"})).starts_with("attrs.x_format: expected one of"));
}

fn located(attrs: &Value, kernel: impl Fn(&Case) -> Answer) -> String {
    let cases = cases(attrs);
    let failed = first_failure(&cases, &kernel).unwrap();
    let smallest = shrink(
        &cases.offered,
        failed,
        &mut |case| kernel(case),
        std::time::Duration::from_secs(60),
    );
    cases.op().locate(&smallest, &mut |case| kernel(case)).concat()
}

#[test]
fn a_failure_says_where_it_lies() {
    let int4 = json!({"format": "int4_1x32"});
    let of = |model: Model| move |case: &Case| model.run(case, &[]);
    let drains_early: fn(&mut Product) = |product| {
        let is_long = product.x.columns() >= 512;
        repeat_terms(product, |k| if is_long && (448..512).contains(&k) { 0.0 } else { 1.0 });
    };
    assert_eq!(
        located(&int4, of(Model::before(drains_early))),
        "at m = 1, n = 1, k = 512, the terms k = 448 to 511 are left out"
    );
    let lags: fn(&mut Product) = |product| {
        let (groups, old) = (product.w.groups, product.w.scalings.clone());
        let late = (64 * groups..old.len()).filter(|index| index % groups > 0 && groups >= 4);
        late.for_each(|index| product.w.scalings[index] = old[index - 1]);
    };
    let text = located(&int4, of(Model::before(lags)));
    assert!(
        text.contains("columns n = 64") && text.ends_with("use the previous group's scale"),
        "{text}"
    );
    let narrow = variant(Matmul::Described, "sums-in-bf16");
    let text = located(&int4, |case| narrow.run(&Matmul::Described, case));
    assert!(text.contains("the mistake is in the sum"), "{text}");
}

#[test]
fn probes_recover_a_simulated_accumulator() {
    let measured = |attrs: Value, id| {
        let op = op_of(&attrs);
        let (scope, variant) = (cases(&attrs).scopes[0].clone(), variant(*op, id));
        op.measure(&scope, &mut |case| variant.run(op, case))
            .unwrap()
            .replace("accumulator: it ", "")
    };
    let bf16 = || json!({"format": "ct4_1x32", "dtype": "BF16"});
    assert_eq!(
        measured(bf16(), "in-order"),
        "keeps 24 bits, rounds to nearest, and adds one term at a time, or in neighbouring pairs"
    );
    assert_eq!(
        measured(bf16(), "volta"),
        "keeps 24 bits, truncates, and adds blocks of 4 terms at once"
    );
    assert!(measured(bf16(), "hopper").ends_with("truncates, and adds blocks of 16 terms at once"));
    assert!(measured(bf16(), "sums-in-bf16").starts_with("keeps 8 bits, rounds to nearest"));
    assert_eq!(
        measured(json!({"format": "fp8_row", "x_format": "fp8_row"}), "hopper-fp8"),
        "keeps 14 bits, truncates, and adds blocks of 32 terms at once"
    );
    assert!(measured(json!({"type": "q8_0"}), "in-order").contains("bits between blocks"));
}

/// The answer is that of ONNX Runtime 1.31.1's MatMulInteger, with AVX2 alone.
#[test]
fn pairs_saturate_as_in_a_real_kernel() {
    let one = Tensor::new(&[1, 1], vec![1.0f32]);
    let case = Case::new("quant.matmul")
        .with_attr("format", "int8_row")
        .with_attr("x_format", "uint8_tensor")
        .with_attr("shape", [1, 2])
        .with_input("x_codes", Tensor::new(&[1, 2], vec![192u8, 255]))
        .with_input("x_zeros", Tensor::new(&[1, 1], vec![0u8]))
        .with_input("x_scales", one.clone())
        .with_input("codes", Tensor::new(&[1, 2], vec![2i8, 127]))
        .with_input("scales", one);
    let got = variant(Matmul::Described, "pairs-saturate").run(&Matmul::Described, &case).unwrap();
    assert_eq!(widened(&got["y"]), [32_767.0]);
}

/// A library's test, and whether it passes these outputs beside the right ones.
type Tolerance = (&'static str, fn(&[f32], &[f32]) -> bool);

fn total(got: &[f32], right: &[f32], term: fn(f64, f64) -> f64) -> f64 {
    got.iter().zip(right).map(|(&got, &right)| term(got.into(), right.into())).sum()
}

fn mean_error(got: &[f32], right: &[f32]) -> f64 {
    total(got, right, |a, b| (a - b).abs()) / total(got, right, |_, b| b.abs())
}

const TOLERANCES: [Tolerance; 4] = [
    ("ggml", |got, right| {
        total(got, right, |a, b| (a - b) * (a - b)) <= 5e-4 * total(got, right, |_, b| b * b)
    }),
    ("Marlin", |got, right| mean_error(got, right) < 0.04),
    ("block FP8", |got, right| mean_error(got, right) < 0.001),
    ("DeepGEMM", |got, right| {
        1.0 - 2.0 * total(got, right, |a, b| a * b) / total(got, right, |a, b| a * a + b * b)
            < 0.001
    }),
];

/// The table of docs/matmul.md. Each tolerance gets random data in the catalogue's own settings.
#[test]
#[ignore = "takes a while; `cargo xtask test` runs it"]
fn tolerances_miss_faults_that_the_exact_classes_catch() {
    let mut counts = [[0; 2]; TOLERANCES.len()];
    let mut totals = [0; 2];
    for op in [&Matmul::Described, &Matmul::Gguf] {
        let mut samples = Vec::new();
        for scope in Offered::new(op, &faults::offers(*op)).unwrap().scopes() {
            for attrs in scope.settings.iter().filter(|attrs| attrs.get("precision").is_none()) {
                let setting = Setting::new(*op, attrs, scope.dtype).unwrap();
                for shape in [[1, 64, 4096], [16, 64, 256], [33, 72, 1056]] {
                    let extents = setting.fit(shape, &Limits::default()).unwrap();
                    let case =
                        setting.realistic(extents, &mut Draw::seeded("tolerance")).unwrap().case();
                    samples.push((widened(&op.oracle(&case).unwrap()["y"]), case));
                }
            }
        }
        let rejections = |variant: &Variant| {
            let got = samples
                .iter()
                .map(|(right, case)| (widened(&variant.run(op, case).unwrap()["y"]), right));
            let got = Vec::from_iter(got);
            (
                variant.is_fault(),
                TOLERANCES.map(|(_, passes)| got.iter().any(|(got, right)| !passes(got, right))),
            )
        };
        for (is_fault, rejected) in op.variants().par_iter().map(rejections).collect::<Vec<_>>() {
            totals[usize::from(!is_fault)] += 1;
            for (count, is_rejected) in counts.iter_mut().zip(rejected) {
                count[usize::from(!is_fault)] += usize::from(is_rejected);
            }
        }
    }
    for ((name, _), [caught, alarms]) in TOLERANCES.iter().zip(counts) {
        println!(
            "{name}: {caught} of {} faults, {alarms} false alarms of {}",
            totals[0], totals[1]
        );
        assert!((1..totals[0]).contains(&caught), "{name}");
    }
}
