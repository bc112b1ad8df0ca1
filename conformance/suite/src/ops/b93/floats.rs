//! `b93.pack_f32` and `b93.unpack_f32`.

use bitexact_api::{Case, Dtype, Tensor, Tensors};
use bitexact_oracle::b93;

use super::FOREIGN;
use super::digits::reverse_digits;
use crate::op::floats::scrubbed;
use crate::op::values::NON_FINITE;
use crate::op::variant::{edited, tail_unwritten, with_output};
use crate::op::{
    Answer, Axis, Class, Draw, Form, Law, Op, Scope, Signature, Steps, Trial, Variant, Weights,
    Without, Workload, refused, sizes,
};
use crate::ops::invalid::Spoilers;

pub(super) struct Pack;
pub(super) struct Unpack;

/// Makes a case of either op from floats.
type Build = fn(Vec<f32>) -> Case;

fn packing(values: Vec<f32>) -> Case {
    Case::new(Pack.name()).with_input("values", Tensor::vector(values))
}

/// The digits of any bits, so that a float that is not finite makes an invalid case.
fn text_of(bits: impl Iterator<Item = u64>) -> Vec<u8> {
    b93::encode_uint(&bits.collect::<Vec<_>>(), 5).unwrap_or_default()
}

fn unpacking(values: Vec<f32>) -> Case {
    Case::new(Unpack.name()).with_input(
        "text",
        Tensor::vector(text_of(values.iter().map(|value| value.to_bits().into()))),
    )
}

/// A float whose bits are on or just below a multiple of a power of 93.
fn at_a_carry(draw: &mut Draw) -> f32 {
    let (bits, power) = (draw.finite().to_bits(), 93u32.pow(draw.size(1..=4) as u32));
    let value = f32::from_bits((bits / power * power).saturating_sub(draw.bits() % 2));
    if value.is_finite() { value } else { 1.0 }
}

fn any_float(draw: &mut Draw) -> f32 {
    draw.pick::<fn(&mut Draw) -> f32>(&[
        Draw::finite,
        Draw::finite,
        Draw::extreme,
        Draw::subnormal,
        at_a_carry,
    ])(draw)
}

fn classes(build: Build, law: &'static Law, spoilers: Spoilers) -> Vec<Class> {
    let of = |name, value: fn(&mut Draw) -> f32| {
        Class::random(name, 4, move |draw| build(draw.vec(501, value)))
    };
    vec![
        of("ordinary", Draw::weight),
        of("any-exponent", Draw::finite),
        of("subnormals", Draw::subnormal),
        of("extremes", Draw::extreme),
        of("carries", at_a_carry),
        Class::each("sizes", sizes::up_to(sizes::ELEMENTS), move |draw, &len| {
            build(draw.vec(len, any_float))
        }),
        Class::law(law, [1, 99], move |draw, &len| build(draw.vec(len, any_float))),
        spoilers.class(move |draw| build(draw.vec(37, Draw::weight))),
    ]
}

fn workloads(build: Build) -> Vec<Workload> {
    Workload::matrices(move |draw, shape| build(draw.vec(shape[0] * shape[1], Draw::weight)))
}

fn same_bits(
    before: &Tensor,
    after: Result<Tensor, bitexact_oracle::Refusal>,
) -> Result<(), String> {
    match after {
        Ok(after) if after == *before => Ok(()),
        Ok(_) => Err("the input does not come back from the output".to_owned()),
        Err(refusal) => Err(format!("the output cannot be converted back: {refusal}")),
    }
}

static PACKED: Law = Law {
    name: "law-round-trip",
    holds: |case, outputs| {
        same_bits(
            &case.inputs["values"],
            b93::unpack_f32(outputs["text"].bytes()).map(Tensor::vector),
        )
    },
};

static UNPACKED: Law = Law {
    name: "law-round-trip",
    holds: |case, outputs| {
        same_bits(
            &case.inputs["text"],
            b93::pack_f32(outputs["values"].values().unwrap_or_default()).map(Tensor::vector),
        )
    },
};

const AS_BITS: &str =
    "Reinterpret the float as an unsigned 32-bit integer, with no float operation.";

/// The name, the description and the effect of faults that either direction can have.
type BitFault = (&'static str, &'static str, fn(f32) -> f32);

const BIT_FAULTS: [BitFault; 3] = [
    ("bytes-swapped", "has the bytes of each float in the wrong order", |value| {
        f32::from_bits(value.to_bits().swap_bytes())
    }),
    ("sign-of-zero-lost", "turns -0 into +0", |value| value + 0.0),
    ("flushes-subnormals", "flushes subnormals to zero", |value| {
        if value.is_subnormal() { 0f32.copysign(value) } else { value }
    }),
];

