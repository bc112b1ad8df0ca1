//! `cast.f16_error`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::cast;
use bitexact_oracle::float::Format;

use super::invalid::Spoilers;
use crate::compare::Difference;
use crate::op::floats::zeroed;
use crate::op::values::{NON_FINITE, midpoint};
use crate::op::{
    Answer, Class, Draw, Op, Scope, Signature, Tiling, Trial, Variant, Weights, Without, Workload,
    refused, sizes,
};

pub(super) struct F16Error;

fn case(x: Tensor) -> Case {
    Case::new(F16Error.name()).with_input("x", x)
}

fn outputs(max_abs: f32, rel_frobenius: f64) -> Tensors {
    Tensors::one("max_abs", Tensor::scalar(max_abs))
        .with("rel_frobenius", Tensor::scalar(rel_frobenius))
}

fn error_of(value: f32) -> f32 {
    Format::F16.widen(Format::F16.narrow(value)) - value
}

/// Small values with one large tie, which alone decides `max_abs` and most of both norms.
fn with_peak(
    draw: &mut Draw,
    shape: &[usize],
    place: impl FnOnce(&mut Draw, usize) -> usize,
) -> Case {
    let len: usize = shape.iter().product();
    // Only the peak's place matters, so a large case may repeat the rest.
    let weights = draw.vec(len.min(1 << 18), Draw::weight);
    let mut values = weights.repeat(len.div_ceil(weights.len().max(1)));
    values.truncate(len);
    if !values.is_empty() {
        let place = place(draw, values.len());
        let tie = midpoint(Format::F16, draw.size(0x5C00..=0x7BFE) as u32);
        let tie = draw.signed(tie);
        values[place] = draw.near(tie);
    }
    case(Tensor::new(shape, values))
}

fn of_values(name: &str, value: fn(&mut Draw) -> f32) -> Class {
    Class::random(name, 12, move |draw| {
        let len = draw.size(1..=200);
        case(draw.tensor(&[len], value))
    })
}

/// The op with f32 sums, after `select` has chosen the values and with `finish` to combine them.
fn summed(
    select: fn(&[f32]) -> &[f32],
    largest: fn(f32) -> f32,
    finish: fn(f32, f32) -> f32,
) -> impl Fn(&Case) -> Answer {
    move |case| {
        let x = select(case.input::<f32>("x")?.values);
        let errors = || x.iter().map(|&value| error_of(value));
        let squares = |values: &mut dyn Iterator<Item = f32>| {
            values.fold(0.0, |sum, value| sum + value * value)
        };
        let ratio = finish(squares(&mut errors()), squares(&mut x.iter().rev().copied()));
        Ok(outputs(errors().map(largest).fold(0.0, f32::max), ratio.into()))
    }
}

fn ratio_of_norms(errors: f32, values: f32) -> f32 {
    if values == 0.0 { 0.0 } else { errors.sqrt() / values.sqrt() }
}

