//! `fp8.encode` and `fp8.decode`.

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors, bf16, f16};
use bitexact_oracle::float::{Format, Overflow};
use bitexact_oracle::fp8;

use super::blocks::relabelled;
use super::settings::{Fill, Settings, names};
use super::{both_nan, fp8_faults, on_encoded_weights, rounded};
use crate::compare::Difference;
use crate::op::floats::{is_just_below_normal, widened, zeroed_by};
use crate::op::values::midpoint;
use crate::op::{
    Answer, Class, Draw, Effort, Law, Op, Scope, Signature, Trial, Variant, Weights, Without,
    Workload,
};

const FORMATS: [(&str, Format); 4] = [
    ("e4m3fn", Format::E4M3FN),
    ("e5m2", Format::E5M2),
    ("e4m3fnuz", Format::E4M3FNUZ),
    ("e5m2fnuz", Format::E5M2FNUZ),
];
const OVERFLOWS: [(&str, Overflows); 3] = [
    ("nonfinite", Overflows { finite: Overflow::NonFinite, infinite: Overflow::NonFinite }),
    ("saturate", Overflows { finite: Overflow::Saturate, infinite: Overflow::Saturate }),
    ("saturate-finite", Overflows { finite: Overflow::Saturate, infinite: Overflow::NonFinite }),
];

/// What becomes of a finite value that is too large, and of an infinity.
#[derive(Clone, Copy)]
pub(super) struct Overflows {
    finite: Overflow,
    infinite: Overflow,
}

impl Overflows {
    pub(super) fn of(self, value: f32) -> Overflow {
        if value.is_infinite() { self.infinite } else { self.finite }
    }
}

/// The values in one part of the exhaustive sweep.
const SWEEP_PART: usize = 1 << 18;

type Encoding = (Format, Overflows);

pub(super) fn format(case: &Case) -> Result<Format, BackendError> {
    case.attrs.choice("format", &FORMATS)
}

pub(super) fn encoding(case: &Case) -> Result<Encoding, BackendError> {
    Ok((format(case)?, case.attrs.choice_or("overflow", &OVERFLOWS)?))
}

pub(super) struct Encode;

fn encodings(scope: &Scope) -> Settings<Encoding> {
    Settings::new(&Encode, scope, 1, encoding)
}

fn floats(value: fn(&mut Draw, Format) -> f32) -> impl Fill<Encoding> {
    move |draw: &mut Draw, case: Case, (format, _): Encoding, shape: &[usize]| {
        case.with_input("x", draw.tensor(shape, |draw| value(draw, format)))
    }
}

fn small(draw: &mut Draw, format: Format) -> f32 {
    let tiny = draw.magnitude(-30..=-10);
    let choices = [
        draw.signed(tiny),
        draw.signed(0.0),
        draw.subnormal(),
        draw.tie(format, 0..=1 << format.fraction_bits()),
    ];
    draw.pick(&choices)
}

fn large(draw: &mut Draw, format: Format) -> f32 {
    let largest = format.widen(format.largest());
    let choices = [
        draw.tie(format, format.largest() - 1..=format.largest()),
        draw.near(largest),
        largest * draw.uniform(0.5, 2.5),
        draw.magnitude(8..=127),
        f32::INFINITY,
    ];
    let chosen = draw.pick(&choices);
    draw.signed(chosen)
}

static ROUND_TRIP: Law = Law {
    name: "law-decode-then-encode",
    holds: |case, outputs| {
        let format = format(case).map_err(|error| error.to_string())?;
        let value = |index| f32::from_bits(case.inputs["x"].bits(index) as u32);
        let fits = |value: f32| value.is_finite() && rounded(format, value) == value;
        let changed = (0..outputs["y"].len()).find(|&index| {
            fits(value(index)) && format.widen(outputs["y"].bits(index) as u32) != value(index)
        });
        changed.map_or(Ok(()), |index| {
            Err(format!("x[{index}] is a value of the format, but its code is another's"))
        })
    },
};

