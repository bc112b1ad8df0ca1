//! One block of values at a time, for testing a quantiser's inner loop.

use bitexact_api::quant::Format;
use bitexact_api::{Offer, Tensor, gguf};
use proptest::prelude::Rng;
use proptest::strategy::{NewTree, Strategy};
use proptest::test_runner::TestRunner;
use serde_json::Value;

use super::examples::{Examples, cases};
use super::tree::{Pass, Tree, filled, plainer_by_one};
use crate::error::Error;

/// The cases that are searched for a whole and finite block.
const DRAWS: usize = 100;

/// The finite values of one whole block, row by row: ties under the block's own scale, outliers,
/// zeros, and peaks that make the scale tiny, huge or a power of two.
///
/// `format` is a name or a description, as for `quant.quantize`, or else a GGUF type that has a
/// quantiser. A block that spans a whole axis has any length. It shrinks by zeroing values, and
/// then by making the others plainer.
pub fn blocks(format: impl Into<Value>) -> Result<impl Strategy<Value = Vec<f32>>, Error> {
    let format = format.into();
    let stored = format.as_str().and_then(gguf::Type::from_name);
    let (offer, extents) = match (Format::resolve(&format), stored) {
        (Ok(Format { block, .. }), _) => {
            let offer = Offer::new("quant.quantize").with_attr("format", [format]);
            (offer, [block.rows, block.columns])
        }
        (_, Some(stored)) => {
            let offer = Offer::new("gguf.quantize").with_attr("type", [format]);
            (offer, [Some(1), Some(stored.block_values())])
        }
        (Err(error), None) => return Err(Error(error.to_string())),
    };
    let offer =
        ["rows", "columns"].into_iter().zip(extents).fold(offer, |offer, (axis, extent)| {
            offer.with_multiple(axis, extent.unwrap_or(1)).with_min(axis, 1)
        });
    Ok(Blocks { examples: cases(offer)?, extents })
}

#[derive(Debug)]
struct Blocks {
    examples: Examples,
    /// The rows and columns of a block. `None` is the whole axis.
    extents: [Option<usize>; 2],
}

impl Blocks {
    fn one_of(&self, values: &Tensor, runner: &mut TestRunner) -> Option<Vec<f32>> {
        let width = *values.shape().last()?;
        let height = values.len().checked_div(width)?;
        let rows = self.extents[0].unwrap_or(height);
        let columns = self.extents[1].unwrap_or(width);
        let mut start = |len: usize, step: usize| {
            Some((runner.rng().next_u32() as usize).checked_rem(len.checked_div(step)?)? * step)
        };
        let (top, left) = (start(height, rows)?, start(width, columns)?);
        let lines = values.values::<f32>()?.chunks(width).skip(top).take(rows);
        let block = Vec::from_iter(lines.flat_map(|line| &line[left..left + columns]).copied());
        block.iter().all(|value| value.is_finite()).then_some(block)
    }
}

fn finite_values(tensor: Tensor) -> Option<Vec<f32>> {
    let values = tensor.values::<f32>()?;
    values.iter().all(|value| value.is_finite()).then(|| values.to_vec())
}

impl Strategy for Blocks {
    type Tree = Tree<Vec<f32>>;
    type Value = Vec<f32>;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        const PASSES: &[Pass<Vec<f32>>] = &[
            |block| Box::new(filled(Tensor::vector(block.clone()), 0).filter_map(finite_values)),
            |block| {
                Box::new(plainer_by_one(Tensor::vector(block.clone()), 0).filter_map(finite_values))
            },
        ];
        for _ in 0..DRAWS {
            let example = self.examples.draw(runner)?;
            if let Some(block) = self.one_of(&example.case().inputs["values"], runner) {
                return Ok(Tree::new(block, PASSES));
            }
        }
        Err("no case of this format holds a whole block".into())
    }
}
