//! Both contracts of `quant.quantize`, through whole runs on kernels made of the oracle's stages.

use std::sync::Arc;

use bitexact_api::quant::{self as api, Catalogue, Static};
use bitexact_api::{Backend, Case, Dtype, Info, Offer};
use bitexact_oracle::quant::{Precision, Stages};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::dequantize::Dequantize;
use super::quantize::{Quantize, write};
use super::repack::Repack;
use super::{add_descriptions, convert, faults};
use crate::cases::Cases;
use crate::identify::identify;
use crate::judge::{Verdict, judge};
use crate::offer::Offered;
use crate::op::values::nudge;
use crate::op::{Answer, Draw, Op};
use crate::ops::staged::Change;
use crate::run::{Candidate, Options, run};

#[derive(Clone)]
struct Kernel(Info, Arc<dyn Fn(&Case) -> Answer + Send + Sync>);

impl Backend for Kernel {
    fn info(&self) -> Info {
        self.0.clone()
    }

    fn run(&mut self, case: &Case) -> Answer {
        assert!(case.attrs.get("inferred").or(case.attrs.get("described")).is_none());
        self.1(case)
    }
}

/// What a run has said.
#[derive(Debug)]
struct Said {
    passed: bool,
    notes: String,
    /// The ids of the mistakes that were named, in order.
    named: Vec<String>,
}

fn strings_under(value: &Value, key: &str, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            found.extend(members.get(key).and_then(Value::as_str).map(str::to_owned));
            members.values().for_each(|member| strings_under(member, key, found));
        }
        Value::Array(items) => items.iter().for_each(|item| strings_under(item, key, found)),
        _ => {}
    }
}

fn offer(format: impl Into<Value>) -> Offer {
    Offer::new(Quantize.name()).with_attr("format", [format]).with_max("elements", 4096)
}

fn check(offer: Offer, kernel: impl Fn(&Case) -> Answer + Send + Sync + 'static) -> Said {
    check_on(&["*"], offer, kernel)
}

fn check_on(
    classes: &[&str],
    offer: Offer,
    kernel: impl Fn(&Case) -> Answer + Send + Sync + 'static,
) -> Said {
    let kernel =
        Kernel(Info::new("kernel", [Quantize.name()]).with_offers([offer]), Arc::new(kernel));
    let candidate = Candidate::new("kernel", move || Ok(kernel.clone()));
    // Each failing class is shrunk, which takes most of the time.
    let options = Options {
        classes: Vec::from_iter(classes.iter().map(|&class| class.to_owned())),
        ..Options::default()
    };
    let report = run(&[candidate], &options, &mut |_| {}).unwrap();
    let json = serde_json::to_value(&report).unwrap();
    let op = &json["backends"][0]["ops"][0];
    assert!(op.is_object(), "{json}");
    let mut named = Vec::new();
    strings_under(op, "fault", &mut named);
    named.sort();
    named.dedup();
    Said { passed: report.exit_code() == 0, notes: op["notes"].to_string(), named }
}

/// A kernel that follows a dialect whatever it is asked, and has these changes.
fn kernel(dialect: Value, changes: Vec<Change>) -> impl Fn(&Case) -> Answer + Clone {
    move |case| {
        write(&case.clone().with_attr("dialect", dialect.clone()), &Vec::from_iter(&changes))
    }
}

fn faults_named(ids: &[&str]) -> Vec<Change> {
    faults::staged().into_iter().filter(|fault| ids.contains(&fault.id.as_str())).collect()
}

/// Each division is up to two units in the last place off, by a rule that no dialect has.
fn approximate() -> Change {
    fn off(value: f32) -> f32 {
        if value.is_normal() { nudge(value, (value.to_bits() % 5) as i32 - 2) } else { value }
    }
    Change::of_codes("", [""; 3], |writer| {
        writer.stages.scale = |writer, a, g| off((Stages::RIGHT.scale)(writer, a, g));
        writer.stages.apply = |writer, x, s, by| off((Stages::RIGHT.apply)(writer, x, s, by));
    })
}

#[test]
fn a_kernel_with_no_dialect_is_told_whose_it_has() {
    let said = check(offer("fp8_1x128"), kernel(json!("vllm-triton"), vec![]));
    let expected = "scale = amax · (1/448), amax floor 1e-10, codes divide, ties to even: the same as \
        vllm-triton. Pin it with \\\"dialect\\\": [\\\"vllm-triton\\\"]";
    assert!(said.passed && said.notes.contains(expected), "{said:?}");
}