impl Op for Encode {
    fn name(&self) -> &'static str {
        "fp8.encode"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("x", Dtype::F32)], &[("y", Dtype::U8)])
            .choice("format", names(&FORMATS))
            .dialect("overflow", names(&OVERFLOWS[..2]))
            .when_offered(names(&OVERFLOWS[2..]))
            .widening_halves()
    }

    fn oracle(&self, case: &Case) -> Answer {
        let case = widened(self, case);
        let (format, overflows) = encoding(&case)?;
        let x = case.input::<f32>("x")?;
        let mut codes = fp8::encode(&x, format, overflows.finite);
        for (code, &value) in
            codes.iter_mut().zip(x.values).filter(|(_, value)| value.is_infinite())
        {
            *code = fp8::encode(&[value], format, overflows.infinite)[0];
        }
        Ok(Tensors::one("y", Tensor::new(x.shape, codes)))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let (all, edges) = (encodings(scope), floats(Draw::edge));
        let boundaries =
            all.once().each("boundaries", &[0, -1, 1], |draw, case, (format, _), &ulps| {
                let ties =
                    (0..format.largest()).map(|code| draw.nudge(midpoint(format, code), ulps));
                case.with_input("x", Tensor::vector(ties.flat_map(|tie| [tie, -tie]).collect()))
            });
        let every_value = |_: &mut Draw, case: Case, (format, _): Encoding, _: &[usize]| {
            let values = (0..256).map(|code| format.widen(code)).filter(|value| value.is_finite());
            case.with_input("x", Tensor::vector(values.collect()))
        };
        vec![
            all.aimed("ordinary", floats(|draw, _| draw.normal())),
            all.aimed("ties", floats(|draw, format| draw.tie(format, 0..=format.largest() - 1))),
            boundaries.with_effort(Effort::Fixed),
            all.aimed("subnormals", floats(small)),
            all.aimed("overflow", floats(large)),
            all.aimed(
                "nans",
                floats(|draw, _| if draw.one_in(4) { draw.normal() } else { draw.nan() }),
            ),
            all.aimed("any-bits", floats(|draw, _| f32::from_bits(draw.bits()))),
            all.each("runs", &[()], |draw, case, (format, _), ()| {
                case.with_input(
                    "x",
                    Tensor::vector(draw.runs([128, 64], |draw| small(draw, format))),
                )
            }),
            all.each("tails", &Vec::from_iter(1..=33), move |draw, case, setting, &len| {
                edges(draw, case, setting, &[len])
            }),
            all.sizes(edges),
            all.views(edges),
            all.once().law(&ROUND_TRIP, every_value).with_effort(Effort::Fixed),
            all.invalid(
                &[
                    |_, case| relabelled(case, "x", Dtype::I32),
                    |_, case| case.with_attr("format", "e9m9"),
                    |_, case| case.with_attr("overflow", "wrap"),
                ],
                |case| Self.oracle(case).is_ok(),
                edges,
            ),
            match scope.dtype {
                Dtype::BF16 => all.sweep(1, |case, _, _| {
                    case.with_input(
                        "x",
                        Tensor::vector((0..=u16::MAX).map(bf16::from_bits).collect()),
                    )
                }),
                Dtype::F16 => all.sweep(1, |case, _, _| {
                    case.with_input(
                        "x",
                        Tensor::vector((0..=u16::MAX).map(f16::from_bits).collect()),
                    )
                }),
                _ => all.sweep((1 << 32) / SWEEP_PART, |case, _, part| {
                    let bits = (0..SWEEP_PART).map(|low| (part * SWEEP_PART + low) as u32);
                    case.with_input("x", Tensor::vector(bits.map(f32::from_bits).collect()))
                }),
            },
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        fp8_faults::of_encode()
    }

    fn workloads(&self) -> Vec<Workload> {
        encodings(&Scope::usual(self)).workloads("format", floats(|draw, _| draw.normal()))
    }

    fn device_workload(&self) -> Option<Workload> {
        let like = Case::new(self.name()).with_attr("format", "e4m3fn");
        Some(Workload::gigabyte("e4m3fn", like.with_attr("overflow", "nonfinite"), "x", 16_384))
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(Case::new(self.name()).with_input("x", weights.as_f32()).into())
    }

    fn code_format(&self, case: &Case, _: &str) -> Option<Format> {
        format(case).ok()
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Some(format) = format(&case).ok().filter(|_| without.subnormal) else { return case };
        zeroed_by(case, "x", |values| {
            let edges = values.iter_mut().filter(|value| is_just_below_normal(format, **value));
            edges.for_each(|value| *value = 0.0);
        })
    }

    fn tolerates(&self, case: &Case, difference: &Difference<'_>) -> bool {
        let codes = [difference.expected, difference.got];
        format(case)
            .is_ok_and(|format| codes.iter().all(|&code| format.widen(code as u32).is_nan()))
    }
}

