//! From a row of values to its codes: a dialect's steps 11 to 15.

use bitexact_api::quant::{Axis, Clamp, MinusZero, Rounding, Zero, ZeroAdd};
use bytemuck::cast;
use fearless_simd::{f32x8, i32x8, prelude::*, u8x32, u16x16};

use super::element::{Encoder, Integers, threshold};
use super::floats::{Float, for_type};
use super::groups::{PerColumn, both};
use super::plane::{Plane, Stream};
use super::scale::{Recipe, at_least, at_most};
use crate::Kernels;
use crate::formats::minifloat::Minifloat;
use crate::isa::Isa;
use crate::kernels::vectorized;
use crate::lanes::{BLOCK, Floats, INFINITY, block_at, each, magnitude};

/// A row of values, and what is needed for each of them.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) values: &'a [u8],
    pub(super) random: Option<&'a [u16]>,
    pub(super) factors: PerColumn<'a>,
    pub(super) zeros: PerColumn<'a>,
    /// How many bytes further on are the values that are read after this row is written.
    pub(super) ahead: usize,
}

/// A recipe's choices, copied so that the loops keep them in registers.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    input: Float,
    value_type: Float,
    has_bias: bool,
    divides: bool,
    clamp: Option<f32>,
    zero_add: Option<ZeroAdd>,
    rounding: Rounding,
    random_bits: u32,
    encoder: Encoder,
}

impl Steps {
    pub(super) fn new(recipe: &Recipe, input: Float) -> Self {
        let Recipe { format, dialect, value_type, target, .. } = *recipe;
        let has_zero_point = matches!(format.zero, Zero::Constant(_) | Zero::Stored);
        Self {
            input,
            value_type,
            has_bias: format.zero == Zero::Bias,
            divides: recipe.divides(),
            clamp: (dialect.clamp == Clamp::Target).then_some(target.abs()),
            zero_add: has_zero_point.then_some(dialect.zero_add),
            rounding: dialect.rounding,
            random_bits: dialect.random_bits,
            encoder: Encoder::of(format, dialect),
        }
    }

    /// Fills a row of the draft. `items` is room for the row's items, in whole blocks.
    pub(super) fn write(
        &self,
        kernels: &Kernels,
        row: Row,
        plane: &Plane,
        items: &mut [u8],
        draft: &mut [u8],
    ) {
        let stream = if plane.layout.pack == Axis::N { Stream::Verbatim } else { plane.stream() };
        let nibbles = stream == Stream::Narrow { swapped: false } && plane.layout.bits == 4;
        let is_direct = nibbles || stream == Stream::Verbatim;
        let done = self.hot(kernels, row, nibbles, if is_direct { draft } else { items });
        let len = row.values.len() / self.input.bytes() * plane.item_bytes();
        if done * BLOCK < len {
            self.general(kernels, row, done, plane.item_bytes(), items);
        }
        let written = if is_direct { done * BLOCK } else { 0 };
        plane.put(kernels, &items[written..len], &mut draft[written >> u8::from(nibbles)..]);
    }

    /// Writes the row's whole blocks if a specialised loop can, and returns how many it wrote.
    fn hot(&self, kernels: &Kernels, row: Row, nibbles: bool, codes: &mut [u8]) -> usize {
        let is_plain = self.rounding == Rounding::Even
            && self.value_type == Float::F32
            && self.clamp.is_none()
            && self.zero_add != Some(ZeroAdd::Before);
        if !is_plain {
            return 0;
        }
        vectorized!(kernels, |simd| self.hot_loops(simd, row, Output { codes, nibbles }))
    }

    #[inline(always)]
    fn hot_loops<S: Isa>(self, simd: S, row: Row, output: Output) -> usize {
        if !S::IS_TUNED {
            return 0;
        }
        match self.encoder {
            Encoder::Int { slots, lowest, highest } => for_type!(self.input, |input| {
                Self { input, ..self }.integers(simd, row, slots, lowest..highest, output)
            }),
            Encoder::Float { format, minus_zero: MinusZero::Kept, .. } if format.sign_bit < 8 => {
                for_type!(self.input, |input| {
                    Self { input, ..self }.floats(simd, row, format, output)
                })
            }
            _ => 0,
        }
    }

    #[inline(always)]
    fn scaled<S: Isa>(&self, simd: S, x: Floats<S>, row: &Row, index: usize) -> Floats<S> {
        let factors = row.factors.at(simd, index);
        match self.divides {
            true => both!(x, factors, |x, factor| x / factor),
            false => both!(x, factors, |x, factor| x * factor),
        }
    }

