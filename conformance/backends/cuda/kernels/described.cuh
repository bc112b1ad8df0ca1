// A format that is given as a description: its blocks, its element and its scales.
#pragma once
#include "plane.cuh"

// Each enum is in the order of the host's list.
enum Type : u32 { F32, BF16, F16, E4M3, E8M0, NESTED };
enum Kind : u32 { INTEGER, FLOAT, TABLE };
enum Specials : u32 { IEEE, NAN_AT_TOP, NAN_AT_MINUS_ZERO, ALL_FINITE };
enum Zero : u32 { NO_ZERO, CONSTANT, STORED, BIAS };
enum Outer : u32 { NO_OUTER, MULTIPLIES, DIVIDES };
enum Rounding : u32 { EVEN, AWAY, TIES_TOWARD_ZERO, TRUNCATE, STOCHASTIC };

constexpr u32 NAN_BITS = 0x7FC00000;

DEVICE bool is_nan(float value) { return magnitude_bits(value) > INFINITY_BITS; }

DEVICE float with_sign(float magnitude, float of) {
    return __uint_as_float(magnitude_bits(magnitude) | __float_as_uint(of) & 0x80000000);
}

// Unlike fminf and fmaxf, this keeps a NaN.
DEVICE float clamp(float x, float least, float most) {
    return x < least ? least : x > most ? most : x;
}

// Rounds to an integer. `random` is the fraction of a step that stochastic rounding adds.
DEVICE float to_whole(float x, Rounding rounding, float random) {
    if (rounding == EVEN) return rintf(x);
    float whole = truncf(fabsf(x));
    float rest = fabsf(x) - whole;
    bool goes_up = rounding == AWAY               ? rest >= 0.5f
                   : rounding == TIES_TOWARD_ZERO ? rest > 0.5f
                                                  : rest >= 1.0f - random;
    return with_sign(goes_up ? whole + 1.0f : whole, x);
}

struct Minifloat {
    u32 fraction_bits, bias;
    // The code of the largest finite magnitude.
    u32 largest;
    u32 sign_bit;
    Specials specials;

    static DEVICE Minifloat e4m3() { return {3, 7, 0x7E, 0x80, NAN_AT_TOP}; }

    DEVICE float decode(u32 code) const {
        u32 magnitude = code & (sign_bit - 1);
        u32 exponent = max(magnitude >> fraction_bits, 1u);
        u32 significand = magnitude - ((exponent - 1) << fraction_bits);
        float step = power_of_two(int(exponent - bias - fraction_bits));
        u32 bits = __float_as_uint(float(significand) * step);
        if (magnitude > largest || (specials == NAN_AT_MINUS_ZERO && code == sign_bit)) {
            bits = specials == IEEE && magnitude == largest + 1 ? INFINITY_BITS : NAN_BITS;
        }
        return __uint_as_float(code & sign_bit ? bits | 0x80000000 : bits);
    }

    // It saturates, and counts the value in the steps of its binade.
    DEVICE u32 encode(float x, Rounding rounding, float random) const {
        if (is_nan(x)) return specials == NAN_AT_MINUS_ZERO ? sign_bit : sign_bit - 1;
        float magnitude = fminf(fabsf(x), decode(largest));
        u32 binade = max(magnitude_bits(magnitude) >> 23, 128 - bias);
        float steps = magnitude * power_of_two(int(127 + fraction_bits - binade));
        u32 code = ((binade + bias - 128) << fraction_bits) +
                   __float2uint_rz(to_whole(steps, rounding, random));
        bool has_sign = __float_as_int(x) < 0 && (code != 0 || specials != NAN_AT_MINUS_ZERO);
        return has_sign ? code | sign_bit : code;
    }
};