impl Op for Pack {
    fn name(&self) -> &'static str {
        "b93.pack_f32"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("values", Dtype::F32)], &[("text", Dtype::U8)]).form(Form::Rank(1))
    }

    fn oracle(&self, case: &Case) -> Answer {
        Ok(Tensors::one(
            "text",
            Tensor::vector(b93::pack_f32(case.vector("values")?).map_err(refused)?),
        ))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        classes(
            packing,
            &PACKED,
            Spoilers::default()
                .values("values", &NON_FINITE)
                .dtype("values", Dtype::U32)
                .higher_rank("values"),
        )
    }

    fn variants(&self) -> Vec<Variant> {
        let fault = |(id, summary, change): BitFault| {
            Variant::fault(id, summary, AS_BITS, move |case| {
                let bits = case
                    .vector::<f32>("values")?
                    .iter()
                    .map(|&value| change(value).to_bits().into());
                Ok(Tensors::one("text", Tensor::vector(text_of(bits))))
            })
        };
        let reversed = Variant::around_oracle(
            "least-significant-first",
            "writes the least significant digit first",
            "Write the most significant digit first.",
            |op, case| with_output(op, case, "text", |text, _| reverse_digits(text, 5)),
        );
        BIT_FAULTS.into_iter().map(fault).chain([reversed]).collect()
    }

    fn workloads(&self) -> Vec<Workload> {
        workloads(packing)
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(packing(weights.values.clone()).into())
    }
}

impl Op for Unpack {
    fn name(&self) -> &'static str {
        "b93.unpack_f32"
    }

    fn signature(&self) -> Signature {
        Signature::new(&[("text", Dtype::U8)], &[("values", Dtype::F32)]).form(Form::Rank(1))
    }

    fn oracle(&self, case: &Case) -> Answer {
        Ok(Tensors::one(
            "values",
            Tensor::vector(b93::unpack_f32(case.vector("text")?).map_err(refused)?),
        ))
    }

    fn classes(&self, _: &Scope) -> Vec<Class> {
        let not_floats = [
            1 << 32,
            (1 << 32) + 0x3F80_0000,
            93u64.pow(5) - 1,
            0x7F80_0000,
            0xFF80_0000,
            0x7F80_0001,
            0xFFFF_FFFF,
        ];
        let spoilers =
            not_floats.repeat(2).into_iter().fold(Spoilers::default(), |spoilers, bits| {
                spoilers.with(move |draw, case| {
                    let number = draw.place(37);
                    let text = edited(&case.inputs["text"], |text, _| {
                        text[5 * number..][..5].copy_from_slice(&text_of([bits].into_iter()))
                    });
                    case.with_input("text", text)
                })
            });
        classes(
            unpacking,
            &UNPACKED,
            spoilers.values("text", &FOREIGN).shorter("text").higher_rank("text"),
        )
    }

    fn variants(&self) -> Vec<Variant> {
        let fault = |(id, summary, change): BitFault| {
            Variant::around_oracle(id, summary, AS_BITS, move |op, case| {
                with_output(op, case, "values", |bytes, _| {
                    bytes.as_chunks_mut().0.iter_mut().for_each(|value| {
                        *value = change(f32::from_le_bytes(*value)).to_le_bytes()
                    });
                })
            })
        };
        BIT_FAULTS.into_iter().map(fault).chain([tail_unwritten("values", 8)]).collect()
    }

    fn workloads(&self) -> Vec<Workload> {
        workloads(unpacking)
    }

    fn on_weights(&self, _: &Scope, weights: &Weights, _: &mut Draw) -> Option<Trial> {
        Some(unpacking(weights.values.clone()).into())
    }

    fn steps(&self, _: &Case) -> Steps {
        Steps::new(1, &[("text", 5)])
    }

    fn scrubbed(&self, case: Case, without: Without) -> Case {
        let Ok(Ok(values)) = case.vector("text").map(b93::unpack_f32) else { return case };
        let kept = scrubbed(&Pack, packing(values), without);
        let bits = (0..kept.inputs["values"].len()).map(|index| kept.inputs["values"].bits(index));
        case.with_input("text", Tensor::vector(text_of(bits)))
    }

    fn axes(&self, case: &Case) -> Vec<Axis> {
        Axis::blocks("number", case, &[("text", 5)])
    }

    fn filler(&self, _: &str) -> u64 {
        b' '.into()
    }
}
