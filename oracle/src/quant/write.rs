//! The quantiser: its stages, and the order that they run in.

use super::scales::{at_least, refit_as_mlx};
use super::{
    Blocks, Dialect, Extremes, Factor, Format, Outer, Precision, ScaleFormula, Zero, codes, scales,
};
use crate::refusal::{Refusal, require_shape};

/// The stages of a [`Writer`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stages {
    /// The outer scale, from the tensor's largest magnitude.
    pub outer: fn(&Writer, f32) -> f32,
    /// The range to cover, from a block's values.
    pub range: fn(&Writer, &[f32]) -> Extremes,
    /// The statistic, from that range.
    pub statistic: fn(&Writer, Extremes) -> f32,
    /// The scale, from the statistic and the outer scale.
    pub scale: fn(&Writer, f32, f32) -> f32,
    /// The zero point, from the low end of the range and the scale.
    pub zero_point: fn(&Writer, f32, f32) -> i32,
    /// The scale as a power of two if it is to be one, from the statistic and the scale.
    pub power_of_two: fn(&Writer, f32, f32) -> f32,
    /// The item that stores a scale.
    pub store: fn(&Writer, f32) -> i32,
    /// What a block's values are multiplied or divided by.
    pub factor: fn(&Writer, &Scaling) -> Factor,
    /// A scaled value.
    pub apply: fn(&Writer, f32, &Scaling, Factor) -> f32,
    /// A scaled value rounded to the element's precision, given its random input.
    pub round: fn(&Writer, f32, u16) -> f32,
    /// The code of a rounded value.
    pub clamp: fn(&Writer, f32) -> i32,
}

impl Stages {
    /// The stages as they are specified.
    pub const RIGHT: Self = Self {
        outer: scales::outer,
        range: scales::range,
        statistic: scales::statistic,
        scale: scales::scale,
        zero_point: scales::zero_point,
        power_of_two: scales::power_of_two,
        store: scales::store,
        factor: codes::factor,
        apply: codes::apply,
        round: codes::round,
        clamp: codes::clamp,
    };
}

/// What a writer has worked out for one block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scaling {
    /// `g`, or 1 if there is none.
    pub outer: f32,
    /// `a`.
    pub statistic: f32,
    /// The scale before it was stored.
    pub unrounded: f32,
    /// The scale's item.
    pub item: i32,
    /// The value of that item.
    pub scale: f32,
    /// The zero point, or the item of the bias, or 0.
    pub zero: i32,
    /// The bias before it was stored.
    pub unrounded_bias: f32,
}

/// A quantised matrix as items, before they are laid out.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Quantized {
    /// One for each value.
    pub codes: Vec<i32>,
    /// One for each block.
    pub scales: Vec<i32>,
    /// One for each block if the format has them, and otherwise none.
    pub zeros: Vec<i32>,
    /// The outer scale, if the format has one.
    pub outer: Option<f32>,
}

/// What the caller supplies beside the values.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Given {
    /// The items of the scales, which makes the quantiser static.
    pub scales: Option<Vec<i32>>,
    /// With `scales`, the items of any zero points or biases.
    pub zeros: Vec<i32>,
    /// The outer scale.
    pub outer: Option<f32>,
    /// One for each value, for stochastic rounding. Without them, each is 0.
    pub random: Option<Vec<u16>>,
}

/// A quantiser.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Writer {
    /// What it writes.
    pub format: Format,
    /// Its choices.
    pub dialect: Dialect,
    /// The type that its values came in.
    pub input: Precision,
    /// Its stages.
    #[doc(hidden)]
    pub stages: Stages,
}

impl Writer {
    /// A writer whose stages are all right.
    pub fn new(format: Format, dialect: Dialect, input: Precision) -> Self {
        Self { format, dialect, input, stages: Stages::RIGHT }
    }

    /// The result of one operation in steps 1 to 6.
    #[inline]
    pub(super) fn in_scale_precision(&self, value: f32) -> f32 {
        if self.dialect.narrow_scales { self.input.round(value) } else { value }
    }

    /// The result of one operation in steps 11 and 13.
    #[inline]
    pub(super) fn in_value_precision(&self, value: f32) -> f32 {
        let is_narrow = self.dialect.narrow_values && self.format.outer == Outer::None;
        if is_narrow { self.input.round(value) } else { value }
    }

