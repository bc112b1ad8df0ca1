//! The ways that bits end up in the wrong place, whether they are written or read.

use bitexact_oracle::quant::{Arrange, Layout};

use super::Change;

fn swap_nibbles(layout: &mut Layout) {
    if layout.slot_bits == 4 {
        let run = layout.order.len().max(2);
        layout.order = (0..run).map(|slot| *layout.order.get(slot ^ 1).unwrap_or(&1)).collect();
    }
}

pub(in crate::ops) fn layout_faults() -> Vec<Change> {
    vec![
        Change::of_layouts(
            [
                "nibble-order",
                "has the two codes of each byte the wrong way round",
                "The first code is the low nibble, except in bitsandbytes' formats.",
            ],
            |layouts| swap_nibbles(&mut layouts.codes),
        )
        .like("paiml/aprender/pull/2127"),
        Change::of_layouts(
            [
                "interleave-ignored",
                "takes the codes of a word in plain order; this format interleaves them",
                "Follow the format's order. AWQ's nibbles hold columns 0, 2, 4, 6, 1, 3, 5, 7.",
            ],
            |layouts| {
                let all = [&mut layouts.codes].into_iter().chain(&mut layouts.zeros);
                all.filter(|layout| layout.order.len() > 2).for_each(|layout| layout.order.sort());
            },
        ),
        Change::of_layouts(
            [
                "twos-complement-codes",
                "takes codes as two's complement; this format stores them with an offset",
                "Add 2^(bits - 1) when packing, and subtract it when unpacking.",
            ],
            |layouts| layouts.codes.offset = 0,
        )
        .like("1bit-MONSTER/1bit-MONSTER/pull/572"),
        Change::of_layouts(
            [
                "zero-point-convention",
                "has each zero point off by one, as in the other version of GPTQ",
                "GPTQ's first version stores z - 1. Its second, and other formats, store z.",
            ],
            |layouts| {
                if let Some(zeros) = layouts.zeros.as_mut().filter(|zeros| zeros.item_bits <= 8) {
                    zeros.offset += if zeros.offset == -1 { 1 } else { -1 };
                }
            },
        ),
        Change::of_layouts(
            [
                "scales-transposed",
                "takes the scales by row where they are stored by column, or the reverse",
                "Index the scales with their own strides.",
            ],
            |layouts| {
                layouts.scales.arrange = match layouts.scales.arrange {
                    Arrange::Rows => Arrange::Columns,
                    Arrange::Columns => Arrange::Rows,
                    other => other,
                }
            },
        )
        .like("sgl-project/sglang/pull/31727"),
        Change::of_layouts(
            [
                "swizzle-ignored",
                "takes the scales row by row; this format stores them in tiles of 128 by 4",
                "Scale (r, c) is at (r/128*T + c/4)*512 + r%32*16 + r%128/32*4 + c%4.",
            ],
            |layouts| {
                if layouts.scales.arrange == Arrange::Swizzled {
                    layouts.scales.arrange = Arrange::Rows;
                    layouts.scales.padding = [128, 4];
                }
            },
        ),
    ]
}
