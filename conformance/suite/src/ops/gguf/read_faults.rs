//! The ways that GGUF dequantisers go wrong.

use bitexact_oracle::float::Format;
use bitexact_oracle::gguf::Role::{
    Code, Digits, GridIndex, Minimum, Scale, Shift, Signs, SubMinimum, SubScale,
};
use bitexact_oracle::gguf::{Block, Encoding, Role, Type};

use super::dequantize::{answer, decoded};
use super::fault::Fault;
use crate::op::Variant;
use crate::op::variant::{block_edge, tail_unwritten};
use crate::ops::formats::{flushed, rounded};

pub(super) const SPLIT_NIBBLES: &str =
    "Byte j holds value j in its low half and value j + 16 in its high half.";

const GRID_TYPES: &[Type] =
    &[Type::Iq2Xs, Type::Iq2S, Type::Iq3S, Type::Iq1S, Type::Iq1M, Type::Iq2Xxs, Type::Iq3Xxs];

impl Fault {
    /// It reads each block of its types with `read`.
    fn reads(self, read: impl Fn(Type, &[u8]) -> Vec<f32> + Send + Sync + 'static) -> Variant {
        self.variant(move |case| answer(case, &read))
    }

    /// It unpacks other numbers than the block holds, and goes on rightly from there.
    fn unpacks(self, edit: impl Fn(Type, &[u8], &mut Block) + Send + Sync + 'static) -> Variant {
        self.reads(move |stored, bytes| {
            let mut block = stored.unpack(bytes);
            edit(stored, bytes, &mut block);
            stored.values(&block).collect()
        })
    }

    /// It takes each item of one field for the number that `misread` makes of its bits.
    fn misreads(self, role: Role, misread: fn(Encoding, u32) -> f32) -> Variant {
        self.unpacks(move |stored, bytes, block| {
            let Some(field) = stored.field(role) else { return };
            for (item, number) in block[role].iter_mut().enumerate() {
                *number = misread(field.encoding, field.read(bytes, item));
            }
        })
    }

    /// It takes the code of each value from another place.
    fn takes_codes_from(self, source: fn(usize) -> usize) -> Variant {
        self.unpacks(move |_, _, block| {
            let codes = Vec::from_iter((0..block[Code].len()).map(|i| block[Code][source(i)]));
            block[Code].copy_from_slice(&codes);
        })
    }
}

fn each_value(edit: fn(f32) -> f32) -> impl Fn(Type, &[u8]) -> Vec<f32> {
    move |stored, bytes| decoded(stored, bytes).into_iter().map(edit).collect()
}

fn of_legacy_types() -> Vec<Variant> {
    vec![
        Fault::new(&[Type::Q8_0], "no-sign-extension", "reads Q8_0 codes as unsigned")
            .fix("Read the codes as int8.")
            .misreads(Code, |_, bits| bits as f32)
            .like("onnxruntime/onnxruntime-qnn/pull/728"),
        Fault::new(
            &[Type::Q4_0],
            "twos-complement-nibbles",
            "reads Q4_0 codes as two's complement; this format offsets them by 8",
        )
        .fix("Subtract 8 from the unsigned nibble.")
        .misreads(Code, |encoding, bits| encoding.number(bits ^ 8))
        .like("1bit-MONSTER/1bit-MONSTER/pull/572"),
        Fault::new(
            &[Type::Q4_0, Type::Q4_1, Type::Iq4Nl, Type::Mxfp4],
            "neighbours-share-bytes",
            "reads neighbouring values from one byte",
        )
        .fix(SPLIT_NIBBLES)
        .takes_codes_from(|i| i / 2 + i % 2 * 16)
        .like("paiml/aprender/pull/2127"),
        Fault::new(
            &[Type::Q4_0],
            "offset-after-scale",
            "computes Q4_0 as code * scale - 8 * scale, which loses the sign of zero",
        )
        .fix("Subtract 8 from the code, then multiply.")
        .reads(|stored, bytes| {
            let block = stored.unpack(bytes);
            let scale = block[Scale][0];
            block[Code].iter().map(|code| (code + 8.0) * scale - 8.0 * scale).collect()
        }),
        Fault::new(
            &[Type::Q5_0, Type::Q5_1],
            "fifth-bit-dropped",
            "ignores the fifth bit of each code",
        )
        .fix("Bit j of the 32-bit little-endian word qh is bit 4 of code j.")
        .misreads(Code, |encoding, bits| encoding.number(bits % 16)),
    ]
}

