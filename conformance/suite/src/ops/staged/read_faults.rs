//! The ways that dequantisers go wrong, each as a replaced stage.

use bitexact_oracle::float::Format;
use bitexact_oracle::quant::{Element, Outer, Precision, ReadStages, ScaleType, Zero};

use super::faults::{flushed, narrow_scales};
use super::{Change, layout_faults};

const RIGHT: ReadStages = ReadStages::RIGHT;
const BOTH_ENDS: &str = "The scale 0 is 2^-127 (bits 0x00400000), and 255 is NaN.";

/// The faults that a reader of any format may have.
pub(in crate::ops) fn read_faults() -> Vec<Change> {
    [layout_faults(), of_scales(), of_values()].concat()
}

/// One of them.
///
/// # Panics
/// If none has this id.
pub(in crate::ops) fn read_fault(id: &str) -> Change {
    read_faults().into_iter().find(|fault| fault.id == id).expect("the fault is in the catalogue")
}

fn of_scales() -> Vec<Change> {
    vec![
        Change::of_reader(
            "scale",
            [
                "scale-by-shift",
                "shifts the scale into an f32 exponent, which makes 0 a zero and 255 an infinity",
                BOTH_ENDS,
            ],
            |reader| {
                if reader.format.scale == ScaleType::E8M0 {
                    reader.stages.scale = |_, item| f32::from_bits((item as u32) << 23);
                }
            },
        ),
        Change::of_reader(
            "scale",
            ["least-scale-is-zero", "reads the scale 0 as zero; it means 2^-127", BOTH_ENDS],
            |reader| {
                reader.stages.scale =
                    |reader, item| if item == 0 { 0.0 } else { (RIGHT.scale)(reader, item) };
            },
        )
        .like("triton-lang/triton/pull/11624"),
        Change::of_reader(
            "combine",
            ["nan-scale-is-a-number", "reads the scale 255 as 2^128; it means NaN", BOTH_ENDS],
            |reader| {
                if reader.format.scale == ScaleType::E8M0 {
                    reader.stages.value = |reader, element, scale, zero| match scale.is_nan() {
                        true => libm::scalbnf(element - zero, 128),
                        false => (RIGHT.value)(reader, element, scale, zero),
                    };
                }
            },
        ),
        Change::of_reader(
            "scale",
            [
                "scale-is-linear",
                "multiplies by the scale's byte, not by the power of two that it stands for",
                "The byte s means 2^(s - 127).",
            ],
            |reader| {
                if reader.format.scale == ScaleType::E8M0 {
                    reader.stages.scale = |_, item| item as f32;
                }
            },
        )
        .like("jundot/omlx/pull/2159"),
        Change::of_reader(
            "scale",
            [
                "scale-flushed",
                "reads a subnormal scale as zero",
                "Use a conversion that keeps subnormals.",
            ],
            |reader| {
                reader.stages.scale = |reader, item| {
                    let scale = (RIGHT.scale)(reader, item);
                    narrow_scales(reader.format.scale).map_or(scale, |float| flushed(float, scale))
                };
            },
        )
        .like("paiml/aprender/pull/2129"),
        Change::of_reader(
            "scale",
            [
                "subnormal-scale-as-normal",
                "gives a subnormal E4M3 scale the leading bit of a normal one",
                "With an exponent field of 0, the byte m means m * 2^-9.",
            ],
            |reader| {
                reader.stages.scale = |reader, item| match (reader.format.scale, item) {
                    (ScaleType::E4M3, 1..8) => (8 + item) as f32 / 1024.0,
                    _ => (RIGHT.scale)(reader, item),
                };
            },
        )
        .like("flashinfer-ai/flashinfer/pull/3932"),
        Change::of_reader(
            "nested",
            [
                "nested-scales-not-decoded",
                "uses the byte of a nested maximum as the scale, without decoding it",
                "The scale is nested_table[byte] * nested_scales[block / 256] + nested_offset.",
            ],
            |reader| reader.stages.nested = |_, item, _| item as f32,
        )
        .like("bitsandbytes-foundation/bitsandbytes/pull/1549"),
        Change::of_reader(
            "nested",
            [
                "nested-offset-ignored",
                "does not add the offset to a nested maximum",
                "Add nested_offset, which is the mean that was subtracted before nesting.",
            ],
            |reader| {
                reader.stages.nested = |nested, item, block| {
                    let mut nested = *nested;
                    nested.offset = 0.0;
                    (RIGHT.nested)(&nested, item, block)
                };
            },
        ),
        Change::of_reader(
            "combine",
            [
                "outer-inverted",
                "divides by the tensor's scale where it should multiply, or the reverse",
                "ModelOpt's weight_scale_2 multiplies, and compressed-tensors' global scale divides.",
            ],
            |reader| {
                reader.format.outer = match reader.format.outer {
                    Outer::Multiplies => Outer::Divides,
                    Outer::Divides => Outer::Multiplies,
                    none => none,
                };
            },
        ),
        Change::of_reader(
            "combine",
            [
                "outer-ignored",
                "leaves out the tensor's scale",
                "Combine each block's scale with the tensor's, in f32.",
            ],
            |reader| reader.format.outer = Outer::None,
        ),
    ]
}

