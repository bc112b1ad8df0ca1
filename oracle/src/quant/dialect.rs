//! How a writer picks a format's numbers. `A` is the tensor's largest magnitude.

/// What is measured of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Statistic {
    /// The largest magnitude.
    Amax,
    /// The value of the largest magnitude. The minimum wins a tie.
    Peak,
    /// The maximum less the minimum.
    Span,
    /// The same, once the range is widened to hold 0.
    Span0,
    /// As `Span0`, but a block of zeros has the range −1 to 1.
    Gptq,
    /// As `Gptq`, but a block with a negative value has the range −amax to amax.
    GptqSymmetric,
}

/// How the outer scale is found. `M` is 448·`D`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OuterFormula {
    /// `A/M`.
    Divide,
    /// `A·(1/M)`.
    Reciprocal,
    /// `M/A`.
    Multiplier,
    /// `(1/A)·M`.
    ReciprocalMultiplier,
}

/// How the statistic becomes a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScaleFormula {
    /// `a/D`.
    Divide,
    /// `a·(1/D)`.
    Reciprocal,
    /// `1/(D/a)`.
    InvertedMultiplier,
    /// `D/a`, capped at the largest f32.
    Multiplier,
    /// `a/(D·g)`.
    OverProduct,
    /// `(a/D)/g`.
    OverOuter,
    /// `g·(a/D)`.
    TimesOuter,
    /// `g·(a·(1/D))`.
    ReciprocalTimesOuter,
    /// `a·(g·(1/D))`.
    TimesScaledOuter,
    /// `a/D`, then refitted as MLX does.
    Mlx,
}

/// How a scale becomes a power of two. `emax` is the exponent of the largest element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exponent {
    /// The scale is rounded up.
    Up,
    /// The scale is rounded down.
    Down,
    /// The scale's log₂ is rounded to f32, and then up.
    Log2f,
    /// ⌊log₂ a⌋ − emax (OCP MX 1.0, section 6.3).
    Floor,
    /// ⌈log₂ a⌉ − emax.
    Ceil,
    /// As `Floor`, after rounding `a` to the element's precision with ties away.
    Even,
    /// As `Floor`, after rounding `a` to one fraction bit with ties away.
    EvenOneBit,
}

/// How a stored zero point is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZeroPoint {
    /// round(lowest code − minimum/s), clamped.
    Inside,
    /// lowest code − round(minimum/s), clamped.
    Outside,
    /// As `Inside`, but not clamped.
    Unclamped,
    /// The first code of the upper half.
    Middle,
}

/// How a value is scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Apply {
    /// `x/s`.
    Divide,
    /// `x·(1/s)`.
    Reciprocal,
    /// `x·(D/a)`.
    Multiplier,
    /// `x·s`.
    Multiply,
    /// `x/(s·g)`.
    OverProduct,
    /// `x·((1/g)/s)`.
    OuterReciprocal,
    /// `x/(s/g)`.
    OverQuotient,
    /// `x·(1/(s·(1/g)))`.
    TwoReciprocals,
}

/// Which of its two neighbours a scaled value goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// The nearer, with ties to even.
    Even,
    /// The nearer, with ties away from zero.
    Away,
    /// The nearer, with ties toward zero.
    TiesTowardZero,
    /// The one toward zero.
    Truncate,
    /// That, after a random fraction of a step is added to the magnitude.
    Stochastic,
}

/// When a float code is −0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MinusZero {
    /// Whenever a negative value rounds to zero.
    Kept,
    /// The same, unless the scaled value was −0 already.
    LostForZero,
    /// Never.
    Lost,
}

/// A writer's choices, in the order of the steps that use them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dialect {
    /// How the outer scale is found.
    pub outer: OuterFormula,
    /// What is measured of a block.
    pub stat: Statistic,
    /// `D`.
    pub target: f32,
    /// The statistic's least magnitude, which may be 0.
    pub amax_floor: f32,
    /// How the statistic becomes a scale.
    pub scale: ScaleFormula,
    /// The scale's least magnitude, which may be 0.
    pub scale_floor: f32,
    /// How a stored zero point is found.
    pub zero_point: ZeroPoint,
    /// How the scale becomes a power of two, if it does.
    pub exponent: Option<Exponent>,
    /// The scale of a block whose statistic is 0.
    pub zero_scale: Option<f32>,
    /// Whether a scale that underflows to 0 is replaced by `zero_scale` too.
    pub replaces_underflow: bool,
    /// Whether all of the above is computed in the input's precision.
    pub narrow_scales: bool,
    /// Whether codes come from the scale and bias as they were before they were stored.
    pub uses_unrounded: bool,
    /// How a value is scaled.
    pub apply: Apply,
    /// What `apply` multiplies or divides by when the scale is 0.
    pub zero_multiplier: Option<f32>,
    /// Whether values are scaled and shifted in the input's precision.
    pub narrow_values: bool,
    /// Whether a scaled value is held to ±`D`.
    pub clamps_to_target: bool,
    /// Whether the zero point is added before rounding.
    pub adds_zero_first: bool,
    /// How a scaled value becomes a code.
    pub rounding: Rounding,
    /// The low bits of each random input that count, from 1 to 16.
    pub random_bits: u32,
    /// When a float code is −0.
    pub minus_zero: MinusZero,
}

impl Dialect {
    /// The textbook choices: `s = amax/target`, and `x/s` rounded with ties to even, with no guard.
    pub fn plain(target: f32) -> Self {
        Self {
            outer: OuterFormula::Divide,
            stat: Statistic::Amax,
            target,
            amax_floor: 0.0,
            scale: ScaleFormula::Divide,
            scale_floor: 0.0,
            zero_point: ZeroPoint::Inside,
            exponent: None,
            zero_scale: None,
            replaces_underflow: true,
            narrow_scales: false,
            uses_unrounded: false,
            apply: Apply::Divide,
            zero_multiplier: None,
            narrow_values: false,
            clamps_to_target: false,
            adds_zero_first: false,
            rounding: Rounding::Even,
            random_bits: 16,
            minus_zero: MinusZero::Kept,
        }
    }
}
