//! The types with one level of scales: the legacy ones, the ternary ones, MXFP4 and NVFP4.

use super::field::Encoding::{F16, HalfE4M3, HalfE8M0, Offset, SignedByte, Table, Unsigned};
use super::field::Role::{Code, Digits, Minimum, Scale};
use super::field::{Block, Field, Layout, Part, at, packed, striped};

/// The f16 that most blocks start with.
pub(super) const LEADING_SCALE: Field = Field::new(Scale, 1, F16, &[packed!(width: 16, from: 0)]);

/// The f16 that follows it in a type that has a minimum.
pub(super) const MINIMUM: Field = Field::new(Minimum, 1, F16, &[packed!(width: 16, from: 2)]);

/// Twice each E2M1 value, which is why the FP4 scales are halved. Code 8 is +0, not −0.
pub(super) const DOUBLED_E2M1: [f32; 16] =
    [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];

pub(super) fn scaled(block: &Block, i: usize) -> f32 {
    block[Scale][0] * block[Code][i]
}

fn above_minimum(block: &Block, i: usize) -> f32 {
    block[Scale][0] * block[Code][i] + block[Minimum][0]
}

pub(super) const Q8_0: Layout = Layout {
    name: "q8_0",
    values: 32,
    bytes: 34,
    fields: &[LEADING_SCALE, Field::new(Code, 32, SignedByte, &[packed!(width: 8, from: 2)])],
    value: scaled,
};

pub(super) const Q4_0: Layout = Layout {
    name: "q4_0",
    values: 32,
    bytes: 18,
    fields: &[
        LEADING_SCALE,
        Field::new(Code, 32, Offset(8), &[striped!(width: 4, from: 2, run: 16)]),
    ],
    value: scaled,
};

pub(super) const Q4_1: Layout = Layout {
    name: "q4_1",
    values: 32,
    bytes: 20,
    fields: &[
        LEADING_SCALE,
        MINIMUM,
        Field::new(Code, 32, Unsigned, &[striped!(width: 4, from: 4, run: 16)]),
    ],
    value: above_minimum,
};

pub(super) const Q5_0: Layout = Layout {
    name: "q5_0",
    values: 32,
    bytes: 22,
    fields: &[
        LEADING_SCALE,
        Field::new(
            Code,
            32,
            Offset(16),
            &[striped!(width: 4, from: 6, run: 16), packed!(width: 1, from: 2)],
        ),
    ],
    value: scaled,
};

pub(super) const Q5_1: Layout = Layout {
    name: "q5_1",
    values: 32,
    bytes: 24,
    fields: &[
        LEADING_SCALE,
        MINIMUM,
        Field::new(
            Code,
            32,
            Unsigned,
            &[striped!(width: 4, from: 8, run: 16), packed!(width: 1, from: 4)],
        ),
    ],
    value: above_minimum,
};

/// The byte of TQ1_0 that holds a value, and which of its digits that is. The bytes come in runs
/// of 32, 16 and 4, and those of the last run hold four digits, not five.
pub(super) fn ternary_place(i: usize) -> (usize, usize) {
    match i {
        0..160 => (i % 32, i / 32),
        160..240 => (32 + i % 16, (i - 160) / 16),
        _ => (48 + i % 4, (i - 240) / 4),
    }
}

pub(super) const TQ1_0: Layout = Layout {
    name: "tq1_0",
    values: 256,
    bytes: 54,
    fields: &[
        Field::new(Scale, 1, F16, &[packed!(width: 16, from: 52)]),
        Field::new(Digits, 52, Unsigned, &[packed!(width: 8, from: 0)]),
    ],
    value: |block, i| {
        // The byte is a fraction of 256, and the codes are its digits after the point in base 3.
        let (byte, position) = ternary_place(i);
        let fraction = block[Digits][byte] as u32 * 3u32.pow(position as u32) % 256;
        let digit = fraction * 3 / 256;
        block[Scale][0] * (digit as f32 - 1.0)
    },
};

pub(super) const TQ2_0: Layout = Layout {
    name: "tq2_0",
    values: 256,
    bytes: 66,
    fields: &[
        Field::new(Scale, 1, F16, &[packed!(width: 16, from: 64)]),
        Field::new(Code, 256, Offset(1), &[striped!(width: 2, from: 0, run: 32)]),
    ],
    value: scaled,
};

pub(super) const MXFP4: Layout = Layout {
    name: "mxfp4",
    values: 32,
    bytes: 17,
    fields: &[
        Field::new(Scale, 1, HalfE8M0, &[packed!(width: 8, from: 0)]),
        Field::new(Code, 32, Table(&DOUBLED_E2M1), &[striped!(width: 4, from: 1, run: 16)]),
    ],
    value: scaled,
};

pub(super) const NVFP4: Layout = Layout {
    name: "nvfp4",
    values: 64,
    bytes: 36,
    fields: &[
        Field::new(Scale, 4, HalfE4M3, &[packed!(width: 8, from: 0)]),
        Field::new(Code, 64, Table(&DOUBLED_E2M1), &[striped!(width: 4, from: 4, run: 8)]),
    ],
    value: |block, i| block[Scale][i / 16] * block[Code][i],
};
