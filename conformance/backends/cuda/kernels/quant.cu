// The ops that take a description of a format, which each kernel reads from device memory.
// A pointer is null if the format has no such tensor.
#include "dialect.cuh"

using Dialects = const Dialect* __restrict__;
using Planes = const Plane* __restrict__;

// ---- Reading ----

constexpr u32 NESTED_BLOCK = 256;

// A thread for each block.
KERNEL quant_read_blocks(Formats format, Bytes scales, Bytes zeros, const float* outer,
                         const float* nested_scales, const float* nested_table,
                         const float* nested_offset, Affine* affines) {
    u64 block = thread_index();
    if (block >= format->blocks()) return;
    u64 r = block / format->across;
    u64 c = block - r * format->across;
    u32 slot = format->scales.read(scales, r, c);
    float scale = format->scale == NESTED
                      ? nested_table[slot] * nested_scales[block / NESTED_BLOCK] + *nested_offset
                      : value_of(slot, format->scale);
    if (format->outer == MULTIPLIES) scale *= *outer;
    if (format->outer == DIVIDES) scale /= *outer;
    affines[block] = {scale, format->read_zero(zeros, r, c)};
}

// A thread for each value.
KERNEL quant_dequantize(Formats format, Bytes codes, const Affine* __restrict__ affines,
                        const u32* __restrict__ g_idx, u8* values, u64 type) {
    u64 index = thread_index();
    if (index >= format->rows * format->columns) return;
    u64 row = index / format->columns;
    u64 column = index - row * format->columns;
    Affine by = affines[format->block_of(row, column, g_idx)];
    float x = format->scaled(format->codes.read(codes, row, column), by);
    if (format->zero == BIAS) x = rounded(rounded(x, format->scale) + by.zero, format->scale);
    store_float(values, index, x, Type(u32(type)));
}

// A thread for each word of `to`. Integers move by `shift`. Anything else keeps the bits of `kept`.
KERNEL quant_repack(Planes from, Bytes source, Planes to, u8* target, u64 are_integers, u64 shift,
                    u64 kept) {
    to->write(target, [=](u64 row, u64 column) {
        u32 slot = from->read(source, row, column);
        if (!are_integers) return slot & u32(kept);
        return to->slot(int(u32(from->integer(slot)) + u32(shift)));
    });
}

KERNEL quant_copy(Bytes source, u8* target, u64 count) {
    map(source, target, count, [](u8 byte, u64) { return byte; });
}

// ---- Writing ----

// Keys order as floats do, so blocks of any shape can keep their extremes with an atomic minimum.
// The host starts each at all ones, which no value of a judged block has.
constexpr u32 NO_KEY = 0xFFFFFFFF;

DEVICE u32 key_of(u32 bits) { return int(bits) < 0 ? ~bits : bits | 0x80000000; }

DEVICE float from_key(u32 key) {
    return key == NO_KEY ? 0.0f : __uint_as_float(int(key) < 0 ? key & 0x7FFFFFFF : ~key);
}

DEVICE u32 reduce_min(u32 value, u32 lanes) {
    return reduce(value, lanes, [](u32 left, u32 right) { return min(left, right); });
}

// The keys of the least value, and of the least negated value.
struct Keys {
    u64 low, negated_high;

    DEVICE Range range() const { return {from_key(u32(low)), 0.0f - from_key(u32(negated_high))}; }
};

