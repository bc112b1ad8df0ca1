//! A dialect's steps from the blocks' extremes to their scales and zero points.

use bitexact_api::quant::{
    Apply, Dialect, Element, Exponent, Format, Narrow, Outer, OuterFormula, ScaleFormula,
    ScaleUsed, Statistic, Zero, ZeroPoint, ZeroScale, ZeroTest,
};
use tch::{Kind, Tensor};

use super::element::{Rounder, scale_slots, scale_values};
use super::{number, rounded};

/// A format and a dialect, for one dtype of input.
pub(super) struct Recipe<'a> {
    pub(super) format: &'a Format,
    pub(super) dialect: &'a Dialect,
    input: Kind,
    /// `D`.
    pub(super) target: Tensor,
    /// `g`, which is 1 until it is known.
    pub(super) outer: Tensor,
}

/// Each block's numbers.
pub(super) struct Choice {
    pub(super) statistic: Tensor,
    /// The scale that the codes are computed with.
    pub(super) scale: Tensor,
    /// The zero point or the bias that they are computed with.
    pub(super) zero: Option<Tensor>,
    pub(super) scale_slots: Tensor,
}

impl<'a> Recipe<'a> {
    pub(super) fn new(format: &'a Format, dialect: &'a Dialect, values: &Tensor) -> Self {
        let target = number(dialect.target_for(format), values);
        Self { format, dialect, input: values.kind(), target, outer: number(1.0, values) }
    }

    /// Rounds a result of the steps up to the zero point.
    fn narrow(&self, result: Tensor) -> Tensor {
        if self.dialect.narrow == Narrow::None { result } else { rounded(result, self.input) }
    }

    /// Rounds a result of scaling the values.
    pub(super) fn narrow_values(&self, result: Tensor) -> Tensor {
        let narrows = self.dialect.narrow == Narrow::Both && self.format.outer == Outer::None;
        if narrows { rounded(result, self.input) } else { result }
    }

    /// The outer scale for a tensor with this largest magnitude.
    pub(super) fn outer_for(&self, largest: &Tensor) -> Tensor {
        let full = self.target.abs() * 448.0;
        self.narrow(match self.dialect.outer {
            OuterFormula::Reciprocal => largest * self.narrow(full.reciprocal()),
            OuterFormula::Multiplier => full / largest,
            OuterFormula::ReciprocalMultiplier => self.narrow(largest.reciprocal()) * full,
            _ => largest / full,
        })
    }

    pub(super) fn choose(&self, low: Tensor, high: Tensor) -> Choice {
        let Self { format, dialect, .. } = self;
        let (statistic, low, high) = self.statistic(low, high);
        let statistic = self.floored(&statistic, dialect.amax_floor);
        let bare = self.formula(&statistic);
        let mut scale = self.floored(&bare, dialect.scale_floor);
        let zero = match format.zero {
            Zero::Stored => Some(self.zero_point(&scale, &low)),
            Zero::Bias if dialect.scale == ScaleFormula::Mlx => {
                let bias;
                (scale, bias) = self.refit(&scale, &low, &high);
                Some(bias)
            }
            Zero::Bias => Some(low),
            _ => None,
        };
        if let Some(rule) = dialect.exponent {
            scale = self.power_of_two(rule, &statistic, &scale);
        }

        let mut slots = scale_slots(format.scale, &scale);
        let stored = scale_values(format.scale, &slots);
        let mut is_zero = statistic.eq(0.0);
        if dialect.zero_test == ZeroTest::Scale {
            is_zero = is_zero.logical_or(&bare.eq(0.0)).logical_or(&stored.eq(0.0));
        }
        if dialect.scale_used == ScaleUsed::Stored {
            scale = stored;
        }
        if let Some(instead) = dialect.zero_scale {
            let instead = scale_slots(format.scale, &number(self.zero_scale(instead), &scale));
            slots = instead.where_self(&is_zero, &slots);
            scale = scale_values(format.scale, &instead).where_self(&is_zero, &scale);
        }
        Choice { statistic, scale, zero, scale_slots: slots }
    }

    fn zero_scale(&self, scale: ZeroScale) -> f32 {
        match (scale, self.input) {
            (ZeroScale::Number(scale), _) => scale,
            (_, Kind::BFloat16) => 1.0 / 128.0,
            (_, Kind::Half) => 1.0 / 1024.0,
            _ => f32::EPSILON,
        }
    }

    /// Raises each magnitude to at least `floor`.
    fn floored(&self, x: &Tensor, floor: Option<f32>) -> Tensor {
        match floor {
            Some(floor) => x.abs().maximum(&self.narrow(number(floor, x))).copysign(x),
            None => x.shallow_clone(),
        }
    }

    /// The statistic, and the range that it stands for.
    fn statistic(&self, low: Tensor, high: Tensor) -> (Tensor, Tensor, Tensor) {
        let amax = low.abs().maximum(&high.abs());
        let or_unit = |from: Tensor, to: &Tensor| {
            let is_zero = amax.eq(0.0);
            (from.masked_fill(&is_zero, -1.0), to.masked_fill(&is_zero, 1.0))
        };
        let (from, to) = match self.dialect.stat {
            Statistic::Amax => return (amax, low, high),
            Statistic::Peak => {
                return (high.where_self(&high.abs().gt_tensor(&low.abs()), &low), low, high);
            }
            Statistic::Span => (low, high),
            Statistic::Span0 => (low.clamp_max(0.0), high.clamp_min(0.0)),
            Statistic::Gptq => or_unit(low.clamp_max(0.0), &high.clamp_min(0.0)),
            _ => or_unit(amax.neg().masked_fill(&low.ge(0.0), 0.0), &amax),
        };
        (self.narrow(&to - &from).abs(), from, to)
    }

