// How every matmul splits its work. A warp takes one row of the weights and up to TILE rows of x,
// so each weight is decoded once for a tile, and never written to memory. Lanes take turns along K.
//
// The order of a sum depends on K alone, so a row of y does not depend on the other rows or on M.
#pragma once
#include "common.cuh"

// The host sizes the grid by this.
constexpr u32 TILE = 4;

struct Extents {
    u64 m, n, k;
};

// K must be a multiple of RUN.
//   read(column, k)            gives RUN weights of that column of y, in any form;
//   add(sum, weights, index)   adds their products with x, from its element `index` on;
//   finish(row, column, sum)   stores one output.
template <u32 RUN, typename Sum, typename Read, typename Add, typename Finish>
DEVICE void multiply(Extents extents, Read read, Add add, Finish finish) {
    u64 warp = thread_index() / WARP;
    u32 lane = threadIdx.x % WARP;
    // Neighbouring warps read the same weights.
    u64 tiles = (extents.m + TILE - 1) / TILE;
    u64 column = warp / tiles;
    if (column >= extents.n) return;
    u64 first = (warp - column * tiles) * TILE;
    u32 rows = u32(min(extents.m - first, u64(TILE)));

    Sum sums[TILE] = {};
#pragma unroll 1
    for (u64 k = lane * RUN; k < extents.k; k += WARP * RUN) {
        auto weights = read(column, k);
#pragma unroll
        for (u32 r = 0; r < TILE; r++) {
            if (r < rows) sums[r] = add(sums[r], weights, (first + r) * extents.k + k);
        }
    }
    // Lane r stores row r.
    Sum own = 0;
#pragma unroll
    for (u32 r = 0; r < TILE; r++) {
        Sum total = reduce_sum(sums[r], WARP);
        if (lane == r) own = total;
    }
    if (lane < rows) finish(first + lane, column, own);
}

template <u32 N>
DEVICE float add_products(float sum, Vector<float, N> x, Vector<float, N> weights) {
#pragma unroll
    for (u32 i = 0; i < N; i++) sum = fmaf(x.at[i], weights.at[i], sum);
    return sum;
}
