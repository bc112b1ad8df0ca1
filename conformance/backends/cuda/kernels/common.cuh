// What every kernel shares: types, float bits, refusals, vector access and warp reductions.
//
// Kernels are compiled with --fmad=false and no fast-math, so `*`, `+` and `/` are single IEEE
// operations. Every kernel parameter is 64 bits wide, so the host passes a flat list of words.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i64 = long long;

// The host launches every kernel with this block size, and sizes grids by these (see call.rs).
constexpr u32 THREADS = 128;
constexpr u32 VECTOR = 4;
// The values of a thread that narrows floats to bytes: four loads of 16 bytes, and one store.
constexpr u32 WIDE = 16;
constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xFFFFFFFF;
constexpr u32 EACH_BYTE = 0x01010101;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define DEVICE __device__ __forceinline__

DEVICE u64 thread_index() { return u64(blockIdx.x) * THREADS + threadIdx.x; }
DEVICE u64 thread_count() { return u64(gridDim.x) * THREADS; }

// ---- Floats ----

constexpr u32 INFINITY_BITS = 0x7F800000;

// Magnitudes order as their bits do, with NaN on top, so an integer maximum never loses a NaN.
DEVICE u32 magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

// An f16, carried as its bits so that no toolkit header is needed.
struct Half {
    u16 bits;
};

DEVICE bool is_finite(float value) { return magnitude_bits(value) < INFINITY_BITS; }
DEVICE bool is_finite(Half value) { return (value.bits & 0x7C00) != 0x7C00; }

DEVICE Half to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
}

DEVICE float to_float(Half value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

// 2^exponent, for exponents from -126 to 127.
DEVICE float power_of_two(int exponent) { return __uint_as_float(u32(exponent + 127) << 23); }

// Rounds half away from zero and clamps to +-limit. Adding 0.5 first would round 0.49999997 up.
DEVICE int round_away(float value, float limit) {
    float magnitude = fminf(fabsf(value), limit);
    float whole = truncf(magnitude);
    int code = __float2int_rz(whole) + (magnitude - whole >= 0.5f);
    return value < 0.0f ? -code : code;
}

// Adding this rounds a float of magnitude below 2^22 to an integer, with ties to even, and leaves
// that integer in the low bits of the sum. Conversions are several times scarcer than adders.
constexpr float INTEGER_MAGIC = 12582912.0f;

// The low bytes of four words, the first lowest.
DEVICE u32 low_bytes(u32 a, u32 b, u32 c, u32 d) {
    return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
}

// ---- Refusals ----

// Keeps the least (rule, index) pair, so the message does not depend on the order of threads.
// `rule` counts from 0 into the list of rules that the host gives for the op.
DEVICE void require(bool holds, u64* refusal, u32 rule, u64 index) {
    if (!holds) atomicMin(refusal, u64(rule) << 56 | index);
}

// ---- Memory ----

template <typename T, u32 N = VECTOR>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
};

template <u32 N = VECTOR, typename T>
DEVICE Vector<T, N> load(const T* from) {
    return *reinterpret_cast<const Vector<T, N>*>(from);
}

template <u32 N, typename T>
DEVICE void store(T* to, Vector<T, N> values) {
    *reinterpret_cast<Vector<T, N>*>(to) = values;
}

// out[i] = convert(in[i], i) for N elements from `first` on, with one load and one store.
template <u32 N, typename In, typename Out, typename Convert>
DEVICE void map_vector(const In* in, Out* out, u64 first, Convert convert) {
    Vector<In, N> inputs = load<N>(in + first);
    Vector<Out, N> outputs;
#pragma unroll
    for (u32 i = 0; i < N; i++) outputs.at[i] = convert(inputs.at[i], first + i);
    store(out + first, outputs);
}

// An elementwise kernel: VECTOR elements a thread, and the last few one at a time.
template <typename In, typename Out, typename Convert>
DEVICE void map(const In* __restrict__ in, Out* __restrict__ out, u64 count, Convert convert) {
    u64 first = thread_index() * VECTOR;
    if (first + VECTOR <= count) {
        map_vector<VECTOR>(in, out, first, convert);
    } else {
#pragma unroll 1
        for (u64 index = first; index < count; index++) out[index] = convert(in[index], index);
    }
}

// Records of an odd size, such as five digits, cannot be moved with aligned vectors one by one.
// A thread block stages its RECORDS records in shared memory and moves them together.
template <u32 RECORDS, u32 MAX_RECORD_BYTES>
struct Stage {
    static_assert(RECORDS % 16 == 0, "each block's bytes must start on a 16-byte boundary");
    alignas(16) u8 bytes[RECORDS * MAX_RECORD_BYTES];

    DEVICE void read(const u8* all, u64 records, u32 record_bytes) {
        copy(bytes, all + first() * record_bytes, held(records) * record_bytes);
        __syncthreads();
    }

    DEVICE void write(u8* all, u64 records, u32 record_bytes) {
        __syncthreads();
        copy(all + first() * record_bytes, bytes, held(records) * record_bytes);
    }

   private:
    static DEVICE u64 first() { return u64(blockIdx.x) * RECORDS; }
    static DEVICE u32 held(u64 records) { return u32(min(records - first(), u64(RECORDS))); }

    static DEVICE void copy(u8* to, const u8* from, u32 count) {
        static_assert(RECORDS * MAX_RECORD_BYTES <= THREADS * 16, "one vector a thread");
        if (threadIdx.x < count / 16) {
            reinterpret_cast<uint4*>(to)[threadIdx.x] =
                reinterpret_cast<const uint4*>(from)[threadIdx.x];
        }
        u32 tail = count / 16 * 16 + threadIdx.x;
        if (tail < count) to[tail] = from[tail];
    }
};

// ---- Warps ----

// Combines a value over each aligned team of `lanes` lanes, and gives every lane the result.
// `lanes` is a power of two, and the whole warp must call.
template <typename T, typename Combine>
DEVICE T reduce(T value, u32 lanes, Combine combine) {
#pragma unroll
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
        if (distance < lanes) value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

DEVICE u32 reduce_max(u32 value, u32 lanes) {
    return reduce(value, lanes, [](u32 left, u32 right) { return max(left, right); });
}

template <typename T>
DEVICE T reduce_sum(T value, u32 lanes) {
    return reduce(value, lanes, [](T left, T right) { return left + right; });
}

template <u32 N>
DEVICE u32 largest_magnitude(Vector<float, N> values) {
    u32 largest = 0;
#pragma unroll
    for (u32 i = 0; i < N; i++) largest = max(largest, magnitude_bits(values.at[i]));
    return largest;
}