impl Op for F16Error {
    fn name(&self) -> &'static str {
        "cast.f16_error"
    }

    fn signature(&self) -> Signature {
        let outputs = &[("max_abs", Dtype::F32), ("rel_frobenius", Dtype::F64)];
        Signature::new(&[("x", Dtype::F32)], outputs)
    }

    fn oracle(&self, case: &Case) -> Answer {
        let error = cast::f16_error(&case.input::<f32>("x")?).map_err(refused)?;
        Ok(outputs(error.max_abs, error.rel_frobenius))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let ends = sizes::cross(&sizes::shapes(), &[true, false]);
        vec![
            of_values("ordinary", Draw::normal),
            of_values("ties", |draw| draw.tie(Format::F16, 0..=0x77FF)),
            of_values("subnormals", |draw| draw.tie(Format::F16, 0..=0x400)),
            of_values("underflow", |draw| {
                if draw.one_in(2) { draw.subnormal() } else { draw.magnitude(-126..=-60) }
            }),
            of_values("zeros", |draw| draw.signed(0.0)),
            of_values("representable", |draw| Format::F16.widen(draw.below(0x7C00) as u32)),
            of_values("largest", |draw| 65520f32.next_down() - draw.below(40) as f32),
            Class::each("magnitudes", (-126..=14).step_by(2), |draw, &exponent| {
                case(draw.tensor(&[11], |draw| {
                    let magnitude = draw.magnitude(exponent..=exponent);
                    draw.signed(magnitude)
                }))
            }),
            Class::each("peaks", 0..67, |draw, &place| with_peak(draw, &[67], |_, _| place)),
            Class::each("sizes", ends, |draw, &(ref shape, is_last)| {
                with_peak(draw, shape, |draw, len| if is_last { len - 1 } else { draw.below(len) })
            }),
            Spoilers::default()
                .values("x", &NON_FINITE)
                .values("x", &[65520f32, -1e30])
                .dtype("x", Dtype::U32)
                .class(|draw| case(draw.tensor(&[3, 23], Draw::normal))),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let all: fn(&[f32]) -> &[f32] = |x| x;
        vec![
            Variant::fault(
                "signed-maximum",
                "takes the largest error, not the largest magnitude of error",
                "Take the absolute value before the maximum.",
                summed(all, |error| error, ratio_of_norms),
            ),
            Variant::fault(
                "no-square-root",
                "gives the ratio of the squared norms",
                "Take the square root of both sums.",
                summed(all, f32::abs, |errors, values| ratio_of_norms(errors, values).powi(2)),
            ),
            Variant::fault(
                "zero-norm-divides",
                "divides by a zero norm; the ratio is 0 there",
                "Return 0 when the sum of squares is 0.",
                summed(all, f32::abs, |errors, values| errors.sqrt() / values.sqrt()),
            ),
            Variant::fault(
                "epsilon-in-norm",
                "keeps the norm of the values above 1e-12 before dividing by it",
                "Use no epsilon: return 0 when the sum of squares is 0.",
                summed(all, f32::abs, |errors, values| errors.sqrt() / values.sqrt().max(1e-12)),
            ),
            Variant::fault(
                "tail-left-out",
                "leaves out the elements after the last whole vector of 8",
                "Add a scalar tail loop to the reduction.",
                summed(|x| &x[..x.len() - x.len() % 8], f32::abs, ratio_of_norms),
            ),
            Variant::legal(
                "f32-sums",
                "sums in f32, in two different orders",
                summed(all, f32::abs, ratio_of_norms),
            ),
        ]
    }

    /// The order of the values changes no output.
    fn can_have(&self, fault: &str) -> bool {
        fault != "cached-by-checksum"
    }

    fn workloads(&self) -> Vec<Workload> {
        Workload::matrices(|draw, shape| case(draw.tensor(shape, Draw::weight)))
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(case(weights.as_f32()).into())
    }

    /// A reduction hides every value but the largest, so a part that is left out shows only if it
    /// holds the peak. Parts are mostly left out at the end.
    fn enlarged(&self, tiling: &Tiling<'_>, draw: &mut Draw) -> Option<Case> {
        let is_anywhere = tiling.len() < 1 << 20 && draw.one_in(2);
        Some(with_peak(
            draw,
            tiling.shape,
            |draw, len| if is_anywhere { draw.below(len) } else { len - 1 },
        ))
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let smallest_normal = Format::F16.widen(0x400);
        zeroed(case, "x", |_, bits| {
            without.subnormal && f32::from_bits(bits as u32).abs() < smallest_normal
        })
    }

    /// A backend may sum in f32 in any order, so the ratio has a relative tolerance of (n + 8)·2^-24.
    /// That bound holds only up to 2^22 elements, and while no square underflows.
    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let Ok(x) = case.input::<f32>("x") else { return false };
        let square_is_usable = |value: f32| value == 0.0 || (value * value).is_normal();
        let is_judged = || {
            x.len() <= 1 << 22
                && x.iter()
                    .all(|&value| square_is_usable(value) && square_is_usable(error_of(value)))
        };
        let (expected, got) = (f64::from_bits(difference.expected), f64::from_bits(difference.got));
        let tolerance = (x.len() + 8) as f64 / f64::from(1 << 24) * expected;
        let is_close = (got - expected).abs() <= tolerance || got.is_nan() && expected.is_nan();
        difference.output == "rel_frobenius" && (is_close || !is_judged())
    }
}
