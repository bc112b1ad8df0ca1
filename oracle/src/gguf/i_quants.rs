//! The I-quants, whose codes come from fixed tables.

use super::field::Encoding::{EvenParity, F16, Offset, Table, Unsigned};
use super::field::Role::{Code, GridIndex, Scale, Shift, Signs, SubScale};
use super::field::{Block, Field, Layout, Part, at, packed, striped};
use super::grids::{self, Grid};
use super::k_quants::sub_scaled;
use super::plain::{LEADING_SCALE, scaled};

const FOUR_BIT_LEVELS: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];

const SHIFTS: [f32; 2] = [0.125, -0.125];

/// The scale times an odd number: a sub-scale `s` stands for 2s + 1.
fn step(block: &Block, sub_block: usize) -> f32 {
    block[Scale][0] * (2.0 * block[SubScale][sub_block] + 1.0)
}

/// A value's entry in the row that its grid index chooses.
fn entry(block: &Block, grid: &Grid, i: usize) -> f32 {
    let row = block[GridIndex][i / grid.width] as usize;
    grid.entries[row * grid.width + i % grid.width]
}

fn signed_entry(block: &Block, grid: &Grid, i: usize) -> f32 {
    let is_negative = (block[Signs][i / 8] as u32 >> (i % 8)) % 2 == 1;
    if is_negative { -entry(block, grid, i) } else { entry(block, grid, i) }
}

pub(super) const IQ1_S: Layout = Layout {
    name: "iq1_s",
    values: 256,
    bytes: 50,
    // From byte 34 on, 16 bits for each 32 values: the tops of four indices, a sub-scale, a shift.
    fields: &[
        LEADING_SCALE,
        Field::new(SubScale, 8, Unsigned, &[Part { width: 3, place: |j| at(34 + 2 * j, 12) }]),
        Field::new(Shift, 8, Table(&SHIFTS), &[Part { width: 1, place: |j| at(34 + 2 * j, 15) }]),
        Field::new(
            GridIndex,
            32,
            Unsigned,
            &[
                packed!(width: 8, from: 2),
                Part { width: 3, place: |j| at(34 + j / 4 * 2, j % 4 * 3) },
            ],
        ),
    ],
    value: |block, i| step(block, i / 32) * (entry(block, &grids::IQ1, i) + block[Shift][i / 32]),
};

pub(super) const IQ1_M: Layout = Layout {
    name: "iq1_m",
    values: 256,
    bytes: 56,
    // From byte 32 on, a nibble for each 8 values: the top of an index, then a shift. From byte 48
    // on, 16 bits for each 64 values: four sub-scales, then a quarter of the block's scale.
    fields: &[
        Field::new(
            Scale,
            1,
            F16,
            &[
                Part { width: 4, place: |_| at(48, 12) },
                Part { width: 4, place: |_| at(50, 12) },
                Part { width: 4, place: |_| at(52, 12) },
                Part { width: 4, place: |_| at(54, 12) },
            ],
        ),
        Field::new(
            SubScale,
            16,
            Unsigned,
            &[Part { width: 3, place: |j| at(48 + j / 4 * 2, j % 4 * 3) }],
        ),
        Field::new(Shift, 32, Table(&SHIFTS), &[Part { width: 1, place: |j| at(32, 4 * j + 3) }]),
        Field::new(
            GridIndex,
            32,
            Unsigned,
            &[packed!(width: 8, from: 0), Part { width: 3, place: |j| at(32, 4 * j) }],
        ),
    ],
    value: |block, i| step(block, i / 16) * (entry(block, &grids::IQ1, i) + block[Shift][i / 8]),
};

pub(super) const IQ2_XXS: Layout = Layout {
    name: "iq2_xxs",
    values: 256,
    bytes: 66,
    // From byte 2 on, 64 bits for each 32 values: four indices, four sign masks, a sub-scale.
    fields: &[
        LEADING_SCALE,
        Field::new(SubScale, 8, Unsigned, &[Part { width: 4, place: |j| at(6 + 8 * j, 28) }]),
        Field::new(
            Signs,
            32,
            EvenParity,
            &[Part { width: 7, place: |j| at(6 + j / 4 * 8, j % 4 * 7) }],
        ),
        Field::new(
            GridIndex,
            32,
            Unsigned,
            &[Part { width: 8, place: |j| at(2 + j / 4 * 8, j % 4 * 8) }],
        ),
    ],
    value: |block, i| step(block, i / 32) / 8.0 * signed_entry(block, &grids::IQ2_XXS, i),
};

