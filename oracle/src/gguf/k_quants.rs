//! The K-quants: 256 values under an f16 scale, in sub-blocks that have integer scales of their own.
//!
//! Every product here is exact in f32. So fusing or regrouping the multiplications changes nothing.

use super::field::Encoding::{F16, Offset, SignedByte, Unsigned};
use super::field::Role::{Code, Minimum, Scale, SubMinimum, SubScale};
use super::field::{Block, Field, Layout, Part, at, packed, striped};
use super::plain::{LEADING_SCALE, MINIMUM};

pub(super) fn sub_scaled<const SUB_BLOCK: usize>(block: &Block, i: usize) -> f32 {
    let step = block[Scale][0] * block[SubScale][i / SUB_BLOCK];
    step * block[Code][i]
}

fn less_sub_minimum<const SUB_BLOCK: usize>(block: &Block, i: usize) -> f32 {
    let minimum = block[Minimum][0] * block[SubMinimum][i / SUB_BLOCK];
    sub_scaled::<SUB_BLOCK>(block, i) - minimum
}

pub(super) const Q2_K: Layout = Layout {
    name: "q2_k",
    values: 256,
    bytes: 84,
    fields: &[
        Field::new(Scale, 1, F16, &[packed!(width: 16, from: 80)]),
        Field::new(Minimum, 1, F16, &[packed!(width: 16, from: 82)]),
        Field::new(SubScale, 16, Unsigned, &[Part { width: 4, place: |j| at(j, 0) }]),
        Field::new(SubMinimum, 16, Unsigned, &[Part { width: 4, place: |j| at(j, 4) }]),
        Field::new(Code, 256, Unsigned, &[striped!(width: 2, from: 16, run: 32)]),
    ],
    value: less_sub_minimum::<16>,
};

pub(super) const Q3_K: Layout = Layout {
    name: "q3_k",
    values: 256,
    bytes: 110,
    fields: &[
        Field::new(Scale, 1, F16, &[packed!(width: 16, from: 108)]),
        Field::new(
            SubScale,
            16,
            Offset(32),
            &[striped!(width: 4, from: 96, run: 8), striped!(width: 2, from: 104, run: 4)],
        ),
        Field::new(
            Code,
            256,
            Offset(4),
            &[striped!(width: 2, from: 32, run: 32), striped!(width: 1, from: 0, run: 32)],
        ),
    ],
    value: sub_scaled::<16>,
};

// Bytes 4 to 15 of Q4_K and Q5_K hold eight sub-scales and eight sub-minimums of 6 bits. The first
// four of each have a byte apiece. The last four keep their low nibbles in bytes 12 to 15, and
// their top two bits in what the first four left spare.
const SIX_BIT_SCALES: Field = Field::new(
    SubScale,
    8,
    Unsigned,
    &[
        Part { width: 4, place: |j| if j < 4 { at(4 + j, 0) } else { at(12 + j % 4, 0) } },
        Part { width: 2, place: |j| if j < 4 { at(4 + j, 4) } else { at(4 + j % 4, 6) } },
    ],
);
const SIX_BIT_MINIMUMS: Field = Field::new(
    SubMinimum,
    8,
    Unsigned,
    &[
        Part { width: 4, place: |j| if j < 4 { at(8 + j, 0) } else { at(12 + j % 4, 4) } },
        Part { width: 2, place: |j| if j < 4 { at(8 + j, 4) } else { at(8 + j % 4, 6) } },
    ],
);

pub(super) const Q4_K: Layout = Layout {
    name: "q4_k",
    values: 256,
    bytes: 144,
    fields: &[
        LEADING_SCALE,
        MINIMUM,
        SIX_BIT_SCALES,
        SIX_BIT_MINIMUMS,
        Field::new(Code, 256, Unsigned, &[striped!(width: 4, from: 16, run: 32)]),
    ],
    value: less_sub_minimum::<32>,
};

pub(super) const Q5_K: Layout = Layout {
    name: "q5_k",
    values: 256,
    bytes: 176,
    fields: &[
        LEADING_SCALE,
        MINIMUM,
        SIX_BIT_SCALES,
        SIX_BIT_MINIMUMS,
        Field::new(
            Code,
            256,
            Unsigned,
            &[striped!(width: 4, from: 48, run: 32), striped!(width: 1, from: 16, run: 32)],
        ),
    ],
    value: less_sub_minimum::<32>,
};

pub(super) const Q6_K: Layout = Layout {
    name: "q6_k",
    values: 256,
    bytes: 210,
    fields: &[
        Field::new(Scale, 1, F16, &[packed!(width: 16, from: 208)]),
        Field::new(SubScale, 16, SignedByte, &[packed!(width: 8, from: 192)]),
        Field::new(
            Code,
            256,
            Offset(32),
            &[striped!(width: 4, from: 0, run: 64), striped!(width: 2, from: 128, run: 32)],
        ),
    ],
    value: sub_scaled::<16>,
};
