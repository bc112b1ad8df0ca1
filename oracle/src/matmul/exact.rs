//! Rules 1 to 3 of docs/matmul.md, under which no step before the last can round.

use super::{Freedom, Operand, Product, Sparse, Term, dot, non_zero, power_of_two};

pub(super) const F16_LARGEST: f64 = 65_504.0;
pub(super) const F16_LEAST_NORMAL: f64 = 1.0 / 16_384.0;

/// Two numbers within this factor of 1 have a product that f32 holds with room to spare.
const TAME: f64 = (1u64 << 56) as f64;

/// The largest power of two that divides a number. Every one divides 0, which gives infinity.
///
/// ```
/// assert_eq!(bitexact_oracle::matmul::unit_of(-0.375), 0.125);
/// ```
#[inline]
pub fn unit_of(value: f64) -> f64 {
    let bits = value.abs().to_bits();
    match bits % (1 << 52) {
        _ if bits == 0 => f64::INFINITY,
        0 => value.abs(),
        // What is lost by clearing the lowest bit that is set.
        _ => value.abs() - f64::from_bits(bits & (bits - 1)),
    }
}

/// What all the numbers that a kernel may form from one row have in common.
pub(super) struct Row {
    /// The largest power of two that divides each.
    unit: f64,
    /// Whether each has few enough bits for every operand type.
    is_narrow: bool,
    least: f64,
    greatest: f64,
    /// Whether none can overflow or underflow in a right kernel.
    pub(super) is_tame: bool,
    /// The largest power of two that divides each code.
    code_unit: f64,
}

impl Row {
    fn new(operand: &Operand, row: usize, freedom: &Freedom) -> Self {
        let mut all = Self {
            unit: f64::INFINITY,
            is_narrow: true,
            least: f64::INFINITY,
            greatest: 0.0,
            is_tame: true,
            code_unit: f64::INFINITY,
        };
        let steps = power_of_two(freedom.operand_bits() as i32);
        for scaling in operand.scalings_of(row) {
            all.add(scaling.minimum, steps);
            // A scale by itself is never added, so it does not lower the unit.
            let unit = all.unit;
            all.add(scaling.scale, steps);
            all.unit = unit;
            for origin in &operand.origins {
                let shift = (scaling.zero - origin) * scaling.scale;
                all.add(shift, steps);
                all.add(shift + scaling.minimum, steps);
            }
        }
        for term in operand.row(row) {
            all.add(term.value(), steps);
            for origin in &operand.origins {
                all.add((term.code - origin) * term.scaling.scale, steps);
            }
            all.code_unit = all.code_unit.min(unit_of(term.code));
        }
        let outer = operand.outer.unwrap_or(1.0).abs();
        all.is_narrow &= unit_of(outer) == outer;
        let ceiling = if freedom.may_use_f16() { F16_LARGEST } else { TAME };
        all.is_tame =
            all.least.min(outer) >= 1.0 / TAME && all.greatest <= ceiling && outer <= TAME;
        all
    }

    #[inline]
    fn add(&mut self, number: f64, steps: f64) {
        if number != 0.0 {
            let unit = unit_of(number);
            self.unit = self.unit.min(unit);
            self.is_narrow &= number.abs() < unit * steps;
            self.least = self.least.min(number.abs());
            self.greatest = self.greatest.max(number.abs());
        }
    }

    /// Rule 1: each number fits every type that it may be rounded to.
    fn fits(&self, freedom: &Freedom) -> bool {
        self.is_narrow && (!freedom.may_use_f16() || self.least >= F16_LEAST_NORMAL)
    }
}

/// A row of x.
pub(super) struct Activations {
    pub(super) row: Row,
    /// Its number among the rows.
    pub(super) index: usize,
    pub(super) values: Sparse,
    pub(super) sizes: Sparse,
    /// For each of `sizes`, how far quantising x again may move it.
    pub(super) moves: Vec<f64>,
}

impl Activations {
    pub(super) fn new(product: &Product, index: usize) -> Self {
        let x = &product.x;
        let values: Vec<f64> = x.row(index).map(Term::value).collect();
        // Nobody centres activations, so only 0 counts as an origin for them.
        let size =
            |term: Term| (term.code.abs() + term.scaling.zero.abs()) * term.scaling.scale.abs();
        let sizes = non_zero(x.row(index).map(size));
        let moves = super::interval::requantizing_errors(&values, &product.freedom);
        Self {
            row: Row::new(x, index, &product.freedom),
            index,
            moves: sizes.iter().map(|&(k, _)| moves[k]).collect(),
            values: non_zero(values.into_iter()),
            sizes,
        }
    }

    /// Rule 3: quantising it again changes nothing.
    fn is_anchored(&self) -> bool {
        self.moves.iter().all(|&distance| distance == 0.0)
    }
}

/// A row of the weights.
pub(super) struct Weights {
    pub(super) row: Row,
    index: usize,
    pub(super) values: Vec<f64>,
    sizes: Vec<f64>,
}

impl Weights {
    pub(super) fn new(product: &Product, index: usize) -> Self {
        let w = &product.w;
        Self {
            row: Row::new(w, index, &product.freedom),
            index,
            values: w.row(index).map(Term::value).collect(),
            sizes: w.row(index).map(|term| w.size(term)).collect(),
        }
    }
}

/// Whether every partial sum, in any order, is held exactly.
pub(super) fn cannot_round(product: &Product, x: &Activations, w: &Weights, bias: f64) -> bool {
    let freedom = &product.freedom;
    if !x.row.fits(freedom) || !w.row.fits(freedom) || !x.is_anchored() {
        return false;
    }
    // Rule 2: every partial sum is a whole number of units, and fewer than 2^P of them.
    let unit = (x.row.unit * w.row.unit).min(unit_of(bias));
    let total = dot(&x.sizes, &w.sizes) + bias.abs();
    let has_range = freedom.sum_bits > 11 || total <= F16_LARGEST && unit >= F16_LEAST_NORMAL;
    total < power_of_two(freedom.sum_bits as i32) * unit
        && has_range
        && (!product.has_float_codes() || groups_are_within_budget(product, x, w))
}

/// Rule 2 for the unscaled codes of each run of columns that share both of their scales.
fn groups_are_within_budget(product: &Product, x: &Activations, w: &Weights) -> bool {
    let steps = power_of_two(product.freedom.fp8_sum_bits as i32);
    let budget = steps * x.row.code_unit * w.row.code_unit;
    let groups = |&(k, _): &(usize, f64)| (product.x.group_of[k], product.w.group_of[k]);
    let magnitude = |&(k, _): &(usize, f64)| {
        product.x.aligned(product.x.term(x.index, k).code)
            * product.w.aligned(product.w.term(w.index, k).code)
    };
    let mut runs = x.sizes.chunk_by(|left, right| groups(left) == groups(right));
    runs.all(|run| run.iter().map(magnitude).sum::<f64>() < budget)
}