    /// Steps 2 to 9, for one block's values. If one is not finite, the scale is NaN.
    #[doc(hidden)]
    pub fn scaling(&self, values: &[f32], outer: f32) -> Scaling {
        let Self { format, dialect, stages, .. } = self;
        let range = (stages.range)(self, values);
        let statistic = (stages.statistic)(self, range);
        let computed = (stages.scale)(self, statistic, outer);
        let floored = at_least(computed, self.in_scale_precision(dialect.scale_floor));
        let (fitted, bias) = match dialect.scale {
            ScaleFormula::Mlx => refit_as_mlx(self, range, floored),
            _ => (floored, range.lo),
        };
        let zero = match format.zero {
            Zero::None => 0,
            Zero::Constant(zero) => zero,
            Zero::Stored => (stages.zero_point)(self, range.lo, fitted),
            Zero::Bias => format.scale.item(bias),
        };
        let mut unrounded = (stages.power_of_two)(self, statistic, fitted);
        let mut item = (stages.store)(self, unrounded);
        if let Some(replacement) = dialect.zero_scale {
            let underflows = computed == 0.0 || format.scale.value(item) == 0.0;
            if statistic == 0.0 || underflows && dialect.replaces_underflow {
                item = (stages.store)(self, replacement);
                unrounded = format.scale.value(item);
            }
        }
        let scale = format.scale.value(item);
        Scaling { outer, statistic, unrounded, item, scale, zero, unrounded_bias: bias }
    }

    /// A block's scaling when the items of its scale and zero are given.
    #[doc(hidden)]
    pub fn given_scaling(&self, item: i32, zero: Option<i32>, outer: f32) -> Scaling {
        let scale = self.format.scale.value(item);
        let zero = match self.format.zero {
            Zero::Constant(zero) => zero,
            _ => zero.unwrap_or(0),
        };
        let is_bias = self.format.zero == Zero::Bias;
        let unrounded_bias = if is_bias { self.format.scale.value(zero) } else { 0.0 };
        Scaling { outer, statistic: f32::NAN, unrounded: scale, item, scale, zero, unrounded_bias }
    }

    /// Steps 11 to 15, for one value.
    #[inline]
    #[doc(hidden)]
    pub fn code(&self, value: f32, scaling: &Scaling, factor: Factor, random: u16) -> i32 {
        self.code_of_scaled((self.stages.apply)(self, value, scaling, factor), scaling, random)
    }

    /// Steps 13 to 15, for a value that is scaled already.
    #[inline]
    #[doc(hidden)]
    pub fn code_of_scaled(&self, scaled: f32, scaling: &Scaling, random: u16) -> i32 {
        let stages = &self.stages;
        let shift = |value: f32| self.in_value_precision(value + scaling.zero as f32);
        let rounded = match self.format.zero {
            Zero::None | Zero::Bias => (stages.round)(self, scaled, random),
            _ if self.dialect.adds_zero_first => (stages.round)(self, shift(scaled), random),
            _ => shift((stages.round)(self, scaled, random)),
        };
        (stages.clamp)(self, rounded)
    }

    /// `quant.quantize`, up to the layout.
    pub fn quantize(
        &self,
        blocks: &Blocks,
        values: &[f32],
        given: &Given,
    ) -> Result<Quantized, Refusal> {
        self.check(blocks, values, given)?;
        let computed_outer = || (self.stages.outer)(self, Extremes::of(values).amax());
        let has_outer = self.format.outer != Outer::None;
        let mut quantized = Quantized {
            codes: vec![0; values.len()],
            outer: has_outer.then(|| given.outer.unwrap_or_else(computed_outer)),
            ..Quantized::default()
        };
        let outer = quantized.outer.unwrap_or(1.0);
        let mut gathered = Vec::new();
        for block in 0..blocks.count() {
            let scaling = if let Some(scales) = &given.scales {
                self.given_scaling(scales[block], given.zeros.get(block).copied(), outer)
            } else {
                blocks.gather(block, values, &mut gathered);
                self.scaling(&gathered, outer)
            };
            quantized.scales.push(scaling.item);
            quantized.zeros.extend(self.format.has_zeros().then_some(scaling.zero));
            let factor = (self.stages.factor)(self, &scaling);
            blocks.places(block).for_each(|place| {
                let random = given.random.as_ref().map_or(0, |random| random[place]);
                quantized.codes[place] = self.code(values[place], &scaling, factor, random);
            });
        }
        Ok(quantized)
    }

    fn check(&self, blocks: &Blocks, values: &[f32], given: &Given) -> Result<(), Refusal> {
        require_shape("values", values, &blocks.shape())?;
        if !(1..=16).contains(&self.dialect.random_bits) {
            return Err(Refusal::new("random_bits", "1 to 16", self.dialect.random_bits));
        }
        if let Some(random) = &given.random {
            require_shape("random", random, &blocks.shape())?;
        }
        if let Some(scales) = &given.scales {
            require_shape("scales", scales, &blocks.counts())?;
            if self.format.has_zeros() {
                require_shape("zeros", &given.zeros, &blocks.counts())?;
            }
        }
        Ok(())
    }
}
