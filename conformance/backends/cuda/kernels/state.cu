// The state codec: codes, nibbles, and whole rows in both directions.
#include "state.cuh"

KERNEL state_codes(const float* values, const Half* __restrict__ scales, i8* codes, u64 count,
                   u64 limit, u64* refusal) {
    map(values, codes, count, [=](float value, u64 index) {
        Half scale = scales[index];
        require(is_finite(value), refusal, 0, index);
        require(is_valid_scale(scale), refusal, 1, index);
        float divisor = to_float(scale);
        return i8(divisor == 0.0f ? 0 : round_away(value / divisor, float(u32(limit))));
    });
}

KERNEL pack_nibbles(const u16* pairs, u8* packed, u64 count) {
    map(pairs, packed, count, [](u16 pair, u64) { return u8((pair & 0x0F) | (pair >> 4 & 0xF0)); });
}

KERNEL state_quantize(const float* __restrict__ state, u32* lo, u32* hi, u32* q4, Half* s8,
                      Half* s4, u64 rows, u64 int8_count, u64* refusal) {
    u64 row = thread_index() / ROW_LANES;
    Place place(row, row < rows, u32(int8_count));
    Coordinates values = {};
    if (place.tier != DEAD) values = load<SLICE>(state + thread_index() * SLICE);
    Slice slice = Slice::quantize(values, place);
    require(is_finite(slice.scale), refusal, 0, row);
    slice.write({lo, hi, q4, s8, s4}, place);
}

// The layout 16_64_48. Four lanes hold a row, each with a quarter of both tiers, so none is idle.
KERNEL state_quantize_16_64(const float* __restrict__ state, u16* lo, u16* hi, u32* q4, Half* s8,
                            Half* s4, u64 rows, u64* refusal) {
    constexpr u32 LANES = 4, INT8_SHARE = 16 / LANES, INT4_SHARE = 64 / LANES;
    u64 row = thread_index() / LANES;
    u32 lane = threadIdx.x % LANES;
    // Lanes past the end repeat the last row, since the shuffles need them.
    const float* values = state + min(row, rows - 1) * STATE_WIDTH;
    auto values8 = load<INT8_SHARE>(values + lane * INT8_SHARE);
    auto values4 = load<INT4_SHARE>(values + LANES * INT8_SHARE + lane * INT4_SHARE);
    Quantizer int8(reduce_max(largest_magnitude(values8), LANES), 127.0f);
    Quantizer int4(reduce_max(largest_magnitude(values4), LANES), 7.0f);
    if (row >= rows) return;

    int codes8[SLICE] = {}, codes4[INT4_SHARE];
#pragma unroll
    for (u32 i = 0; i < INT8_SHARE; i++) codes8[i] = int8.code(values8.at[i]);
#pragma unroll
    for (u32 i = 0; i < INT4_SHARE; i++) codes4[i] = int4.code(values4.at[i]);
    Nibbles nibbles8(codes8);
    lo[thread_index()] = u16(nibbles8.low);
    hi[thread_index()] = u16(nibbles8.high);
    Vector<u32, 2> words = {Nibbles(codes4).low, Nibbles(codes4 + SLICE).low};
    store(q4 + 2 * thread_index(), words);
    if (lane == 0) {
        require(is_finite(int8.scale) && is_finite(int4.scale), refusal, 0, row);
        s8[row] = int8.scale;
        s4[row] = int4.scale;
    }
}

KERNEL state_decode(u32* lo, u32* hi, u32* q4, Half* s8, Half* s4, float* __restrict__ state,
                    u64 rows, u64 int8_count, u64* refusal) {
    u64 row = thread_index() / ROW_LANES;
    if (row >= rows) return;
    Place place(row, true, u32(int8_count));
    Slice slice = Slice::read({lo, hi, q4, s8, s4}, place, refusal, 0);
    store(state + thread_index() * SLICE, slice.decode());
}
