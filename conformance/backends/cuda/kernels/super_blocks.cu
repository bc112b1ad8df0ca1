// GGUF's Q4_K, Q5_K, Q6_K and IQ4_XS: 256 values to a block. A thread decodes four neighbours,
// whose codes lie in the four bytes of one word.
#include "common.cuh"

constexpr u32 BLOCK_LANES = 256 / VECTOR;
constexpr u32 EACH_BYTE = 0x01010101;

// A thread's block, and its place in it. A run is 32 values.
template <u32 BYTES>
struct Place {
    const u8* bytes;
    u32 run = threadIdx.x % BLOCK_LANES * VECTOR / 32;
    u32 column = threadIdx.x * VECTOR % 32;

    DEVICE Place(const u8* all) : bytes(all + thread_index() / BLOCK_LANES * BYTES) {}

    DEVICE u32 pair(u32 at) const { return *reinterpret_cast<const u16*>(bytes + at); }
    DEVICE float half(u32 at) const { return to_float({u16(pair(at))}); }

    // Q6_K's blocks are aligned to two bytes only.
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

// Stores `value_of` each byte of `codes`.
template <typename ValueOf>
DEVICE void store_four(float* values, u32 codes, ValueOf value_of) {
    Vector<float> four;
#pragma unroll
    for (u32 i = 0; i < VECTOR; i++) four.at[i] = value_of(codes >> 8 * i & 0xFF);
    store(values + thread_index() * VECTOR, four);
}

DEVICE bool is_past(u64 blocks) { return thread_index() / BLOCK_LANES >= blocks; }

// Q4_K and Q5_K. Runs 0 to 3 keep their sub-scale and sub-minimum in the low 6 bits of a byte each.
// Runs 4 to 7 take the spare 2 bits of those bytes, above the nibbles of a third.
template <u32 BYTES>
DEVICE void store_less_minimum(const Place<BYTES>& place, float* values, u32 codes) {
    const u8* packed = place.bytes + 4 + place.run % 4;
    u32 first = packed[0], second = packed[4], third = packed[8];
    u32 sub_scale = place.run < 4 ? first & 63 : first >> 6 << 4 | third & 15;
    u32 sub_minimum = place.run < 4 ? second & 63 : second >> 6 << 4 | third >> 4;
    float step = place.half(0) * float(sub_scale);
    float minimum = place.half(2) * float(sub_minimum);
    store_four(values, codes, [=](u32 code) { return step * float(code) - minimum; });
}

KERNEL q4_k_dequantize(const u8* __restrict__ bytes, float* values, u64 blocks) {
    if (is_past(blocks)) return;
    Place<144> place(bytes);
    u32 codes = place.fields<4>(16 + place.run / 2 * 32 + place.column, place.run % 2);
    store_less_minimum(place, values, codes);
}

KERNEL q5_k_dequantize(const u8* __restrict__ bytes, float* values, u64 blocks) {
    if (is_past(blocks)) return;
    Place<176> place(bytes);
    u32 low = place.fields<4>(48 + place.run / 2 * 32 + place.column, place.run % 2);
    u32 high = place.fields<1>(16 + place.column, place.run);
    store_less_minimum(place, values, low | high << 4);
}

KERNEL q6_k_dequantize(const u8* __restrict__ bytes, float* values, u64 blocks) {
    if (is_past(blocks)) return;
    Place<210> place(bytes);
    u32 half = place.run / 4, quarter = place.run % 4;
    u32 low = place.fields<4>(half * 64 + quarter % 2 * 32 + place.column, quarter / 2);
    u32 high = place.fields<2>(128 + half * 32 + place.column, quarter);
    int sub_scale = i8(place.bytes[192 + 2 * place.run + place.column / 16]);
    float step = place.half(208) * float(sub_scale);
    store_four(values, low | high << 4, [=](u32 code) { return step * float(int(code) - 32); });
}

// The 16 levels from -127 to 113 are the bytes of two constants, so a look-up touches no memory.
DEVICE int iq4_level(u32 code) {
    u64 eight = code < 8 ? 0xF6EADDCFBFAD9881 : 0x7159453526190D01;
    return i8(eight >> code % 8 * 8);
}

KERNEL iq4_xs_dequantize(const u8* __restrict__ bytes, float* values, u64 blocks) {
    if (is_past(blocks)) return;
    Place<136> place(bytes);
    u32 biased = place.word(4) >> 4 * place.run & 15 | (place.pair(2) >> 2 * place.run & 3) << 4;
    float step = place.half(0) * float(int(biased) - 32);
    u32 codes = place.fields<4>(8 + 16 * place.run + place.column % 16, place.column / 16);
    store_four(values, codes, [=](u32 code) { return step * float(iq4_level(code)); });
}
