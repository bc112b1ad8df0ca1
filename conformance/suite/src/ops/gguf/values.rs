//! Generators of values, for `gguf.quantize`.

use bitexact_api::{Case, Tensor};
use bitexact_oracle::float::Format;
use bitexact_oracle::gguf::{Role, Type};

use super::stored::SWEEP_PART;
use super::writer::Writer;
use crate::op::Draw;
use crate::op::values::{midpoint, nudge, power_of_two};
use crate::ops::formats::blocks::{self, BLOCK, of_blocks};
use crate::ops::formats::settings::Fill;

/// The most distinct blocks in a case for a search, whose yardstick is slow to compute.
const SEARCHED_BLOCKS: usize = 48;

/// The boundaries between the magnitudes of E2M1.
const E2M1_TIES: [f32; 7] = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0];

/// Makes the values of one block.
pub(super) type Generator = fn(&mut Draw, Writer) -> Vec<f32>;

/// Fills the `values` input. For a search, each block comes more than once, among other
/// neighbours, which is how one call shows that blocks are independent.
pub(super) fn values(generator: Generator) -> impl Fill<Writer> {
    move |draw: &mut Draw, case: Case, writer: Writer, shape: &[usize]| {
        let count: usize = shape.iter().product();
        let distinct =
            if writer.is_search() { (count / 2).clamp(1, SEARCHED_BLOCKS) } else { count };
        let blocks = draw.vec(distinct, |draw| generator(draw, writer));
        let mut order = Vec::from_iter((0..distinct).cycle().take(count));
        draw.shuffle(&mut order[distinct.min(count)..]);
        let values = order.into_iter().flat_map(|block| &blocks[block]).copied().collect();
        case.with_input("values", of_blocks(shape, writer.stores().block_values(), values))
    }
}

/// The magnitude of a block's peak, or for a type with a minimum its range, in steps of its scale.
pub(super) fn steps(stored: Type) -> usize {
    match stored {
        Type::Q8_0 => 127,
        Type::Q4_0 => 8,
        Type::Q4_1 => 15,
        Type::Q5_0 => 16,
        Type::Q5_1 => 31,
        Type::Mxfp4 | Type::Nvfp4 => 6,
        _ => 1,
    }
}

fn is_fp4(stored: Type) -> bool {
    matches!(stored, Type::Mxfp4 | Type::Nvfp4)
}

/// The values that share a scale.
fn span(stored: Type) -> usize {
    stored.block_values() / stored.fields()[0].count
}

/// A block of as many parts as it takes.
fn in_parts<Part: IntoIterator<Item = f32>>(
    draw: &mut Draw,
    writer: Writer,
    mut part: impl FnMut(&mut Draw) -> Part,
) -> Vec<f32> {
    let mut block = Vec::new();
    while block.len() < writer.stores().block_values() {
        block.extend(part(draw));
    }
    block
}

fn times(factor: f32, block: Vec<f32>) -> Vec<f32> {
    block.into_iter().map(|value| value * factor).collect()
}

/// What an E2M1 of 1 stands for, beside this peak.
fn fp4_unit(writer: Writer, peak: f32) -> f32 {
    let stored = writer.stores();
    2.0 * stored.unpack(&writer.write(&vec![peak; stored.block_values()]))[Role::Scale][0]
}

/// Values from a least one up through all the steps of `scale`, on and beside their boundaries.
fn ties_above_minimum(draw: &mut Draw, stored: Type, scale: f32) -> Vec<f32> {
    let range = scale * steps(stored) as f32;
    let offsets =
        [0.0, -8.0 * scale, range * draw.uniform(-1.0, 0.0), range * draw.uniform(-3.0, 2.0)];
    let least = draw.pick(&offsets);
    let least = draw.snap(least);
    let greatest = draw.near(least + range);
    let step = (greatest - least) / steps(stored) as f32;
    let mut block = draw.vec(BLOCK, |draw| {
        let tie = least + (draw.place(steps(stored)) as f32 + 0.5) * step;
        draw.near(tie).min(greatest).max(least)
    });
    block[..2].copy_from_slice(&[least, greatest]);
    draw.shuffle(&mut block);
    block
}

