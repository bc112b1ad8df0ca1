//! The codes and scales that generated matrices of a described format are made of.

use bitexact_oracle::matmul::unit_of;
use bitexact_oracle::quant::{Element, Outer, Quantized, ScaleType, Zero};

use crate::op::Draw;
use crate::op::values::power_of_two;
use crate::ops::quant::Scheme;

/// Every code that stands for a finite number, with that number.
pub(super) fn finite_codes(scheme: &Scheme) -> Vec<(i32, f32)> {
    let element = &scheme.format.element;
    let all = match *element {
        Element::Int { lowest, highest } => lowest..highest + 1,
        _ => 0..1 << scheme.described.element.bits(),
    };
    all.map(|code| (code, element.value(code))).filter(|(_, value)| value.is_finite()).collect()
}

/// Codes whose values are all small whole multiples of one power of two.
pub(super) struct Palette {
    /// Each multiple, rising, with its code.
    pub(super) steps: Vec<(i32, i32)>,
    pub(super) exponent: i32,
}

impl Palette {
    /// Every code of an integer. Of a float, those up to 15 steps, of a size that is drawn.
    pub(super) fn new(scheme: &Scheme, draw: &mut Draw) -> Self {
        let (lowest, highest) = scheme.format.element.range();
        let top = libm::ilogbf(highest.max(-lowest));
        let (exponent, most) = match scheme.format.element {
            Element::Float(float) => {
                let least = (float.least_exponent() - float.fraction_bits() as i32).max(-9);
                (draw.int(least..=(top - 3).clamp(least, least.max(4))), 15.0)
            }
            Element::Table(_) => (top - 6, 127.0),
            _ => (0, 255.0),
        };
        Self::of(finite_codes(scheme), exponent, most)
    }

    /// Only the least and the greatest code, or else the ends of those that are plain enough.
    pub(super) fn extremes(scheme: &Scheme, draw: &mut Draw) -> Self {
        let (lowest, highest) = scheme.format.element.range();
        let unit = unit_of(lowest.into()).min(unit_of(highest.into())) as f32;
        let mut ends = finite_codes(scheme);
        ends.retain(|&(_, value)| value == lowest || value == highest);
        let mut palette = Self::of(ends, libm::ilogbf(unit), 255.0);
        if palette.steps.len() < 2 {
            palette = Self::new(scheme, draw);
            palette.steps.drain(1..palette.steps.len().max(2) - 1);
        }
        palette
    }

    fn of(codes: Vec<(i32, f32)>, exponent: i32, most: f32) -> Self {
        let whole = |(code, value): (i32, f32)| {
            let steps = value / power_of_two(exponent);
            (steps.fract() == 0.0 && steps.abs() <= most).then_some((steps as i32, code))
        };
        let mut steps: Vec<(i32, i32)> = codes.into_iter().filter_map(whole).collect();
        steps.sort_unstable();
        let spare = steps.iter().fold(128, |bits, (steps, _)| bits | steps).trailing_zeros();
        steps.iter_mut().for_each(|(steps, _)| *steps >>= spare);
        Self { steps, exponent: exponent + spare as i32 }
    }
}

/// A power from 0 up to `count` for each block, which differs from those to the left and above.
pub(super) fn powers([down, across]: [usize; 2], count: i32, draw: &mut Draw) -> Vec<i32> {
    let mut powers: Vec<i32> = Vec::with_capacity(down * across);
    for index in 0..down * across {
        let left = (index % across > 0).then(|| powers[index - 1]);
        let above = index.checked_sub(across).map(|index| powers[index]);
        let start = draw.int(0..=count - 1);
        let mut turns = (start..start + count).map(|power| power % count);
        powers.push(turns.find(|&power| ![left, above].contains(&Some(power))).unwrap_or(start));
    }
    powers
}

/// Sets the scales, and any outer one, so that each block's codes are multiplied by its factor
/// times 2^`exponent`. The outer scale has the fraction of `outer`.
pub(super) fn set_scales(
    scheme: &Scheme,
    factors: &[f32],
    exponent: i32,
    outer: f32,
    items: &mut Quantized,
) {
    let format = &scheme.format;
    // An outer scale takes the whole exponent, which keeps narrow scales in their range.
    let (own, outer) = match format.outer {
        Outer::None if format.scale == ScaleType::E4M3 => (exponent.max(-6), None),
        Outer::None => (exponent, None),
        Outer::Divides => (1, Some(outer * power_of_two(1 - exponent))),
        _ => (1, Some(outer * power_of_two(exponent - 1))),
    };
    let item = |&factor: &f32| {
        let scale = factor * power_of_two(own);
        format.scale.item(if format.inverse { 1.0 / scale } else { scale })
    };
    items.scales = factors.iter().map(item).collect();
    items.outer = outer;
}

/// The least and the greatest zero point. GPTQ's first version cannot store the lowest code.
pub(super) fn zero_range(scheme: &Scheme) -> (i32, i32) {
    let (lowest, highest) = scheme.format.element.range();
    let is_less_one = scheme.layouts.zeros.as_ref().is_some_and(|zeros| zeros.offset == -1);
    (lowest as i32 + i32::from(is_less_one), highest as i32)
}

/// Sets the zero points or biases, of which `zero` draws each in steps of its scale.
pub(super) fn set_zeros(scheme: &Scheme, mut zero: impl FnMut() -> f32, items: &mut Quantized) {
    let stored = scheme.format.scale;
    let item = |&scale: &i32| match scheme.format.zero {
        Zero::Bias => stored.item(-stored.value(scale) * zero()),
        _ => zero().round() as i32,
    };
    if scheme.format.has_zeros() {
        items.zeros = items.scales.iter().map(item).collect();
    }
}

/// Random codes of every value, under scales with every bit of their fractions.
pub(super) fn arbitrary(scheme: &Scheme, len: usize, blocks: usize, draw: &mut Draw) -> Quantized {
    let codes = finite_codes(scheme);
    let mut items = Quantized::default();
    items.codes = draw.vec(len, |draw| draw.pick(&codes).0);
    // Only writers that fit a signed peak or edge give negative scales.
    let may_be_negative = matches!(scheme.format.zero, Zero::Constant(_) | Zero::Bias)
        && matches!(scheme.format.scale, ScaleType::Float(_));
    let factors = draw.vec(blocks, |draw| {
        let fraction = if scheme.described.power_of_two { 1.0 } else { draw.uniform(1.0, 2.0) };
        let factor = fraction * power_of_two(draw.int(-1..=1));
        if may_be_negative { draw.signed(factor) } else { factor }
    });
    let (lowest, highest) = scheme.format.element.range();
    let exponent = -libm::ilogbf(highest.max(-lowest));
    set_scales(scheme, &factors, exponent, draw.uniform(1.0, 2.0), &mut items);
    let (least, most) = zero_range(scheme);
    set_zeros(scheme, || draw.uniform(least as f32, most as f32), &mut items);
    items
}