fn of_k_quants() -> Vec<Variant> {
    vec![
        Fault::new(
            &[Type::Q5K],
            "clear-fifth-bit-adds-1",
            "adds 1 to a Q5_K code whose fifth bit is clear",
        )
        .fix("Add 16 where the bit is set, and 0 where it is not.")
        .misreads(Code, |_, bits| (bits + u32::from(bits < 16)) as f32)
        .like("huggingface/candle/pull/1569"),
        Fault::new(
            &[Type::Q4K, Type::Q5K],
            "sub-scales-lose-top-bits",
            "drops bits 4 and 5 of sub-scales and sub-minimums 4 to 7",
        )
        .fix("Take those bits from the top of the bytes that hold numbers 0 to 3.")
        .unpacks(|_, _, block| {
            for role in [SubScale, SubMinimum] {
                block[role][4..].iter_mut().for_each(|number| *number %= 16.0);
            }
        }),
        Fault::new(&[Type::Q4K, Type::Q5K, Type::Q2K], "minimum-added", "adds a K-quant's minimum")
            .fix("Subtract dmin * sub-minimum. Only Q4_1 and Q5_1 add their minimum.")
            .misreads(Minimum, |encoding, bits| -encoding.number(bits)),
        Fault::new(
            &[Type::Q4K],
            "nibbles-16-apart",
            "pairs Q4_K codes that are 16 apart, as in Q4_0",
        )
        .fix("In each 32 bytes, byte j holds value j below value j + 32.")
        .takes_codes_from(|i| i / 64 * 64 + i / 32 % 2 * 16 + i / 16 % 2 * 32 + i % 16),
        Fault::new(
            &[Type::Q2K],
            "scale-and-minimum-swapped",
            "swaps the halves of each Q2_K scale byte",
        )
        .fix("The low half is the sub-scale, and the high half the sub-minimum.")
        .unpacks(|_, _, block| {
            let mut scales = block[SubScale].to_vec();
            scales.swap_with_slice(&mut block[SubMinimum]);
            block[SubScale].copy_from_slice(&scales);
        }),
        Fault::new(
            &[Type::Q3K],
            "high-bit-inverted",
            "subtracts 4 from a Q3_K code whose high bit is set",
        )
        .fix("Subtract 4 where the bit of hmask is clear.")
        .misreads(Code, |encoding, bits| encoding.number(bits ^ 4)),
        Fault::new(&[Type::Q6K], "sub-scales-unsigned", "reads Q6_K sub-scales as unsigned")
            .fix("Read the sub-scales as int8.")
            .misreads(SubScale, |_, bits| bits as f32),
        Fault::new(&[Type::Q6K], "one-sub-scale-for-32", "uses one Q6_K sub-scale for 32 values")
            .fix("Move to the next sub-scale after 16 values.")
            .unpacks(|_, _, block| {
                block[SubScale].chunks_mut(2).for_each(|pair| pair[1] = pair[0])
            }),
        Fault::new(
            &[Type::Q4K, Type::Q5K, Type::Q6K, Type::Q2K, Type::Q3K, Type::Iq4Xs],
            "step-in-f16",
            "rounds scale * sub-scale to f16",
        )
        .fix("Widen the scale to f32 before multiplying.")
        .unpacks(|_, _, block| {
            let scale = std::mem::replace(&mut block[Scale][0], 1.0);
            block[SubScale].iter_mut().for_each(|step| *step = rounded(Format::F16, scale * *step));
        }),
    ]
}

fn of_i_quants() -> Vec<Variant> {
    vec![
        Fault::new(
            &[Type::Iq4Xs],
            "sub-scales-twos-complement",
            "reads IQ4_XS sub-scales as two's complement",
        )
        .fix("Subtract 32 from the unsigned 6 bits.")
        .misreads(SubScale, |encoding, bits| encoding.number(bits ^ 32)),
        Fault::new(
            &[Type::Iq2Xxs, Type::Iq2Xs, Type::Iq3Xxs],
            "eighth-sign-dropped",
            "never negates the last of 8 values",
        )
        .fix("Negate it when an odd number of the 7 stored signs are set.")
        .misreads(Signs, |_, bits| bits as f32),
        Fault::new(
            &GRID_TYPES[..5],
            "grid-index-of-8-bits",
            "uses only the low 8 bits of a grid index",
        )
        .fix("Add the index's high bits, which are stored apart from its low byte.")
        .misreads(GridIndex, |_, bits| (bits % 256) as f32),
        Fault::new(GRID_TYPES, "grid-row-mistyped", "has one wrong row in its grid")
            .fix("Copy the grid again from ggml-common.h.")
            .misreads(GridIndex, |_, bits| if bits == 201 { 200.0 } else { bits as f32 })
            .unrecognisable(),
        Fault::new(&[Type::Iq1S, Type::Iq1M], "shift-ignored", "leaves out the IQ1 shift of 1/8")
            .fix("Add 0.125 to each code, or -0.125 where the shift bit is set.")
            .misreads(Shift, |_, _| 0.0),
    ]
}