pub(super) struct Decode;

fn formats(scope: &Scope) -> Settings<Format> {
    Settings::new(&Decode, scope, 1, format)
}

fn codes(code: fn(&mut Draw, Format) -> u32) -> impl Fill<Format> {
    move |draw: &mut Draw, case: Case, format: Format, shape: &[usize]| {
        case.with_input("x", draw.tensor(shape, |draw| code(draw, format) as u8))
    }
}

impl Op for Decode {
    fn name(&self) -> &'static str {
        "fp8.decode"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("x", Dtype::U8)], &[("y", Dtype::F32)]).choice("format", names(&FORMATS))
    }

    fn oracle(&self, case: &Case) -> Answer {
        let (format, x) = (format(case)?, case.input::<u8>("x")?);
        Ok(Tensors::one("y", Tensor::new(x.shape, fp8::decode(&x, format))))
    }

    fn classes(&self, scope: &Scope) -> Vec<Class> {
        let (all, any) = (formats(scope), codes(|draw, _| draw.bits()));
        let every = |name, keep: fn(f32) -> bool| {
            let class = all.once().each(name, &[()], move |_, case, format, ()| {
                let kept = (0..=u8::MAX).filter(|&code| keep(format.widen(code.into())));
                case.with_input("x", Tensor::vector(kept.collect()))
            });
            class.with_effort(Effort::Fixed)
        };
        vec![
            every("numbers", f32::is_finite),
            every("nans", |value| !value.is_finite()),
            all.once()
                .each("runs", &[()], |_, case, format, ()| {
                    let finite =
                        (0..=u8::MAX).filter(|&code| format.widen(code.into()).is_finite());
                    case.with_input(
                        "x",
                        Tensor::vector(finite.flat_map(|code| [code; 64]).collect()),
                    )
                })
                .with_effort(Effort::Fixed),
            all.each("tails", &Vec::from_iter(1..=33), move |draw, case, format, &len| {
                any(draw, case, format, &[len])
            }),
            all.sizes(any),
            all.views(any),
            all.invalid(
                &[
                    |_, case| relabelled(case, "x", Dtype::I8),
                    |_, case| case.with_attr("format", "e9m9"),
                ],
                |case| Self.oracle(case).is_ok(),
                any,
            ),
            all.sweep(1, |case, _, _| {
                case.with_input("x", Tensor::vector((0..=u8::MAX).collect()))
            }),
        ]
    }

    fn variants(&self) -> Vec<Variant> {
        fp8_faults::of_decode()
    }

    fn workloads(&self) -> Vec<Workload> {
        formats(&Scope::usual(self))
            .workloads("format", codes(|draw, format| format.narrow(draw.normal())))
    }

    fn on_weights(&self, scope: &Scope, weights: &Weights, draw: &mut Draw) -> Option<Trial> {
        let mut trial = on_encoded_weights(self, &Encode, scope, weights, draw)?;
        trial.case.inputs = Tensors::one("x", trial.case.inputs.remove("y")?);
        Some(trial)
    }

    fn code_format(&self, case: &Case, _: &str) -> Option<Format> {
        format(case).ok()
    }

    fn tolerates(&self, _: &Case, difference: &Difference<'_>) -> bool {
        both_nan(difference)
    }
}
