// `quant.matmul`: one kernel for any description, one for plain weights, and two for hot formats.
// Every kernel's last parameters are the same. `bias` is null if there is none.
#include "described.cuh"
#include "product.cuh"

// The bias is added in f32, so an output is rounded to its type once.
struct Output {
    Bytes bias;
    u8* y;
    Type type;
    u64 n;

    DEVICE void operator()(u64 row, u64 column, float sum) const {
        if (bias != nullptr) sum += load_float(bias, column, type);
        store_float(y, row * n + column, sum, type);
    }
};

// A lane takes one weight at a time, from `read`.
template <typename Read>
DEVICE void multiply_floats(Bytes x, Type x_type, Extents extents, Read read, Output output) {
    auto add = [=](float sum, float weight, u64 index) {
        return fmaf(load_float(x, index, x_type), weight, sum);
    };
    multiply<1, float>(extents, read, add, output);
}

KERNEL matmul_described(Bytes x, u64 x_type, Formats format, Bytes codes,
                        const Affine* __restrict__ affines, const u32* __restrict__ g_idx,
                        Bytes bias, u8* y, u64 y_type, u64 m, u64 n, u64 k) {
    auto read = [=](u64 row, u64 column) {
        // A flat format holds all the weights as one row.
        if (format->rows != n) {
            column += row * k;
            row = 0;
        }
        Affine by = affines[format->block_of(row, column, g_idx)];
        float weight = format->scaled(format->codes.read(codes, row, column), by);
        return format->zero == BIAS ? weight + by.zero : weight;
    };
    multiply_floats(x, Type(u32(x_type)), {m, n, k}, read, {bias, y, Type(u32(y_type)), n});
}

KERNEL matmul_plain(Bytes x, u64 x_type, Bytes weights, u64 weight_type, Bytes bias, u8* y,
                    u64 y_type, u64 m, u64 n, u64 k) {
    auto read = [=](u64 row, u64 column) {
        return load_float(weights, row * k + column, Type(u32(weight_type)));
    };
    multiply_floats(x, Type(u32(x_type)), {m, n, k}, read, {bias, y, Type(u32(y_type)), n});
}

// ---- W4A16 ----

// The codes in 16 bytes. K and the group are multiples of this.
constexpr u32 NIBBLE_RUN = 32;

// Rows of nibbles, the first lowest, each standing for `nibble - centre`. A group of 2^group_bits
// has one scale, and a row has `across` groups.
struct Nibbles {
    const u32* __restrict__ words;
    Bytes scales;
    u64 scale_type, centre, group_bits, across;
};

struct NibbleRun {
    Vector<float, NIBBLE_RUN> codes;
    float scale;
};

template <Type X_TYPE>
DEVICE void multiply_nibbles(const u32* __restrict__ x, Nibbles w, Extents extents, Output output) {
    float shifted_centre = INTEGER_MAGIC + float(u32(w.centre));
    auto read = [=](u64 row, u64 column) {
        auto words = load<NIBBLE_RUN / 8>(w.words + (row * extents.k + column) / 8);
        NibbleRun run;
        u64 group = row * w.across + (column >> u32(w.group_bits));
        run.scale = load_float(w.scales, group, Type(u32(w.scale_type)));
#pragma unroll
        for (u32 i = 0; i < NIBBLE_RUN; i++) {
            u32 bytes = words.at[i / 8] >> i % 2 * 4 & 0x0F * EACH_BYTE;
            u32 shifted = __byte_perm(bytes, __float_as_uint(INTEGER_MAGIC), 0x7650 + i % 8 / 2);
            run.codes.at[i] = __uint_as_float(shifted) - shifted_centre;
        }
        return run;
    };
    auto add = [=](float sum, const NibbleRun& run, u64 index) {
        auto pairs = load<NIBBLE_RUN / 2>(x + index / 2);
        Vector<float, NIBBLE_RUN> values;
#pragma unroll
        for (u32 i = 0; i < NIBBLE_RUN; i++) {
            values.at[i] = value_of(pairs.at[i / 2] >> i % 2 * 16, X_TYPE);
        }
        return fmaf(add_products(0.0f, values, run.codes), run.scale, sum);
    };
    multiply<NIBBLE_RUN, float>(extents, read, add, output);
}

#define W4A16(name, X_TYPE)                                                                      \
    KERNEL name(const u32* x, const u32* words, Bytes scales, u64 scale_type, u64 centre,        \
                u64 group_bits, u64 across, Bytes bias, u8* y, u64 y_type, u64 m, u64 n, u64 k) { \
        Nibbles w = {words, scales, scale_type, centre, group_bits, across};                     \
        multiply_nibbles<X_TYPE>(x, w, {m, n, k}, {bias, y, Type(u32(y_type)), n});              \
    }

W4A16(matmul_w4a16_bf16, BF16)
W4A16(matmul_w4a16_f16, F16)

// ---- INT8 W8A8, with a scale for each row of both sides ----

// The codes in 16 bytes. K is a multiple of this, and too short for a sum to overflow.
constexpr u32 BYTE_RUN = 16;

KERNEL matmul_int8(const int* __restrict__ x, Bytes x_scales, u64 x_scale_type,
                   const int* __restrict__ w, Bytes w_scales, u64 w_scale_type, Bytes bias, u8* y,
                   u64 y_type, u64 m, u64 n, u64 k) {
    using Words = Vector<int, BYTE_RUN / 4>;
    auto read = [=](u64 row, u64 column) { return load<BYTE_RUN / 4>(w + (row * k + column) / 4); };
    auto add = [=](int sum, Words weights, u64 index) {
        Words values = load<BYTE_RUN / 4>(x + index / 4);
#pragma unroll
        for (u32 i = 0; i < BYTE_RUN / 4; i++) sum = __dp4a(values.at[i], weights.at[i], sum);
        return sum;
    };
    Output output = {bias, y, Type(u32(y_type)), n};
    auto finish = [=](u64 row, u64 column, int sum) {
        float x_scale = load_float(x_scales, row, Type(u32(x_scale_type)));
        float w_scale = load_float(w_scales, column, Type(u32(w_scale_type)));
        output(row, column, float(sum) * w_scale * x_scale);
    };
    multiply<BYTE_RUN, int>({m, n, k}, read, add, finish);
}