pub(super) const IQ2_XS: Layout = Layout {
    name: "iq2_xs",
    values: 256,
    bytes: 74,
    // From byte 2 on, 16 bits for each 8 values: an index, then a sign mask.
    fields: &[
        LEADING_SCALE,
        Field::new(SubScale, 16, Unsigned, &[packed!(width: 4, from: 66)]),
        Field::new(Signs, 32, EvenParity, &[Part { width: 7, place: |j| at(2 + 2 * j, 9) }]),
        Field::new(GridIndex, 32, Unsigned, &[Part { width: 9, place: |j| at(2 + 2 * j, 0) }]),
    ],
    value: |block, i| step(block, i / 16) / 8.0 * signed_entry(block, &grids::IQ2_XS, i),
};

pub(super) const IQ2_S: Layout = Layout {
    name: "iq2_s",
    values: 256,
    bytes: 82,
    fields: &[
        LEADING_SCALE,
        Field::new(SubScale, 16, Unsigned, &[packed!(width: 4, from: 74)]),
        Field::new(Signs, 32, Unsigned, &[packed!(width: 8, from: 34)]),
        Field::new(
            GridIndex,
            32,
            Unsigned,
            &[packed!(width: 8, from: 2), packed!(width: 2, from: 66)],
        ),
    ],
    value: |block, i| step(block, i / 16) / 8.0 * signed_entry(block, &grids::IQ2_S, i),
};

pub(super) const IQ3_XXS: Layout = Layout {
    name: "iq3_xxs",
    values: 256,
    bytes: 98,
    // From byte 66 on, 32 bits for each 32 values: four sign masks, then a sub-scale.
    fields: &[
        LEADING_SCALE,
        Field::new(SubScale, 8, Unsigned, &[Part { width: 4, place: |j| at(66 + 4 * j, 28) }]),
        Field::new(
            Signs,
            32,
            EvenParity,
            &[Part { width: 7, place: |j| at(66 + j / 4 * 4, j % 4 * 7) }],
        ),
        Field::new(GridIndex, 64, Unsigned, &[packed!(width: 8, from: 2)]),
    ],
    value: |block, i| step(block, i / 32) / 4.0 * signed_entry(block, &grids::IQ3_XXS, i),
};

pub(super) const IQ3_S: Layout = Layout {
    name: "iq3_s",
    values: 256,
    bytes: 110,
    fields: &[
        LEADING_SCALE,
        Field::new(SubScale, 8, Unsigned, &[packed!(width: 4, from: 106)]),
        Field::new(Signs, 32, Unsigned, &[packed!(width: 8, from: 74)]),
        Field::new(
            GridIndex,
            64,
            Unsigned,
            &[packed!(width: 8, from: 2), packed!(width: 1, from: 66)],
        ),
    ],
    value: |block, i| step(block, i / 32) * signed_entry(block, &grids::IQ3_S, i),
};

pub(super) const IQ4_NL: Layout = Layout {
    name: "iq4_nl",
    values: 32,
    bytes: 18,
    fields: &[
        LEADING_SCALE,
        Field::new(Code, 32, Table(&FOUR_BIT_LEVELS), &[striped!(width: 4, from: 2, run: 16)]),
    ],
    value: scaled,
};

pub(super) const IQ4_XS: Layout = Layout {
    name: "iq4_xs",
    values: 256,
    bytes: 136,
    fields: &[
        LEADING_SCALE,
        Field::new(
            SubScale,
            8,
            Offset(32),
            &[packed!(width: 4, from: 4), packed!(width: 2, from: 2)],
        ),
        Field::new(Code, 256, Table(&FOUR_BIT_LEVELS), &[striped!(width: 4, from: 8, run: 16)]),
    ],
    value: sub_scaled::<32>,
};
