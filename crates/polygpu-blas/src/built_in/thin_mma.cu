// `thin.cu` on NVIDIA's tensor cores, for 16-bit rows of A. With several columns, plain arithmetic
// cannot keep up with the memory. The program defines:
//   INPUT_IN_PTX   f16 or bf16
//   ROWS           how many rows of C a block computes, which is a multiple of 4
//   WARPS          how many warps share those sums
//   UNROLL         how many packs of a row a thread asks for before it uses the first
//
// A warp loads a stretch of 128 bytes from each of 4 rows at once. The instruction takes their 8 halves
// as its 8 columns, and both halves of that stretch of B's 8 columns as its 16 rows. Of its results,
// those that pair a first half with a second are dropped.

#include "packs.h"

constexpr int COLUMNS = 8, STRETCH = 8 * PACK;

#define QUOTED(text) #text
#define MMA(type) "mma.sync.aligned.m16n8k16.row.col.f32." QUOTED(type) "." QUOTED(type) ".f32 "

// The instruction numbers the terms differently from how they lie in memory, but alike for A and B.
__device__ void add_terms(float (&sums)[4], const Pack& left, const Pack (&right)[2]) {
#pragma unroll
    for (int at = 0; at < 4; at += 2)
        asm(MMA(INPUT_IN_PTX) "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(right[0].words[at]), "r"(right[1].words[at]), "r"(right[0].words[at + 1]),
              "r"(right[1].words[at + 1]), "r"(left.words[at]), "r"(left.words[at + 1]));
}

extern "C" __global__ void __launch_bounds__(WARPS * 32, 1)
    thin_mma(const Input* a, const Input* b, Output* c, Product product) {
    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const unsigned matrix = blockIdx.y, first_row = blockIdx.x * ROWS;
    // Past the last row or column, that is computed again and not stored.
    const Input* column = b + product.b.at(matrix, 0, min(lane / 4, product.n - 1));
    float sums[ROWS / 4][4] = {};
    take_turn();
    for (unsigned start = warp * STRETCH; start < product.k; start += UNROLL * WARPS * STRETCH) {
        Pack left[UNROLL][ROWS / 4];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
#pragma unroll
            for (int i = 0; i < ROWS / 4; i++) {
                const Input* row = a + product.a.at(matrix, min(first_row + 4 * i + lane / 8, product.m - 1), 0);
                left[u][i] = load<true>(row, 1, start + u * WARPS * STRETCH + lane % 8 * PACK, product.k);
            }
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const unsigned first = start + u * WARPS * STRETCH + lane % 4 * PACK;
            const Pack right[2] = {load<false>(column, product.b.row_step, first, product.k),
                                   load<false>(column, product.b.row_step, first + STRETCH / 2, product.k)};
#pragma unroll
            for (int i = 0; i < ROWS / 4; i++) add_terms(sums[i], left[u][i], right);
        }
    }

    __shared__ float of_warp[WARPS][COLUMNS][ROWS];
#pragma unroll
    for (int i = 0; i < ROWS / 4; i++) of_warp[warp][lane / 4][4 * i + lane % 4] = sums[i][0] + sums[i][3];
    __syncthreads();
    for (unsigned at = threadIdx.x; at < COLUMNS * ROWS; at += WARPS * 32) {
        float sum = 0;
        for (int each = 0; each < WARPS; each++) sum += of_warp[each][at / ROWS][at % ROWS];
        store(c, product, matrix, first_row + at % ROWS, at / ROWS, sum);
    }
}
