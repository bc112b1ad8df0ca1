//! One row of blocks while it is being written.

use bitexact_api::quant::{ScaleUsed, Zero, ZeroTest};
use fearless_simd::{f32x8, prelude::*};

use super::element::{Integers, constant_zero};
use super::extremes::Extremes;
use super::floats::store_scales;
use super::groups::{Groups, PerBlock};
use super::plane::Planes;
use super::quantized::BlockReader;
use super::scale::Recipe;
use crate::Kernels;
use crate::isa::Isa;
use crate::kernels::vectorized;

pub(super) struct Blocks {
    count: usize,
    low: Vec<f32>,
    high: Vec<f32>,
    /// What follows `x*` or `x/`.
    pub(super) factors: PerBlock,
    pub(super) zeros: PerBlock,
    /// The items of the scales and the zeros.
    pub(super) stored_scales: Vec<u8>,
    pub(super) stored_zeros: Vec<u8>,
}

impl Blocks {
    pub(super) fn new(recipe: &Recipe, planes: &Planes, groups: &Groups) -> Self {
        let padded = groups.blocks.len().next_multiple_of(8);
        Self {
            count: groups.blocks.len(),
            low: vec![0.0; padded],
            high: vec![0.0; padded],
            factors: PerBlock::new(groups, 1.0),
            zeros: PerBlock::new(groups, constant_zero(recipe.format)),
            stored_scales: vec![0; padded * planes.scales.item_bytes()],
            stored_zeros: vec![0; padded * planes.zeros.item_bytes()],
        }
    }

    /// Takes scales and zeros that were given.
    pub(super) fn adopt(
        &mut self,
        kernels: &Kernels,
        recipe: &Recipe,
        groups: &Groups,
        given: &BlockReader,
    ) {
        self.zeros.blocks.copy_from_slice(&given.zeros.blocks);
        let places = self.factors.blocks.as_chunks_mut().0;
        vectorized!(kernels, |simd| {
            for (place, scales) in places.iter_mut().zip(given.scales.blocks.as_chunks().0) {
                let scales = f32x8::load_array_ref(simd, scales);
                *place = *recipe.factor(scales, scales);
            }
        });
        self.spread(recipe, groups);
    }

    /// Finds the scales and zeros for the values that `extremes` has taken in.
    pub(super) fn choose(
        &mut self,
        kernels: &Kernels,
        recipe: &Recipe,
        groups: &Groups,
        extremes: &mut Extremes,
    ) {
        extremes.drain(kernels, groups, &mut self.low, &mut self.high);
        vectorized!(kernels, |simd| self.follow(simd, recipe));
        self.spread(recipe, groups);
    }

    fn spread(&mut self, recipe: &Recipe, groups: &Groups) {
        self.factors.spread(groups);
        if recipe.format.has_zeros() {
            self.zeros.spread(groups);
        }
    }

    /// Steps 2 to 11, from `low` and `high`.
    #[inline(always)]
    fn follow<S: Isa>(&mut self, simd: S, recipe: &Recipe) {
        let format = recipe.format;
        let is_unrounded = recipe.dialect.scale_used == ScaleUsed::Unrounded;
        for index in 0..self.count.div_ceil(8) {
            let low = f32x8::load_array_ref(simd, &self.low.as_chunks().0[index]);
            let high = f32x8::load_array_ref(simd, &self.high.as_chunks().0[index]);
            let choice = recipe.choose(low, high);
            let stored = store_scales(format.scale, choice.scale, &mut self.stored_scales, index);
            let mut used = if is_unrounded { choice.scale } else { stored };
            if let Some(instead) = recipe.zero_scale {
                let mut is_zero = choice.statistic.simd_eq(0.0);
                if recipe.dialect.zero_test == ZeroTest::Scale {
                    is_zero = is_zero | choice.bare_scale.simd_eq(0.0) | stored.simd_eq(0.0);
                }
                if is_zero.any_true() {
                    let scales = is_zero.select(f32x8::splat(simd, instead), choice.scale);
                    let stored = store_scales(format.scale, scales, &mut self.stored_scales, index);
                    used = is_zero.select(stored, used);
                }
            }
            self.factors.blocks.as_chunks_mut().0[index] = *recipe.factor(choice.statistic, used);

            let mut zero = choice.zero;
            if format.zero == Zero::Bias {
                let stored = store_scales(format.scale, zero, &mut self.stored_zeros, index);
                zero = if is_unrounded { zero } else { stored };
            }
            if format.has_zeros() {
                self.zeros.blocks.as_chunks_mut().0[index] = *zero;
            }
        }
        if format.zero == Zero::Stored {
            let integers = Integers::of(&format.zeros, &format.element);
            let size = self.stored_zeros.len() / self.low.len();
            for (place, &zero) in self.stored_zeros.chunks_mut(size).zip(&self.zeros.blocks) {
                let bytes = integers.slot(zero as i32).to_le_bytes();
                place.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
            }
        }
    }
}
