//! The runner's verdicts: what counts as a pass, a failure, a skip, and an expected failure.

use bitexact_api::{BackendError, Case, Offer, Tensor, Tensors};

use super::{Fake, op, variant};
use crate::expect::Expectations;
use crate::op::Answer;
use crate::op::variant::with_output;
use crate::report::{Report, Status};
use crate::run::Options;

fn oracle_unless(name: &'static str, declines: fn(&Case) -> Option<BackendError>) -> Fake {
    Fake::new(name, move |case| declines(case).map_or_else(|| op(name).oracle(case), Err))
}

fn unsupported(is_declined: bool) -> Option<BackendError> {
    is_declined.then(|| BackendError::Unsupported("not this".to_owned()))
}

fn verdict(report: &Report) -> (u8, bool, bool) {
    (report.exit_code(), report.passed, report.complete)
}

#[test]
fn a_panic_fails_its_case_and_the_run_goes_on() {
    let report = Fake::new("lens.mean", |case| {
        assert!(case.inputs["sum"].len() != 17, "seventeen");
        op("lens.mean").oracle(case)
    })
    .op_report();
    assert!(report.counts.failed > 0 && report.counts.passed > 200, "{:?}", report.counts);
    assert!(report.main_failure().unwrap().1.message.contains("it panicked: seventeen"));
}

#[test]
fn declining_is_not_passing() {
    assert_eq!(
        verdict(&oracle_unless("lens.mean", |_| unsupported(true)).report()),
        (2, false, false)
    );
    assert_eq!(
        verdict(
            &oracle_unless("lens.mean", |_| Some(BackendError::Rejects("no".to_owned()))).report()
        ),
        (1, false, true)
    );

    let mut refuses_only =
        oracle_unless("lens.mean", |case| unsupported(op("lens.mean").oracle(case).is_ok()));
    refuses_only.info.validates = true;
    assert_eq!(verdict(&refuses_only.report()), (2, false, false));
}

#[test]
fn skips_make_a_run_incomplete_unless_an_attribute_value_is_never_offered() {
    let one_limit =
        oracle_unless("state.codes", |case| unsupported(case.attrs.int("limit", 7..=7).is_ok()))
            .report();
    assert!(one_limit.summary.skipped > 0);
    assert_eq!(verdict(&one_limit), (0, true, true));
    let small_only =
        oracle_unless("state.codes", |case| unsupported(case.inputs["values"].len() > 5000))
            .report();
    assert_eq!(verdict(&small_only), (0, true, false));
}

#[test]
fn invalid_input_goes_only_to_a_backend_that_validates() {
    let accepts_all =
        |case: &Case| -> Answer { op("lens.mean").oracle(case).or(Ok(Tensors::new())) };
    assert_eq!(verdict(&Fake::new("lens.mean", accepts_all).report()), (0, true, true));
    let mut claims_to = Fake::new("lens.mean", accepts_all);
    claims_to.info.validates = true;
    let failing: Vec<String> = claims_to
        .op_report()
        .classes
        .into_iter()
        .filter(|class| class.status == Status::Failed)
        .map(|class| class.class)
        .collect();
    assert_eq!(failing, ["invalid"]);
}

#[test]
fn a_wrong_shape_or_a_missing_output_fails() {
    let flat = Fake::new("cast.f16_to_f32", |case| {
        let y = op("cast.f16_to_f32").oracle(case)?["y"].clone();
        Ok(Tensors::one("y", y.reshaped(&[y.len()]).unwrap()))
    });
    let text = flat.failure_text();
    assert!(text.contains("output y: expected F32 [") && text.contains("], found F32 ["), "{text}");
    let misnamed = Fake::new("cast.f16_to_f32", |_| Ok(Tensors::one("out", Tensor::scalar(0f32))));
    assert!(misnamed.failure_text().contains("found no such tensor"));
}

#[test]
fn a_failure_shrinks_in_shape_and_in_values() {
    let cast = op("cast.f32_to_f16");
    let report = Fake::of_variant(cast, variant(cast, "sticky-bits-lost")).op_report();
    for failure in report.classes.iter().filter_map(|class| class.failure.as_ref()) {
        let [input] = &failure.inputs[..] else { panic!("{failure:?}") };
        assert_eq!(input.shape.iter().product::<usize>(), 1);
        // Half a step, and one more bit that the faulty cast overlooks.
        let bits = u32::from_str_radix(&input.elements[0].value.bits[2..], 16).unwrap();
        assert!((bits << 9).count_ones() <= 2 && bits >> 31 == 0, "{bits:#x}");
    }
}

