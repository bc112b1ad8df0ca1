// Floats of eight bits or fewer. The hardware's own conversions need sm_89 and always saturate,
// so these work on the bits.
#pragma once
#include "common.cuh"

// Both in the order of the host's lists.
enum Format : u32 { E4M3FN, E5M2, E4M3FNUZ, E5M2FNUZ, E2M1 };
enum Ties : u32 { TO_EVEN, AWAY_FROM_ZERO, TOWARD_ZERO };

struct Minifloat {
    Format format;
    u32 mantissa_bits;
    u32 bias;
    // The code of the largest finite magnitude.
    u32 largest;
    u32 sign_bit;

    DEVICE explicit Minifloat(u64 id) : format(Format(u32(id))) {
        bool is_e4m3 = format == E4M3FN || format == E4M3FNUZ;
        mantissa_bits = is_e4m3 ? 3 : format == E2M1 ? 1 : 2;
        bias = (is_e4m3 ? 7 : format == E2M1 ? 1 : 15) + has_one_zero();
        largest = has_one_zero() ? 0x7F : is_e4m3 ? 0x7E : format == E2M1 ? 0x07 : 0x7B;
        sign_bit = format == E2M1 ? 0x08 : 0x80;
    }

    // In these formats the code of -0 is the only NaN.
    DEVICE bool has_one_zero() const { return format == E4M3FNUZ || format == E5M2FNUZ; }

    // The magnitude of a normal code, as if the exponent had no upper limit.
    DEVICE float magnitude_of(u32 code) const {
        return __uint_as_float((code << (23 - mantissa_bits)) + ((127 - bias) << 23));
    }

    // The low byte of the result is the code nearest to |value|, or `most` if that is less or the
    // value is a NaN.
    DEVICE u32 round_magnitude(float value, u32 most, Ties ties) const {
        u32 bits = __float_as_uint(fminf(fabsf(value), magnitude_of(most)));
        // A tie has an even last bit. These move it one place, and move nothing else onto one.
        if (ties == AWAY_FROM_ZERO) bits |= 1;
        if (ties == TOWARD_ZERO) bits = (max(bits, 1u) - 1) | 1;
        // The last place of `base` is one step of the value's binade, so the sum rounds to a count
        // of steps. Its low bits hold the rest of the code already, which is an even number.
        u32 least_normal = 128 - bias;
        u32 binade = max(bits >> 23, least_normal);
        u32 exponent = binade + 23 - mantissa_bits;
        u32 base = (exponent << 23) + ((binade - least_normal) << mantissa_bits);
        return __float_as_uint(__uint_as_float(bits) + __uint_as_float(base));
    }

    // The codes of four values, one in each byte. `magnitude` gives a code without its sign.
    template <typename Magnitude>
    DEVICE u32 encode_four(const float* four, Magnitude magnitude) const {
        u32 codes = low_bytes(magnitude(four[0]), magnitude(four[1]), magnitude(four[2]),
                              magnitude(four[3]));
        auto top_bytes = [=](u32 i) {
            return __byte_perm(__float_as_uint(four[i]), __float_as_uint(four[i + 1]), 0x73);
        };
        u32 signs = __byte_perm(top_bytes(0), top_bytes(2), 0x5410) & 0x80 * EACH_BYTE;
        // The sum's top bit is set in each byte whose code is from 1 to 0x80.
        if (has_one_zero()) signs &= codes + 0x7F * EACH_BYTE;
        return codes | (format == E2M1 ? signs >> 4 : signs);
    }

    DEVICE float decode(u32 code) const {
        u32 magnitude = code & (sign_bit - 1);
        u32 exponent = max(magnitude >> mantissa_bits, 1u);
        u32 significand = magnitude - ((exponent - 1) << mantissa_bits);
        u32 bits = __float_as_uint(float(significand) *
                                   power_of_two(int(exponent - bias - mantissa_bits)));
        if (magnitude > largest || (has_one_zero() && code == sign_bit)) {
            bits = format == E5M2 && magnitude == largest + 1 ? INFINITY_BITS : 0x7FC00000;
        }
        return __uint_as_float(code & sign_bit ? bits | 0x80000000 : bits);
    }
};
