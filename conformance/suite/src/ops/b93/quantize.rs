//! `b93.quantize`.

use bitexact_api::signature::Grouping;
use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::b93;

use super::faults;
use super::groups::{Plan, grouped};
use crate::judge::Failed;
use crate::op::floats::{widened, zeroed_by};
use crate::op::tile::gather;
use crate::op::values::{NON_FINITE, largest_magnitude, power_of_two};
use crate::op::{
    Answer, Class, Draw, Kernel, Law, Op, Probes, Scope, Signature, Tiling, Trial, Variant,
    Weights, Without, Workload, refused,
};
use crate::ops::invalid::Spoilers;
use crate::ops::staged;

pub(super) struct Quantize;

/// A way to choose a group's largest magnitude, given `top`.
type Absmax = fn(&mut Draw, f32) -> f32;

fn case(plan: &Plan, values: Vec<f32>) -> Case {
    plan.case(Quantize.name()).with_input("values", Tensor::new(&plan.shape, values))
}

fn plan_of(case: &Case) -> Option<Plan> {
    Some(Grouping::of_quantize(&widened(&Quantize, case)).ok()?.0.into())
}

/// The scale has few enough bits for every code boundary to be an exact f32.
fn exact_scale(draw: &mut Draw, top: f32) -> f32 {
    let largest = if draw.is_narrow() { 7 } else { 1023 };
    let significand = if draw.one_in(4) { 1 } else { draw.size(1..=largest) };
    let exponents = if draw.dtype == Dtype::F16 { -20..=0 } else { -30..=10 };
    top * significand as f32 * power_of_two(draw.int(exponents))
}

fn any_scale(draw: &mut Draw, _: f32) -> f32 {
    draw.magnitude(-20..=20)
}

/// The scale is subnormal: so coarse that codes clamp, a tie of its own division, or zero.
fn subnormal_scale(draw: &mut Draw, top: f32) -> f32 {
    let halves = draw.pick(&[1, 2, 3, 5, 9, 2001]) + 2 * draw.below(2);
    let tie = f32::from_bits(halves as u32 * top as u32 / 2);
    let choices =
        [draw.near(tie), draw.near(tie), draw.subnormal().abs(), draw.magnitude(-126..=-112), 0.0];
    draw.pick(&choices)
}

fn largest_scale(draw: &mut Draw, _: f32) -> f32 {
    if draw.one_in(2) { f32::MAX } else { draw.magnitude(120..=127) }
}

fn any_absmax(draw: &mut Draw, top: f32) -> f32 {
    draw.pick::<Absmax>(&[
        exact_scale,
        exact_scale,
        exact_scale,
        any_scale,
        any_scale,
        subnormal_scale,
        largest_scale,
    ])(draw, top)
}

/// Each group has its own largest value, and mostly code ties beside it. With `peaks`, the n-th
/// group has its largest value at place n.
fn aimed(draw: &mut Draw, plan: &Plan, absmax: Absmax, peaks: bool) -> Case {
    let mut values = vec![0.0; plan.len()];
    for (index, group) in plan.groups().enumerate() {
        let (group, absmax) = (&mut values[group], absmax(draw, plan.top()));
        let (absmax, codes) = (draw.snap(absmax), plan.top() as usize);
        for value in group.iter_mut() {
            let below = |draw: &mut Draw| if draw.one_in(8) { 0 } else { draw.below(codes) };
            let tie = draw.code_boundary(absmax / plan.top(), codes, below);
            let tie = draw.signed(tie);
            let is_usable = tie.abs() < absmax * 0.9999 && !draw.one_in(4);
            *value = if is_usable {
                draw.near(tie).clamp(-absmax, absmax)
            } else {
                draw.uniform(-0.99, 0.99) * absmax
            };
        }
        let peak = if peaks { index % group.len() } else { draw.place(group.len()) };
        group[peak] = draw.signed(absmax);
    }
    case(plan, values)
}

static HALF_A_STEP: Law = Law {
    name: "law-half-a-step",
    holds: |case, outputs| {
        let (grouping, values) = Grouping::of_quantize(case).map_err(|error| error.to_string())?;
        let (plan, scales) =
            (Plan::from(grouping), outputs["scales"].values::<f32>().unwrap_or_default());
        for (group, &scale) in plan.groups().zip(scales).filter(|(_, scale)| scale.is_normal()) {
            for index in group {
                let (value, step) = (f64::from(values[index]), f64::from(scale));
                let back = (outputs["codes"].bits(index) as f64 - f64::from(plan.top())) * step;
                if (back - value).abs() > step / 2.0 + value.abs() / f64::from(1 << 22) {
                    return Err(format!(
                        "values[{index}] = {value} comes back as {back}, more than half a step of {step} away"
                    ));
                }
            }
        }
        Ok(())
    },
};

