//! Plain rounding into the types whose real quantisers search.
//!
//! No library writes these blocks. They show what a type can do with no search for its scales,
//! which makes their error a yardstick for a quantiser that has one.

use super::grids::{self, Grid};
use super::quantizer::peak;
use super::{Encoding, Field, Role, Type};
use crate::float::Format;
use crate::refusal::{Refusal, require_blocks};

impl Type {
    /// Whether ggml finds this type's scales by a search, so that no one answer is the right one.
    pub fn is_searched(self) -> bool {
        self == Self::Iq4Nl || self.field(Role::SubScale).is_some()
    }
}

/// Blocks of a [searched](Type::is_searched) type, in which each scale comes from a formula and
/// each code is the nearest.
///
/// ```
/// # use bitexact_oracle::gguf::{Type, dequantize, round_plainly};
/// let mut values = [0.0; 256];
/// values[..2].copy_from_slice(&[4096.0, 200.0]);
/// let blocks = round_plainly(&values, Type::Q6K)?;
/// assert_eq!(dequantize(&blocks, Type::Q6K)?[..3], [4096.0, 256.0, 0.0]);
/// # Ok::<(), bitexact_oracle::Refusal>(())
/// ```
pub fn round_plainly(values: &[f32], stored: Type) -> Result<Vec<u8>, Refusal> {
    if !stored.is_searched() {
        return Err(Refusal::new("type", "a K-quant or an I-quant", stored.name()));
    }
    require_blocks("values", values, stored.block_values())?;
    let mut blocks = Vec::new();
    for values in values.chunks(stored.block_values()) {
        let mut draft = Draft { stored, values, bytes: vec![0; stored.block_bytes()] };
        match grid_of(stored) {
            Some((grid, unit)) => draft.round_to_rows(grid, unit),
            None => draft.round_to_codes(),
        }
        blocks.extend(draft.bytes);
    }
    Ok(blocks)
}

/// A type's grid, and what a step is worth under the scale 1 and the sub-scale 0.
fn grid_of(stored: Type) -> Option<(&'static Grid, f32)> {
    match stored {
        Type::Iq1S | Type::Iq1M => Some((&grids::IQ1, 1.0)),
        Type::Iq2Xxs => Some((&grids::IQ2_XXS, 0.125)),
        Type::Iq2Xs => Some((&grids::IQ2_XS, 0.125)),
        Type::Iq2S => Some((&grids::IQ2_S, 0.125)),
        Type::Iq3Xxs => Some((&grids::IQ3_XXS, 0.25)),
        Type::Iq3S => Some((&grids::IQ3_S, 1.0)),
        _ => None,
    }
}

/// The number for each bit pattern of a field. A field that the type lacks is always 1.
fn numbers(field: Option<&Field>) -> Vec<f32> {
    match field {
        Some(field) => (0..1 << field.width()).map(|bits| field.encoding.number(bits)).collect(),
        None => vec![1.0],
    }
}

/// The index of the first row of `table` that is nearest to `target`.
fn nearest(table: &[f32], target: &[f32]) -> usize {
    let (mut best, mut least) = (0, f32::INFINITY);
    for (index, row) in table.chunks(target.len()).enumerate() {
        let distance: f32 = row.iter().zip(target).map(|(a, b)| (a - b) * (a - b)).sum();
        if distance < least {
            (best, least) = (index, distance);
        }
    }
    best
}

fn root_mean_square(values: &[f32]) -> f32 {
    let sum: f64 = values.iter().map(|&value| f64::from(value) * f64::from(value)).sum();
    (sum / values.len() as f64).sqrt() as f32
}

fn ratio_or_zero(value: f32, step: f32) -> f32 {
    if step == 0.0 { 0.0 } else { value / step }
}

/// One block while it is written.
struct Draft<'a> {
    stored: Type,
    values: &'a [f32],
    bytes: Vec<u8>,
}

impl<'a> Draft<'a> {
    fn set(&mut self, role: Role, item: usize, bits: usize) {
        if let Some(field) = self.stored.field(role) {
            field.write(&mut self.bytes, item, bits as u32);
        }
    }

