//! Compares one piece of two tensors of the same shape.

use std::ops::Range;

use bitexact_api::Dtype;

use super::{Difference, Element};
use crate::cast::cast;
use crate::deviation::Sums;
use crate::number::{bits_at, position, steps, value, values};
use crate::work::Buffer;
use crate::{Result, StoredTensor};

/// The differing elements that are listed for each tensor.
const LISTED: usize = 5;

/// When two elements match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    SameBits,
    SameValue,
    Cast,
}

pub(super) struct Pair<'a> {
    pub(super) left: &'a StoredTensor,
    pub(super) right: &'a StoredTensor,
    pub(super) rule: Rule,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) differing: usize,
    pub(super) max_ulps: Option<u64>,
    pub(super) first: Vec<Difference>,
    pub(super) sums: Option<Sums>,
}

impl Tally {
    /// Adds the piece that comes next.
    pub(super) fn add(&mut self, next: Self) {
        self.differing += next.differing;
        self.max_ulps = self.max_ulps.max(next.max_ulps);
        self.first.extend(next.first.into_iter().take(LISTED - self.first.len()));
        if let Some(sums) = next.sums {
            self.sums.get_or_insert_default().add(sums);
        }
    }
}

impl Pair<'_> {
    pub(super) fn tally(&self, piece: Range<usize>, buffers: &mut [Buffer; 6]) -> Result<Tally> {
        let [left, right, a, b, c, d] = buffers;
        let (from, to) = (self.left.dtype, self.right.dtype);
        let left = self.left.read_piece(piece.clone(), left)?;
        let right = self.right.read_piece(piece.clone(), right)?;
        let numbers = values(from, left, [a, b]).zip(values(to, right, [c, d]));
        let sums = numbers.map(|(left, right)| Sums::between(left, right));
        let mut tally = Tally { sums, ..Tally::default() };

        let expected = if self.rule == Rule::Cast { cast((from, to), left, [a, b]) } else { left };
        if self.rule != Rule::SameValue && expected == right {
            return Ok(tally);
        }
        let expected_dtype = if self.rule == Rule::Cast { to } else { from };
        for offset in 0..piece.len() {
            let (wanted, found) =
                (bits_at(expected_dtype, expected, offset), bits_at(to, right, offset));
            if self.matches(wanted, found) {
                continue;
            }
            let ulps = if expected_dtype == to { steps(to, wanted, found) } else { None };
            tally.differing += 1;
            tally.max_ulps = tally.max_ulps.max(ulps);
            if tally.first.len() < LISTED {
                tally.first.push(Difference {
                    index: piece.start + offset,
                    position: position(&self.left.shape, piece.start + offset),
                    left: Element::new(from, bits_at(from, left, offset)),
                    right: Element::new(to, found),
                    expected: (self.rule == Rule::Cast).then(|| Element::new(to, wanted)),
                    ulps,
                });
            }
        }
        Ok(tally)
    }

    #[inline]
    fn matches(&self, wanted: u64, found: u64) -> bool {
        let (from, to) = (self.left.dtype, self.right.dtype);
        let is_nan = |dtype, bits| value(dtype, bits).is_some_and(f64::is_nan);
        match self.rule {
            Rule::Cast if (from, to) != (Dtype::BF16, Dtype::F32) => {
                wanted == found || (is_nan(to, wanted) && is_nan(to, found))
            }
            Rule::Cast | Rule::SameBits => wanted == found,
            Rule::SameValue => {
                value(from, wanted) == value(to, found)
                    || (is_nan(from, wanted) && is_nan(to, found))
            }
        }
    }
}
