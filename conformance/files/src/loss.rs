//! The values that a narrowing cast turns into infinity or zero.

use bitexact_api::Dtype;
use serde::Serialize;

use crate::number::{bits_at, position};

/// What a cast lost in one tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Loss {
    /// The tensor's name.
    pub tensor: String,
    /// The finite values that became infinite.
    pub overflowed: usize,
    /// The position of the first of them.
    pub first_overflowed: Option<Vec<usize>>,
    /// The values that were not zero and became zero.
    pub vanished: usize,
    /// The position of the first of them.
    pub first_vanished: Option<Vec<usize>>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    values: usize,
    first: Option<usize>,
}

impl Count {
    fn add(&mut self, later: Self) {
        self.values += later.values;
        self.first = self.first.into_iter().chain(later.first).min();
    }
}

/// A [`Loss`] in the making.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lost {
    overflowed: Count,
    vanished: Count,
}

/// The magnitude of an infinity, as bits.
fn infinity(dtype: Dtype) -> u64 {
    match dtype {
        Dtype::F16 => 0x7C00,
        Dtype::BF16 => 0x7F80,
        Dtype::F32 => f32::INFINITY.to_bits().into(),
        _ => f64::INFINITY.to_bits(),
    }
}

fn magnitude(dtype: Dtype, bytes: &[u8], index: usize) -> u64 {
    bits_at(dtype, bytes, index) & (u64::MAX >> (65 - dtype.bits()))
}

impl Lost {
    /// Compares a piece before and after its cast. `start` is the index of its first element.
    pub(crate) fn between(
        (from, before): (Dtype, &[u8]),
        (to, after): (Dtype, &[u8]),
        start: usize,
    ) -> Self {
        const RUN: usize = 64;
        let mut lost = Self::default();
        if from == to || to.bits() > from.bits() {
            return lost;
        }
        let (width, top) = (to.bits() / 8, infinity(to));
        for (number, run) in after.chunks(RUN * width).enumerate() {
            // A run whose only zeros and infinities were zeros before has lost nothing.
            // Quantised weights have many zeros, and these counts are vectorised.
            let is_extreme = |half: &[u8; 2]| {
                let magnitude = u16::from_le_bytes(*half) & 0x7FFF;
                (magnitude == 0) | (magnitude == top as u16)
            };
            let were_zeros = || {
                let words = before.as_chunks().0[number * RUN..].iter().take(RUN);
                words.map(|word| u32::from(u32::from_le_bytes(*word) << 1 == 0)).sum::<u32>()
            };
            let count =
                run.as_chunks().0.iter().map(|half| u16::from(is_extreme(half))).sum::<u16>();
            if width == 2 && (count == 0 || from == Dtype::F32 && u32::from(count) == were_zeros())
            {
                continue;
            }
            for index in number * RUN..number * RUN + run.len() / width {
                let (old, new) = (magnitude(from, before, index), magnitude(to, after, index));
                let one = Count { values: 1, first: Some(start + index) };
                if new == 0 && old != 0 {
                    lost.vanished.add(one);
                } else if new == top && old != infinity(from) {
                    lost.overflowed.add(one);
                }
            }
        }
        lost
    }

    /// Adds another piece.
    pub(crate) fn add(&mut self, later: Self) {
        self.overflowed.add(later.overflowed);
        self.vanished.add(later.vanished);
    }

    pub(crate) fn report(self, tensor: &str, shape: &[usize]) -> Option<Loss> {
        (self.overflowed.values + self.vanished.values > 0).then(|| Loss {
            tensor: tensor.to_owned(),
            overflowed: self.overflowed.values,
            first_overflowed: self.overflowed.first.map(|index| position(shape, index)),
            vanished: self.vanished.values,
            first_vanished: self.vanished.first.map(|index| position(shape, index)),
        })
    }
}
