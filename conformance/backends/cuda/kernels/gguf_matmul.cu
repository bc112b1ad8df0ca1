// F32 activations times GGUF weights, summed in f32. The activations are not requantised.
#include "gguf.cuh"
#include "product.cuh"

// No type has a scale for fewer values, so the compiler unpacks a lane's scale only once.
constexpr u32 RUN = 16;

template <typename Type>
DEVICE void multiply_blocks(const float* __restrict__ x, const u8* __restrict__ blocks, float* y,
                            Extents extents) {
    auto read = [=](u64 column, u64 k) {
        // The row starts on a block, and the division shows the compiler where in one `k` can be.
        Type place(blocks, (column * extents.k + k) / RUN * RUN);
        Vector<float, RUN> weights;
#pragma unroll
        for (u32 i = 0; i < RUN; i += VECTOR, place.column += VECTOR) {
            Vector<float> four = decode(place);
#pragma unroll
            for (u32 j = 0; j < VECTOR; j++) weights.at[i + j] = four.at[j];
        }
        return weights;
    };
    auto add = [=](float sum, Vector<float, RUN> weights, u64 index) {
        return add_products(sum, load<RUN>(x + index), weights);
    };
    auto finish = [=](u64 row, u64 column, float sum) { y[row * extents.n + column] = sum; };
    multiply<RUN, float>(extents, read, add, finish);
}

#define MATMUL(name, Type)                                                         \
    KERNEL name(const float* x, const u8* blocks, float* y, u64 m, u64 n, u64 k) { \
        multiply_blocks<Type>(x, blocks, y, {m, n, k});                            \
    }

MATMUL(q8_0_matmul, Q8_0)
MATMUL(q4_0_matmul, Q4_0)
MATMUL(q4_k_matmul, Q4K)
MATMUL(q5_k_matmul, Q5K)
MATMUL(q6_k_matmul, Q6K)
MATMUL(iq4_xs_matmul, Iq4Xs)
