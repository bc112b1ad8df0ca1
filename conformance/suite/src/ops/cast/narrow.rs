//! `cast.f32_to_f16` and `cast.f32_to_bf16`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::cast;
use proptest::num::f32 as floats;

use super::{Half, narrow_faults};
use crate::compare::Difference;
use crate::op::floats::{is_just_below_normal, zeroed};
use crate::op::values::{midpoint, nudge};
use crate::op::{
    Answer, Class, Draw, Effort, Law, Op, Scope, Signature, Trial, Variant, Weights, Without,
    Workload, sizes,
};
use crate::ops::invalid::Spoilers;

/// The values in one part of the exhaustive sweep.
const SWEEP_PART: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(super) struct Narrow(pub(super) Half);

impl Narrow {
    fn case(self, x: Tensor) -> Case {
        Case::new(self.name()).with_input("x", x)
    }

    fn class(self, name: &str, value: impl Fn(&mut Draw) -> f32 + Send + Sync + 'static) -> Class {
        Class::random(name, 8, move |draw| {
            let len = draw.size(200..=600);
            self.case(draw.tensor(&[len], &value))
        })
    }

    /// Every rounding boundary of the format, moved by `ulps`, with each sign.
    fn boundaries(self, ulps: i32) -> Case {
        let format = self.0.format();
        let ties = (0..=format.largest()).map(|code| nudge(midpoint(format, code), ulps));
        self.case(Tensor::vector(ties.flat_map(|tie| [tie, -tie]).collect()))
    }
}

static ROUND_TRIP: Law = Law {
    name: "law-widen-then-narrow",
    holds: |case, outputs| {
        let (x, y) = (&case.inputs["x"], &outputs["y"]);
        let format = if y.dtype() == Dtype::F16 { Half::F16 } else { Half::Bf16 }.format();
        let is_widened = |value: f32| format.widen(format.narrow(value)) == value;
        let changed = (0..x.len()).find(|&index| {
            let value = f32::from_bits(x.bits(index) as u32);
            is_widened(value) && format.widen(y.bits(index) as u32).to_bits() != value.to_bits()
        });
        changed.map_or(Ok(()), |index| {
            Err(format!("x[{index}] fits the format exactly, but was changed"))
        })
    },
};

