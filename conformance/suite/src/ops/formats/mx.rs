//! `mx.quantize`.

use std::ops::RangeInclusive;

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors};
use bitexact_oracle::float::{Format, Ties};
use bitexact_oracle::mx::{self, Element, ScaleRule};

use super::blocks::{self, BLOCK, Block, around, values};
use super::mx_faults;
use super::settings::{Settings, Spoil, names};
use crate::compare::{self, Difference};
use crate::judge::{Failed, Kind, Tally, Verdict, against_oracle};
use crate::op::floats::{is_just_below_normal, widened, zeroed_by};
use crate::op::values::{NON_FINITE, midpoint, nudge};
use crate::op::{
    Answer, Axis, Class, Draw, Kernel, Law, Op, Probes, Scope, Signature, Steps, Trial, Variant,
    Weights, Without, Workload, refused,
};
use crate::ops::staged;

pub(super) const ELEMENTS: [(&str, Element); 3] =
    [("e2m1", Element::E2M1), ("e4m3", Element::E4M3), ("e5m2", Element::E5M2)];
pub(super) const RULES: [(&str, ScaleRule); 4] = [
    ("floor", ScaleRule::Floor),
    ("ceil", ScaleRule::Ceil),
    ("even", ScaleRule::Even),
    ("rceil", ScaleRule::RCeil),
];
pub(super) const TIES: [(&str, Ties); 3] =
    [("even", Ties::Even), ("away", Ties::Away), ("zero", Ties::TowardZero)];

/// Exponents of scales that are far from both ends, which have classes of their own.
pub(super) const MIDDLE: RangeInclusive<i32> = -100..=100;

pub(super) type Recipe = (Element, ScaleRule, Ties);

pub(super) fn element(case: &Case) -> Result<Element, BackendError> {
    case.attrs.choice("element", &ELEMENTS)
}

pub(super) fn recipe(case: &Case) -> Result<Recipe, BackendError> {
    Ok((
        element(case)?,
        case.attrs.choice_or("scale_rule", &RULES)?,
        case.attrs.choice_or("ties", &TIES)?,
    ))
}

fn emax(element: Element) -> i32 {
    libm::ilogbf(element.largest())
}

pub(super) struct Quantize;

fn recipes(scope: &Scope) -> Settings<Recipe> {
    Settings::new(&Quantize, scope, BLOCK, recipe)
}

/// Where each of the four rules steps to its next scale, for a scale of 1.
fn scale_steps(element: Element) -> [f32; 3] {
    let binade = libm::scalbnf(1.0, emax(element));
    let half_a_step = binade / (2 << element.format().fraction_bits()) as f32;
    [binade, element.largest(), 2.0 * binade - half_a_step]
}

/// A block whose peak is ±`amax`, and whose other values lie on and beside the
/// boundaries between elements under the scale that this gives.
fn ties_below(draw: &mut Draw, (element, rule, _): Recipe, amax: f32) -> Block {
    let amax = draw.snap(amax);
    let (format, scale) = (element.format(), mx::scale_value(mx::scale(amax, element, rule)));
    let peak = draw.signed(amax);
    around(draw, peak, |draw| {
        let top = draw.pick(&[1 << format.fraction_bits(), format.largest(), format.largest()]);
        draw.tie(format, 0..=top) * scale
    })
}

/// The exponent of a scale in this range, or the nearest whose peak the dtype can hold.
fn scale_exponent(draw: &mut Draw, element: Element, range: RangeInclusive<i32>) -> i32 {
    draw.exponent(range.start() + emax(element)..=range.end() + emax(element)) - emax(element)
}

/// Ties under any peak whose scale has about one of these exponents.
fn ties_at(draw: &mut Draw, recipe: Recipe, exponents: RangeInclusive<i32>) -> Block {
    let amax =
        draw.magnitude(exponents.start() + emax(recipe.0)..=exponents.end() + emax(recipe.0));
    ties_below(draw, recipe, amax)
}

fn ties(draw: &mut Draw, recipe: Recipe) -> Block {
    ties_at(draw, recipe, MIDDLE)
}

/// A peak on or beside the step of one of the rules. A logarithm in f32 is wrong for dozens of
/// floats beside a power of two.
fn scale_edges(draw: &mut Draw, recipe: Recipe) -> Block {
    let step =
        libm::scalbnf(draw.pick(&scale_steps(recipe.0)), scale_exponent(draw, recipe.0, MIDDLE));
    let amax = if draw.one_in(4) && !draw.is_narrow() {
        nudge(step, draw.int(-64..=64))
    } else {
        draw.near(step)
    };
    ties_below(draw, recipe, amax)
}

