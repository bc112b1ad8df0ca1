//! The error that plain rounding to a format is expected to have.
//!
//! Rounding to steps of `s` leaves a mean square error of `s²/12`. This finds `s` for each value,
//! from the original alone, so that wrong scales cannot excuse themselves.

use bitexact_api::quant::{Element, Format, ScaleType};

use crate::gguf::Blocks;
use crate::quant::Layer;
use crate::quant::layer::Storage;

/// A scale that is rounded to a power of two is this much too large, on average.
const POWER_OF_TWO: f32 = 1.5;

/// A float's step is from a half to the whole of `|x|·2^-fraction_bits`.
const WITHIN_A_BINADE: f32 = 0.75;

/// The step of a value is the larger of its two products with these, and at least `least`.
struct Steps {
    of_peak: f32,
    of_value: f32,
    least: f32,
    block: [Option<usize>; 2],
}

impl Steps {
    fn of_gguf(blocks: &Blocks) -> Self {
        let digit = blocks.name.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(8);
        let levels = match blocks.name {
            "tq1_0" | "tq2_0" | "iq1_s" | "iq1_m" => 3,
            // Half of E2M1's levels crowd around zero.
            "mxfp4" | "nvfp4" => 10,
            _ => 1 << digit,
        };
        Self {
            of_peak: 2.0 / (levels - 1) as f32,
            of_value: 0.0,
            // F16 scales end at 2^-24, and K-quants multiply them by up to 2^7.
            least: 2f32.powi(if blocks.values == 256 { -17 } else { -24 }),
            // Long blocks have a scale for every 16 or 32 values, unless they are ternary.
            block: [Some(1), Some(if blocks.name.starts_with("tq") { 256 } else { 32 })],
        }
    }

    fn of_format(format: &Format) -> Self {
        let (of_peak, of_value) = match format.element {
            Element::Float(float) => {
                let fraction = 2f32.powi(-(float.fraction_bits as i32));
                let subnormal = 2f32.powi(1 - float.bias) * fraction;
                (subnormal / float.largest(), WITHIN_A_BINADE * fraction)
            }
            // Writers that compute in BF16 round to its 8 bits as well.
            ref element if format.scale == ScaleType::BF16 => {
                (2.0 / ((1 << element.bits()) - 1) as f32 + 2f32.powi(-8), 0.0)
            }
            ref element => (2.0 / ((1 << element.bits()) - 1) as f32, 0.0),
        };
        Self {
            of_peak: if format.power_of_two { of_peak * POWER_OF_TWO } else { of_peak },
            of_value,
            least: if format.scale == ScaleType::F16 { 2f32.powi(-24) } else { 0.0 },
            block: [format.block.rows, format.block.columns.filter(|_| !format.g_idx)],
        }
    }
}

pub(super) fn peak(values: &[f32]) -> f32 {
    // The bits of magnitudes are in the order of their values.
    f32::from_bits(values.iter().map(|value| value.to_bits() & (u32::MAX >> 1)).max().unwrap_or(0))
}

/// The step of each of a window's values. `tensor_peak` is needed if one block spans all rows.
pub(super) fn steps(layer: &Layer, values: &[f32], columns: usize, tensor_peak: f32) -> Vec<f32> {
    let steps = match &layer.storage {
        // That of a cast to BF16, for plain tensors that were rescaled.
        Storage::Plain => return values.iter().map(|value| value.abs() / 128.0).collect(),
        Storage::Gguf(blocks) => Steps::of_gguf(blocks),
        Storage::Described(described) => Steps::of_format(&described.format),
    };
    let height = steps.block[0].unwrap_or(values.len() / columns);
    let width = steps.block[1].unwrap_or(columns);
    let mut found = Vec::with_capacity(values.len());
    for band in values.chunks(height * columns) {
        let least_peak = if steps.block[0].is_none() { tensor_peak } else { 0.0 };
        let mut peaks = vec![least_peak; columns.div_ceil(width)];
        for row in band.chunks(columns) {
            for (block, largest) in row.chunks(width).zip(&mut peaks) {
                *largest = largest.max(peak(block));
            }
        }
        for (block, largest) in band.chunks(columns).flat_map(|row| row.chunks(width).zip(&peaks)) {
            let least = (largest * steps.of_peak).max(steps.least);
            found.extend(block.iter().map(|value| (value.abs() * steps.of_value).max(least)));
        }
    }
    found
}

/// The expected sum of squared errors.
pub(super) fn squares(steps: &[f32]) -> f64 {
    steps.iter().map(|&step| f64::from(step) * f64::from(step)).sum::<f64>() / 12.0
}
