// A dialect's steps, for one block and for one value. The letters are those of docs/quant.md.
#pragma once
#include "described.cuh"

// Each enum is in the order of the host's list.
enum class Stat : u32 { AMAX, PEAK, SPAN, SPAN0, GPTQ, GPTQ_SYMMETRIC };
enum class OuterRule : u32 { DIVIDE, RECIPROCAL, MULTIPLIER, RECIPROCAL_MULTIPLIER };
enum class ScaleRule : u32 {
    DIVIDE,
    RECIPROCAL,
    INVERTED_MULTIPLIER,
    MULTIPLIER,
    OVER_PRODUCT,
    OVER_OUTER,
    TIMES_OUTER,
    RECIPROCAL_TIMES_OUTER,
    TIMES_SCALED_OUTER,
    MLX
};
enum class ZeroPoint : u32 { INSIDE, OUTSIDE, UNCLAMPED, MIDDLE };
enum class Exponent : u32 { ANY, UP, DOWN, LOG2F, FLOOR, CEIL, EVEN, EVEN_ONE_BIT };
enum class Apply : u32 {
    DIVIDE,
    OVER_PRODUCT,
    OVER_QUOTIENT,
    RECIPROCAL,
    MULTIPLIER,
    MULTIPLY,
    OUTER_RECIPROCAL,
    TWO_RECIPROCALS
};
enum class MinusZero : u32 { KEPT, LOST_FOR_ZERO, LOST };

struct Range {
    float low, high;
};

// What a block stores, and what its codes are computed with.
struct Choice {
    u32 scale_slot, zero_slot;
    Affine affine;
};

// The host's `Dialect`, field for field. A floor or a `zero_scale` of 0 stands for none.
struct Dialect {
    Type input;
    // What the steps up to the zero point are rounded to, and what scaling a value is.
    Type scale_steps, value_steps;
    Stat stat;
    OuterRule outer;
    ScaleRule scale;
    ZeroPoint zero_point;
    Exponent exponent;
    Apply apply;
    Rounding rounding;
    MinusZero minus_zero;
    float target, amax_floor, scale_floor, zero_scale, zero_multiplier;
    u32 has_zero_multiplier, tests_scale, uses_unrounded, clamps, adds_before, random_bits;

    DEVICE float outer_for(float largest) const {
        float full = 448.0f * fabsf(target);
        if (outer == OuterRule::DIVIDE) return narrow(largest / full);
        if (outer == OuterRule::RECIPROCAL) return narrow(largest * narrow(1.0f / full));
        if (outer == OuterRule::MULTIPLIER) return narrow(full / largest);
        return narrow(narrow(1.0f / largest) * full);
    }

    DEVICE Choice choose(const Format& format, Range range, float g) const {
        float a = floored(statistic(range), amax_floor);
        float bare = formula(a, g);
        float s = floored(bare, scale_floor);
        float z = format.zero == BIAS ? range.low : format.constant_zero;
        if (scale == ScaleRule::MLX) refit(range, s, z);
        if (format.zero == STORED) z = zero_for(format, range.low, s);
        if (exponent != Exponent::ANY) s = to_power(format, a, s);

        u32 scale_slot = scale_bits(s, format.scale);
        float stored = value_of(scale_slot, format.scale);
        if (!uses_unrounded) s = stored;
        bool is_zero = a == 0.0f || (tests_scale && (bare == 0.0f || stored == 0.0f));
        if (is_zero && zero_scale != 0.0f) {
            scale_slot = scale_bits(zero_scale, format.scale);
            s = value_of(scale_slot, format.scale);
        }
        u32 zero_slot = format.zeros.slot(__float2int_rz(z));
        if (format.zero == BIAS) {
            zero_slot = float_bits(z, format.scale);
            if (!uses_unrounded) z = rounded(z, format.scale);
        }
        return {scale_slot, zero_slot, {factor(a, s, g), z}};
    }

    // What follows `x*` or `x/`.
    DEVICE float factor(float a, float s, float g) const {
        if (has_zero_multiplier && s == 0.0f) return zero_multiplier;
        if (apply == Apply::RECIPROCAL) return rounded(1.0f / s, value_steps);
        if (apply == Apply::MULTIPLIER) return rounded(target / a, value_steps);
        if (apply == Apply::OVER_PRODUCT) return s * g;
        if (apply == Apply::OUTER_RECIPROCAL) return 1.0f / g / s;
        if (apply == Apply::OVER_QUOTIENT) return s / g;
        if (apply == Apply::TWO_RECIPROCALS) return 1.0f / (s * (1.0f / g));
        return s;
    }

    // A value's slot.
    DEVICE u32 encode(const Format& format, float x, Affine by, u32 random) const {
        bool has_zero_point = format.zero == CONSTANT || format.zero == STORED;
        if (format.zero == BIAS) x = rounded(x - by.zero, value_steps);
        x = rounded(apply <= Apply::OVER_QUOTIENT ? x / by.scale : x * by.scale, value_steps);
        if (clamps) x = clamp(x, -fabsf(target), fabsf(target));
        if (has_zero_point && adds_before) x = rounded(x + by.zero, value_steps);
        if (format.kind == TABLE) return format.nearest_entry(x);

        random &= (1u << random_bits) - 1;
        float fraction = float(random) * power_of_two(-int(random_bits));
        if (format.kind == INTEGER) {
            float whole = to_whole(x, rounding, fraction);
            if (has_zero_point && !adds_before) whole += by.zero;
            return format.codes.slot(__float2int_rz(clamp(whole, format.lowest, format.highest)));
        }
        u32 code = format.minifloat.encode(x, rounding, fraction);
        bool loses_sign = minus_zero == MinusZero::LOST_FOR_ZERO
                              ? x == 0.0f
                              : minus_zero == MinusZero::LOST && !is_nan(x);
        return loses_sign && code == format.minifloat.sign_bit ? 0 : code;
    }