    #[inline(always)]
    fn integers<S: Isa>(
        self,
        simd: S,
        row: Row,
        slots: Integers,
        range: std::ops::Range<f32>,
        mut output: Output,
    ) -> usize {
        let blocks = row.values.chunks_exact(BLOCK * self.input.bytes());
        let count = blocks.len();
        for (index, block) in blocks.enumerate() {
            simd.read_ahead_by(row.ahead, block);
            let mut x = self.input.load_whole(simd, block);
            if self.has_bias {
                x = both!(x, row.zeros.at(simd, index), |x, bias| x - bias);
            }
            x = self.scaled(simd, x, &row, index);
            if self.zero_add.is_some() {
                x = both!(x, row.zeros.at(simd, index), |x, zero| x.round_ties_even() + zero);
            }
            let codes = each!(x, |x| {
                let code = simd.round_even(x.max(range.start).min(range.end));
                (code & x.simd_eq(x).to_vector()) & 0xFF
            });
            let codes = u8x32::load_array(simd, simd.narrow_u8(codes));
            output.store(index, (codes + slots.offset as u8) & slots.mask as u8);
        }
        count
    }

    /// A row in which a NaN comes up is left to the general loop.
    #[inline(always)]
    fn floats<S: Isa>(self, simd: S, row: Row, format: Minifloat, mut output: Output) -> usize {
        let largest = format.bits_of(format.largest_code);
        let mut peak = i32x8::splat(simd, 0);
        let blocks = row.values.chunks_exact(BLOCK * self.input.bytes());
        let count = blocks.len();
        for (index, block) in blocks.enumerate() {
            simd.read_ahead_by(row.ahead, block);
            let x = self.scaled(simd, self.input.load_whole(simd, block), &row, index);
            let [a, b, c, d] = each!(x, |x| magnitude(x));
            peak = peak.max(a.max(b).max(c.max(d)));
            let unsigned = simd.narrow_i8(each!([a, b, c, d], |x| format.round(x.min(largest))));
            // Saturating keeps each sign.
            let signs = simd.narrow_i8(each!(x, |x| x.bitcast())).simd_lt(0).to_vector();
            output.store(index, (unsigned | signs & (1u8 << format.sign_bit) as i8).bitcast());
        }
        if peak.reduce_max() > INFINITY { 0 } else { count }
    }

    /// Fills `items`, which take `size` bytes each, from block `first` on.
    fn general(&self, kernels: &Kernels, row: Row, first: usize, size: usize, items: &mut [u8]) {
        vectorized!(kernels, |simd| {
            let steps = *self;
            for index in first..items.len() / (BLOCK * size) {
                let [a, b, c, d] = steps.encode(simd, &row, index);
                match size {
                    1 => items.as_chunks_mut().0[index] = simd.narrow_u8([a, b, c, d]),
                    _ => items.as_chunks_mut::<64>().0[index] = cast([*a.narrow(b), *c.narrow(d)]),
                }
            }
        });
    }

    #[inline(always)]
    fn encode<S: Isa>(&self, simd: S, row: &Row, index: usize) -> [i32x8<S>; 4] {
        let next = row.values.as_ptr().wrapping_add(row.ahead + index * BLOCK * self.input.bytes());
        simd.prefetch(next);
        simd.prefetch(next.wrapping_add(64));
        let narrow = self.value_type;
        let mut x = self.input.load(simd, row.values, index);
        if self.has_bias {
            x = narrow.round_block(both!(x, row.zeros.at(simd, index), |x, bias| x - bias));
        }
        x = narrow.round_block(self.scaled(simd, x, row, index));
        if let Some(most) = self.clamp {
            let most = f32x8::splat(simd, most);
            x = each!(x, |x| at_most(at_least(x, -most), most));
        }
        let mut zeros = None;
        match self.zero_add {
            Some(ZeroAdd::Before) => {
                x = narrow.round_block(both!(x, row.zeros.at(simd, index), |x, zero| x + zero));
            }
            Some(_) => zeros = Some(row.zeros.at(simd, index)),
            None => {}
        }
        let thresholds = match (self.rounding, row.random) {
            (Rounding::Even, _) => None,
            (_, Some(random)) => Some(random_thresholds(simd, random, index, self.random_bits)),
            (rounding, None) => Some([f32x8::splat(simd, threshold(rounding)); 4]),
        };
        self.encoder.encode(simd, x, thresholds, zeros)
    }
}

/// Where a specialised loop puts its codes: one to a byte, or two.
struct Output<'a> {
    codes: &'a mut [u8],
    nibbles: bool,
}

impl Output<'_> {
    #[inline(always)]
    fn store<S: Isa>(&mut self, index: usize, codes: u8x32<S>) {
        if self.nibbles {
            let pairs: u16x16<S> = codes.bitcast();
            let (low, high) = (pairs | pairs >> 4).split();
            self.codes.as_chunks_mut().0[index] = *low.narrow(high);
        } else {
            self.codes.as_chunks_mut().0[index] = *codes;
        }
    }
}

/// Adding `r` to a fraction carries exactly when the fraction is at least 1 − `r`.
#[inline(always)]
fn random_thresholds<S: Isa>(simd: S, random: &[u16], index: usize, bits: u32) -> Floats<S> {
    let [low, high] = cast(block_at::<u16, BLOCK>(random, index));
    let (a, b) = u16x16::load_array(simd, low).widen();
    let (c, d) = u16x16::load_array(simd, high).widen();
    let step = 1.0 / (1 << bits) as f32;
    each!([a, b, c, d], |random| {
        let random: f32x8<S> = (random.cast_signed() & ((1 << bits) - 1)).to_float();
        random * -step + 1.0
    })
}
