// GGUF and MX: blocks of 32 values with one scale. Eight lanes hold a block, four values each,
// except in the MX quantiser.
#include "minifloat.cuh"

constexpr u32 BLOCK_LANES = 32 / VECTOR;

// A lane's four values, and the largest magnitude of their block. The whole warp must construct it.
struct Share {
    u64 block = thread_index() / BLOCK_LANES;
    u32 lane = threadIdx.x % BLOCK_LANES;
    Vector<float> values = {};
    u32 largest;

    DEVICE Share(const float* all, u64 blocks) {
        if (block < blocks) values = load(all + thread_index() * VECTOR);
        largest = reduce_max(largest_magnitude(values), BLOCK_LANES);
    }

    // The four codes, one in each byte.
    template <typename Encode>
    DEVICE u32 codes(Encode encode) const {
        u32 word = 0;
#pragma unroll
        for (u32 i = 0; i < VECTOR; i++) word |= (u32(encode(values.at[i])) & 0xFF) << 8 * i;
        return word;
    }
};

// ---- GGUF ----

constexpr u32 Q8_BYTES = 34;
constexpr u32 Q4_BYTES = 18;

// In the order of the host's lists.
enum Q8Dialect : u32 { Q8_REFERENCE, Q8_NEON, Q8_AVX };
enum Q4Dialect : u32 { Q4_REFERENCE, Q4_FMA };

// A GGUF block is aligned to two bytes only: its scale, then words of four code bytes.
template <u32 BYTES>
struct GgufStage : Stage<THREADS / BLOCK_LANES, BYTES> {
    DEVICE u16* own() {
        return reinterpret_cast<u16*>(this->bytes + threadIdx.x / BLOCK_LANES * BYTES);
    }

    DEVICE float scale() { return to_float({own()[0]}); }
    DEVICE u32 word(u32 index) { return own()[1 + 2 * index] | u32(own()[2 + 2 * index]) << 16; }

    DEVICE void set(u32 index, u32 word, float scale) {
        if (index == 0) own()[0] = to_half(scale).bits;
        own()[1 + 2 * index] = u16(word);
        own()[2 + 2 * index] = u16(word >> 16);
    }
};

using Q8Stage = GgufStage<Q8_BYTES>;
using Q4Stage = GgufStage<Q4_BYTES>;

DEVICE float ratio_or_zero(float numerator, float denominator) {
    return denominator == 0.0f ? 0.0f : numerator / denominator;
}

KERNEL q8_0_quantize(const float* __restrict__ values, u8* bytes, u64 blocks, u64 dialect) {
    __shared__ Q8Stage stage;
    Share share(values, blocks);
    float absmax = __uint_as_float(share.largest);
    float scale = absmax / 127.0f;
    float inverse = dialect == Q8_AVX ? ratio_or_zero(127.0f, absmax) : ratio_or_zero(1.0f, scale);
    u32 codes = share.codes([=](float value) {
        float scaled = value * inverse;
        return dialect == Q8_REFERENCE ? round_away(scaled, 127.0f) : __float2int_rn(scaled);
    });
    stage.set(share.lane, codes, scale);
    stage.write(bytes, blocks, Q8_BYTES);
}

// The first value of the block's largest magnitude, with its sign.
DEVICE float signed_peak(const Share& share) {
    u32 earliest = 0;
#pragma unroll
    for (u32 i = 0; i < VECTOR; i++) {
        float value = share.values.at[i];
        u32 rank = (32 - (share.lane * VECTOR + i)) << 1 | __float_as_uint(value) >> 31;
        if (magnitude_bits(value) == share.largest) earliest = max(earliest, rank);
    }
    return __uint_as_float(share.largest | reduce_max(earliest, BLOCK_LANES) << 31);
}

KERNEL q4_0_quantize(const float* __restrict__ values, u8* bytes, u64 blocks, u64 dialect) {
    __shared__ Q4Stage stage;
    Share share(values, blocks);
    float scale = signed_peak(share) / -8.0f;
    float inverse = ratio_or_zero(1.0f, scale);
    u32 low = share.codes([=](float value) {
        float shifted = dialect == Q4_FMA ? fmaf(value, inverse, 8.5f) : value * inverse + 8.5f;
        return min(__float2uint_rz(shifted), 15u);
    });
    u32 high = __shfl_xor_sync(ALL_LANES, low, BLOCK_LANES / 2);
    if (share.lane < BLOCK_LANES / 2) stage.set(share.lane, low | high << 4, scale);
    stage.write(bytes, blocks, Q4_BYTES);
}

// `code_of` gets the stage, the lane, and which of the lane's four codes is wanted.
template <u32 BYTES, typename CodeOf>
DEVICE void dequantize_gguf(const u8* bytes, float* values, u64 blocks, CodeOf code_of) {
    __shared__ GgufStage<BYTES> stage;
    stage.read(bytes, blocks, BYTES);
    if (thread_index() / BLOCK_LANES >= blocks) return;
    float scale = stage.scale();
    Vector<float> decoded;
#pragma unroll
    for (u32 i = 0; i < VECTOR; i++) {
        decoded.at[i] = float(code_of(stage, threadIdx.x % BLOCK_LANES, i)) * scale;
    }
    store(values + thread_index() * VECTOR, decoded);
}