    fn formula(&self, a: &Tensor) -> Tensor {
        let Self { target, outer, .. } = self;
        match self.dialect.scale {
            ScaleFormula::Reciprocal => self.narrow(a * self.narrow(target.reciprocal())),
            ScaleFormula::InvertedMultiplier => self.narrow(self.narrow(target / a).reciprocal()),
            ScaleFormula::Multiplier => {
                self.narrow(target / a).clamp(f64::from(f32::MIN), f64::from(f32::MAX))
            }
            ScaleFormula::OverProduct => a / (target * outer),
            ScaleFormula::OverOuter => self.narrow(a / target) / outer,
            ScaleFormula::TimesOuter => outer * self.narrow(a / target),
            ScaleFormula::ReciprocalTimesOuter => outer * (a * target.reciprocal()),
            ScaleFormula::TimesScaledOuter => a * (outer * target.reciprocal()),
            _ => self.narrow(a / target),
        }
    }

    /// MLX's scale and bias.
    fn refit(&self, scale: &Tensor, low: &Tensor, high: &Tensor) -> (Tensor, Tensor) {
        let from_low = low.abs().gt_tensor(&high.abs());
        let edge = low.where_self(&from_low, high);
        let scale = scale.where_self(&from_low, &scale.neg());
        let steps = Rounder::nearest(self.dialect).whole(&self.narrow(&edge / &scale));
        let is_at_zero = steps.eq(0.0);
        let scale = scale.where_self(&is_at_zero, &self.narrow(&edge / steps));
        (scale, edge.masked_fill(&is_at_zero, 0.0))
    }

    fn zero_point(&self, scale: &Tensor, low: &Tensor) -> Tensor {
        let (lowest, highest) = self.format.element.range();
        let [lowest, highest] = [lowest, highest].map(f64::from);
        let nearest = Rounder::nearest(self.dialect);
        let ratio = self.narrow(low / scale);
        let zero = match self.dialect.zero_point {
            ZeroPoint::Middle => return ratio.full_like((lowest + highest + 1.0) / 2.0),
            ZeroPoint::Outside => nearest.whole(&ratio).neg() + lowest,
            _ => nearest.whole(&self.narrow(ratio.neg() + lowest)),
        };
        let held = match self.dialect.zero_point {
            ZeroPoint::Unclamped => zero.clamp(f64::from(i32::MIN), -f64::from(i32::MIN)),
            _ => zero.clamp(lowest, highest),
        };
        held.masked_fill(&ratio.isnan(), 0.0)
    }

    /// It works in F64, where every F32 is normal.
    fn power_of_two(&self, rule: Exponent, a: &Tensor, scale: &Tensor) -> Tensor {
        let rounds_scale = matches!(rule, Exponent::Up | Exponent::Down | Exponent::Log2f);
        let source = if rounds_scale { scale } else { a }.to_kind(Kind::Double);
        // The fraction is from 0.5 to 1.
        let (fraction, above) = source.frexp();
        let rounds_up = match (rule, &self.format.element) {
            (Exponent::Up | Exponent::Ceil, _) => fraction.gt(0.5),
            (Exponent::Even, Element::Float(float)) => {
                fraction.ge(1.0 - 0.25 / f64::from(1 << float.fraction_bits))
            }
            (Exponent::EvenOneBit, _) => fraction.ge(0.875),
            _ => fraction.ge(1.0),
        };
        let mut exponent = match rule {
            Exponent::Log2f => source.log2().to_kind(Kind::Float).ceil().to_kind(Kind::Int64),
            _ => above.to_kind(Kind::Int64) - 1 + rounds_up,
        };
        if !rounds_scale {
            exponent -= self.format.element.range().1.log2().floor() as i64;
        }
        let power = (exponent + 1023).bitwise_left_shift_tensor_scalar(52).view_dtype(Kind::Double);
        let has_power = source.isfinite().logical_and(&source.ne(0.0));
        power.where_self(&has_power, &source).to_kind(Kind::Float)
    }

    /// What follows `x*` or `x/`.
    pub(super) fn factor(&self, a: &Tensor, scale: &Tensor) -> Tensor {
        let outer = &self.outer;
        let factor = match self.dialect.apply {
            Apply::Reciprocal => self.narrow_values(scale.reciprocal()),
            Apply::Multiplier => self.narrow_values(&self.target / a),
            Apply::OverProduct => scale * outer,
            Apply::OuterReciprocal => outer.reciprocal() / scale,
            Apply::OverQuotient => scale / outer,
            Apply::TwoReciprocals => (scale * outer.reciprocal()).reciprocal(),
            _ => scale.shallow_clone(),
        };
        match self.dialect.zero_multiplier {
            Some(instead) => factor.masked_fill(&scale.eq(0.0), f64::from(instead)),
            None => factor,
        }
    }
}