fn of_ternary_and_fp4() -> Vec<Variant> {
    let fp4 = &[Type::Mxfp4, Type::Nvfp4];
    vec![
        Fault::new(
            &[Type::Tq1_0],
            "digits-of-an-integer",
            "reads a TQ1_0 byte as a number below 243",
        )
        .fix("The byte is a fraction of 256. Multiply by 3 and take the carry for each digit.")
        .misreads(Digits, |_, bits| (bits % 243 * 256).div_ceil(243) as f32),
        Fault::new(fp4, "scale-not-halved", "gives twice each FP4 value")
            .fix("ggml's table holds each E2M1 doubled, so halve the scale.")
            .misreads(Scale, |encoding, bits| 2.0 * encoding.number(bits)),
        Fault::new(fp4, "code-8-is-negative-zero", "reads FP4 code 8 as -0; ggml reads it as +0")
            .fix("Use ggml's table, or offer the op without negative-zero.")
            .misreads(Code, |encoding, bits| if bits == 8 { -0.0 } else { encoding.number(bits) }),
        Fault::new(
            &[Type::Nvfp4],
            "subnormal-scale-read-as-normal",
            "gives a subnormal E4M3 scale a leading 1",
        )
        .fix("With an exponent of 0, the scale is mantissa * 2^-9.")
        .misreads(Scale, |encoding, bits| match bits % 128 {
            1..8 => encoding.number(bits + 8) / 2.0,
            _ => encoding.number(bits),
        })
        .like("flashinfer-ai/flashinfer/pull/3932"),
    ]
}

fn of_any_type() -> Vec<Variant> {
    vec![
        Fault::new(Type::ALL, "multiplies-in-f16", "rounds the product to f16")
            .fix("Widen the scale to f32 before multiplying.")
            .reads(each_value(|value| rounded(Format::F16, value))),
        Fault::new(Type::ALL, "scale-flushed", "reads a subnormal scale as zero")
            .fix("Use an f16 conversion that keeps subnormals.")
            .unpacks(|stored, _, block| {
                for field in stored.fields().iter().filter(|field| field.encoding == Encoding::F16)
                {
                    block[field.role][0] = flushed(Format::F16, block[field.role][0]);
                }
            })
            .like("paiml/aprender/pull/2129"),
        Fault::new(
            &[Type::Q8_0, Type::Q4_0, Type::Q5_0, Type::Q3K, Type::Q6K, Type::Tq2_0],
            "zero-blocks-skipped",
            "writes +0 for a block whose codes all mean zero, whatever its scale",
        )
        .fix("Multiply such a block too: a negative scale gives -0.")
        .reads(|stored, bytes| {
            match stored.unpack(bytes)[Code].iter().all(|&code| code == 0.0) {
                true => vec![0.0; stored.block_values()],
                false => decoded(stored, bytes),
            }
        }),
        tail_unwritten("values", 128),
        block_edge("values", 2048),
        Fault::new(Type::ALL, "one-nan", "gives one fixed NaN for every NaN")
            .reads(each_value(|value| if value.is_nan() { f32::NAN } else { value })),
        Fault::new(
            &[Type::Q4K, Type::Q5K],
            "fused",
            "subtracts the minimum with a fused multiply-add",
        )
        .reads(|stored, bytes| {
            let block = stored.unpack(bytes);
            let value = |i: usize| {
                let step = block[Scale][0] * block[SubScale][i / 32];
                libm::fmaf(step, block[Code][i], -(block[Minimum][0] * block[SubMinimum][i / 32]))
            };
            (0..256).map(value).collect()
        }),
    ]
}

pub(super) fn all() -> Vec<Variant> {
    let groups = [of_legacy_types, of_k_quants, of_i_quants, of_ternary_and_fp4, of_any_type];
    groups.into_iter().flat_map(|group| group()).collect()
}