   private:
    DEVICE float narrow(float result) const { return rounded(result, scale_steps); }

    DEVICE float floored(float x, float floor) const {
        return fabsf(x) < narrow(floor) ? with_sign(narrow(floor), x) : x;
    }

    DEVICE float nearest(float x) const {
        return to_whole(x, rounding <= TIES_TOWARD_ZERO ? rounding : EVEN, 0.0f);
    }

    // It widens `range` to what the statistic stands for.
    DEVICE float statistic(Range& range) const {
        float amax = __uint_as_float(max(magnitude_bits(range.low), magnitude_bits(range.high)));
        if (stat == Stat::AMAX) return amax;
        if (stat == Stat::PEAK) return fabsf(range.low) < amax ? range.high : range.low;
        if (stat != Stat::SPAN) range = {fminf(range.low, 0.0f), fmaxf(range.high, 0.0f)};
        if (stat == Stat::GPTQ_SYMMETRIC) range = {range.low < 0.0f ? -amax : 0.0f, amax};
        if (stat >= Stat::GPTQ && amax == 0.0f) range = {-1.0f, 1.0f};
        return narrow(range.high - range.low);
    }

    DEVICE float formula(float a, float g) const {
        if (scale == ScaleRule::RECIPROCAL) return narrow(a * narrow(1.0f / target));
        if (scale == ScaleRule::INVERTED_MULTIPLIER) return narrow(1.0f / narrow(target / a));
        if (scale == ScaleRule::MULTIPLIER) {
            float most = __uint_as_float(INFINITY_BITS - 1);
            return clamp(narrow(target / a), -most, most);
        }
        if (scale == ScaleRule::OVER_PRODUCT) return a / (target * g);
        if (scale == ScaleRule::RECIPROCAL_TIMES_OUTER) return g * (a * (1.0f / target));
        if (scale == ScaleRule::TIMES_SCALED_OUTER) return a * (g * (1.0f / target));
        float s = narrow(a / target);
        return scale == ScaleRule::OVER_OUTER ? s / g : scale == ScaleRule::TIMES_OUTER ? g * s : s;
    }

    // MLX's scale and bias.
    DEVICE void refit(Range range, float& s, float& bias) const {
        bool from_low = fabsf(range.low) > fabsf(range.high);
        float edge = from_low ? range.low : range.high;
        if (!from_low) s = -s;
        float steps = nearest(narrow(edge / s));
        if (steps != 0.0f) s = narrow(edge / steps);
        bias = steps != 0.0f ? edge : 0.0f;
    }

    DEVICE float zero_for(const Format& format, float low, float s) const {
        if (zero_point == ZeroPoint::MIDDLE) return (format.lowest + format.highest + 1.0f) * 0.5f;
        float ratio = narrow(low / s);
        if (is_nan(ratio)) return 0.0f;
        float z = zero_point == ZeroPoint::OUTSIDE ? format.lowest - nearest(ratio)
                                                   : nearest(narrow(format.lowest - ratio));
        if (zero_point == ZeroPoint::UNCLAMPED) return float(__float2int_rz(z));
        return clamp(z, format.lowest, format.highest);
    }

    DEVICE float to_power(const Format& format, float a, float s) const {
        bool rounds_s = exponent <= Exponent::LOG2F;
        float x = rounds_s ? s : a;
        if (x == 0.0f || !is_finite(x)) return x;
        // Every f32 is a normal f64.
        u64 bits = __double_as_longlong(double(x));
        int power = int(bits >> 52) - 1023;
        float fraction = float(u32(bits >> 29) & 0x7FFFFF) * power_of_two(-23);
        power += goes_up(format, power, fraction);
        if (!rounds_s) power -= int(magnitude_bits(format.highest) >> 23) - 127;
        // Two factors reach the subnormals, 0 and infinity.
        power = max(-252, min(power, 254));
        return power_of_two(power >> 1) * power_of_two(power - (power >> 1));
    }

    // Whether (1 + fraction) * 2^power goes to the next power.
    DEVICE bool goes_up(const Format& format, int power, float fraction) const {
        if (exponent == Exponent::UP || exponent == Exponent::CEIL) return fraction > 0.0f;
        if (exponent == Exponent::EVEN_ONE_BIT) return fraction >= 0.75f;
        if (exponent == Exponent::EVEN) {
            return fraction >= 1.0f - power_of_two(-1 - int(format.minifloat.fraction_bits));
        }
        if (exponent != Exponent::LOG2F) return false;
        // The logarithm rounds to `power` only for the 44 least fractions. There log2(1 + f) is
        // f / ln 2 to a few parts in a million, and none of them is that near a boundary.
        float whole = float(power);
        float next = __int_as_float(__float_as_int(whole) + (power < 0 ? -1 : 1));
        return fraction * 1.442695f > (next - whole) * 0.5f;
    }
};
static_assert(sizeof(Dialect) == 88, "the host asserts the same size");