#[test]
fn a_dialect_of_no_library_passes_and_its_line_pins_it() {
    let house =
        json!({"amax_floor": 3e-7, "target": "half-range", "apply": "x*(D/a)", "rounding": "away"});
    let offer = offer("int8_1x64").with_dtypes([Dtype::F32, Dtype::BF16]);
    let said = check(offer.clone(), kernel(house.clone(), vec![]));
    assert!(said.passed && said.notes.contains("no library"), "{said:?}");
    let notes: Vec<String> = serde_json::from_str(&said.notes).unwrap();
    let line = notes.iter().find_map(|note| note.split_once("\"dialect\": ")).unwrap().1;
    let pinned: Vec<Value> = serde_json::from_str(line).unwrap();
    assert!(check(offer.with_attr("dialect", pinned), kernel(house, vec![])).passed);
}

#[test]
fn a_named_dialect_is_held_to_and_its_defects_are_reported() {
    let named = offer("int8_1x128").with_attr("dialect", ["vllm-triton"]);
    let said = check(named.clone(), kernel(json!("vllm-triton"), vec![]));
    assert!(said.passed && said.notes.contains("codes are truncated"), "{said:?}");
    let other = json!({"like": "vllm-triton", "rounding": "even", "scale": "a*(1/D)"});
    let said = check_on(&["ties"], named, kernel(other, vec![]));
    assert_eq!(said.named, ["dialect:rounding=even", "dialect:scale=a*(1/D)"]);
}

#[test]
fn losing_information_for_nothing_fails_with_no_dialect() {
    for (format, dialect, faults, expected) in [
        ("int8_1x128", json!("vllm-triton"), &[][..], &["truncates"][..]),
        ("fp8_row", json!("torchao"), &[], &["zero-scale-divides"]),
        ("fp8_row", json!("sglang-cuda"), &[], &["tiny-scale-inverted"]),
        ("int8_row", json!({"amax_floor": 0.5}), &[], &["floor-too-high"]),
        ("int8_row", json!("torchao"), &["no-clamp"], &["no-clamp"]),
        (
            "nvfp4",
            json!("torchao"),
            &["nibble-order", "signed-maximum"],
            &["nibble-order", "signed-maximum"],
        ),
    ] {
        let said = check_on(
            &["saturation", "zeros", "tiny"],
            offer(format),
            kernel(dialect, faults_named(faults)),
        );
        assert!(!said.passed && said.named == expected, "{format} {expected:?}: {said:?}");
    }
}

#[test]
fn approximate_division_passes_with_a_label_and_hides_no_mistake() {
    let said = check(offer("fp8_1x128"), kernel(json!("deepseek"), vec![approximate()]));
    assert!(said.passed && said.notes.contains("approximate"), "{said:?}");
    let named = offer("fp8_1x128").with_attr("dialect", ["deepseek"]);
    assert!(!check_on(&["ties"], named, kernel(json!("deepseek"), vec![approximate()])).passed);

    let both = [vec![approximate()], faults_named(&["peak-skips-last-value"])].concat();
    assert_eq!(
        check_on(&["outliers"], offer("fp8_1x128"), kernel(json!("deepseek"), both)).named,
        ["peak-skips-last-value"]
    );
    let too_far = Change::of_scales("", [""; 3], |writer| {
        writer.stages.scale = |writer, a, g| nudge((Stages::RIGHT.scale)(writer, a, g), 8);
    });
    assert!(
        !check_on(&["ordinary"], offer("fp8_1x128"), kernel(json!("deepseek"), vec![too_far]))
            .passed
    );
}

#[test]
fn two_dialects_in_one_kernel_fail() {
    let [even, away] =
        ["even", "away"].map(|ties| kernel(json!({"like": "guarded", "rounding": ties}), vec![]));
    let said = check_on(&["large"], offer("int8_row").with_max("elements", 1 << 15), move |case| {
        if case.inputs["values"].len() > 20_000 { away(case) } else { even(case) }
    });
    assert!(!said.passed, "{said:?}");
}

