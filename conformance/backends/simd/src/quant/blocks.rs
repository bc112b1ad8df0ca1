//! One row of blocks while it is being written.

use bitexact_api::quant::{Format, ScaleUsed, Zero, ZeroTest};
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
        vectorized!(kernels, |simd| self.follow(simd, *recipe));
        if recipe.format.zero == Zero::Stored {
            self.store_zero_points(recipe.format);
        }
        self.spread(recipe, groups);
    }

    fn spread(&mut self, recipe: &Recipe, groups: &Groups) {
        self.factors.spread(groups);
        if recipe.has_zeros {
            self.zeros.spread(groups);
        }
    }

    /// Steps 2 to 11, from `low` and `high`. One loop would be a long chain of slow instructions,
    /// so there are three, in which the processor overlaps several rounds.
    #[inline(always)]
    fn follow<S: Isa>(&mut self, simd: S, recipe: Recipe) {
        let Recipe { format, dialect, .. } = recipe;
        let is_unrounded = dialect.scale_used == ScaleUsed::Unrounded;
        let load = |run| f32x8::load_array(simd, run);
        let vectors = self.low.len() / 8;
        // Each of these holds two things in turn: an extreme, and then what its name says.
        let statistics = &mut self.high.as_chunks_mut().0[..vectors];
        let bare_scales = &mut self.low.as_chunks_mut().0[..vectors];
        let scales = &mut self.factors.blocks.as_chunks_mut().0[..vectors];
        let zeros = &mut self.zeros.blocks.as_chunks_mut().0[..vectors];
        for index in 0..vectors {
            let choice = recipe.choose(load(bare_scales[index]), load(statistics[index]));
            statistics[index] = *choice.statistic;
            bare_scales[index] = *choice.bare_scale;
            scales[index] = *choice.scale;
            if recipe.has_zeros {
                zeros[index] = *choice.zero;
            }
        }
        for index in 0..vectors {
            let scale = load(scales[index]);
            let stored = store_scales(format.scale, scale, &mut self.stored_scales, index);
            let mut used = if is_unrounded { scale } else { stored };
            let mut is_zero = load(statistics[index]).simd_eq(0.0);
            if dialect.zero_test == ZeroTest::Scale {
                is_zero = is_zero | load(bare_scales[index]).simd_eq(0.0) | stored.simd_eq(0.0);
            }
            if let Some(instead) = recipe.zero_scale
                && is_zero.any_true()
            {
                let scale = is_zero.select(f32x8::splat(simd, instead), scale);
                let stored = store_scales(format.scale, scale, &mut self.stored_scales, index);
                used = is_zero.select(stored, used);
            }
            scales[index] = *used;
        }
        for index in 0..vectors {
            scales[index] = *recipe.factor(load(statistics[index]), load(scales[index]));
            if format.zero == Zero::Bias {
                let bias = load(zeros[index]);
                let stored = store_scales(format.scale, bias, &mut self.stored_zeros, index);
                zeros[index] = *if is_unrounded { bias } else { stored };
            }
        }
    }

    fn store_zero_points(&mut self, format: &Format) {
        let integers = Integers::of(&format.zeros, &format.element);
        let slots = self.zeros.blocks.iter().map(|&zero| integers.slot(zero as i32));
        match self.stored_zeros.len() / self.low.len().max(1) {
            0 | 1 => {
                self.stored_zeros.iter_mut().zip(slots).for_each(|(to, slot)| *to = slot as u8)
            }
            size => {
                for (place, slot) in self.stored_zeros.chunks_mut(size).zip(slots) {
                    place.copy_from_slice(&slot.to_le_bytes()[..size]);
                }
            }
        }
    }
}
