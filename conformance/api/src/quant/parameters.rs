//! The choices that make up a dialect. `x` is a value, `a` its block's statistic, `D` the target,
//! `s` the scale, `g` the outer scale, and `A` the tensor's largest magnitude.

use super::fields::words;

words! {
    /// What is measured of a block.
    Statistic {
        /// The largest magnitude.
        Amax = "amax",
        /// The value of the largest magnitude, with its sign. The minimum wins a tie.
        Peak = "peak",
        /// The maximum less the minimum.
        Span = "span",
        /// The same, once the range is widened to hold 0.
        Span0 = "span0",
        /// As `span0`, but a block of zeros has the range −1 to 1.
        Gptq = "gptq",
        /// As `gptq`, but a block with a negative value has the range −amax to amax.
        GptqSymmetric = "gptq-symmetric",
    }
}

words! {
    /// How the statistic becomes a scale.
    ScaleFormula {
        Divide = "a/D",
        Reciprocal = "a*(1/D)",
        InvertedMultiplier = "1/(D/a)",
        /// For a format whose readers divide.
        Multiplier = "D/a",
        OverProduct = "a/(D*g)",
        OverOuter = "(a/D)/g",
        TimesOuter = "g*(a/D)",
        ReciprocalTimesOuter = "g*(a*(1/D))",
        TimesScaledOuter = "a*(g*(1/D))",
        /// `a/D`, then refitted so that 0 and the block's larger edge both have exact codes.
        Mlx = "mlx",
    }
}

words! {
    /// How the outer scale is found. `M` is 448·`D`.
    OuterFormula {
        Divide = "A/M",
        Reciprocal = "A*(1/M)",
        Multiplier = "M/A",
        ReciprocalMultiplier = "(1/A)*M",
    }
}

words! {
    /// How a scale becomes a power of two. `emax` is the exponent of the largest element.
    Exponent {
        /// The scale is rounded up, exactly.
        Up = "up",
        /// The scale is rounded down, exactly.
        Down = "down",
        /// The scale's log₂ is rounded to F32, and then up.
        Log2f = "log2f",
        /// ⌊log₂ a⌋ − emax, as in the MX specification.
        Floor = "floor",
        /// ⌈log₂ a⌉ − emax.
        Ceil = "ceil",
        /// As `floor`, after rounding `a` to the element's precision with ties away.
        Even = "even",
        /// As `floor`, after rounding `a` to one fraction bit with ties away.
        EvenOneBit = "even1",
    }
}

words! {
    /// What must be zero for `zero_scale` to replace a scale.
    ZeroTest {
        /// The statistic, or the scale before or after it is rounded.
        Scale = "scale",
        /// The statistic alone, so a scale that underflows stays 0.
        Statistic = "statistic",
    }
}

words! {
    /// Which scale the codes are computed with.
    ScaleUsed {
        /// The one that a reader will see.
        Stored = "stored",
        /// The one before it was rounded to the scale's type.
        Unrounded = "unrounded",
    }
}

words! {
    /// How a value is scaled.
    Apply {
        Divide = "x/s",
        Reciprocal = "x*(1/s)",
        Multiplier = "x*(D/a)",
        /// For a format whose readers divide.
        Multiply = "x*s",
        OverProduct = "x/(s*g)",
        OuterReciprocal = "x*((1/g)/s)",
        OverQuotient = "x/(s/g)",
        TwoReciprocals = "x*(1/(s*(1/g)))",
    }
}

words! {
    /// The stages whose every result is rounded to the dtype of the input.
    Narrow {
        None = "none",
        /// The statistic, the floors, the scale, the zero point and the outer scale.
        Scale = "scale",
        /// Those, and the scaling of each value.
        Both = "both",
    }
}

words! {
    /// How a scaled value becomes a code.
    Rounding {
        /// To the nearest, with ties to even.
        Even = "even",
        /// To the nearest, with ties away from zero.
        Away = "away",
        /// To the nearest, with ties toward zero.
        TiesTowardZero = "ties-toward-zero",
        /// Toward zero.
        Truncate = "truncate",
        /// `random` / 2^`random_bits` of a step is added to the magnitude, which is then truncated.
        Stochastic = "stochastic",
    }
}

words! {
    /// The range that a scaled value is held to.
    Clamp {
        /// The element's own.
        Element = "element",
        /// Also −`D` to `D`, before rounding.
        Target = "target",
    }
}

words! {
    /// How a stored zero point is found.
    ZeroPoint {
        /// round(lowest code − minimum / s), clamped.
        Inside = "inside",
        /// lowest code − round(minimum / s), clamped.
        Outside = "outside",
        /// As `inside`, but not clamped.
        Unclamped = "unclamped",
        /// lowest code + 2^(bits − 1).
        Middle = "middle",
    }
}

words! {
    /// When the zero point is added.
    ZeroAdd {
        /// After rounding.
        After = "after",
        /// Before rounding.
        Before = "before",
    }
}

words! {
    /// When a float code is −0.
    MinusZero {
        /// Whenever a negative value rounds to zero.
        Kept = "kept",
        /// The same, unless the scaled value was −0 already.
        LostForZero = "lost-for-zero",
        /// Never.
        Lost = "lost",
    }
}

words! {
    /// What the caller gives, so that the quantiser does not compute it.
    Static {
        /// Also spelt `false`.
        None = "none",
        /// The outer scale.
        Outer = "outer",
        /// The scales, and any zeros and outer scale. Also spelt `true`.
        All = "all",
    }
}