/// Values between the largest element and the next power of two.
fn saturating(draw: &mut Draw, (element, _, _): Recipe) -> Block {
    let (scale, top) = (
        libm::scalbnf(1.0, scale_exponent(draw, element, MIDDLE)),
        libm::scalbnf(1.999, emax(element)),
    );
    std::array::from_fn(|_| {
        let magnitude = draw.uniform(0.9 * element.largest(), top);
        draw.signed(magnitude * scale)
    })
}

/// The least scales, and blocks that would need a smaller one than there is.
fn tiny(draw: &mut Draw, recipe: Recipe) -> Block {
    let step = libm::scalbnf(
        draw.pick(&scale_steps(recipe.0)),
        scale_exponent(draw, recipe.0, -129..=-125),
    );
    let amaxes = [
        draw.near(step),
        draw.subnormal().abs(),
        libm::scalbnf(draw.magnitude(-16..=2), emax(recipe.0) - 127),
    ];
    let amax = draw.pick(&amaxes);
    ties_below(draw, recipe, amax)
}

fn mixed(draw: &mut Draw, recipe: Recipe) -> Block {
    let kinds = [blocks::weights, blocks::outliers, blocks::outliers, ties];
    draw.pick(&kinds)(draw, recipe)
}

/// Whether a value that is not finite must decode to one that is not.
fn keeps_nan(case: &Case) -> bool {
    case.attrs.get("nan").is_some()
}

fn with_non_finite(draw: &mut Draw, recipe: Recipe) -> Block {
    let mut block = mixed(draw, recipe);
    if draw.one_in(2) {
        block[draw.place(BLOCK)] = draw.pick(&NON_FINITE);
    }
    block
}

/// At one exponent, every boundary between elements under each peak beside a rule's step.
fn every_boundary(case: Case, (element, rule, _): Recipe, part: usize) -> Case {
    let format = element.format();
    let mut values = Vec::new();
    for step in scale_steps(element) {
        let step = libm::scalbnf(step, part as i32 - 149 - emax(element));
        for amax in [-1, 0, 1].map(|ulps| nudge(step, ulps)) {
            let scale = mx::scale_value(mx::scale(amax, element, rule));
            let ties = (0..=format.largest()).map(|code| midpoint(format, code) * scale);
            let others = ties.flat_map(|tie| [-1, 0, 1].map(|ulps| nudge(tie, ulps).min(amax)));
            values.extend(blocks::beside(amax, &Vec::from_iter(others)));
        }
    }
    case.with_input("values", Tensor::vector(values))
}

