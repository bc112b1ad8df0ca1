//! What a failure or a skip says is true, and says enough.

use bitexact_api::{BackendError, Case, Offer, Tensor, Tensors};

use super::{Fake, op, variant};
use crate::compare::Flaw;
use crate::diagnose::together;
use crate::expect::Expectations;
use crate::op::variant::{edited, with_output};
use crate::run::{Candidate, Options, run};

#[track_caller]
fn assert_says(text: &str, wanted: &[&str], unwanted: &[&str]) {
    let is_right = wanted.iter().all(|part| text.contains(part))
        && !unwanted.iter().any(|part| text.contains(part));
    assert!(is_right, "{text}");
}

#[test]
fn a_size_is_not_a_position() {
    let cast = op("cast.f16_to_f32");
    let fake = Fake::new(cast.name(), move |case| {
        with_output(cast, case, "y", |bytes, width| {
            if bytes.len() >= 1024 * width {
                bytes[767 * width + 2] ^= 1;
            }
        })
    });
    assert_says(
        &fake.failure_text(),
        &["at least 1024 elements", "never before element 767", "y[767]"],
        &["1023"],
    );
}

#[test]
fn shrinking_keeps_the_gravity_of_a_failure() {
    let dequantize = op("gguf.dequantize");
    let reads_early = Fake::new(dequantize.name(), move |case| {
        let shifted = edited(&case.inputs["blocks"], |bytes, _| {
            bytes.chunks_exact_mut(18).for_each(|block| block.copy_within(..16, 2));
        });
        dequantize.oracle(&case.clone().with_input("blocks", shifted))
    });
    let report = reads_early
        .offering([Offer::new(dequantize.name()).with_attr("type", ["q4_0"])])
        .op_report();
    let (_, failure) = report.main_failure().unwrap();
    let wrong = &failure.differences[0];
    let [expected, actual] =
        [&wrong.expected, &wrong.actual].map(|number| number.decimal.parse::<f32>().unwrap());
    assert!(failure.flaw == Some(Flaw::Gross) && expected != actual, "{failure:?}");
}

#[test]
fn a_harmless_zero_does_not_hide_a_real_bug() {
    let decode = op("fp8.decode");
    let fake = Fake::new(decode.name(), move |case| {
        with_output(decode, case, "y", |bytes, _| {
            for value in bytes.as_chunks_mut().0 {
                let wrong = match f32::from_le_bytes(*value) {
                    0.0 => 0.0,
                    96.0 => 69.0,
                    other => other,
                };
                *value = f32::to_le_bytes(wrong);
            }
        })
    });
    let text = fake.failure_text();
    assert!(
        text.find("69.0") < text.find("(the sign of a zero)") && text.contains("69.0"),
        "{text}"
    );
}

#[test]
fn steps_go_by_value_and_codes_are_shown_decoded() {
    let encode = op("fp8.encode");
    let fake = Fake::new(encode.name(), move |case| {
        let x = case.input::<f32>("x")?;
        with_output(encode, case, "y", |codes, _| {
            // Only far beyond the range, so that no dialect explains it.
            codes
                .iter_mut()
                .zip(x.values)
                .filter(|(_, x)| (1e3..1e30).contains(*x))
                .for_each(|(code, _)| *code = 0x7E);
        })
    });
    let offer = Offer::new(encode.name())
        .with_attr("format", ["e4m3fn"])
        .with_attr("overflow", ["nonfinite"]);
    assert_says(&fake.offering([offer]).failure_text(), &["= NaN", "= 448.0"], &["one step"]);
}

#[test]
fn a_timeout_while_a_failure_is_examined_is_not_called_a_race() {
    let (widen, seen) = (op("cast.f16_to_f32"), std::sync::Mutex::new(Vec::new()));
    let fake = Fake::new(widen.name(), move |case| {
        let mut seen = seen.lock().unwrap();
        seen.push(case.clone());
        if seen.iter().filter(|other| *other == case).count() > 3 {
            return Err(BackendError::TimedOut("no reply".to_owned()));
        }
        with_output(widen, case, "y", |bytes, _| {
            bytes.iter_mut().take(1).for_each(|byte| *byte ^= 4)
        })
    });
    assert_says(&fake.failure_text(), &["y[0]"], &["race"]);
}

#[test]
fn each_reason_for_a_decline_is_counted_and_what_was_left_out_is_said() {
    let fake = Fake::new("b93.quantize", |case: &Case| {
        if case.attrs.int("group_size", 1..=1).is_err() {
            Err(BackendError::Unsupported("only groups of one".to_owned()))
        } else if case.attrs.int("digits", 2..=2).is_ok() {
            Err(BackendError::Unsupported("one digit only".to_owned()))
        } else {
            op("b93.quantize").oracle(case)
        }
    });
    let report = fake.report();
    let count = |reason: &str| -> u64 {
        report
            .classes()
            .filter_map(|(_, _, class)| class.skips.get(&format!("unsupported: {reason}")))
            .sum()
    };
    assert_eq!(count("only groups of one") + count("one digit only"), report.summary.skipped);
    let line = |reason| {
        format!("skipped: {} cases of b93.quantize on fake: unsupported: {reason}", count(reason))
    };
    assert_says(
        &report.to_terminal(),
        &[&line("one digit only"), &line("only groups of one"), "group_size 2, 3, 4"],
        &[],
    );
}

