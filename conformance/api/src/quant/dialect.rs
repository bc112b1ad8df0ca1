//! How a writer picks a format's numbers.

use serde_json::Value;

use super::fields::{DescriptionError, Fields, Object, as_finite, number, word};
use super::parameters::*;
use super::{Catalogue, Element, Format, Outer, Zero};

/// The number `D` that a block's statistic is mapped to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// `largest`: the highest code less the zero point, or for a span the whole range of codes.
    Largest,
    /// `half-range`: half the range of codes, such as 127.5.
    HalfRange,
    /// `lowest`: the lowest code less the zero point, such as −8.
    Lowest,
    /// This number.
    Number(f32),
}

/// The scale that replaces zero.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ZeroScale {
    /// `epsilon`: 2^-23, 2^-7 or 2^-10 for F32, BF16 or F16 input.
    Epsilon,
    /// This number.
    Number(f32),
}

/// A writer's choices. Each field has the name that it has in a description.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dialect {
    /// What is measured of a block.
    pub stat: Statistic,
    /// What that is mapped to. [`Dialect::target_for`] gives the number.
    pub target: Target,
    /// The least statistic.
    pub amax_floor: Option<f32>,
    /// How the outer scale is found, if the format has one.
    pub outer: OuterFormula,
    /// How the statistic becomes a scale.
    pub scale: ScaleFormula,
    /// The least scale, before it is rounded.
    pub scale_floor: Option<f32>,
    /// How the scale becomes a power of two. It is `Some` exactly when the format asks for that.
    pub exponent: Option<Exponent>,
    /// The scale of a block whose statistic or scale is zero.
    pub zero_scale: Option<ZeroScale>,
    /// When `zero_scale` is used.
    pub zero_test: ZeroTest,
    /// What `apply` multiplies or divides by when the scale is zero.
    pub zero_multiplier: Option<f32>,
    /// How a stored zero point is found.
    pub zero_point: ZeroPoint,
    /// Which scale the codes are computed with.
    pub scale_used: ScaleUsed,
    /// How a value is scaled.
    pub apply: Apply,
    /// What is computed in the input's dtype.
    pub narrow: Narrow,
    /// When the zero point is added.
    pub zero_add: ZeroAdd,
    /// The range that a scaled value is held to.
    pub clamp: Clamp,
    /// How a scaled value becomes a code.
    pub rounding: Rounding,
    /// The bits of each `random` input, from 1 to 16.
    pub random_bits: u32,
    /// When a float code is −0.
    pub minus_zero: MinusZero,
    /// `static`: what the caller gives.
    pub given: Static,
}

impl Dialect {
    /// The dialect that an attribute describes, for this format: a built-in name, or an object.
    pub fn resolve(description: &Value, format: &Format) -> Result<Self, DescriptionError> {
        Catalogue::built_in().dialect(description, format)
    }

    /// The built-in dialect of this name, for this format.
    pub fn named(name: &str, format: &Format) -> Result<Self, DescriptionError> {
        Self::resolve(&name.into(), format)
    }