#[test]
fn a_kernel_that_guards_only_zeros_passes() {
    let dialect = json!({"zero_scale": 1, "zero_test": "statistic"});
    let said = check_on(&["zeros", "tiny"], offer("fp8_row"), kernel(dialect, vec![]));
    assert!(said.passed && said.notes.contains("zero_test statistic"), "{said:?}");
}

#[test]
fn a_lost_nan_is_a_note_unless_it_is_to_be_kept() {
    let loses = kernel(json!("guarded"), faults_named(&["maximum-ignores-nan"]));
    let said = check_on(&["non-finite"], offer("mxfp4"), loses.clone());
    assert!(said.passed && said.notes.contains("a NaN can become a number"), "{said:?}");
    assert_eq!(
        check_on(&["non-finite"], offer("mxfp4").with_attr("nan", ["kept"]), loses).named,
        ["maximum-ignores-nan"]
    );
}

#[test]
fn a_users_names_are_sent_back_unchanged_and_get_the_same_diagnosis() {
    add_descriptions(
        "[format.house]\nlike = 'int4_1x24'\nscale = 'BF16'\n[dialect.ours]\nrounding = 'away'",
    )
    .unwrap();
    let faulty = faults_named(&["scale-truncated", "nibble-order"]);
    let said = check_on(&["ties"], offer("house").with_attr("dialect", ["ours"]), move |case| {
        assert_eq!((case.attrs.text("format")?, case.attrs.text("dialect")?), ("house", "ours"));
        write(case, &Vec::from_iter(&faulty))
    });
    assert_eq!(said.named, ["nibble-order", "scale-truncated"]);
}