/// The values under one scale: a peak, and others on and beside the boundaries between codes.
fn ties_under(draw: &mut Draw, writer: Writer, scale: f32) -> Vec<f32> {
    let stored = writer.stores();
    if stored.field(Role::Minimum).is_some() {
        return ties_above_minimum(draw, stored, scale);
    }
    let steps = steps(stored);
    let peak = draw.near(scale * steps as f32);
    let unit = if is_fp4(stored) { fp4_unit(writer, peak) } else { peak / steps as f32 };
    let mut values = draw.vec(span(stored), |draw| {
        let tie = match is_fp4(stored) {
            true => unit * draw.pick(&E2M1_TIES),
            false => draw.code_boundary(unit, steps, |draw| draw.place(steps)),
        };
        // Adding 8.5 drops low bits, so Q4_0's boundaries lie several floats from the tie.
        let is_far = draw.one_in(4) && !draw.is_narrow();
        let value = if is_far { nudge(tie, draw.int(-20..=20)) } else { draw.near(tie) };
        let value = if value <= peak { value } else { peak * draw.uniform(0.0, 1.0) };
        draw.signed(value)
    });
    let place = if draw.one_in(4) { draw.place(values.len()) } else { draw.below(values.len()) };
    values[place] = draw.signed(peak);
    values
}

fn ties_with(draw: &mut Draw, writer: Writer, scale: impl Fn(&mut Draw) -> f32) -> Vec<f32> {
    in_parts(draw, writer, |draw| {
        let scale = scale(draw);
        ties_under(draw, writer, scale)
    })
}

pub(super) fn weights(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    draw.vec(writer.stores().block_values(), Draw::weight)
}

pub(super) fn outliers(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    if !writer.is_search() {
        return in_parts(draw, writer, |draw| blocks::outliers(draw, ()));
    }
    let mut block = weights(draw, writer);
    for _ in 0..draw.size(1..=block.len() / 32) {
        let place = draw.below(block.len());
        let magnitude = draw.uniform(0.2, 0.8);
        block[place] = draw.signed(magnitude);
    }
    block
}

/// Runs of 16 values, each with its own size and mean, so that no two sub-scales are alike.
pub(super) fn uneven(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    in_parts(draw, writer, |draw| {
        let size = draw.magnitude(-6..=-3);
        let mean = draw.pick(&[0.0, 0.0, -1.0, 1.0]);
        draw.vec(16, |draw| (draw.normal() + mean) * size)
    })
}

/// Ordinary values with runs of 32 zeros among them, as pruning leaves.
pub(super) fn zero_runs(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    in_parts(
        draw,
        writer,
        |draw| if draw.one_in(4) { [0.0; BLOCK] } else { blocks::weights(draw, ()) },
    )
}

/// Ordinary values in about one place of ten, and zeros in the others.
pub(super) fn sparse(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    let len = writer.stores().block_values();
    draw.vec(len, |draw| if draw.one_in(10) { draw.weight() } else { 0.0 })
}

/// A scale that is a power of two makes the ties exact, and any other tests the multiplier.
pub(super) fn ties(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    ties_with(draw, writer, |draw| match draw.one_in(3) {
        true => power_of_two(draw.int(-12..=8)),
        false => draw.magnitude(-12..=8),
    })
}

/// Scales on and beside the boundaries between those that can be stored.
pub(super) fn scale_ties(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    ties_with(draw, writer, |draw| match writer.stores() {
        // A rounded logarithm reaches a whole number some floats early.
        Type::Mxfp4 => {
            let boundary = power_of_two(draw.exponent(-100..=100));
            let ulps = if draw.one_in(2) { 0 } else { draw.int(-50..=2) };
            draw.nudge(boundary, ulps) / 6.0
        }
        Type::Nvfp4 => midpoint(Format::E4M3FN, draw.size(0x07..=0x7E) as u32),
        _ => midpoint(Format::F16, draw.size(0x400..=0x7BFE) as u32),
    })
}

/// Zeros of one sign or both. For a formula, there is sometimes one other value.
pub(super) fn zeros(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    if writer.is_search() && draw.one_in(2) {
        return weights(draw, writer);
    }
    let signs = draw.pick(&[[0.0, 0.0], [-0.0, -0.0], [0.0, -0.0]]);
    let mut block = draw.vec(writer.stores().block_values(), |draw| draw.pick(&signs));
    if !writer.is_search() && draw.one_in(3) {
        let place = draw.below(block.len());
        block[place] = draw.normal();
    }
    block
}