static ERROR_BOUND: Law = Law {
    name: "law-error-bound",
    holds: |case, outputs| {
        let element = element(case).map_err(|error| error.to_string())?;
        let decoded = mx::dequantize(outputs["scales"].bytes(), outputs["codes"].bytes(), element);
        // The worst case is a peak just below a power of two, which saturates.
        let bound = if element == Element::E2M1 { 0.25 } else { 0.125 };
        let values = case.inputs["values"].values().unwrap_or_default();
        blocks::within(values, &decoded.map_err(|error| error.to_string())?, |block| {
            bound * blocks::amax(block)
        })
    },
};

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "mx.quantize"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("values", Dtype::F32)], &[("scales", Dtype::U8), ("codes", Dtype::U8)])
            .choice("element", names(&ELEMENTS))
            .dialect("scale_rule", names(&RULES))
            .dialect("ties", names(&TIES))
            .optional("nan", ["kept"])
            .widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        let case = &widened(self, case);
        let ((element, rule, ties), (values, rows)) =
            (recipe(case)?, case.blocked::<f32>("values", BLOCK, 1)?);
        let quantized = mx::quantize(&values, element, rule, ties).map_err(refused)?;
        Ok(Tensors::one("scales", Tensor::new(&rows, quantized.scales))
            .with("codes", Tensor::new(values.shape, quantized.codes)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let all = recipes(scope);
        let attrs: [Spoil; 3] = [
            |_, case| case.with_attr("element", "e9m9"),
            |_, case| case.with_attr("scale_rule", "none"),
            |_, case| case.with_attr("ties", "none"),
        ];
        let keeping = Vec::from_iter(all.iter().filter(|(case, _)| keeps_nan(case)));
        let non_finite = Class::each("non-finite", keeping, |draw, (case, recipe)| {
            values(with_non_finite)(draw, case.clone(), *recipe, &[64])
        });
        let mut classes = vec![
            all.aimed("ordinary", values(blocks::weights)),
            all.aimed("outliers", values(blocks::outliers)),
            all.aimed("ties", values(ties)),
            all.aimed("scale-edges", values(scale_edges)),
            all.aimed("saturation", values(saturating)),
            all.aimed("zeros", values(blocks::zeros)),
            all.aimed("tiny", values(tiny)),
            all.aimed("huge", values(blocks::huge)),
            all.sizes(values(mixed)),
            all.views(values(mixed)),
            all.law(&ERROR_BOUND, values(mixed)),
            all.invalid(
                &[blocks::SPOILED_VALUES, attrs].concat(),
                |case| Self.oracle(case).is_ok(),
                values(mixed),
            ),
            // One part for each exponent of an f32, from -149 to 127.
            all.sweep(277, every_boundary),
        ];
        classes.extend((non_finite.len() > 0).then_some(non_finite));
        classes
    }

    fn variants(&self) -> Vec<Variant> {
        mx_faults::of_quantize()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(mx_faults::of_writing(), mx_faults::write, [first, second])
    }

    fn diagnose(
        &self,
        failures: &[&Failed],
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Vec<Vec<Variant>> {
        staged::diagnose(mx_faults::QUANTISER, failures, probes, kernel)
    }

    fn workloads(&self) -> Vec<Workload> {
        recipes(&Scope::usual(self)).workloads("element", values(blocks::weights))
    }

    fn device_workload(&self) -> Option<Workload> {
        let like = Case::new(self.name()).with_attr("element", "e4m3");
        let like = like.with_attr("scale_rule", "floor").with_attr("ties", "even");
        Some(Workload::gigabyte("e4m3", like, "values", 16_384))
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(Case::new(self.name()).with_input("values", weights.rows_of(BLOCK)?).into())
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(BLOCK, &[("values", BLOCK)])
    }

    fn code_format(&self, case: &Case, tensor: &str) -> Option<Format> {
        element(case).ok().filter(|_| tensor == "codes").map(Element::format)
    }

    /// The least scale, 2^-127, is itself subnormal.
    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some((element, rule, _)) = recipe(&case).ok().filter(|_| without.subnormal) else {
            return case;
        };
        zeroed_by(case, "values", |values| {
            for block in
                values.chunks_mut(BLOCK).filter(|block| block.iter().all(|value| value.is_finite()))
            {
                let scale = mx::scale_value(mx::scale(blocks::amax(block), element, rule));
                let is_flushable = |value: &&mut f32| {
                    scale.is_subnormal() || is_just_below_normal(element.format(), **value / scale)
                };
                block.iter_mut().filter(is_flushable).for_each(|value| *value = 0.0);
            }
        })
    }

    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let block =
            if difference.output == "scales" { difference.index } else { difference.index / BLOCK };
        blocks::block_at(case, block)
            .is_some_and(|block| block.iter().any(|value| !value.is_finite()))
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("block", case, &[("values", BLOCK)])
    }

    fn judge(&self, trial: &Trial, kernel: &mut Kernel<'_>) -> Option<Verdict> {
        Some(with_nans_judged(trial, kernel))
    }

    fn alike(&self, case: &Case, model: &Tensors, got: &Tensors) -> Option<bool> {
        let losses = |outputs| {
            let observation = mx_faults::observe(case, outputs).pop()?;
            Some((observation.lost_places(), observation.has_ignored_nan()))
        };
        Some(
            compare::outputs(self, case, model, got).is_ok()
                && (!keeps_nan(case) || losses(model) == losses(got)),
        )
    }
}

fn with_nans_judged(trial: &Trial, kernel: &mut Kernel<'_>) -> Verdict {
    let mut answer = None;
    let verdict = against_oracle(&Quantize, trial, &mut |case| answer.insert(kernel(case)).clone());
    let (Verdict::Passed(tally), Some(Ok(got)), Ok(expected)) =
        (&verdict, answer, trial.expected(&Quantize))
    else {
        return verdict;
    };
    let observed = keeps_nan(&trial.case).then(|| mx_faults::observe(&trial.case, &got).pop());
    let Some(observation) = observed.flatten() else { return verdict };
    let Some(&index) = observation.lost_places().first() else {
        return Verdict::Passed(Tally { note: observation.non_finite_note(), ..*tally });
    };
    let value = observation.task.values[index];
    let message = format!("value {index} is {value}, and decodes to a finite number");
    Failed::new(Kind::WrongValues, trial, message).with_outputs(expected.clone(), got).into()
}
