// FP8 in both directions.
#include "minifloat.cuh"

DEVICE void encode(const float* __restrict__ x, u8* y, u64 count, Minifloat format, u64 saturates) {
    // The code after the largest is infinity where there is one, and otherwise NaN.
    u32 most = format.largest + !saturates;
    auto magnitude = [=](float value) {
        u32 nan = format.has_one_zero() ? 0x80 : 0x7F;
        return value != value ? nan : format.round_magnitude(value, most, TO_EVEN);
    };
    u64 first = thread_index() * WIDE;
    if (first + WIDE <= count) {
        Vector<float, WIDE> values = load<WIDE>(x + first);
        Vector<u32, WIDE / 4> words;
#pragma unroll
        for (u32 i = 0; i < WIDE / 4; i++) {
            words.at[i] = format.encode_four(values.at + 4 * i, magnitude);
        }
        store(reinterpret_cast<u32*>(y + first), words);
    } else {
#pragma unroll 1
        for (u64 index = first; index < count; index++) {
            float alone[4] = {x[index]};
            y[index] = u8(format.encode_four(alone, magnitude));
        }
    }
}

// Each format has a kernel of its own, in which its constants are folded.
#define FP8_ENCODE(name, FORMAT)                                   \
    KERNEL name(const float* x, u8* y, u64 count, u64 saturates) { \
        encode(x, y, count, Minifloat(FORMAT), saturates);         \
    }

FP8_ENCODE(fp8_encode_e4m3fn, E4M3FN)
FP8_ENCODE(fp8_encode_e5m2, E5M2)
FP8_ENCODE(fp8_encode_e4m3fnuz, E4M3FNUZ)
FP8_ENCODE(fp8_encode_e5m2fnuz, E5M2FNUZ)

KERNEL fp8_decode(const u8* x, float* y, u64 count, u64 format_id) {
    Minifloat format(format_id);
    map(x, y, count, [=](u8 code, u64) { return format.decode(code); });
}
