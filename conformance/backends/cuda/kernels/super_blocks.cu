// GGUF's Q4_K, Q5_K, Q6_K and IQ4_XS: 256 values to a block. A thread decodes four neighbours.
#include "gguf.cuh"

#define DEQUANTIZE(name, Type)                                             \
    KERNEL name(const u8* __restrict__ bytes, float* values, u64 blocks) { \
        u64 index = thread_index() * VECTOR;                               \
        if (index / Type::VALUES >= blocks) return;                        \
        store(values + index, decode(Type(bytes, index)));                 \
    }

DEQUANTIZE(q4_k_dequantize, Q4K)
DEQUANTIZE(q5_k_dequantize, Q5K)
DEQUANTIZE(q6_k_dequantize, Q6K)
DEQUANTIZE(iq4_xs_dequantize, Iq4Xs)
