//! `lens.mean`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::float::Format;
use bitexact_oracle::lens;

use super::invalid::Spoilers;
use crate::op::values::NON_FINITE;
use crate::op::variant::{accepts, tail_unwritten};
use crate::op::{
    Answer, Class, Draw, Op, Scope, Signature, Trial, Variant, Weights, Workload, refused, sizes,
};

const MAX_COUNT: usize = 1 << 24;

pub(super) struct Mean;

fn case(sum: Tensor, count: usize) -> Case {
    Case::new(Mean.name()).with_attr("count", count).with_input("sum", sum)
}

/// A sum whose quotient is as close to a rounding boundary as it can be. Normal quotients are
/// never exact ties, so this solves boundary × count ≡ ±1 in the bits that f32 cannot hold.
fn hardest_sum(draw: &mut Draw, count: usize) -> f32 {
    let odd = (count >> count.trailing_zeros()) as u64;
    let inverse = (0..5)
        .fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
    let low_bits = (1 << (odd.ilog2() + 2).min(24)) - 1;
    let low = if draw.one_in(2) { inverse } else { inverse.wrapping_neg() };
    let boundary = 1 << 24 | (u64::from(draw.bits() >> 8) & !low_bits) | (low & low_bits);
    let sum = libm::scalbnf((boundary * odd) as f32, draw.int(-70..=20));
    draw.signed(sum)
}

/// A sum whose quotient is subnormal, and a tie or beside one when the count is even.
fn subnormal_tie(draw: &mut Draw, count: usize) -> f32 {
    let halves = (draw.bits() >> draw.size(9..=31)) | 1;
    let sum = libm::scalbn(f64::from(halves) * count as f64, -150) as f32;
    let sum = draw.signed(sum);
    draw.near(sum)
}

fn any_sum(draw: &mut Draw, count: usize) -> f32 {
    match draw.below(6) {
        0 => hardest_sum(draw, count),
        1 => subnormal_tie(draw, count),
        2 => draw.extreme(),
        3 => draw.finite(),
        _ => draw.normal() * 100.0,
    }
}

/// Each count that is offered, and another in place of each that is not.
fn offered(scope: &Scope, counts: impl IntoIterator<Item = usize>) -> Vec<usize> {
    counts.into_iter().map(|count| scope.size("count", count.min(MAX_COUNT))).collect()
}

fn of_sums(scope: &Scope, name: &str, sum: fn(&mut Draw, usize) -> f32) -> Class {
    Class::each(
        name,
        offered(scope, [1, 2, 3, 6, 7, 10, 13, 100, 1000, 4095, 65_537, MAX_COUNT - 1, MAX_COUNT]),
        move |draw, &count| case(draw.tensor(&[257], |draw| sum(draw, count)), count),
    )
}

fn dividing(rule: fn(f32, f32) -> f32) -> impl Fn(&Case) -> Answer {
    move |case| {
        let (sum, count) =
            (case.input::<f32>("sum")?, case.attrs.int("count", 1..=MAX_COUNT)? as f32);
        Ok(Tensors::one(
            "mean",
            Tensor::new(sum.shape, sum.iter().map(|&value| rule(value, count)).collect()),
        ))
    }
}

impl Op for Mean {
    fn name(&self) -> &'static str {
        "lens.mean"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("sum", Dtype::F32)], &[("mean", Dtype::F32)]).size(
            "count",
            1..=MAX_COUNT,
            &[7, 1000, 4095],
        )
    }

    fn oracle(&self, case: &Case) -> Answer {
        let sum = case.input::<f32>("sum")?;
        let mean = lens::mean(&sum, case.attrs.int("count", 1..=MAX_COUNT)?).map_err(refused)?;
        Ok(Tensors::one("mean", Tensor::new(sum.shape, mean)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let usual = [7, 13, 1000].map(|count| scope.size("count", count));
        vec![
            of_sums(scope, "ordinary", |draw, _| draw.normal() * 100.0),
            of_sums(scope, "exact", |draw, count| (draw.below(4096) * count) as f32),
            of_sums(scope, "near-ties", hardest_sum),
            of_sums(scope, "subnormals", subnormal_tie),
            of_sums(
                scope,
                "extremes",
                |draw, _| if draw.one_in(2) { draw.extreme() } else { draw.finite() },
            ),
            // Exact ties need an even count, and some short cuts fail only on a few of those.
            Class::each("even-counts", offered(scope, (2..=256).step_by(2)), |draw, &count| {
                case(draw.tensor(&[257], |draw| subnormal_tie(draw, count)), count)
            }),
            Class::each("runs", offered(scope, [1, 7, 1000]), |draw, &count| {
                case(Tensor::vector(draw.runs([64, 64], Draw::extreme)), count)
            }),
            Class::each("counts", offered(scope, sizes::from_one_to(MAX_COUNT)), |draw, &count| {
                case(draw.tensor(&[37], |draw| any_sum(draw, count)), count)
            }),
            Class::each("sizes", sizes::shapes(), move |draw, shape| {
                let count = draw.pick(&usual);
                case(draw.tensor(shape, |draw| any_sum(draw, count)), count)
            }),
            Spoilers::default()
                .values("sum", &NON_FINITE)
                .attr("count", &[0, -1, MAX_COUNT as i64 + 1])
                .dtype("sum", Dtype::I32)
                .class(move |draw| case(draw.tensor(&[3, 23], Draw::normal), usual[1])),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        vec![
            Variant::fault(
                "reciprocal",
                "multiplies by the reciprocal of the count; this op divides",
                "Divide. In PyTorch on CUDA, divide by a tensor on the device, not by a Python number.",
                dividing(|sum, count| sum * (1.0 / count)),
            )
            .like("pytorch/pytorch/issues/191495"),
            Variant::fault(
                "reciprocal-in-f64",
                "multiplies by the f64 reciprocal of the count, which moves subnormal ties",
                "Divide, in f32 or in f64.",
                dividing(|sum, count| (f64::from(sum) * f64::from(count).recip()) as f32),
            ),
            Variant::fault(
                "flushes-subnormals",
                "flushes subnormal means to zero",
                "Turn flush-to-zero and fast-math off.",
                dividing(|sum, count| {
                    let mean = sum / count;
                    if mean.is_subnormal() { 0f32.copysign(sum) } else { mean }
                }),
            ),
            Variant::fault(
                "count-in-bf16",
                "rounds the count to bf16",
                "Convert the count to f32, which holds it exactly.",
                dividing(|sum, count| sum / Format::BF16.widen(Format::BF16.narrow(count))),
            ),
            tail_unwritten("mean", 4),
            accepts("accepts-nan", "accepts a sum that is NaN", |case| {
                let sum = case.input::<f32>("sum")?;
                let repaired = sum.iter().map(|&value| if value.is_nan() { 0.0 } else { value });
                Ok(case.clone().with_input("sum", Tensor::new(sum.shape, repaired.collect())))
            }),
            Variant::legal(
                "divides-in-f64",
                "divides in f64 and narrows",
                dividing(|sum, count| (f64::from(sum) / f64::from(count)) as f32),
            ),
        ]
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(|draw, shape| case(draw.tensor(shape, Draw::normal), 1000))
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        Some(case(weights.as_f32(), draw.pick(&[7, 13, 1000])).into())
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        let count = case.attrs.int("count", 1..=MAX_COUNT).unwrap_or(0);
        (1..count.min(14)).map(|count| case.clone().with_attr("count", count)).collect()
    }
}