    /// The values that each item of a field applies to.
    fn parts(&self, role: Role) -> std::slice::Chunks<'a, f32> {
        let count = self.stored.field(role).map_or(1, |field| field.count);
        self.values.chunks(self.values.len() / count)
    }

    /// Stores a number for each sub-block as an f16 times one of `factors`, so that the largest
    /// gets the largest factor. Returns what is stored, once for each value.
    fn store(&mut self, [outer, inner]: [Role; 2], factors: &[f32], wanted: &[f32]) -> Vec<f32> {
        let bits = Format::F16.narrow(peak(wanted) / peak(factors));
        self.set(outer, 0, bits as usize);
        let unit = Format::F16.widen(bits);
        let mut stored = Vec::new();
        for (item, &number) in wanted.iter().enumerate() {
            let choice = nearest(factors, &[ratio_or_zero(number, unit)]);
            self.set(inner, item, choice);
            stored.extend(vec![unit * factors[choice]; self.values.len() / wanted.len()]);
        }
        stored
    }

    /// The code of the largest magnitude reaches a sub-block's peak, measured from its minimum if
    /// the type has one.
    fn round_to_codes(&mut self) {
        let levels = numbers(self.stored.field(Role::Code));
        let factors = numbers(self.stored.field(Role::SubScale));
        let mut lifted = self.values.to_vec();
        if self.stored.field(Role::SubMinimum).is_some() {
            let depth = |part: &[f32]| part.iter().fold(0.0, |depth, &value| (-value).max(depth));
            let depths = Vec::from_iter(self.parts(Role::SubMinimum).map(depth));
            let depths = self.store([Role::Minimum, Role::SubMinimum], &factors, &depths);
            lifted.iter_mut().zip(depths).for_each(|(value, depth)| *value += depth);
        }
        let parts = lifted.chunks(lifted.len() / self.parts(Role::SubScale).len());
        let steps = Vec::from_iter(parts.map(|part| peak(part) / peak(&levels)));
        let steps = self.store([Role::Scale, Role::SubScale], &factors, &steps);
        for (item, (value, step)) in lifted.into_iter().zip(steps).enumerate() {
            self.set(Role::Code, item, nearest(&levels, &[ratio_or_zero(value, step)]));
        }
    }

    /// Few rows hold a grid's largest entry, so a step matches root mean squares and not peaks.
    fn round_to_rows(&mut self, grid: &Grid, unit: f32) {
        let sub_scales = numbers(self.stored.field(Role::SubScale));
        let factors = Vec::from_iter(sub_scales.iter().map(|s| unit * (2.0 * s + 1.0)));
        let typical = root_mean_square(&grid.entries);
        let steps = self.parts(Role::SubScale).map(|part| root_mean_square(part) / typical);
        let steps = self.store([Role::Scale, Role::SubScale], &factors, &Vec::from_iter(steps));
        let in_steps = self.values.iter().zip(steps).map(|(&x, step)| ratio_or_zero(x, step));
        let mut targets = Vec::from_iter(in_steps);
        match self.stored.field(Role::Signs) {
            Some(signs) => self.take_signs(&mut targets, signs.encoding),
            None => self.take_shifts(&mut targets),
        }
        for (item, target) in targets.chunks(grid.width).enumerate() {
            self.set(Role::GridIndex, item, nearest(&grid.entries, target));
        }
    }

    /// Where an even number of 8 values must be negative, the smallest may get the wrong sign.
    fn take_signs(&mut self, targets: &mut [f32], encoding: Encoding) {
        for (item, eight) in targets.chunks_mut(8).enumerate() {
            let mut mask: usize = (0..8).map(|i| usize::from(eight[i] < 0.0) << i).sum();
            eight.iter_mut().for_each(|target| *target = target.abs());
            if encoding == Encoding::EvenParity && mask.count_ones() % 2 == 1 {
                let smallest = nearest(eight, &[0.0]);
                mask ^= 1 << smallest;
                eight[smallest] = -eight[smallest];
            }
            self.set(Role::Signs, item, mask);
        }
    }

    /// Each part is shifted toward its mean.
    fn take_shifts(&mut self, targets: &mut [f32]) {
        let shifts = numbers(self.stored.field(Role::Shift));
        let length = targets.len() / self.parts(Role::Shift).len();
        for (item, part) in targets.chunks_mut(length).enumerate() {
            let choice = nearest(&shifts, &[part.iter().sum::<f32>() / length as f32]);
            part.iter_mut().for_each(|target| *target -= shifts[choice]);
            self.set(Role::Shift, item, choice);
        }
    }
}