KERNEL q8_0_dequantize(const u8* __restrict__ bytes, float* values, u64 blocks) {
    dequantize_gguf<Q8_BYTES>(bytes, values, blocks, [](Q8Stage& stage, u32 lane, u32 i) {
        return int(i8(stage.word(lane) >> 8 * i));
    });
}

KERNEL q4_0_dequantize(const u8* __restrict__ bytes, float* values, u64 blocks) {
    dequantize_gguf<Q4_BYTES>(bytes, values, blocks, [](Q4Stage& stage, u32 lane, u32 i) {
        return int(stage.word(lane % 4) >> (8 * i + lane / 4 * 4) & 15) - 8;
    });
}

// ---- MX ----

// In the order of the host's list.
enum ScaleRule : u32 { FLOOR, CEIL, EVEN, RCEIL };

constexpr u32 NAN_SCALE = 0xFF;

// The E8M0 byte for a block whose largest magnitude has the finite bits `largest`.
DEVICE u32 mx_scale(u32 largest, Minifloat element, u32 rule) {
    constexpr u32 FRACTION = 0x7FFFFF;
    if (rule == RCEIL) {
        u32 ratio = __float_as_uint(__uint_as_float(largest) / element.decode(element.largest));
        return ratio <= 0x00400000 ? 0 : (ratio + FRACTION) >> 23;
    }
    u32 rounding = rule == CEIL ? FRACTION : rule == EVEN ? 1 << (22 - element.mantissa_bits) : 0;
    u32 top_exponent = (element.largest >> element.mantissa_bits) - element.bias;
    return max((largest + rounding) >> 23, top_exponent) - top_exponent;
}

// Two lanes hold a block. The whole warp must call.
DEVICE void quantize_mx(const float* __restrict__ all, u8* scales, u32* codes, u64 blocks,
                        Minifloat element, u32 rule, Ties ties) {
    constexpr u32 LANES = 32 / WIDE;
    u64 block = thread_index() / LANES;
    Vector<float, WIDE> values = {};
    if (block < blocks) values = load<WIDE>(all + thread_index() * WIDE);
    u32 largest = reduce_max(largest_magnitude(values), LANES);
    if (block >= blocks) return;  // Only now, since the shuffle needs every lane.

    u32 scale = NAN_SCALE;
    Vector<u32, WIDE / 4> words = {};
    if (largest < INFINITY_BITS) {
        scale = mx_scale(largest, element, rule);
        // The reciprocal of a power of two is exact.
        float inverse = power_of_two(127 - int(scale));
#pragma unroll
        for (u32 i = 0; i < WIDE / 4; i++) {
            words.at[i] = element.encode_four(values.at + 4 * i, [=](float value) {
                return element.round_magnitude(value * inverse, element.largest, ties);
            });
        }
    }
    store(codes + thread_index() * (WIDE / 4), words);
    if (threadIdx.x % LANES == 0) scales[block] = u8(scale);
}

KERNEL mx_quantize(const float* values, u8* scales, u32* codes, u64 blocks, u64 format_id, u64 rule,
                   u64 ties) {
    quantize_mx(values, scales, codes, blocks, Minifloat(format_id), u32(rule), Ties(u32(ties)));
}

// With ties to even, each element has a kernel of its own, in which its constants are folded.
#define MX_QUANTIZE(name, ELEMENT)                                                          \
    KERNEL name(const float* values, u8* scales, u32* codes, u64 blocks, u64 rule) {        \
        quantize_mx(values, scales, codes, blocks, Minifloat(ELEMENT), u32(rule), TO_EVEN); \
    }

MX_QUANTIZE(mx_quantize_e4m3, E4M3FN)
MX_QUANTIZE(mx_quantize_e5m2, E5M2)
MX_QUANTIZE(mx_quantize_e2m1, E2M1)

KERNEL mx_dequantize(const u8* __restrict__ scales, const u8* __restrict__ codes, float* values,
                     u64 blocks, u64 format_id, u64* refusal) {
    u64 block = thread_index() / BLOCK_LANES;
    if (block >= blocks) return;
    Minifloat element(format_id);
    u32 byte = scales[block];
    // 2^-127 is subnormal, and the NaN scale needs a fraction. The same bit serves both.
    float scale = __uint_as_float(byte << 23 | (byte == 0 || byte == NAN_SCALE ? 0x00400000 : 0));
    map_vector<VECTOR>(codes, values, thread_index() * VECTOR, [=](u8 code, u64 index) {
        require(code < 2 * element.sign_bit, refusal, 0, index);
        return element.decode(code) * scale;
    });
}