/// Ties to even and a clamp to -128, written without the catalogue.
fn with_two_mistakes() -> Fake {
    Fake::new("state.codes", |case| {
        let limit = case.attrs.int("limit", 0..=127)? as f32;
        let (values, scales) =
            (case.vector::<f32>("values")?, case.vector::<bitexact_api::f16>("scales")?);
        let code = |(value, scale): (&f32, &bitexact_api::f16)| match scale.to_f32() {
            0.0 => 0,
            scale => (value / scale).round_ties_even().clamp(-limit - 1.0, limit) as i8,
        };
        Ok(Tensors::one("codes", Tensor::vector(values.iter().zip(scales).map(code).collect())))
    })
}

#[test]
fn two_mistakes_are_both_named_and_the_printed_entries_accept_them() {
    let report = with_two_mistakes().op_report();
    let entries = report.main_failure().unwrap().1.expect.clone().expect("it is named");
    assert_says(
        &entries,
        &["fault = \"ties-to-even\"", "fault = \"clamps-to-twos-complement\""],
        &[],
    );
    let exit_code = |toml: &str| {
        let classes = super::SMALL.map(str::to_owned).into();
        let options = Options {
            expectations: Expectations::parse(toml).unwrap(),
            classes,
            ..Options::default()
        };
        with_two_mistakes().report_with(&options).exit_code()
    };
    assert_eq!(exit_code(&entries), 0);
    assert_eq!(exit_code(&entries[..entries.rfind("[[expect]]").unwrap()]), 1);
}

#[test]
fn listed_faults_do_not_hide_a_third() {
    let cast = op("cast.f32_to_f16");
    let [first, second, third] =
        ["ties-away", "flushes-subnormals", "nan-becomes-infinity"].map(|id| variant(cast, id));
    let entry = |id: &str| format!("[[expect]]\nop = 'cast.*'\nfault = '{id}'\nreason = 'known'\n");
    let all = together(cast, &together(cast, &first, &second), &third);
    let exit_code = |toml: String| {
        let classes = super::SMALL.map(str::to_owned).into();
        let options = Options {
            expectations: Expectations::parse(&toml).unwrap(),
            classes,
            ..Options::default()
        };
        Fake::of_variant(cast, all.clone()).report_with(&options).exit_code()
    };
    assert_eq!(exit_code(entry(&first.id) + &entry(&second.id)), 1);
    assert_eq!(exit_code(entry(&first.id) + &entry(&second.id) + &entry(&third.id)), 0);
}

#[test]
fn an_entry_that_could_never_match_is_refused_or_noted() {
    let error = Expectations::parse("[[expect]]\nop = 'cast.*'\nfault = 'ties-*'\nreason = 'r'")
        .unwrap_err();
    assert_says(
        &error.to_string(),
        &["fault: expected the id of a known fault, and not a glob"],
        &[],
    );
    let for_backend = |name: &str| {
        let toml = format!("[[expect]]\nop = 'lens.mean'\nbackend = '{name}'\nreason = 'r'");
        let options = Options {
            expectations: Expectations::parse(&toml).unwrap(),
            classes: vec!["sizes".to_owned()],
            ..Options::default()
        };
        Fake::oracle("lens.mean").report_with(&options)
    };
    assert_says(&for_backend("fkae").problems.concat(), &["did you mean fake?"], &[]);
    assert!(for_backend("cuda").passed);
    assert_says(&for_backend("cuda").to_terminal(), &["\"cuda\" is not in this run"], &[]);
}

#[test]
fn one_unwritten_tail_is_one_failure() {
    let widen = op("cast.f16_to_f32");
    let fake = Fake::new(widen.name(), move |case| {
        with_output(widen, case, "y", |bytes, width| {
            bytes.iter_mut().skip(3000 * width).for_each(|byte| *byte = 0)
        })
    });
    assert_says(&fake.failure_text(), &["y[3000]"], &["Also"]);
}

#[test]
fn the_least_size_of_an_offer_is_no_clue() {
    let widen = op("cast.f16_to_f32");
    let fake = Fake::new(widen.name(), move |case| {
        with_output(widen, case, "y", |bytes, _| bytes[2] ^= 1)
    });
    let offer = Offer::new(widen.name()).with_min("elements", 64);
    assert_says(&fake.offering([offer]).failure_text(), &["y[0"], &["at least"]);
}

#[test]
fn a_peak_that_is_kept_from_the_call_before_is_not_called_a_race() {
    let quantize = op("mx.quantize");
    let candidate = Candidate::new("fake", move || {
        let last_scales = std::sync::Mutex::new(std::collections::BTreeMap::new());
        Ok(Fake::new(quantize.name(), move |case| {
            let outputs = quantize.oracle(case)?;
            let own = outputs["scales"].clone();
            let last = last_scales.lock().unwrap().insert(own.shape().to_vec(), own.clone());
            let kept = edited(&own, |bytes, _| {
                let last = last.iter().flat_map(|last| last.bytes());
                bytes.iter_mut().zip(last).for_each(|(own, &last)| *own = last.max(*own));
            });
            Ok(outputs.with("scales", kept))
        }))
    });
    let options = Options { classes: super::SMALL.map(str::to_owned).into(), ..Options::default() };
    let report = run(&[candidate], &options, &mut |_| {}).unwrap();
    let text = report.backends[0].ops[0].failure_lines().join("\n");
    assert_says(&text, &["earlier call"], &["race"]);
}