#[test]
fn a_bad_offer_names_its_field() {
    for (offer, expected) in [
        (offer("nvpf4"), "attrs.format: no format is named \"nvpf4\"; did you mean \"nvfp4\"?"),
        (offer(json!({"like": "nvfp4", "blok": "1x8"})), "attrs.format.blok: no such field"),
        (offer("nvfp4").with_attr("dialect", ["awq"]), "attrs.dialect.like: \"awq\" has no row"),
        (offer("nf4_nested"), "attrs.format: nested scales are only read"),
    ] {
        let error = Offered::new(&Quantize, &[offer]).err().unwrap();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_oracle_has_every_choice_of_the_api() {
    let format = api::Format::named("mxfp4").unwrap();
    let mut dialect = api::Dialect::named("plain", &format).unwrap();
    macro_rules! each {
        ($($field:ident: $values:expr,)*) => {$(
            let converted = Vec::from_iter($values.into_iter().map(|value| {
                dialect.$field = value;
                convert::dialect(&dialect, &format, Precision::F32)
            }));
            assert!(converted.windows(2).all(|pair| pair[0] != pair[1]), stringify!($field));
        )*};
    }
    each! {
        stat: api::Statistic::ALL.to_vec(),
        outer: api::OuterFormula::ALL.to_vec(),
        scale: api::ScaleFormula::ALL.to_vec(),
        exponent: api::Exponent::ALL.iter().copied().map(Some),
        zero_point: api::ZeroPoint::ALL.to_vec(),
        apply: api::Apply::ALL.to_vec(),
        narrow: api::Narrow::ALL.to_vec(),
        rounding: api::Rounding::ALL.to_vec(),
        minus_zero: api::MinusZero::ALL.to_vec(),
    }
}

/// Every generator runs for every row of the tables, and the law is checked on each.
#[test]
fn the_oracle_keeps_the_contract_in_every_format_and_dialect() {
    let catalogue = Catalogue::built_in();
    let formats = catalogue.format_names().into_iter().filter(|name| !name.ends_with("nested"));
    let offer = Offer::new(Quantize.name()).with_attr("format", formats).with_dtypes([Dtype::BF16]);
    let offer = offer.with_attr("dialect", catalogue.dialect_names()).with_max("elements", 256);
    let cases = Cases::new(Offered::new(&Quantize, &[offer]).unwrap());
    for (class, trial) in cases.small_trials(0) {
        let verdict = judge(&Quantize, &trial, &mut |case| Quantize.oracle(case));
        assert!(matches!(verdict, Verdict::Passed(_)), "{class}: {verdict:?}");
    }
}

#[test]
fn repacking_keeps_every_value() {
    let cases = Cases::new(Offered::usual(&Repack).unwrap());
    let trials = cases.small_trials(0).filter(|(class, _)| class == "ordinary" || class == "sizes");
    let mut formats = std::collections::BTreeSet::new();
    for (_, trial) in trials {
        let mut moved =
            trial.case.clone().with_attr("format", trial.case.attrs.get("to").unwrap().clone());
        moved.inputs = Repack.oracle(&trial.case).unwrap();
        assert_eq!(Dequantize.oracle(&moved).unwrap(), Dequantize.oracle(&trial.case).unwrap());
        formats.insert(trial.case.attrs.text("format").unwrap().to_owned());
    }
    assert!(
        ["awq4_1x128", "gptq4_1x128", "nvfp4_swizzled"].iter().all(|name| formats.contains(*name))
    );
}

#[test]
#[ignore = "takes a minute; `cargo xtask test` runs it"]
fn every_library_with_no_defect_is_recognised() {
    let catalogue = Catalogue::built_in();
    let mut rows: Vec<(String, api::Library)> = Vec::new();
    for name in catalogue.format_names().into_iter().filter(|name| !name.ends_with("nested")) {
        for library in catalogue.libraries(&api::Format::named(&name).unwrap(), Some(Static::None))
        {
            let is_new = rows.iter().all(|(_, other)| other.about != library.about);
            if is_new
                && library.defects.is_empty()
                && library.dialect.rounding != api::Rounding::Stochastic
            {
                rows.push((name.clone(), library));
            }
        }
    }
    let missed = rows.par_iter().filter_map(|(format, library)| {
        // Those with no floor invert a subnormal scale, which is a failure of its own.
        let offer = offer(format.as_str()).with_dtypes([Dtype::F32, Dtype::BF16]);
        let said = check(offer, kernel(library.name.clone().into(), vec![]));
        let is_recognised = said.passed && said.notes.contains(&library.name)
            || said.named == ["tiny-scale-inverted"];
        (!is_recognised).then(|| format!("{format} {}: {said:?}", library.name))
    });
    assert_eq!(missed.collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "takes a minute; `cargo xtask test` runs it"]
fn any_mixture_of_the_libraries_choices_passes_exactly() {
    let failures = (0..40).into_par_iter().filter_map(|seed| {
        let draw = &mut Draw::seeded(&format!("mixture {seed}"));
        let format = draw.pick(&[
            "fp8_1x128",
            "int8_row",
            "int8_row_asym",
            "mxfp4",
            "ct4_1x128",
            "fp8_tensor",
        ]);
        let mut dialect = json!({
            "scale": draw.pick(&["a/D", "a*(1/D)", "1/(D/a)"]),
            "apply": draw.pick(&["x/s", "x*(1/s)"]),
            "rounding": draw.pick(&["even", "away", "ties-toward-zero"]),
            "narrow": draw.pick(&["none", "none", "scale", "both"]),
            "minus_zero": draw.pick(&["kept", "lost"]),
            "zero_add": draw.pick(&["after", "before"]),
            "zero_point": draw.pick(&["inside", "outside"]),
            "exponent": draw.pick(&["up", "floor", "even1", "log2f"]),
        });
        dialect[draw.pick(&["amax_floor", "scale_floor"])] = draw.pick(&[1e-12, 3e-8, 1e-5]).into();
        let said = check(
            offer(format).with_dtypes([Dtype::F32, Dtype::BF16]),
            kernel(dialect.clone(), vec![]),
        );
        (!said.passed || said.notes.contains("approximate"))
            .then(|| format!("{format} {dialect}: {said:?}"))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn identify_judges_each_named_dialect_apart() {
    let offer = offer("fp8_row").with_attr("dialect", ["guarded", "vllm-torch"]);
    let info = Info::new("kernel", [Quantize.name()]).with_offers([offer]);
    let always_one = Kernel(info, Arc::new(kernel(json!("vllm-torch"), Vec::new())));
    let found = identify(&Candidate::new("kernel", move || Ok(always_one.clone())), &[]).unwrap();
    let text = found.to_terminal();
    assert!(text.contains("format=fp8_row dialect=guarded: follows none"), "{text}");
    assert!(text.contains("format=fp8_row dialect=vllm-torch: follows that dialect"), "{text}");
    assert_eq!(found.exit_code(), 1);
}