// A team of `lanes` lanes for each piece: up to `piece` neighbours in one row of one block. With
// `g_idx` a piece is one value. A row has `spans` blocks or values, of `pieces` pieces each.
KERNEL quant_extremes(Formats format, Bytes values, u64 type, const u32* __restrict__ g_idx,
                      Keys* keys, u64 spans, u64 pieces, u64 piece, u64 lanes) {
    u64 team = thread_index() / lanes;
    u32 lane = threadIdx.x & u32(lanes - 1);
    u64 row = team / pieces / spans;
    u64 span = team / pieces - row * spans;
    u64 span_columns = format->has_g_idx ? 1 : format->block_columns;
    u64 first = span * span_columns + (team - team / pieces * pieces) * piece;
    u64 end = min(min(first + piece, (span + 1) * span_columns), format->columns);
    if (row >= format->rows) end = 0;

    u32 low = NO_KEY, negated_high = NO_KEY;
#pragma unroll 1
    for (u64 column = first + lane; column < end; column += lanes) {
        float value = load_float(values, row * format->columns + column, Type(u32(type)));
        low = min(low, key_of(__float_as_uint(value)));
        negated_high = min(negated_high, key_of(__float_as_uint(value) ^ 0x80000000));
    }
    low = reduce_min(low, u32(lanes));
    negated_high = reduce_min(negated_high, u32(lanes));
    if (lane == 0 && first < end) {
        Keys* own = keys + format->block_of(row, first, g_idx);
        atomicMin(&own->low, u64(low));
        atomicMin(&own->negated_high, u64(negated_high));
    }
}

// A thread for each block. `whole` becomes the extremes of the tensor.
KERNEL quant_merge(const Keys* __restrict__ keys, u64 blocks, Keys* whole) {
    bool exists = thread_index() < blocks;
    u32 low = reduce_min(exists ? u32(keys[thread_index()].low) : NO_KEY, WARP);
    u32 negated_high = reduce_min(exists ? u32(keys[thread_index()].negated_high) : NO_KEY, WARP);
    if (threadIdx.x % WARP == 0) {
        atomicMin(&whole->low, u64(low));
        atomicMin(&whole->negated_high, u64(negated_high));
    }
}

KERNEL quant_outer(Dialects dialect, const Keys* __restrict__ whole, float* outer) {
    if (thread_index() != 0) return;
    Range range = whole->range();
    *outer = dialect->outer_for(fmaxf(fabsf(range.low), fabsf(range.high)));
}

// A thread for each block. It leaves the slots of the scales and zeros for `quant_pack`.
KERNEL quant_choose(Formats format, Dialects dialect, const Keys* __restrict__ keys,
                    const float* outer, u32* scale_slots, u32* zero_slots, Affine* affines) {
    u64 block = thread_index();
    if (block >= format->blocks()) return;
    float g = format->outer == NO_OUTER ? 1.0f : *outer;
    Choice choice = dialect->choose(*format, keys[block].range(), g);
    scale_slots[block] = choice.scale_slot;
    zero_slots[block] = choice.zero_slot;
    affines[block] = choice.affine;
}

// Takes the place of `quant_choose` when the scales are given.
KERNEL quant_adopt(Formats format, Dialects dialect, Bytes scales, Bytes zeros, const float* outer,
                   Affine* affines) {
    u64 block = thread_index();
    if (block >= format->blocks()) return;
    u64 r = block / format->across;
    u64 c = block - r * format->across;
    float s = value_of(format->scales.read(scales, r, c), format->scale);
    float g = format->outer == NO_OUTER ? 1.0f : *outer;
    affines[block] = {dialect->factor(s, s, g), format->read_zero(zeros, r, c)};
}

// A thread for each word.
KERNEL quant_pack(Planes plane, const u32* __restrict__ slots, u8* target) {
    plane->write(target, [=](u64 row, u64 column) { return slots[row * plane->columns + column]; });
}

// A thread for each word of the codes.
KERNEL quant_codes(Formats format, Dialects dialect, Bytes values,
                   const Affine* __restrict__ affines, const u32* __restrict__ g_idx,
                   const u16* __restrict__ random, u8* codes) {
    format->codes.write(codes, [=](u64 row, u64 column) {
        u64 index = row * format->columns + column;
        float x = load_float(values, index, dialect->input);
        Affine by = affines[format->block_of(row, column, g_idx)];
        return dialect->encode(*format, x, by, dialect->rounding == STOCHASTIC ? random[index] : 0);
    });
}