impl Op for Quantize {
    fn name(&self) -> &'static str {
        "b93.quantize"
    }

    fn signature(&self) -> Signature {
        let outputs = &[("codes", Dtype::U16), ("scales", Dtype::F32)];
        grouped(Signature::new(&[("values", Dtype::F32)], outputs)).widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        let case = &widened(self, case);
        let (grouping, values) = Grouping::of_quantize(case)?;
        let quantized =
            b93::quantize(values, &grouping.shape, grouping.digits, grouping.group_size)
                .map_err(refused)?;
        Ok(Tensors::one("codes", Tensor::vector(quantized.codes))
            .with("scales", Tensor::vector(quantized.scales)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let of = |name, absmax: Absmax| {
            Class::each(name, Plan::usual(scope), move |draw, plan| {
                aimed(draw, plan, absmax, false)
            })
        };
        let spoilable = Plan::both(scope, &[3, 69], 32);
        let peaks = [7, 32, 64, 128, 257]
            .into_iter()
            .flat_map(|size| Plan::both(scope, &[size, size], size));
        vec![
            Class::each("ordinary", Plan::usual(scope), |draw, plan| {
                case(plan, draw.vec(plan.len(), Draw::weight))
            }),
            of("ties", exact_scale),
            of("near-ties", any_scale),
            of("subnormal-scales", subnormal_scale),
            of("largest-scales", largest_scale),
            Class::each("zeros", Plan::usual(scope), |draw, plan| {
                case(plan, draw.vec(plan.len(), |draw| draw.signed(0.0)))
            }),
            Class::each("peaks", peaks, |draw, plan| aimed(draw, plan, any_scale, true)),
            Class::each("sizes", Plan::sizes(scope), |draw, plan| {
                aimed(draw, plan, any_absmax, false)
            }),
            Class::law(&HALF_A_STEP, Plan::usual(scope), |draw, plan| {
                aimed(draw, plan, any_absmax, false)
            }),
            Spoilers::default()
                .values("values", &NON_FINITE)
                .attr("digits", &[0, 3])
                .attr("group_size", &[0, -1])
                .dtype("values", Dtype::I32)
                .class(move |draw| case(&spoilable[draw.below(2)], draw.vec(3 * 69, Draw::weight))),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        faults::variants()
    }

    fn combined(&self, first: &Variant, second: &Variant) -> Option<Variant> {
        staged::combined(faults::staged(), faults::write, [first, second])
    }

    fn diagnose(
        &self,
        failures: &[&Failed],
        probes: &Probes<'_>,
        kernel: &mut Kernel<'_>,
    ) -> Vec<Vec<Variant>> {
        staged::diagnose(faults::QUANTISER, failures, probes, kernel)
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(|draw, shape| {
            case(&Plan::new(shape, 1, 64), draw.vec(shape[0] * shape[1], Draw::weight))
        })
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        Some(case(&Plan::any(scope, weights.shape(), draw), weights.values.clone()).into())
    }

    fn tiled(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let plans: Vec<Plan> = tiling.sources.iter().map(plan_of).collect::<Option<_>>()?;
        let plan = Plan { shape: tiling.shape.to_vec(), ..plans.first()?.clone() };
        let [runs, _] = plan.tiled(&plans, tiling, draw)?;
        let values = gather(tiling.sources, "values", 1, &runs, tiling.shape)?;
        Some(tiling.sources[0].clone().with_input("values", values))
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some(plan) = plan_of(&case).filter(|_| without.subnormal) else { return case };
        zeroed_by(case, "values", |values| {
            for group in plan.groups() {
                if largest_magnitude(&values[group.clone()]) / plan.top() < f32::MIN_POSITIVE {
                    values[group].fill(0.0);
                }
            }
        })
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        let size = case.attrs.int("group_size", 1..=usize::MAX).unwrap_or(0);
        let sizes =
            [1, 2, 3, 4, size / 2].into_iter().filter(|smaller| (1..size).contains(smaller));
        sizes.map(|size| case.clone().with_attr("group_size", size)).collect()
    }
}
