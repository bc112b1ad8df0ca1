//! `quant.repack`.

use bitexact_api::quant::{Element, Format, Stored, Zero};
use bitexact_api::{Tensor, Tensors};

use super::Quantized;
use super::bits::mask;
use super::element::Integers;
use super::plane::{Plane, Planes, item};
use super::sink::Sink;
use crate::error::Result;
use crate::kernels::{PIECE, for_each};
use crate::{KernelError, Kernels};

/// What happens to each item on the way.
#[derive(Clone, Copy)]
enum Change {
    /// Only these bits are kept.
    Mask(u32),
    Integer {
        from: Integers,
        shift: i32,
        to: Integers,
    },
}

impl Change {
    #[inline(always)]
    fn apply(self, slot: u32) -> u32 {
        match self {
            Self::Mask(mask) => slot & mask,
            Self::Integer { from, shift, to } => to.slot(from.read(slot).wrapping_add(shift)),
        }
    }
}

impl Kernels {
    /// The same numbers in another layout, as the tensors of [`Format::stored`].
    pub fn repack(&self, from: &Quantized, to: &Format) -> Result<Tensors> {
        let refuse = || KernelError::argument("to", "another layout of the same numbers", to);
        let stored = to.stored(&from.shape).map_err(|_| refuse())?;
        if !from.format.repacks_to(to) {
            return Err(refuse());
        }
        let (old, new) = (&from.planes, Planes::of(to, &from.grid));
        let integers = |old: &Plane, new: &Plane| Change::Integer {
            from: Integers::of(old.layout, &from.format.element),
            shift: (to.element.range().0 - from.format.element.range().0) as i32,
            to: Integers::of(new.layout, &to.element),
        };
        let tensors = stored.iter().map(|Stored { name, dtype, shape, .. }| {
            let (old, new, change) = match *name {
                "codes" if matches!(to.element, Element::Int { .. }) => {
                    (&old.codes, &new.codes, integers(&old.codes, &new.codes))
                }
                "codes" => (&old.codes, &new.codes, Change::Mask(mask(to.element.bits()))),
                "scales" => (&old.scales, &new.scales, Change::Mask(u32::MAX)),
                "zeros" if to.zero == Zero::Bias => {
                    (&old.zeros, &new.zeros, Change::Mask(u32::MAX))
                }
                "zeros" => (&old.zeros, &new.zeros, integers(&old.zeros, &new.zeros)),
                _ => {
                    let copy = Tensor::from_bytes(*dtype, shape, from.bytes(name));
                    return (*name, copy.expect("both formats store it alike"));
                }
            };
            let mut sink = Sink::new(new, &stored, name);
            self.move_rows(old, from.bytes(name), change, new, &mut sink);
            (*name, sink.finish(self))
        });
        Ok(tensors.collect())
    }

    fn move_rows(&self, old: &Plane, bytes: &[u8], change: Change, new: &Plane, sink: &mut Sink) {
        let stride = new.draft_stride();
        let rows = PIECE.div_ceil(new.columns.max(1)).next_multiple_of(128);
        for_each!(self, sink.pieces(rows * stride).enumerate(), |_simd, (index, draft)| {
            let first = index * rows;
            let mut window = old.window(self, bytes, first..first + draft.len() / stride);
            let mut changed = vec![0; new.columns * new.item_bytes()];
            for (row, draft) in (first..).zip(draft.chunks_mut(stride)) {
                let items = window.row(self, row, 0..old.columns);
                if (old.item_bytes(), new.item_bytes()) == (1, 1) {
                    for (place, &slot) in changed.iter_mut().zip(items) {
                        *place = change.apply(slot.into()) as u8;
                    }
                } else {
                    let slots = items.chunks(old.item_bytes()).map(item);
                    for (place, slot) in changed.chunks_mut(new.item_bytes()).zip(slots) {
                        place.copy_from_slice(&change.apply(slot).to_le_bytes()[..place.len()]);
                    }
                }
                new.put(self, &changed, draft);
            }
        });
    }
}