DEVICE float value_of(u32 bits, Type type) {
    if (type == F32) return __uint_as_float(bits);
    if (type == BF16) return __uint_as_float(bits << 16);
    if (type == F16) return to_float({u16(bits)});
    if (type == E4M3) return Minifloat::e4m3().decode(bits);
    // 2^-127 is subnormal, and the NaN needs a fraction. The same bit serves both.
    return __uint_as_float(bits << 23 | (bits == 0 || bits == 0xFF ? 0x00400000 : 0));
}

// Rounds to F32, BF16 or F16, with ties to even.
DEVICE u32 float_bits(float value, Type type) {
    if (type == F32) return __float_as_uint(value);
    if (type == F16) return to_half(value).bits;
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// The same for any type of scale. An E8M0 scale is a power of two already.
DEVICE u32 scale_bits(float scale, Type type) {
    if (type == E4M3) return Minifloat::e4m3().encode(scale, EVEN, 0.0f);
    if (type == E8M0) return is_nan(scale) ? 0xFF : min(magnitude_bits(scale) >> 23, 254u);
    return float_bits(scale, type);
}

DEVICE float rounded(float value, Type type) {
    if (type == F32) return value;
    u32 bits = float_bits(value, type);
    return type == F16 ? to_float({u16(bits)}) : __uint_as_float(bits << 16);
}

DEVICE float load_float(const u8* __restrict__ values, u64 index, Type type) {
    if (type == F32) return reinterpret_cast<const float*>(values)[index];
    u16 bits = reinterpret_cast<const u16*>(values)[index];
    return type == F16 ? to_float({bits}) : __uint_as_float(u32(bits) << 16);
}

DEVICE void store_float(u8* values, u64 index, float value, Type type) {
    u32 bits = float_bits(value, type);
    if (type == F32) {
        reinterpret_cast<u32*>(values)[index] = bits;
    } else {
        reinterpret_cast<u16*>(values)[index] = u16(bits);
    }
}

// What a block's codes are scaled and shifted by.
struct alignas(8) Affine {
    float scale, zero;
};

// The host's `Format`, field for field.
struct Format {
    u64 rows, columns, block_rows, block_columns, down, across;
    Plane codes, scales, zeros;
    Kind kind;
    Minifloat minifloat;
    float lowest, highest;
    u32 entries;
    float table[16];
    // The table's indices in the stable order of their values.
    u32 ranked[16];
    Type scale;
    Zero zero;
    float constant_zero;
    Outer outer;
    u32 inverse, has_g_idx, padding;

    DEVICE u64 blocks() const { return down * across; }

    DEVICE u64 block_of(u64 row, u64 column, const u32* __restrict__ g_idx) const {
        return row / block_rows * across + (has_g_idx ? g_idx[column] : column / block_columns);
    }

    DEVICE float decode(u32 slot) const {
        if (kind == INTEGER) return float(codes.integer(slot));
        return kind == FLOAT ? minifloat.decode(slot) : table[slot & (entries - 1)];
    }

    // A code's value, but for any bias.
    DEVICE float scaled(u32 slot, Affine by) const {
        float x = decode(slot);
        if (zero == CONSTANT || zero == STORED) x -= by.zero;
        return inverse ? x / by.scale : x * by.scale;
    }

    DEVICE u32 nearest_entry(float x) const {
        u32 rank = 0;
#pragma unroll 1
        while (rank + 1 < entries && x > (table[ranked[rank]] + table[ranked[rank + 1]]) * 0.5f) {
            rank++;
        }
        return ranked[rank];
    }

    // A block's zero point or bias.
    DEVICE float read_zero(const u8* __restrict__ data, u64 r, u64 c) const {
        if (zero != STORED && zero != BIAS) return constant_zero;
        u32 slot = zeros.read(data, r, c);
        return zero == BIAS ? value_of(slot, scale) : float(zeros.integer(slot));
    }
};
static_assert(sizeof(Format) == 2040, "the host asserts the same size");

using Formats = const Format* __restrict__;
using Bytes = const u8* __restrict__;