/// Scales that are subnormal or zero as they are stored.
pub(super) fn small_scales(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    if writer.is_search() {
        return times(draw.magnitude(-18..=-4), weights(draw, writer));
    }
    ties_with(draw, writer, |draw| {
        let scales = match writer.stores() {
            Type::Mxfp4 => [draw.magnitude(-127..=-120); 3],
            Type::Nvfp4 => {
                let tie = midpoint(Format::E4M3FN, draw.below(8) as u32);
                [tie, draw.magnitude(-11..=-7), draw.magnitude(-100..=-7)]
            }
            _ => {
                let tie = midpoint(Format::F16, draw.place(0x400) as u32);
                [tie, draw.magnitude(-26..=-15), draw.magnitude(-100..=-27)]
            }
        };
        draw.pick(&scales)
    })
}

/// Scales that are subnormal as f32, down to where their reciprocal overflows and beyond. A
/// search gets values whose squares and cubes underflow.
pub(super) fn tiny(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    if writer.is_search() {
        return times(draw.magnitude(-140..=-19), weights(draw, writer));
    }
    if draw.one_in(3) {
        let magnitude = draw.subnormal();
        return in_parts(draw, writer, |draw| blocks::spread(draw, magnitude));
    }
    ties_with(draw, writer, |draw| draw.magnitude(-130..=-124))
}

/// Scales that overflow, or nearly do. A search gets values that its type can still hold.
pub(super) fn huge(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    if writer.is_search() {
        return times(draw.magnitude(4..=15), weights(draw, writer));
    }
    if !draw.one_in(3) {
        return in_parts(draw, writer, |draw| blocks::huge(draw, ()));
    }
    let scale = if writer.stores() == Type::Nvfp4 { draw.pick(&[248.0, 464.0]) } else { 65520.0 };
    ties_with(draw, writer, |_| scale)
}

pub(super) fn mixed(draw: &mut Draw, writer: Writer) -> Vec<f32> {
    let third: Generator = if writer.is_search() { uneven } else { ties };
    let kinds = [weights, outliers, third];
    draw.pick(&kinds)(draw, writer)
}

/// Consecutive spans that hold all of `others`, and each start with `anchors`, which fix the scale.
fn beside(stored: Type, anchors: &[f32], others: &[f32]) -> Vec<f32> {
    let room = span(stored) - anchors.len();
    let spans =
        others.chunks(room).map(|chunk| anchors.iter().chain(chunk.iter().cycle().take(room)));
    spans.flatten().copied().collect()
}

/// For each of some f16 scales, both boundaries of the scale and every boundary between codes.
pub(super) fn every_boundary(writer: Writer, part: usize) -> Tensor {
    let stored = writer.stores();
    let steps = steps(stored);
    let has_minimum = stored.field(Role::Minimum).is_some();
    let anchors = |peak: f32| if has_minimum { vec![peak, 0.0] } else { vec![peak] };
    let signs: &[f32] = if has_minimum { &[1.0] } else { &[1.0, -1.0] };
    let mut values = Vec::new();
    for code in (part * SWEEP_PART..(part + 1) * SWEEP_PART).map(|code| code as u32) {
        let scale = Format::F16.widen(code);
        let peak = scale * steps as f32;
        let ties = match is_fp4(stored) {
            true => times(fp4_unit(writer, peak), E2M1_TIES.to_vec()),
            false => (0..steps).map(|step| (step as f32 + 0.5) * scale).collect(),
        };
        let near = ties.into_iter().flat_map(|tie| [-1, 0, 1].map(|ulps| nudge(tie, ulps)));
        let signed = near.flat_map(|value| signs.iter().map(move |sign| sign * value));
        values.extend(beside(stored, &anchors(peak), &Vec::from_iter(signed)));
        for ulps in -2..=2 {
            let peak = nudge(midpoint(Format::F16, code) * steps as f32, ulps);
            values.extend(beside(stored, &anchors(peak), &times(scale, signs.to_vec())));
        }
    }
    Tensor::vector(values)
}
