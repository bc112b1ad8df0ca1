//! The large shapes reach every op, with aimed values inside them.

use bitexact_api::{BackendError, Case, Offer, View};
use rayon::prelude::*;

use super::{Fake, op, variant};
use crate::cases::Cases;
use crate::expect::Expectations;
use crate::judge::{Verdict, judge};
use crate::offer::Offered;
use crate::op::sizes::cross;
use crate::op::variant::with_output;
use crate::op::{Form, Level, Op};
use crate::ops;
use crate::run::Options;

/// The shapes of an op's large cases. Each must be one that a right kernel passes.
fn shapes(op: &'static dyn Op) -> Vec<Vec<usize>> {
    let shape_of = |trial: crate::op::Trial| {
        let verdict = judge(op, &trial, &mut |_| trial.expected(op).clone());
        assert!(
            matches!(verdict, Verdict::Passed(tally) if tally.compared > 0),
            "{}: {verdict:?}",
            op.name()
        );
        op.shape(&trial.case).unwrap()
    };
    Cases::of_catalogue(op).large_trials(3).map(shape_of).collect()
}

#[test]
#[ignore = "takes half a minute; `cargo xtask test` runs it"]
fn every_op_gets_every_kind_of_shape_that_it_can_have() {
    ops::all().par_iter().with_max_len(1).for_each(|&op| {
        let shapes = shapes(op);
        let has = |what: &str, holds: &dyn Fn(&[usize], usize) -> bool| {
            assert!(
                shapes.iter().any(|shape| holds(shape, shape.iter().product())),
                "{} lacks {what}",
                op.name()
            );
        };
        let form = op.signature().form;
        match form {
            Form::Axes(["elements"]) => return has("a file of megabytes", &|_, len| len > 1 << 21),
            Form::Axes(["m", ..]) => {
                has("a real layer", &|shape, _| *shape == [1, 4096, 4096]);
                has("many columns", &|shape, _| shape[1] > 65_536);
                return has("many rows", &|shape, _| shape[0] > 65_536);
            }
            Form::Axes(_) => {
                has("real heads", &|shape, _| shape[2] >= 128 && shape[3] >= 64);
                has("long and wide", &|shape, _| shape[1] >= 300 && shape[3] >= 64);
                return has("many rows", &|shape, _| shape[0] * shape[2] * shape[3] > 65_536);
            }
            _ => has("offsets past 2^24", &|_, len| len > 1 << 24),
        }
        if form != Form::Rank(1) {
            has("many rows", &|shape, len| len / shape[shape.len() - 1] > 65_536);
        }
        if matches!(form, Form::Tensor | Form::Rank(2)) {
            has(
                "a wide row",
                &|shape, _| matches!(*shape, [rows, columns] if rows > 1 && columns >= 7168),
            );
            has("a half tile", &|shape, _| matches!(shape, [_, 768]));
            has(
                "two large axes",
                &|shape, _| matches!(*shape, [rows, columns] if rows.min(columns) >= 128),
            );
        }
        for rank in (3..=5).filter(|_| !matches!(form, Form::Rank(_))) {
            has("a rank", &|shape, _| shape.len() == rank && shape[0] > 1);
        }
    });
}

#[test]
fn the_full_level_goes_further_in_shape() {
    for &op in ops::all() {
        let largest = |level| {
            op.large_shapes(level).iter().map(|shape| shape.iter().product::<usize>()).max()
        };
        assert!(largest(Level::Full) > largest(Level::Quick), "{}", op.name());
    }
}

fn capped(name: &'static str) -> Cases {
    Cases::new(Offered::new(op(name), &[Offer::new(name).with_max("elements", 1 << 18)]).unwrap())
}

#[test]
fn aimed_values_lie_inside_each_larger_case() {
    for (name, faults) in [
        ("cast.f32_to_f16", &["ties-away", "flushes-subnormals", "nan-becomes-infinity"][..]),
        ("state.quantize", &["ties-to-even"]),
    ] {
        let trials = capped(name).large_trials(0).filter(|trial| {
            op(name).shape(&trial.case).unwrap().iter().product::<usize>() > 1 << 16
        });
        let trials: Vec<_> = trials.collect();
        assert!(trials.len() > 8);
        for (fault, trial) in
            faults.iter().flat_map(|id| trials.iter().map(|trial| (variant(op(name), id), trial)))
        {
            let verdict = judge(op(name), trial, &mut |case| fault.run(op(name), case));
            assert!(
                matches!(verdict, Verdict::Failed(_)),
                "{name} {} passes {:?}",
                fault.id,
                trial.case
            );
        }
    }
}

#[test]
fn a_kernel_that_declines_all_but_one_setting_gets_the_large_shapes_in_that_one() {
    let dequantize = op("mx.dequantize");
    let fake = Fake::new(dequantize.name(), move |case: &Case| match case.attrs.text("element") {
        Ok("e5m2") if case.inputs["codes"].len() < 1 << 24 => dequantize.oracle(case),
        Ok("e5m2") => Err(BackendError::TimedOut("too large".to_owned())),
        _ => Err(BackendError::Unsupported("only e5m2".to_owned())),
    });
    let summary = fake.report_on(&["large"]).summary;
    assert_eq!((summary.failed, summary.skipped), (1, 0));
}

#[test]
fn a_large_failure_shrinks_to_its_least_size_and_is_named() {
    let cast = op("cast.f16_to_f32");
    let offer = Offer::new(cast.name()).with_max("elements", 1 << 19);
    let report = Fake::of_variant(cast, variant(cast, "wide-rows-cut"))
        .offering([offer])
        .report_on(&["large"]);
    let (_, failure) = report.backends[0].ops[0].main_failure().unwrap();
    assert_eq!(failure.diagnosis.as_ref().unwrap().fault, "wide-rows-cut");
    assert_eq!(
        (&failure.inputs[0].shape[..], failure.inputs[0].elements.len()),
        (&[2, 4097][..], 1)
    );
}

#[test]
fn a_listed_class_keeps_its_values_out_of_the_shared_ones() {
    let widen = op("cast.bf16_to_f32");
    let failing = |toml: &str| -> Vec<String> {
        let fake = Fake::new(widen.name(), move |case| {
            with_output(widen, case, "y", |bytes, _| {
                bytes
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .filter(|value| f32::from_le_bytes(**value).is_nan())
                    .for_each(|value| value.fill(0));
            })
        });
        let options =
            Options { expectations: Expectations::parse(toml).unwrap(), ..Options::default() };
        let report = fake
            .offering([Offer::new(widen.name()).with_max("elements", 1 << 16)])
            .report_with(&options);
        report
            .classes()
            .filter(|(_, _, class)| class.counts.failed > 0)
            .map(|(_, _, class)| class.class.clone())
            .collect()
    };
    let before = failing("");
    assert!(before.contains(&"large".to_owned()));
    let entry = |class: &String| {
        format!("[[expect]]\nop = 'cast.*'\nclass = '{class}'\nreason = 'known'\n")
    };
    let released = before.iter().filter(|class| !["large", "successive"].contains(&class.as_str()));
    assert_eq!(failing(&released.map(entry).collect::<String>()), [""; 0]);
}

#[test]
fn each_rank_is_sent_under_each_view() {
    let trials: Vec<_> = capped("cast.f32_to_bf16").large_trials(0).take(12).collect();
    for (rank, view) in cross(&[2, 3, 4, 5], &[View::Strided, View::Offset]) {
        let is_it = |case: &Case| case.inputs["x"].shape().len() == rank && case.view == Some(view);
        assert!(trials.iter().any(|trial| is_it(&trial.case)), "{rank} {view:?}");
    }
}
