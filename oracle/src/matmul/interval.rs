//! How far a right kernel may be from the true sum, where it can round.

use super::exact::{Activations, F16_LARGEST, F16_LEAST_NORMAL, unit_of};
use super::{Freedom, Operand, Product, power_of_two};

/// Half the distance between f16 subnormals.
const F16_SUBNORMAL_ERROR: f64 = 1.0 / (1u32 << 25) as f64;

/// The relative error of `count` roundings that are each off by at most 2^-`bits`.
fn compounded(bits: u32, count: usize) -> f64 {
    libm::expm1(count as f64 * libm::log1p(power_of_two(-(bits as i32))))
}

/// The roundings that an operand may go through.
fn roundings(operand: &Operand, freedom: &Freedom) -> usize {
    freedom.roundings as usize + usize::from(operand.outer.is_some())
}

/// `E`, for row `n` of the weights. There is none if a sum that is kept in f16 may overflow.
pub(super) fn error(product: &Product, x: &Activations, n: usize, bias: f64) -> Option<f64> {
    let freedom = &product.freedom;
    let bits = freedom.operand_bits();
    let x_relative = compounded(bits, roundings(&product.x, freedom));
    let w_relative = compounded(bits, roundings(&product.w, freedom));
    let floor = if freedom.may_use_f16() { F16_SUBNORMAL_ERROR } else { 0.0 };
    let is_kept = |value: f64| {
        freedom.operands.iter().all(|operand| f64::from(operand.round(value as f32)) == value)
    };

    // What rounding the operands adds, the size of all the terms, and that of their codes.
    let (mut of_operands, mut total, mut aligned) = (0.0, 0.0, 0.0);
    for (&(k, x_size), &moved) in x.sizes.iter().zip(&x.moves) {
        let own = product.x.term(x.index, k);
        let weight = product.w.term(n, k);
        let w_size = product.w.size(weight);
        total += x_size * w_size;
        aligned += product.x.aligned(own.code)
            * product.w.aligned(weight.code)
            * (own.scaling.scale * weight.scaling.scale).abs();
        // A code that equals its zero point is 0 however either is rounded.
        if own.value() != 0.0 {
            let is_rounded = product.x.is_scaled || !is_kept(own.value());
            let x_error = if is_rounded { x_relative * x_size + floor } else { 0.0 }.max(moved);
            let w_floor = floor * f64::from(freedom.roundings) * (1.0 + product.w.reach(weight));
            let w_error = w_relative * w_size + w_floor;
            of_operands += x_error * w_size + (x_size + x_error) * w_error;
        }
    }
    // Each term takes part in at most three operations that round or truncate, and finishing in eight.
    let terms = x.sizes.len();
    let in_groups = match product.has_float_codes() {
        true => compounded(freedom.fp8_sum_bits - 1, 3 * terms) * aligned,
        false => 0.0,
    };
    let largest = total + of_operands + in_groups + bias.abs();
    let mut of_sums = compounded(freedom.sum_bits - 1, 3 * terms + 8) * largest;
    if freedom.sum_bits <= 11 {
        of_sums += 2.0 * F16_SUBNORMAL_ERROR * (3 * terms + 8) as f64;
    }
    (freedom.sum_bits > 11 || largest <= F16_LARGEST).then_some(of_operands + in_groups + of_sums)
}

/// How far each value of a row of x may move when it is quantised to int8 in the declared blocks.
/// All are 0 if the row keeps rule 3.
pub(super) fn requantizing_errors(row: &[f64], freedom: &Freedom) -> Vec<f64> {
    let mut errors = vec![0.0; row.len()];
    if freedom.requantized.is_empty() {
        return errors;
    }
    // ggml's Q8_1 keeps each sum of 32 in an f16.
    let mut is_anchored = row.chunks(32).all(|block| {
        let sum: f64 = block.iter().sum();
        sum.abs() <= F16_LARGEST && sum.abs() < 2048.0 * unit_of(sum)
    });
    for &size in &freedom.requantized {
        for (block, errors) in row.chunks(size).zip(errors.chunks_mut(size)) {
            let step = block.iter().fold(0.0, |most, x| x.abs().max(most)) / 127.0;
            let is_plain = step == unit_of(step) && step >= F16_LEAST_NORMAL;
            for (&x, error) in block.iter().zip(errors).filter(|&(&x, _)| x != 0.0) {
                let off_grid = match is_plain {
                    true => (x - libm::round(x / step) * step).abs(),
                    false => step / 2.0 + 127.0 * F16_SUBNORMAL_ERROR,
                };
                is_anchored &= off_grid == 0.0;
                // The step, and the sum, may each be rounded to f16.
                *error = error.max(off_grid + (off_grid + x.abs()) / 512.0);
            }
        }
    }
    if is_anchored {
        errors.fill(0.0);
    }
    errors
}
