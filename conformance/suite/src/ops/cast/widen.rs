//! `cast.f16_to_f32` and `cast.bf16_to_f32`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::cast;

use super::Half;
use crate::compare::Difference;
use crate::op::variant::tail_unwritten;
use crate::op::{
    Answer, Class, Draw, Effort, Op, Scope, Signature, Trial, Variant, Weights, Workload, sizes,
};
use crate::ops::invalid::Spoilers;

#[derive(Clone, Copy)]
pub(super) struct Widen(pub(super) Half);

impl Widen {
    fn case(self, shape: &[usize], codes: Vec<u16>) -> Case {
        Case::new(self.name()).with_input("x", self.0.tensor(shape, codes))
    }

    /// One case with every code that `keep` accepts.
    fn every(self, name: &str, keep: impl Fn(u16) -> bool + Send + Sync + 'static) -> Class {
        let class = Class::random(name, 1, move |_| {
            let codes: Vec<u16> = (0..=u16::MAX).filter(|&code| keep(code)).collect();
            self.case(&[codes.len()], codes)
        });
        class.with_effort(Effort::Fixed)
    }

    /// Any code but a NaN, which has its own class, with many subnormals, zeros and infinities.
    fn number(self, draw: &mut Draw) -> u16 {
        let format = self.0.format();
        let (infinity, smallest_normal) =
            (format.largest() as u16 + 1, 1 << format.fraction_bits());
        let any = draw.below(usize::from(infinity) + 1) as u16;
        let magnitude =
            draw.pick(&[any, any, any, any % smallest_normal, any % 2, infinity - any % 2]);
        magnitude | (draw.bits() as u16 & 0x8000)
    }

    fn numbers(self, draw: &mut Draw, shape: &[usize]) -> Case {
        self.case(shape, draw.vec(shape.iter().product(), |draw| self.number(draw)))
    }

    /// The oracle's answer with each value changed by `rule`, which also sees its code.
    fn changed(self, rule: fn(u16, f32) -> f32) -> impl Fn(&Case) -> Answer {
        move |case| {
            let (x, right) = (&case.inputs["x"], self.oracle(case)?);
            let value =
                |index| rule(x.bits(index) as u16, f32::from_bits(right["y"].bits(index) as u32));
            Ok(Tensors::one("y", Tensor::new(x.shape(), (0..x.len()).map(value).collect())))
        }
    }
}

fn is_f16_subnormal(code: u16) -> bool {
    (1..0x400).contains(&(code & 0x7FFF))
}

impl Op for Widen {
    fn name(&self) -> &'static str {
        match self.0 {
            Half::F16 => "cast.f16_to_f32",
            Half::Bf16 => "cast.bf16_to_f32",
        }
    }

    fn signature(&self) -> Signature {
        match self.0 {
            Half::F16 => Signature::new(&[("x", Dtype::F16)], &[("y", Dtype::F32)]),
            Half::Bf16 => Signature::new(&[("x", Dtype::BF16)], &[("y", Dtype::F32)]),
        }
    }

    fn oracle(&self, case: &Case) -> Answer {
        let y = match self.0 {
            Half::F16 => case.input("x").map(|x| Tensor::new(x.shape, cast::f16_to_f32(&x)))?,
            Half::Bf16 => case.input("x").map(|x| Tensor::new(x.shape, cast::bf16_to_f32(&x)))?,
        };
        Ok(Tensors::one("y", y))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let (op, half) = (*self, self.0);
        let is_small = move |code: u16| code & 0x7FFF < 1 << half.format().fraction_bits();
        vec![
            op.every("normals", move |code| !is_small(code) && !half.is_nan(code.into())),
            op.every("subnormals", is_small),
            op.every("nans", move |code| half.is_nan(code.into())),
            Class::random("runs", 2, move |draw| {
                op.case(&[128 * 64], draw.runs([128, 64], |draw| op.number(draw)))
            }),
            Class::each("tails", 1..=33, move |draw, &len| op.numbers(draw, &[len])),
            Class::each("sizes", sizes::shapes(), move |draw, shape| op.numbers(draw, shape)),
            Spoilers::default()
                .dtype("x", if half == Half::F16 { Dtype::BF16 } else { Dtype::F16 })
                .class(move |draw| op.numbers(draw, &[5])),
            Class::sweep("exhaustive", 1, move |_, _| {
                op.case(&[1 << 16], (0..=u16::MAX).collect())
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        let no_flush = "Turn flush-to-zero off, or widen with integer operations.";
        match self.0 {
            Half::F16 => vec![
                Variant::fault(
                    "subnormals-halved",
                    "widens subnormals to half of their value",
                    "A subnormal is its fraction times 2^-24: its exponent is 1 - bias, not -bias.",
                    self.changed(
                        |code, value| if is_f16_subnormal(code) { value / 2.0 } else { value },
                    ),
                )
                .like("paiml/aprender/pull/2129"),
                Variant::fault(
                    "flushes-subnormals",
                    "flushes subnormals to zero",
                    no_flush,
                    self.changed(
                        |code, value| {
                            if is_f16_subnormal(code) { 0f32.copysign(value) } else { value }
                        },
                    ),
                ),
                Variant::fault(
                    "top-exponent-is-finite",
                    "widens infinity and NaN to numbers from 65536 up",
                    "Map exponent 31 to 255 and do not add the bias to it.",
                    self.changed(|code, value| {
                        let number = f32::from_bits(0x4780_0000 | u32::from(code & 0x3FF) << 13);
                        if value.is_finite() { value } else { number.copysign(value) }
                    }),
                ),
                Variant::legal(
                    "one-nan",
                    "gives one fixed NaN for every NaN",
                    self.changed(|_, value| if value.is_nan() { f32::NAN } else { value }),
                ),
            ],
            Half::Bf16 => vec![
                Variant::fault(
                    "quiets-nans",
                    "sets the quiet bit of a signalling NaN; this cast only shifts the bits",
                    "Shift the bits left by 16 as an integer, with no float operation or test.",
                    self.changed(|_, value| {
                        f32::from_bits(value.to_bits() | u32::from(value.is_nan()) << 22)
                    }),
                ),
                Variant::fault(
                    "flushes-subnormals",
                    "flushes subnormals to zero",
                    no_flush,
                    self.changed(
                        |_, value| if value.is_subnormal() { 0f32.copysign(value) } else { value },
                    ),
                ),
                tail_unwritten("y", 16),
            ],
        }
    }

    fn workloads(&self) -> Vec<Workload> {
        let (op, format) = (*self, self.0.format());
        Workload::matrices(move |draw, shape| {
            op.case(
                shape,
                draw.vec(shape.iter().product(), |draw| format.narrow(draw.weight()) as u16),
            )
        })
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        let codes = weights.values.iter().map(|&value| self.0.format().narrow(value) as u16);
        Some(self.case(weights.shape(), codes.collect()).into())
    }

    fn tolerates(&self, _: &Case, difference: &Difference<'_>) -> bool {
        let is_nan = |bits: u64| f32::from_bits(bits as u32).is_nan();
        self.0 == Half::F16 && is_nan(difference.expected) && is_nan(difference.got)
    }
}