    /// Reads the fields, without asking whether they suit a format.
    pub(super) fn parse(object: &Object) -> Result<Self, DescriptionError> {
        const FLOOR: &str = "a positive number, or \"none\"";
        let positive = |value: &Value| as_finite(value).filter(|&number| number > 0.0);
        let mut fields = Fields::new(object);
        let dialect = Self {
            stat: fields.word("stat")?.unwrap_or(Statistic::Amax),
            target: fields
                .get("target", "largest, half-range, lowest or a number but 0", parse_target)?
                .unwrap_or(Target::Largest),
            amax_floor: fields.get("amax_floor", FLOOR, or_none(positive))?.flatten(),
            outer: fields.word("outer")?.unwrap_or(OuterFormula::Divide),
            scale: fields.word("scale")?.unwrap_or(ScaleFormula::Divide),
            scale_floor: fields.get("scale_floor", FLOOR, or_none(positive))?.flatten(),
            exponent: fields.word("exponent")?,
            zero_scale: fields
                .get(
                    "zero_scale",
                    "a positive number, \"epsilon\" or \"none\"",
                    or_none(|value| match value.as_str() {
                        Some("epsilon") => Some(ZeroScale::Epsilon),
                        _ => positive(value).map(ZeroScale::Number),
                    }),
                )?
                .flatten(),
            zero_test: fields.word("zero_test")?.unwrap_or(ZeroTest::Scale),
            zero_multiplier: fields
                .get("zero_multiplier", "a number, or \"none\"", or_none(as_finite))?
                .flatten(),
            zero_point: fields.word("zero_point")?.unwrap_or(ZeroPoint::Inside),
            scale_used: fields.word("scale_used")?.unwrap_or(ScaleUsed::Stored),
            apply: fields.word("apply")?.unwrap_or(Apply::Divide),
            narrow: fields.word("narrow")?.unwrap_or(Narrow::None),
            zero_add: fields.word("zero_add")?.unwrap_or(ZeroAdd::After),
            clamp: fields.word("clamp")?.unwrap_or(Clamp::Element),
            rounding: fields.word("rounding")?.unwrap_or(Rounding::Even),
            random_bits: fields
                .get("random_bits", "an integer from 1 to 16", |value| {
                    value.as_u64().filter(|bits| (1..=16).contains(bits))
                })?
                .map_or(16, |bits| bits as u32),
            minus_zero: fields.word("minus_zero")?.unwrap_or(MinusZero::Kept),
            given: fields.raw("static").map_or(Ok(Static::None), Static::parse)?,
        };
        fields.finish()?;
        Ok(dialect)
    }

