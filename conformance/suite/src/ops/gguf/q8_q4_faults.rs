//! The ways that the quantisers of Q8_0 and Q4_0 go wrong.

use bitexact_api::{Case, Tensor, Tensors};
use bitexact_oracle::float::{Format, Overflow, Ties};
use bitexact_oracle::gguf::{Quantizer, Type};

use super::USUAL_TYPES;
use super::fault::only_for;
use super::read_faults::SPLIT_NIBBLES;
use super::writer::Writer;
use crate::op::variant::{narrow_offset, strides_ignored};
use crate::op::{Answer, Variant};
use crate::ops::formats::blocks::{BLOCK, Block};
use crate::ops::formats::{flushed, rounded};

/// The one step in which a kernel leaves the definition.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    PeakSkipsLastValue,
    LastPeakWins,
    PeakLosesSign,
    ScaleByReciprocal,
    ScaleFlushed,
    ScaleSaturated,
    ZeroScaleIsPositive,
    ZeroScaleIsNegative,
    CodesFromStoredScale,
    ZeroScaleDivides,
    Divides,
    AddsHalf,
    TiesUp,
    Truncates,
    RoundsBeforeOffset,
    NoClamp,
    NeighboursShareBytes,
}

fn peak(block: &Block, change: Change) -> f32 {
    let seen = &block[..BLOCK - usize::from(change == Change::PeakSkipsLastValue)];
    let peak = seen.iter().fold(block[0], |peak, &value| {
        let wins_tie = change == Change::LastPeakWins && value.abs() == peak.abs();
        if value.abs() > peak.abs() || wins_tie { value } else { peak }
    });
    match change {
        Change::PeakLosesSign => peak.abs(),
        Change::ZeroScaleIsPositive if peak == 0.0 => -0.0,
        Change::ZeroScaleIsNegative if peak == 0.0 => 0.0,
        _ => peak,
    }
}

/// The code of `value · multiplier`.
fn code(value: f32, multiplier: f32, quantizer: Quantizer, change: Change) -> u8 {
    let steps = value * multiplier;
    if quantizer.stores() == Type::Q8_0 {
        return match change {
            Change::AddsHalf => (steps.abs() + 0.5).floor().copysign(steps),
            Change::TiesUp => (steps + 0.5).floor(),
            Change::Truncates => steps.trunc(),
            _ if quantizer == Quantizer::Q8Reference => steps.round(),
            _ => steps.round_ties_even(),
        } as i8 as u8;
    }
    let code = match change {
        Change::RoundsBeforeOffset => steps.round_ties_even() + 8.0,
        _ if quantizer == Quantizer::Q4Fma => libm::fmaf(value, multiplier, 8.5),
        _ => steps + 8.5,
    } as u8;
    if change == Change::NoClamp { code % 16 } else { code.min(15) }
}

fn quantize_block(block: &Block, quantizer: Quantizer, change: Change) -> Vec<u8> {
    let (peak, is_q8) = (peak(block, change), quantizer.stores() == Type::Q8_0);
    let scale = match change {
        _ if !is_q8 => peak / -8.0,
        Change::ScaleByReciprocal => peak.abs() * (1.0 / 127.0),
        _ => peak.abs() / 127.0,
    };
    let multiplier = match change {
        Change::CodesFromStoredScale if rounded(Format::F16, scale) == 0.0 => 0.0,
        Change::CodesFromStoredScale => 1.0 / rounded(Format::F16, scale),
        _ if scale == 0.0 && change != Change::ZeroScaleDivides => 0.0,
        _ if quantizer == Quantizer::Q8Avx => 127.0 / peak.abs(),
        _ => 1.0 / scale,
    };
    let codes = block.map(|value| match change {
        Change::Divides if scale != 0.0 => code(value / scale, 1.0, quantizer, change),
        _ => code(value, multiplier, quantizer, change),
    });
    let stored = match change {
        Change::ScaleFlushed => {
            Format::F16.narrow(flushed(Format::F16, rounded(Format::F16, scale)))
        }
        Change::ScaleSaturated => Format::F16.round(scale, Ties::Even, Overflow::Saturate),
        _ => Format::F16.narrow(scale),
    };
    let mut bytes = (stored as u16).to_le_bytes().to_vec();
    match change {
        _ if is_q8 => bytes.extend(codes),
        Change::NeighboursShareBytes => {
            bytes.extend(codes.chunks(2).map(|pair| pair[0] | pair[1] << 4))
        }
        _ => bytes.extend((0..16).map(|index| codes[index] | codes[index + 16] << 4)),
    }
    bytes
}

