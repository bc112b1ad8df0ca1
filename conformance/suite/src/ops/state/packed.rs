//! Packed state as tensors, as the oracle's type, and as something to generate and shrink.

use std::ops::RangeInclusive;

use bitexact_api::{BackendError, Case, Dtype, Tensor, Tensors, f16, signature};
use bitexact_oracle::state::{Layout, Packed, Tier};

use crate::op::values::to_f16;
use crate::op::{Axis, Draw};
use crate::ops::invalid::Spoilers;

/// The five tensors of a packed state.
pub(in crate::ops) const NAMES: [&str; 5] = ["lo", "hi", "q4", "s8", "s4"];

/// The same with their dtypes.
pub(in crate::ops) const TENSORS: &[(&str, Dtype)] = &[
    ("lo", Dtype::U8),
    ("hi", Dtype::U8),
    ("q4", Dtype::U8),
    ("s8", Dtype::F16),
    ("s4", Dtype::F16),
];

/// The scales that are refused.
pub(in crate::ops) const BAD_SCALES: [f16; 4] =
    [f16::NAN, f16::INFINITY, f16::NEG_ONE, f16::from_bits(0x8001)];

pub(in crate::ops) fn layout_of(case: &Case) -> Result<Layout, BackendError> {
    case.attrs.choice("layout", &Layout::ALL.map(|layout| (layout.name(), layout)))
}

/// The layout, the shape of the rows and the state among a case's inputs.
pub(in crate::ops) fn from_inputs(case: &Case) -> Result<(Layout, &[usize], Packed), BackendError> {
    let signature::Packed { rows, lo, hi, q4, s8, s4, .. } = signature::Packed::of(case)?;
    let packed = Packed {
        lo: lo.to_vec(),
        hi: hi.to_vec(),
        q4: q4.to_vec(),
        s8: s8.to_vec(),
        s4: s4.to_vec(),
    };
    Ok((layout_of(case)?, rows, packed))
}

/// The state among outputs whose signatures have been checked.
pub(in crate::ops) fn from_outputs(outputs: &Tensors) -> Packed {
    let bytes = |name: &str| outputs[name].bytes().to_vec();
    let scales = |name: &str| bytemuck::pod_collect_to_vec(outputs[name].bytes());
    Packed { lo: bytes("lo"), hi: bytes("hi"), q4: bytes("q4"), s8: scales("s8"), s4: scales("s4") }
}

pub(in crate::ops) fn to_tensors(packed: Packed, layout: Layout, rows: &[usize]) -> Tensors {
    let nibbles =
        |bytes, tier| Tensor::new(&[rows, &[layout.range(tier).len() / 2]].concat(), bytes);
    Tensors::one("lo", nibbles(packed.lo, Tier::Int8))
        .with("hi", nibbles(packed.hi, Tier::Int8))
        .with("q4", nibbles(packed.q4, Tier::Int4))
        .with("s8", Tensor::new(rows, packed.s8))
        .with("s4", Tensor::new(rows, packed.s4))
}

/// The case with the state in `tensors` as its input.
pub(in crate::ops) fn with_state(case: Case, tensors: &Tensors) -> Case {
    NAMES.into_iter().fold(case, |case, name| case.with_input(name, tensors[name].clone()))
}

/// Any nibbles, under scales that `scale` gives for each tier.
pub(in crate::ops) fn any_codes(
    draw: &mut Draw,
    layout: Layout,
    rows: usize,
    scale: impl Fn(&mut Draw, Tier) -> f16,
) -> Packed {
    let mut nibbles =
        |tier| draw.vec(rows * layout.range(tier).len() / 2, |draw| draw.bits() as u8);
    let (lo, hi, q4) = (nibbles(Tier::Int8), nibbles(Tier::Int8), nibbles(Tier::Int4));
    let [s8, s4] = Tier::ALL.map(|tier| draw.vec(rows, |draw| scale(draw, tier)));
    Packed { lo, hi, q4, s8, s4 }
}

/// Any nibbles, standing for values whose largest has an exponent in this range.
pub(in crate::ops) fn of_magnitude(
    draw: &mut Draw,
    layout: Layout,
    rows: usize,
    exponents: RangeInclusive<i32>,
) -> Packed {
    any_codes(draw, layout, rows, |draw, tier| {
        to_f16(draw.magnitude(exponents.clone()) / f32::from(tier.limit()))
    })
}

/// A valid scale of any kind: normal, subnormal, a power of two, an end of the range, or a zero.
pub(in crate::ops) fn any_scale(draw: &mut Draw) -> f16 {
    // A narrow dtype holds the boundaries between codes only under a scale that has few bits.
    if draw.is_narrow() && draw.one_in(2) {
        return f16::from_bits(
            (draw.size(0x20..=0x1DF) as u16) << 6 & u16::MAX << draw.size(6..=9),
        );
    }
    f16::from_bits(match draw.below(8) {
        0 => draw.below(0x400) as u16,
        1 => draw.pick(&[0, 0x8000, 1, 0x03FF, 0x0400, 0x7BFF]),
        2 => (draw.size(1..=30) as u16) << 10,
        _ => draw.below(0x7C00) as u16,
    })
}

/// The axis of the packed tensors along one dimension of the rows, shared with `others`.
pub(in crate::ops) fn axis(
    name: &'static str,
    case: &Case,
    dimension: usize,
    others: &[(&str, usize, usize)],
) -> Axis {
    Axis::along(name, case, &[&NAMES.map(|name| (name, dimension, 1)), others].concat())
}

/// Everything that makes a packed state invalid.
pub(in crate::ops) fn spoilers() -> Spoilers {
    let padded = |name: &'static str| {
        move |_: &mut Draw, case: Case| {
            let mut shape = case.inputs[name].shape().to_vec();
            shape.iter_mut().rev().take(1).for_each(|width| *width += 4);
            case.with_input(name, Tensor::new(&shape, vec![0u8; shape.iter().product()]))
        }
    };
    Spoilers::default()
        .values("s8", &BAD_SCALES)
        .values("s4", &BAD_SCALES)
        .with(padded("lo"))
        .with(padded("q4"))
        .shorter("hi")
        .shorter("s4")
        .attr("layout", &["16_64_47"])
}