    /// Every field, as a description spells it.
    pub fn fields(&self) -> serde_json::Map<String, Value> {
        let optional = |value: Option<f32>| value.map_or("none".into(), number);
        let target = match self.target {
            Target::Largest => "largest".into(),
            Target::HalfRange => "half-range".into(),
            Target::Lowest => "lowest".into(),
            Target::Number(target) => number(target),
        };
        let zero_scale = match self.zero_scale {
            None => "none".into(),
            Some(ZeroScale::Epsilon) => "epsilon".into(),
            Some(ZeroScale::Number(scale)) => number(scale),
        };
        let fields: [(&str, Value); 20] = [
            ("stat", self.stat.name().into()),
            ("target", target),
            ("amax_floor", optional(self.amax_floor)),
            ("outer", self.outer.name().into()),
            ("scale", self.scale.name().into()),
            ("scale_floor", optional(self.scale_floor)),
            ("exponent", self.exponent.map(Exponent::name).into()),
            ("zero_scale", zero_scale),
            ("zero_test", self.zero_test.name().into()),
            ("zero_multiplier", optional(self.zero_multiplier)),
            ("zero_point", self.zero_point.name().into()),
            ("scale_used", self.scale_used.name().into()),
            ("apply", self.apply.name().into()),
            ("narrow", self.narrow.name().into()),
            ("zero_add", self.zero_add.name().into()),
            ("clamp", self.clamp.name().into()),
            ("rounding", self.rounding.name().into()),
            ("random_bits", self.random_bits.into()),
            ("minus_zero", self.minus_zero.name().into()),
            ("static", self.given.name().into()),
        ];
        let present = fields.into_iter().filter(|(_, value)| !value.is_null());
        present.map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// The number `D`.
    pub fn target_for(&self, format: &Format) -> f32 {
        let (lowest, highest) = format.element.range();
        let zero = match format.zero {
            Zero::Constant(zero) => zero as f32,
            Zero::Stored => (lowest + highest + 1.0) / 2.0,
            Zero::None | Zero::Bias => 0.0,
        };
        match self.target {
            Target::Largest if matches!(self.stat, Statistic::Amax | Statistic::Peak) => {
                highest - zero
            }
            Target::Largest => highest - lowest,
            Target::HalfRange => (highest - lowest) / 2.0,
            Target::Lowest => lowest - zero,
            Target::Number(target) => target,
        }
    }

    /// Refuses the first choice that makes no sense for `format`.
    pub fn check(&self, format: &Format) -> Result<(), DescriptionError> {
        use {Apply as A, OuterFormula as O, ScaleFormula as S};
        let (outers, scales, applies): (&[O], &[S], &[A]) = match format.outer {
            Outer::Multiplies => (
                &[O::Divide, O::Reciprocal],
                &[S::OverProduct, S::OverOuter],
                &[A::OverProduct, A::OuterReciprocal],
            ),
            Outer::Divides => (
                &[O::Multiplier, O::ReciprocalMultiplier],
                &[S::TimesOuter, S::ReciprocalTimesOuter, S::TimesScaledOuter],
                &[A::OverQuotient, A::TwoReciprocals],
            ),
            Outer::None if format.inverse => (O::ALL, &[S::Multiplier], &[A::Multiply]),
            Outer::None => (
                O::ALL,
                &[S::Divide, S::Reciprocal, S::InvertedMultiplier, S::Mlx],
                &[A::Divide, A::Reciprocal, A::Multiplier],
            ),
        };
        one_of("outer", self.outer, outers, O::name)?;
        one_of("scale", self.scale, scales, S::name)?;
        one_of("apply", self.apply, applies, A::name)?;

        let is_table = matches!(format.element, Element::Table(_));
        let is_float = matches!(format.element, Element::Float(_));
        let rounds_s = |rule| matches!(rule, Exponent::Up | Exponent::Down | Exponent::Log2f);
        let measures_a = self.exponent.is_some_and(|rule| !rounds_s(rule));
        let is_plain = format.outer == Outer::None && !format.inverse;
        let needs_a = self.apply == A::Multiplier;
        let target = self.target_for(format);
        let unclamped = format.zero == Zero::Stored && self.zero_point == ZeroPoint::Unclamped;
        let rules = [
            (
                format.power_of_two && self.exponent.is_none(),
                "exponent",
                "is needed for powers of two",
            ),
            (measures_a && !is_plain, "exponent", "must be up, down or log2f for this format"),
            (self.exponent == Some(Exponent::Even) && !is_float, "exponent", "even needs floats"),
            (self.scale == S::Mlx && format.zero != Zero::Bias, "scale", "mlx needs a bias"),
            (needs_a && self.given == Static::All, "apply", "cannot use a when the scale is given"),
            (needs_a && format.power_of_two, "apply", "cannot use a with powers of two"),
            (is_table && self.rounding != Rounding::Even, "rounding", "is fixed for a table"),
            (
                self.given == Static::Outer && format.outer == Outer::None,
                "static",
                "needs an outer scale",
            ),
            (target == 0.0, "target", "is 0 for this format"),
            (
                target < 0.0 && self.stat != Statistic::Peak,
                "target",
                "can be negative only for a peak",
            ),
            (
                self.stat == Statistic::Peak && format.power_of_two,
                "stat",
                "a power of two has no sign",
            ),
            (unclamped && format.zeros.bits < 32, "zero_point", "unclamped needs zeros of 32 bits"),
        ];
        match rules.into_iter().find(|rule| rule.0) {
            Some((_, field, problem)) => Err(DescriptionError::new(field, problem)),
            None => Ok(()),
        }
    }
}

impl Static {
    /// Reads the value of a `static` field or attribute.
    pub fn parse(value: &Value) -> Result<Self, DescriptionError> {
        match value.as_bool() {
            Some(true) => Ok(Self::All),
            Some(false) => Ok(Self::None),
            None => word("static", value),
        }
    }
}

fn one_of<T: Copy + PartialEq>(
    field: &str,
    chosen: T,
    allowed: &[T],
    name: fn(T) -> &'static str,
) -> Result<(), DescriptionError> {
    if allowed.contains(&chosen) {
        return Ok(());
    }
    let names: Vec<&str> = allowed.iter().copied().map(name).collect();
    let expected = format!("one of {} for this format", names.join(", "));
    Err(DescriptionError::expected(field, expected, &name(chosen).into()))
}

fn or_none<T>(read: impl FnOnce(&Value) -> Option<T>) -> impl FnOnce(&Value) -> Option<Option<T>> {
    |value| if value == "none" { Some(None) } else { read(value).map(Some) }
}

fn parse_target(value: &Value) -> Option<Target> {
    match value.as_str() {
        Some("largest") => Some(Target::Largest),
        Some("half-range") => Some(Target::HalfRange),
        Some("lowest") => Some(Target::Lowest),
        _ => as_finite(value).filter(|&target| target != 0.0).map(Target::Number),
    }
}
