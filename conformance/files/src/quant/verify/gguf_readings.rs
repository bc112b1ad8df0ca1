//! The mistakes that a writer of GGUF blocks can make.

use std::ops::Range;

use bitexact_api::{Case, Tensor, f16};

use super::Misreading;
use super::readings::Reading;
use crate::gguf::Blocks;

/// Where a block keeps its F16 scale.
fn scale_at(name: &str) -> Option<usize> {
    match name {
        "iq1_m" | "mxfp4" | "nvfp4" => None,
        "q2_k" => Some(80),
        "q3_k" => Some(108),
        "q6_k" => Some(208),
        "tq1_0" => Some(52),
        "tq2_0" => Some(64),
        _ => Some(0),
    }
}

/// The bytes of a block that hold nibbles, and the length of each run whose low nibbles come first.
fn nibbles_at(name: &str) -> Option<(Range<usize>, usize)> {
    Some(match name {
        "q4_0" | "iq4_nl" => (2..18, 16),
        "q4_1" => (4..20, 16),
        "q5_0" => (6..22, 16),
        "q5_1" => (8..24, 16),
        "q4_k" => (16..144, 32),
        "q5_k" => (48..176, 32),
        "q6_k" => (0..128, 64),
        "iq4_xs" => (8..136, 16),
        "mxfp4" => (1..17, 16),
        "nvfp4" => (4..36, 8),
        _ => return None,
    })
}

fn scale(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// Moves nibbles from pairs of neighbours to GGUF's two halves.
fn unpair(run: &mut [u8], first_is_high: bool) {
    let split =
        |byte: &u8| if first_is_high { [byte >> 4, byte & 15] } else { [byte & 15, byte >> 4] };
    let codes: Vec<u8> = run.iter().flat_map(split).collect();
    let (low, high) = codes.split_at(run.len());
    for ((byte, low), high) in run.iter_mut().zip(low).zip(high) {
        *byte = low | high << 4;
    }
}

pub(super) fn all(blocks: &Blocks, case: &Case) -> Vec<Reading> {
    let stored = case.inputs["blocks"].bytes();
    let edited = |kind, mistake: &str, edit: &dyn Fn(&mut [u8])| {
        let mut bytes = stored.to_vec();
        bytes.chunks_mut(blocks.bytes).for_each(edit);
        Reading::new(kind, mistake, case.clone().with_input("blocks", Tensor::vector(bytes)))
    };
    let mut readings = Vec::new();
    let inverted = "each scale was inverted";
    if let Some(at) = scale_at(blocks.name) {
        readings.push(edited(Misreading::InvertedScale, inverted, &|block| {
            let inverse = scale(block, at).recip();
            let inverse = f16::from_f32(if inverse.is_finite() { inverse } else { 0.0 });
            block[at..at + 2].copy_from_slice(&inverse.to_le_bytes());
        }));
    }
    if blocks.name == "mxfp4" {
        let invert = |block: &mut [u8]| block[0] = 254u8.wrapping_sub(block[0]);
        readings.push(edited(Misreading::InvertedScale, inverted, &invert));
    }
    if let Some((bytes, run)) = nibbles_at(blocks.name) {
        let swap = |block: &mut [u8]| {
            block[bytes.clone()].iter_mut().for_each(|byte| *byte = byte.rotate_left(4));
        };
        readings.push(edited(Misreading::NibbleOrder, "each byte's nibbles were swapped", &swap));
        for (first_is_high, first) in [(false, "low"), (true, "high")] {
            let mistake = format!("neighbours shared a byte, the first in the {first} nibble");
            readings.push(edited(Misreading::NibbleOrder, &mistake, &|block| {
                block[bytes.clone()].chunks_mut(run).for_each(|run| unpair(run, first_is_high));
            }));
        }
    }
    if let Some(top_bits) = [("q4_0", 0x88), ("q8_0", 0x80)].iter().find(|of| of.0 == blocks.name) {
        let flip = |block: &mut [u8]| block[2..].iter_mut().for_each(|byte| *byte ^= top_bits.1);
        let mistake = "signed and offset codes were mixed up";
        readings.push(edited(Misreading::CodeOffset, mistake, &flip));
    }
    if ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"].contains(&blocks.name) {
        for (sign, way) in [(1.0, "low"), (-1.0, "high")] {
            let mistake =
                format!("the zero point was off by one, so that each code is one too {way}");
            let mut reading = Reading::new(Misreading::ZeroPointOffByOne, mistake, case.clone());
            reading.shifts =
                stored.chunks(blocks.bytes).map(|block| sign * scale(block, 0)).collect();
            readings.push(reading);
        }
    }
    readings
}