#[test]
fn a_scan_reports_its_first_wrong_token() {
    let scan = op("state.scan");
    let from_token_5 = Fake::new(scan.name(), move |case| {
        let &[_, tokens, heads, rows] = case.inputs["x"].shape() else { unreachable!() };
        with_output(scan, case, "y", |bytes, width| {
            bytes
                .chunks_mut(width)
                .enumerate()
                .for_each(|(index, y)| y[0] ^= u8::from(index / (heads * rows) % tokens >= 5));
        })
    });
    let report = from_token_5.op_report();
    let exact = report
        .classes
        .iter()
        .find(|class| class.class == "exact-sizes")
        .unwrap()
        .failure
        .as_ref()
        .unwrap();
    assert_eq!(exact.first_wrong_token, Some(5));
    assert_eq!(exact.inputs.iter().find(|input| input.name == "x").unwrap().shape, [1, 6, 1, 1]);
}

fn expecting(toml: &str, fault: &str) -> Report {
    let widen = op("cast.bf16_to_f32");
    let options = Options {
        expectations: Expectations::parse(&format!("[[expect]]\nreason = 'known'\n{toml}"))
            .unwrap(),
        ..Options::default()
    };
    let small = Offer::new(widen.name()).with_max("elements", 1 << 16);
    Fake::of_variant(widen, variant(widen, fault)).offering([small]).report_with(&options)
}

#[test]
fn an_expected_failure_covers_only_what_it_names() {
    let covered = expecting("op = 'cast.*'\nbackend = 'fa*'", "quiets-nans");
    assert_eq!((covered.exit_code(), covered.summary.failed), (0, 0));
    assert!(covered.summary.expected_failures > 0);
    assert_eq!(expecting("op = 'cast.*'\nbackend = 'other'", "quiets-nans").exit_code(), 1);
    assert_eq!(expecting("op = 'cast.*'\nfault = 'quiets-nans'", "quiets-nans").exit_code(), 0);
    assert_eq!(
        expecting("op = 'cast.*'\nfault = 'quiets-nans'", "flushes-subnormals").exit_code(),
        1
    );
    assert!(
        expecting("op = 'cast.*'\nclass = 'subnormals'", "flushes-subnormals").summary.failed > 0
    );
}

#[test]
fn an_entry_that_starts_to_pass_fails_the_run() {
    let report = expecting(
        "op = 'cast.*'\n[[expect]]\nreason = 'old'\nop = 'cast.*'\nclass = 'normals'",
        "quiets-nans",
    );
    assert_eq!(
        (report.exit_code(), report.summary.failed, report.unexpected_passes().len()),
        (1, 0, 1)
    );
}

#[test]
fn a_bad_expect_file_says_what_is_wrong() {
    let texts = [
        "[[expect]]\nop = 'lens.mean'",
        "[[expect]]\nop = 'lens.meen'\nreason = 'r'",
        "[[expect]]\nop = 'state.scan'\nclass = 'replays'\nreason = 'r'",
        "[[expect]]\nop = 'lens.mean'\nreason = ' '",
        "[[expect]]\nop = 'lens.mean'\nreason = 'r'\nclas = 'x'",
        "[[expected]]",
    ];
    insta::assert_snapshot!(
        texts.map(|text| Expectations::parse(text).unwrap_err().to_string() + "\n").concat()
    );
}

#[test]
fn the_rule_for_nan_payloads_is_noted() {
    let cast = op("cast.f32_to_f16");
    let notes = |fake: Fake| Vec::from_iter(fake.op_report().notes);
    assert_eq!(
        notes(Fake::of_variant(cast, variant(cast, "one-nan"))),
        ["NaN payloads: gives one fixed NaN"]
    );
    assert_eq!(
        notes(oracle_unless(cast.name(), |_| None)),
        ["NaN payloads: keeps the sign and the top bits, and quiets"]
    );
}
