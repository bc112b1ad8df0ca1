//! A simulated kernel, in which any step can be changed.

use bitexact_api::Case;
use bitexact_oracle::matmul::{Operand, Product, Term};
use bitexact_oracle::quant::Precision;

use super::setting::Parts;
use crate::op::Answer;
use crate::ops::staged::Change;

/// One term of a sum, whose x is not zero or has a zero point.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub(super) k: usize,
    pub(super) x: Term,
    pub(super) w: Term,
}

impl Pair {
    pub(super) fn product(&self) -> f64 {
        self.x.value() * self.w.value()
    }

    pub(super) fn of_codes(&self) -> f64 {
        self.x.code * self.w.code
    }

    pub(super) fn scale(&self) -> f64 {
        self.x.scaling.scale * self.w.scaling.scale
    }
}

#[derive(Clone, Copy)]
pub(super) struct Model {
    /// Changes the operands.
    pub(super) before: fn(&mut Product),
    /// Adds up one output's terms. With none, the oracle does.
    pub(super) sum: Option<fn(&Product, &[Pair]) -> f32>,
    /// An output, from that sum and its bias.
    pub(super) finish: fn(Precision, f32, f32) -> f32,
    /// Whether the output in this row and column, among so many of each, is written.
    pub(super) writes: fn([usize; 2], [usize; 2]) -> bool,
}

impl Model {
    pub(super) const RIGHT: Self = Self {
        before: |_| {},
        sum: None,
        finish: |output, sum, bias| output.round(sum + bias),
        writes: |_, _| true,
    };

    pub(super) fn before(before: fn(&mut Product)) -> Self {
        Self { before, ..Self::RIGHT }
    }

    pub(super) fn summing(sum: fn(&Product, &[Pair]) -> f32) -> Self {
        Self { sum: Some(sum), ..Self::RIGHT }
    }

    /// `layouts` are mistakes in reading the weights' bytes.
    pub(super) fn run(&self, case: &Case, layouts: &[&Change]) -> Answer {
        let parts = Parts::of(case)?;
        let mut product = parts.product(layouts)?;
        (self.before)(&mut product);
        let bias = product.bias.take();
        let output = std::mem::replace(&mut product.output, Precision::F32);
        let [rows, columns, _] = parts.extents();
        let mut y = match self.sum {
            Some(sum) => each_sum(&product, sum),
            None => product.nearest().unwrap_or_else(|_| vec![f32::NAN; rows * columns]),
        };
        for (index, y) in y.iter_mut().enumerate() {
            let (m, n) = (index / columns, index % columns);
            let finished = (self.finish)(output, *y, bias.as_ref().map_or(0.0, |bias| bias[n]));
            *y = if (self.writes)([m, n], [rows, columns]) { finished } else { 0.0 };
        }
        Ok(parts.outputs(&y))
    }
}

fn each_sum(product: &Product, sum: fn(&Product, &[Pair]) -> f32) -> Vec<f32> {
    let mut y = Vec::new();
    for m in 0..product.x.rows() {
        let terms =
            product.x.row(m).enumerate().filter(|(_, x)| x.code != 0.0 || x.scaling.zero != 0.0);
        let mut pairs: Vec<Pair> = terms.map(|(k, x)| Pair { k, x, w: x }).collect();
        for n in 0..product.w.rows() {
            pairs.iter_mut().for_each(|pair| pair.w = product.w.term(n, pair.k));
            y.push(sum(product, &pairs));
        }
    }
    y
}

/// The terms in tiles of so many columns.
pub(super) fn tiles(pairs: &[Pair], columns: usize) -> impl Iterator<Item = &[Pair]> {
    pairs.chunk_by(move |left, right| left.k / columns == right.k / columns)
}

/// The terms in runs that share both of their scales.
pub(super) fn groups<'a>(product: &Product, pairs: &'a [Pair]) -> impl Iterator<Item = &'a [Pair]> {
    let groups = |pair: &Pair| (product.x.group_of[pair.k], product.w.group_of[pair.k]);
    pairs.chunk_by(move |left, right| groups(left) == groups(right))
}

/// In order, in f32.
pub(super) fn in_f32(pairs: &[Pair]) -> f32 {
    pairs.iter().map(|pair| pair.x.value() as f32 * pair.w.value() as f32).sum()
}

/// One step of a tensor core: it aligns the sum so far and some products to the largest of them,
/// keeps `bits` bits after its leading one, and truncates the result to as many.
pub(super) fn fused(sum: f64, products: impl Iterator<Item = f64> + Clone, bits: i32) -> f64 {
    let truncated = |value: f64, like: f64, bits: i32| {
        let step = libm::scalbn(1.0, libm::ilogb(like).max(-900) - bits);
        (value / step).trunc() * step
    };
    let terms = products.chain([sum]);
    let largest = terms.clone().fold(0.0, |most, term| term.abs().max(most));
    let total = terms.map(|term| truncated(term, largest, bits)).sum();
    truncated(total, total, bits.min(23))
}

/// Replaces an operand by plain values.
pub(super) fn map_values(operand: &mut Operand, change: impl Fn(Term) -> f32) {
    let values = (0..operand.rows()).flat_map(|row| operand.row(row).map(&change)).collect();
    *operand = Operand::plain(values, operand.columns());
}

/// Multiplies x by a factor for each column, as if its terms were added that many times.
pub(super) fn repeat_terms(product: &mut Product, times: impl Fn(usize) -> f32) {
    let columns = product.x.columns();
    if (0..columns).any(|k| times(k) != 1.0) {
        map_values(&mut product.x, |term| term.value() as f32);
        product.x.codes.iter_mut().enumerate().for_each(|(index, x)| *x *= times(index % columns));
    }
}

/// Rounds each block of x to whole steps of its greatest magnitude over 127, as ggml's Q8_0 does.
pub(super) fn requantize(x: &mut Operand, block: usize) {
    map_values(x, |term| term.value() as f32);
    let columns = x.columns();
    for block in x.codes.chunks_mut(columns).flat_map(|row| row.chunks_mut(block)) {
        let step = block.iter().fold(0.0, |most: f32, x| most.max(x.abs())) / 127.0;
        if step > 0.0 {
            block.iter_mut().for_each(|x| *x = (*x / step).round() * Precision::F16.round(step));
        }
    }
}