fn of_values() -> Vec<Change> {
    vec![
        Change::of_reader(
            "element",
            [
                "no-sign-extension",
                "reads signed codes as unsigned, with no sign extension",
                "Extend the sign: for a nibble, (nibble ^ 8) - 8.",
            ],
            |reader| {
                reader.stages.element = |reader, code| match reader.format.element {
                    Element::Int { lowest, .. } if code < 0 => (code - 2 * lowest) as f32,
                    _ => (RIGHT.element)(reader, code),
                };
            },
        )
        .like("onnxruntime/onnxruntime-qnn/pull/728"),
        Change::of_reader(
            "element",
            [
                "sign-of-zero-lost",
                "decodes the code of -0 as +0",
                "Use a table of floats: a table of integers has no -0.",
            ],
            |reader| reader.stages.element = |reader, code| (RIGHT.element)(reader, code) + 0.0,
        ),
        Change::of_reader(
            "element",
            [
                "fnuz-confused",
                "reads E4M3FN codes as E4M3FNUZ or the reverse, which doubles or halves them",
                "E4M3FN has the bias 7, and E4M3FNUZ has the bias 8.",
            ],
            |reader| match &mut reader.format.element {
                Element::Float(float @ Format::E4M3FN) => *float = Format::E4M3FNUZ,
                Element::Float(float @ Format::E4M3FNUZ) => *float = Format::E4M3FN,
                _ => {}
            },
        ),
        Change::of_reader(
            "value",
            [
                "offset-after-scale",
                "computes code * scale - zero * scale, which rounds twice and loses the sign of zero",
                "Subtract the zero point from the code, then multiply.",
            ],
            |reader| {
                if matches!(reader.format.zero, Zero::Constant(_) | Zero::Stored) {
                    reader.stages.value = |_, element, scale, zero| element * scale - zero * scale;
                }
            },
        ),
        Change::of_reader(
            "output",
            [
                "multiplies-in-f16",
                "rounds the product to f16",
                "Widen the scale to f32 before multiplying.",
            ],
            |reader| {
                reader.stages.narrow =
                    |reader, value| (RIGHT.narrow)(reader, Precision::F16.round(value));
            },
        ),
        Change::of_reader(
            "output",
            [
                "output-truncated",
                "truncates the result to the output's dtype; it is rounded to nearest",
                "Round the f32 product once, with ties to even.",
            ],
            |reader| {
                reader.stages.narrow = |reader, value| {
                    let nearest = reader.output.bits(value);
                    let went_up = reader.output.value(nearest).abs() > value.abs();
                    reader.output.value(nearest - u32::from(went_up))
                };
            },
        ),
        Change::of_reader(
            "output",
            [
                "flushes-subnormals",
                "flushes subnormal results to zero",
                "Turn flush-to-zero and fast-math off.",
            ],
            |reader| {
                reader.stages.narrow =
                    |reader, value| (RIGHT.narrow)(reader, flushed(Format::BF16, value));
            },
        ),
    ]
}