impl Op for Narrow {
    fn name(&self) -> &'static str {
        match self.0 {
            Half::F16 => "cast.f32_to_f16",
            Half::Bf16 => "cast.f32_to_bf16",
        }
    }

    fn signature(&self) -> Signature {
        match self.0 {
            Half::F16 => Signature::new(&[("x", Dtype::F32)], &[("y", Dtype::F16)]),
            Half::Bf16 => Signature::new(&[("x", Dtype::F32)], &[("y", Dtype::BF16)]),
        }
    }

    fn oracle(&self, case: &Case) -> Answer {
        let x = case.input::<f32>("x")?;
        let y = match self.0 {
            Half::F16 => Tensor::new(x.shape, cast::f32_to_f16(&x)),
            Half::Bf16 => Tensor::new(x.shape, cast::f32_to_bf16(&x)),
        };
        Ok(Tensors::one("y", y))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let (op, format) = (*self, self.0.format());
        let largest = format.largest();
        vec![
            op.class("ordinary", |draw| draw.normal()),
            op.class("ties", move |draw| draw.tie(format, 0..=largest)),
            Class::each("boundaries", [0, -1, 1], move |_, &ulps| op.boundaries(ulps))
                .with_effort(Effort::Fixed),
            op.class("subnormals", move |draw| match draw.below(4) {
                0 => draw.subnormal(),
                1 => draw.tie(format, 0..=2),
                _ => draw.tie(format, 0..=1 << format.fraction_bits()),
            }),
            op.class("zeros", |draw| {
                draw.sample(floats::POSITIVE | floats::NEGATIVE | floats::ZERO | floats::NORMAL)
            }),
            op.class("overflow", move |draw| match draw.below(4) {
                0 => draw.signed(f32::INFINITY),
                1 => draw.tie(format, largest - 1..=largest),
                2 => draw.extreme(),
                _ => {
                    let beyond = draw.magnitude(15..=127);
                    draw.signed(beyond)
                }
            }),
            op.class("nans", |draw| if draw.one_in(4) { draw.normal() } else { draw.nan() }),
            op.class("any-bits", |draw| f32::from_bits(draw.bits())),
            Class::random("runs", 2, move |draw| {
                op.case(Tensor::vector(draw.runs([256, 64], |draw| {
                    if draw.one_in(4) { draw.extreme() } else { draw.edge(format) }
                })))
            }),
            // A scalar tail often has its own rounding code, so every short length gets every kind of value.
            Class::each(
                "tails",
                sizes::cross(&[(); 3], &Vec::from_iter(1..=33)),
                move |draw, &((), len)| op.case(draw.tensor(&[len], |draw| draw.edge(format))),
            ),
            Class::each("sizes", sizes::shapes(), move |draw, shape| {
                op.case(draw.tensor(shape, |draw| draw.edge(format)))
            }),
            Class::law(&ROUND_TRIP, [()], move |_, ()| {
                op.case(Tensor::vector((0..1 << 16).map(|code| format.widen(code)).collect()))
            })
            .with_effort(Effort::Fixed),
            Spoilers::default()
                .dtype("x", Dtype::I32)
                .class(move |draw| op.case(draw.tensor(&[5], Draw::normal))),
            Class::sweep("exhaustive", (1 << 32) / SWEEP_PART, move |_, part| {
                let first = (part * SWEEP_PART) as u32;
                op.case(Tensor::vector(
                    (0..SWEEP_PART as u32).map(|low| f32::from_bits(first + low)).collect(),
                ))
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        narrow_faults::variants(self.0)
    }

    fn workloads(&self) -> Vec<Workload> {
        let op = *self;
        Workload::matrices(move |draw, shape| op.case(draw.tensor(shape, Draw::weight)))
    }

    fn device_workload(&self) -> Option<Workload> {
        Some(Workload::gigabyte("weights", Case::new(self.name()), "x", 16_384))
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(self.case(weights.as_f32()).into())
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        zeroed(case, "x", |_, bits| {
            without.subnormal && is_just_below_normal(self.0.format(), f32::from_bits(bits as u32))
        })
    }

    fn tolerates(&self, _: &Case, difference: &Difference<'_>) -> bool {
        self.0.is_nan(difference.expected) && self.0.is_nan(difference.got)
    }

    fn note(&self, case: &Case, outputs: &Tensors) -> Option<&'static str> {
        let (x, y) = (case.inputs.get("x").filter(|x| x.len() < 1024)?, &outputs["y"]);
        let format = self.0.format();
        let nans: Vec<(u32, u32)> = (0..x.len())
            .map(|index| (f32::from_bits(x.bits(index) as u32), y.bits(index) as u32))
            .filter(|(value, _)| value.is_nan())
            .map(|(value, code)| (format.narrow(value), code))
            .collect();
        // Fewer NaNs than this could fit several rules by chance.
        let &(_, first) = nans.get(100)?;
        let (sign, quiet) = (format.sign_bit(), 1 << (format.fraction_bits() - 1));
        let all =
            |rule: &dyn Fn(u32, u32) -> bool| nans.iter().all(|&(kept, code)| rule(kept, code));
        Some(if all(&|kept, code| kept == code) {
            "NaN payloads: keeps the sign and the top bits, and quiets"
        } else if all(&|kept, code| (kept ^ code) & !(quiet | 1) == 0) {
            "NaN payloads: keeps the sign and the top bits, and does not quiet"
        } else if all(&|_, code| code == first) {
            "NaN payloads: gives one fixed NaN"
        } else if all(&|kept, code| code == (first & !sign) | (kept & sign)) {
            "NaN payloads: keeps only the sign"
        } else {
            "NaN payloads: vary with position or layout"
        })
    }
}
