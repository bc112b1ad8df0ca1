// The tiered Mamba-2 state in registers.
//
// A row belongs to 16 lanes, each with 8 neighbouring coordinates. Tiers are multiples of 8, so a
// lane lies within one tier, and its nibbles fill exactly one 32-bit word of each buffer.
#pragma once
#include "common.cuh"

constexpr u32 STATE_WIDTH = 128;
constexpr u32 SLICE = 8;
constexpr u32 ROW_LANES = STATE_WIDTH / SLICE;

using Coordinates = Vector<float, SLICE>;

enum Tier : u32 { INT8, INT4, DEAD };

// Which part of the state a lane holds.
struct Place {
    u64 row;
    Tier tier;
    // The lane's position among those of its tier, and its word in that tier's buffers.
    u32 position;
    u64 word;

    // Lanes of a row that does not exist still take part in shuffles, as dead lanes.
    DEVICE Place(u64 row, bool exists, u32 int8_count) : row(row) {
        u32 lane = threadIdx.x % ROW_LANES;
        u32 int8_lanes = int8_count / SLICE;
        u32 int4_lanes = (96 - 2 * int8_count) / SLICE;
        tier = !exists || lane >= int8_lanes + int4_lanes ? DEAD : lane < int8_lanes ? INT8 : INT4;
        position = tier == INT8 ? lane : lane - int8_lanes;
        word = row * (tier == INT8 ? int8_lanes : int4_lanes) + position;
    }
};

struct Packed {
    u32 *lo, *hi, *q4;
    Half *s8, *s4;
};

DEVICE bool is_valid_scale(Half scale) { return is_finite(scale) && !(to_float(scale) < 0.0f); }

// A tier's scale, and the codes of its values with no division for each.
//
// The reciprocal is kept as a sum of two floats, which is right to about 2^-46. An f16 scale has so
// few bits that a quotient is either exactly a tie, or further below one than half a float's step
// by at least 2^-31 of itself. So the product reaches a tie only if the true quotient does.
struct Quantizer {
    Half scale;
    float limit, high, low;

    // The scale is not finite if the largest magnitude is not.
    DEVICE Quantizer(u32 largest, float limit) : limit(limit) {
        float absmax = __uint_as_float(largest);
        // The format's floor of 1e-8 changes nothing: it rounds to f16 zero, like all below it.
        scale = to_half(absmax / limit);
        float divisor = to_float(scale);
        high = divisor == 0.0f ? 0.0f : 1.0f / divisor;
        low = fmaf(-divisor, high, 1.0f) * high;
    }

    DEVICE int code(float value) const {
        float quotient = fmaf(value, high, value * low);
        // A tie has an even last bit, so this moves it away from zero and nothing else across one.
        float off_tie = __uint_as_float(__float_as_uint(quotient) | 1);
        float sum = fminf(fmaxf(off_tie, -limit), limit) + INTEGER_MAGIC;
        return __float_as_int(sum) - __float_as_int(INTEGER_MAGIC);
    }
};

// A nibble of each of eight codes, the first lowest: their low nibbles, and their high ones.
struct Nibbles {
    u32 low, high;

    DEVICE explicit Nibbles(const int* codes) {
        constexpr u32 LOW = 0x0F * EACH_BYTE;
        u32 even = low_bytes(codes[0], codes[2], codes[4], codes[6]);
        u32 odd = low_bytes(codes[1], codes[3], codes[5], codes[7]);
        low = even & LOW | odd << 4 & ~LOW;
        high = even >> 4 & LOW | odd & ~LOW;
    }
};

// One lane's codes, with the scale of their tier. A dead lane holds zeros.
struct Slice {
    int codes[SLICE];
    Half scale;

    // Refuses a bad `s8` under `first_rule`, and a bad `s4` under the next rule.
    static DEVICE Slice read(Packed packed, Place place, u64* refusal, u32 first_rule) {
        Slice slice = {};
        if (place.tier == DEAD) return slice;
        bool wide = place.tier == INT8;
        u32 high = (wide ? packed.hi : packed.q4)[place.word];
        u32 low = wide ? packed.lo[place.word] : 0;
        slice.scale = (wide ? packed.s8 : packed.s4)[place.row];
        require(is_valid_scale(slice.scale), refusal, first_rule + place.tier, place.row);
#pragma unroll
        for (u32 i = 0; i < SLICE; i++) {
            int nibble = int(high << (28 - 4 * i)) >> 28;
            slice.codes[i] = wide ? nibble * 16 + int(low >> 4 * i & 15) : nibble;
        }
        return slice;
    }

    // The whole warp must call. The scale is not finite if any value of the tier is not.
    static DEVICE Slice quantize(Coordinates values, Place place) {
        u32 largest = largest_magnitude(values);
        u32 largest8 = reduce_max(place.tier == INT8 ? largest : 0, ROW_LANES);
        u32 largest4 = reduce_max(place.tier == INT4 ? largest : 0, ROW_LANES);
        Slice slice = {};
        if (place.tier == DEAD) return slice;
        bool wide = place.tier == INT8;
        Quantizer quantizer(wide ? largest8 : largest4, wide ? 127.0f : 7.0f);
        slice.scale = quantizer.scale;
#pragma unroll
        for (u32 i = 0; i < SLICE; i++) slice.codes[i] = quantizer.code(values.at[i]);
        return slice;
    }

    DEVICE Coordinates decode() const {
        Coordinates values;
        float factor = to_float(scale);
#pragma unroll
        for (u32 i = 0; i < SLICE; i++) values.at[i] = float(codes[i]) * factor;
        return values;
    }

    DEVICE void write(Packed packed, Place place) const {
        if (place.tier == DEAD) return;
        bool wide = place.tier == INT8;
        Nibbles nibbles(codes);
        (wide ? packed.lo : packed.q4)[place.word] = nibbles.low;
        if (wide) packed.hi[place.word] = nibbles.high;
        if (place.position == 0) (wide ? packed.s8 : packed.s4)[place.row] = scale;
    }
};
