//! Blocks of 32 values, and the generators that every block quantiser needs.

use bitexact_api::{Case, Dtype, Element, Tensor};

use super::settings::{Fill, Spoil};
pub(crate) use crate::op::values::largest_magnitude as amax;
use crate::op::{Draw, without};

pub(crate) const BLOCK: usize = 32;

pub(crate) type Block = [f32; BLOCK];

/// A tensor of `shape` blocks, each of `width` elements along the last axis.
pub(crate) fn of_blocks<T: Element>(shape: &[usize], width: usize, values: Vec<T>) -> Tensor {
    let mut shape = shape.to_vec();
    shape.last_mut().into_iter().for_each(|last| *last *= width);
    Tensor::new(&shape, values)
}

/// Fills the `values` input from a generator of blocks.
pub(crate) fn values<S: Copy + 'static>(block: fn(&mut Draw, S) -> Block) -> impl Fill<S> {
    move |draw: &mut Draw, case: Case, setting: S, shape: &[usize]| {
        let blocks = draw.vec(shape.iter().product(), |draw| block(draw, setting));
        case.with_input("values", of_blocks(shape, BLOCK, blocks.into_flattened()))
    }
}

/// The block that holds an index of the `values` input.
pub(crate) fn block_at(case: &Case, index: usize) -> Option<&Block> {
    case.input::<f32>("values").ok()?.values.as_chunks().0.get(index)
}

/// A block with `peak` somewhere in it. A value from `other` that is larger is made small.
pub(crate) fn around(draw: &mut Draw, peak: f32, mut other: impl FnMut(&mut Draw) -> f32) -> Block {
    let mut block: Block = std::array::from_fn(|_| match other(draw) {
        value if value.abs() <= peak.abs() => value,
        _ => peak * draw.uniform(-1.0, 1.0),
    });
    block[draw.below(BLOCK)] = peak;
    block
}

/// A block of values that are spread evenly up to a peak of this size.
pub(crate) fn spread(draw: &mut Draw, magnitude: f32) -> Block {
    let peak = draw.signed(magnitude);
    around(draw, peak, |draw| peak * draw.uniform(-1.0, 1.0))
}

/// Consecutive blocks that hold all of `others`, with each sign, and each start with `peak`.
pub(crate) fn beside(peak: f32, others: &[f32]) -> Vec<f32> {
    let signed: Vec<f32> = others.iter().flat_map(|&value| [value, -value]).collect();
    let block = |chunk: &[f32]| -> Block {
        std::array::from_fn(
            |index| if index == 0 { peak } else { chunk[(index - 1) % chunk.len()] },
        )
    };
    signed.chunks(BLOCK - 1).flat_map(block).collect()
}

pub(crate) fn weights<S>(draw: &mut Draw, _: S) -> Block {
    std::array::from_fn(|_| draw.weight())
}

/// One outlier, or two of opposite sign. A reduction that misses a place or reads a neighbour fails.
pub(crate) fn outliers<S>(draw: &mut Draw, _: S) -> Block {
    let magnitude = draw.magnitude(-6..=12);
    let peak = draw.signed(magnitude);
    let mut block = around(draw, peak, |draw| peak * draw.uniform(-0.2, 0.2));
    if draw.one_in(4) {
        block[draw.below(BLOCK)] = -peak;
    }
    block
}

/// Zeros of one sign or both, sometimes beside one other value.
pub(crate) fn zeros<S>(draw: &mut Draw, _: S) -> Block {
    let signs = draw.pick(&[[0.0, 0.0], [-0.0, -0.0], [0.0, -0.0]]);
    let peak = if draw.one_in(3) { draw.normal() } else { draw.pick(&signs) };
    around(draw, peak, |draw| draw.pick(&signs))
}

/// Values up to the largest f32.
pub(crate) fn huge<S>(draw: &mut Draw, _: S) -> Block {
    let magnitudes = [draw.magnitude(15..=127), draw.magnitude(125..=127), f32::MAX];
    let magnitude = draw.pick(&magnitudes);
    spread(draw, magnitude)
}

/// The same bytes under another dtype of the same width.
pub(crate) fn relabelled(case: Case, input: &str, dtype: Dtype) -> Case {
    let tensor = &case.inputs[input];
    let changed = Tensor::from_bytes(dtype, tensor.shape(), tensor.bytes());
    case.with_input(input, changed.expect("the dtypes have one width"))
}

/// The case with the rows of a 2-D input shorter by `elements`.
pub(crate) fn shortened(case: Case, input: &str, elements: usize) -> Case {
    let changed = without(&case.inputs[input], 1, 0..elements);
    case.with_input(input, changed.expect("the rows are longer than that"))
}

/// What makes the `values` input invalid. Two rows that each lack half a block still add up to
/// whole blocks.
pub(crate) const SPOILED_VALUES: [Spoil; 3] = [
    |_, case| shortened(case, "values", BLOCK / 2),
    |_, case| relabelled(case, "values", Dtype::I32),
    |_, case| case.with_input("values", Tensor::scalar(1f32)),
];

/// Checks that each value came back within the bound of its block.
pub(crate) fn within(
    values: &[f32],
    decoded: &[f32],
    bound: impl Fn(&[f32]) -> f32,
) -> Result<(), String> {
    for (index, (value, decoded)) in values.iter().zip(decoded).enumerate() {
        let bound = bound(&values[index - index % BLOCK..][..BLOCK]);
        if decoded.is_nan() || (value - decoded).abs() > bound {
            return Err(format!(
                "values[{index}] = {value} decodes to {decoded}, more than {bound} away"
            ));
        }
    }
    Ok(())
}
