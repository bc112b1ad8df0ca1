//! The codec of tiered Mamba-2 state: `state.codes`, `state.pack_nibbles`, `state.quantize` and `state.decode`.

pub(super) mod codec;
mod codes;
mod decode;
mod nibbles;
pub(super) mod packed;
mod quantize;

use bitexact_oracle::state::Layout;

use crate::op::{Op, Scope};

pub(super) const OPS: &[&dyn Op] =
    &[&codes::Codes, &nibbles::PackNibbles, &quantize::Quantize, &decode::Decode];

/// The layouts that are offered, repeated to make four.
pub(super) fn layouts(scope: &Scope) -> [Layout; 4] {
    scope.among("layout", Layout::ALL, Layout::name)
}

/// The most rows in a `sizes` class, which is 2^17 elements.
const ROWS: usize = 1024;

/// The shapes of the rows: every count, and other ranks.
fn row_shapes() -> Vec<Vec<usize>> {
    let mut shapes = vec![vec![], vec![2, 3, 5], vec![3, 0], vec![1, 1, 1, 1]];
    shapes.extend(crate::op::sizes::up_to(ROWS).into_iter().map(|rows| vec![rows]));
    shapes
}

/// The rows of one Mamba-2 layer, and of sixteen, which do not fit in cache.
const BENCHMARK_ROWS: [(&str, [usize; 3]); 2] =
    [("1-layer", [1, 128, 64]), ("16-layers", [16, 128, 64])];
