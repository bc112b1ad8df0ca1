// Decoders of GGUF blocks that lie in global memory. Each gives four neighbouring values, whose
// codes lie in the four bytes of one word.
#pragma once
#include "common.cuh"

// A place in a block of this many values and bytes. A run is 32 values.
template <u32 BLOCK_VALUES, u32 BYTES>
struct Place {
    static constexpr u32 VALUES = BLOCK_VALUES;
    const u8* bytes;
    u32 run, column;

    // `index` counts values from the start of `all`, and is a multiple of four.
    DEVICE Place(const u8* all, u64 index)
        : bytes(all + index / VALUES * BYTES), run(u32(index) % VALUES / 32), column(index % 32) {}

    DEVICE u32 pair(u32 at) const { return *reinterpret_cast<const u16*>(bytes + at); }
    DEVICE float half(u32 at) const { return to_float({u16(pair(at))}); }

    // Some types' blocks are aligned to two bytes only.
    DEVICE u32 word(u32 at) const {
        if (BYTES % 4 == 0) return *reinterpret_cast<const u32*>(bytes + at);
        return pair(at) | pair(at + 2) << 16;
    }

    // Field `index`, of WIDTH bits, in each byte of a word.
    template <u32 WIDTH>
    DEVICE u32 fields(u32 at, u32 index) const {
        return word(at) >> WIDTH * index & ((1 << WIDTH) - 1) * EACH_BYTE;
    }
};

using Q8_0 = Place<32, 34>;
using Q4_0 = Place<32, 18>;
using Q4K = Place<256, 144>;
using Q5K = Place<256, 176>;
using Q6K = Place<256, 210>;
using Iq4Xs = Place<256, 136>;

// `value_of` each byte of `codes`.
template <typename ValueOf>
DEVICE Vector<float> each_byte(u32 codes, ValueOf value_of) {
    Vector<float> four;
#pragma unroll
    for (u32 i = 0; i < VECTOR; i++) four.at[i] = value_of(codes >> 8 * i & 0xFF);
    return four;
}

DEVICE Vector<float> decode(Q8_0 place) {
    float step = place.half(0);
    u32 codes = place.word(2 + place.column);
    return each_byte(codes, [=](u32 code) { return step * float(i8(code)); });
}

DEVICE Vector<float> decode(Q4_0 place) {
    float step = place.half(0);
    u32 codes = place.fields<4>(2 + place.column % 16, place.column / 16);
    return each_byte(codes, [=](u32 code) { return step * float(int(code) - 8); });
}

// Q4_K and Q5_K. Runs 0 to 3 keep their sub-scale and sub-minimum in the low 6 bits of a byte each.
// Runs 4 to 7 take the spare 2 bits of those bytes, above the nibbles of a third.
template <u32 BYTES>
DEVICE Vector<float> less_minimum(Place<256, BYTES> place, u32 codes) {
    const u8* packed = place.bytes + 4 + place.run % 4;
    u32 first = packed[0], second = packed[4], third = packed[8];
    u32 sub_scale = place.run < 4 ? first & 63 : first >> 6 << 4 | third & 15;
    u32 sub_minimum = place.run < 4 ? second & 63 : second >> 6 << 4 | third >> 4;
    float step = place.half(0) * float(sub_scale);
    float minimum = place.half(2) * float(sub_minimum);
    return each_byte(codes, [=](u32 code) { return step * float(code) - minimum; });
}

DEVICE Vector<float> decode(Q4K place) {
    u32 codes = place.fields<4>(16 + place.run / 2 * 32 + place.column, place.run % 2);
    return less_minimum(place, codes);
}

DEVICE Vector<float> decode(Q5K place) {
    u32 low = place.fields<4>(48 + place.run / 2 * 32 + place.column, place.run % 2);
    u32 high = place.fields<1>(16 + place.column, place.run);
    return less_minimum(place, low | high << 4);
}

DEVICE Vector<float> decode(Q6K place) {
    u32 half = place.run / 4, quarter = place.run % 4;
    u32 low = place.fields<4>(half * 64 + quarter % 2 * 32 + place.column, quarter / 2);
    u32 high = place.fields<2>(128 + half * 32 + place.column, quarter);
    int sub_scale = i8(place.bytes[192 + 2 * place.run + place.column / 16]);
    float step = place.half(208) * float(sub_scale);
    return each_byte(low | high << 4, [=](u32 code) { return step * float(int(code) - 32); });
}

// The 16 levels from -127 to 113 are the bytes of two constants, so a look-up touches no memory.
DEVICE int iq4_level(u32 code) {
    u64 eight = code < 8 ? 0xF6EADDCFBFAD9881 : 0x7159453526190D01;
    return i8(eight >> code % 8 * 8);
}

DEVICE Vector<float> decode(Iq4Xs place) {
    u32 biased = place.word(4) >> 4 * place.run & 15 | (place.pair(2) >> 2 * place.run & 3) << 4;
    float step = place.half(0) * float(int(biased) - 32);
    u32 codes = place.fields<4>(8 + 16 * place.run + place.column % 16, place.column / 16);
    return each_byte(codes, [=](u32 code) { return step * float(iq4_level(code)); });
}