fn quantizes(change: Change) -> impl Fn(&Case) -> Answer {
    move |case| {
        let Writer::Usual(quantizer) = Writer::of(case)? else {
            unreachable!("these variants are run only for Q8_0 and Q4_0")
        };
        let (values, shape) =
            case.blocked::<f32>("values", BLOCK, quantizer.stores().block_bytes())?;
        let bytes =
            values.as_chunks().0.iter().flat_map(|block| quantize_block(block, quantizer, change));
        Ok(Tensors::one("blocks", Tensor::new(&shape, bytes.collect())))
    }
}

pub(super) fn all() -> Vec<Variant> {
    let fault = |id, change, summary, fix| {
        only_for(&USUAL_TYPES, Variant::fault(id, summary, fix, quantizes(change)))
    };
    let roundf = "Use roundf for the reference dialect, and rintf for the others.";
    vec![
        fault(
            "peak-skips-last-value",
            Change::PeakSkipsLastValue,
            "leaves a block's last value out of its maximum",
            "Check the bounds of the reduction: it stops one short.",
        ),
        fault(
            "last-peak-wins",
            Change::LastPeakWins,
            "takes the last of two Q4_0 peaks of equal magnitude; this format takes the first",
            "Replace the peak only with a strictly larger one, and break ties by index in a parallel reduction.",
        ),
        fault(
            "peak-loses-sign",
            Change::PeakLosesSign,
            "makes the Q4_0 scale from the largest magnitude; this format keeps the peak's sign",
            "Divide the signed value of largest magnitude by -8.",
        ),
        fault(
            "scale-by-reciprocal",
            Change::ScaleByReciprocal,
            "multiplies by 1/127 to get the scale; this format divides by 127",
            "Divide. In PyTorch on CUDA, divide by a tensor on the device, not by a Python number.",
        )
        .like("pytorch/pytorch/issues/191495"),
        fault(
            "scale-flushed",
            Change::ScaleFlushed,
            "stores zero for a scale that is subnormal in f16",
            "Use an f16 conversion that keeps subnormals.",
        )
        .like("ggml-org/llama.cpp/pull/7843"),
        fault(
            "scale-saturated",
            Change::ScaleSaturated,
            "clamps the scale to 65504; this format lets it overflow to infinity",
            "Use the f16 conversion without saturation.",
        ),
        fault(
            "zero-scale-is-positive",
            Change::ZeroScaleIsPositive,
            "stores +0 as the Q4_0 scale of a block of zeros; this format stores 0 / -8, which is -0",
            "Do not treat a zero block specially, except in the reciprocal.",
        ),
        fault(
            "codes-from-stored-scale",
            Change::CodesFromStoredScale,
            "makes codes from the f16 scale; this format uses the scale before it is rounded",
            "Take the reciprocal of the f32 scale.",
        )
        .like("huggingface/transformers/pull/46763"),
        fault(
            "zero-scale-divides",
            Change::ZeroScaleDivides,
            "takes the reciprocal of a zero scale",
            "Use 0 as the multiplier when the scale is 0.",
        )
        .like("huggingface/kernels-community/pull/680"),
        fault(
            "divides",
            Change::Divides,
            "divides each value by the scale; this format multiplies by its reciprocal",
            "Compute 1 / scale once for the block, and multiply.",
        ),
        fault(
            "adds-half",
            Change::AddsHalf,
            "rounds with floor(|z| + 0.5), which is wrong at 0.49999997",
            roundf,
        ),
        fault(
            "ties-up",
            Change::TiesUp,
            "rounds with floor(z + 0.5), which sends negative ties toward zero",
            roundf,
        ),
        fault(
            "truncates",
            Change::Truncates,
            "truncates Q8_0 codes; this format rounds to nearest",
            roundf,
        ),
        fault(
            "rounds-before-offset",
            Change::RoundsBeforeOffset,
            "rounds Q4_0 codes to even and adds 8; this format adds 8.5 and truncates",
            "Add 8.5 in f32, then truncate.",
        ),
        fault(
            "no-clamp",
            Change::NoClamp,
            "lets the Q4_0 code 16 wrap to 0",
            "Clamp codes to 15 before packing.",
        ),
        fault(
            "neighbours-share-bytes",
            Change::NeighboursShareBytes,
            "packs neighbouring Q4_0 codes into one byte",
            SPLIT_NIBBLES,
        )
        .like("paiml/aprender/pull/2127"),
        narrow_offset("values"),
        strides_ignored("values"),
        only_for(
            &USUAL_TYPES,
            Variant::legal(
                "as-in-c",
                "stores -0 for any Q4_0 block of zeros, and saturates codes whose multiplier overflows",
                quantizes(Change::ZeroScaleIsNegative),
            ),
        ),
    ]
}
