// A product whose B has at most 8 columns. Its time is that of reading A, which it does once, in
// packs of 16 bytes. The program defines:
//   COLUMNS            the columns of B, rounded up to a power of two
//   ROWS, SHARERS      a group of SHARERS threads shares the sums of ROWS rows of A
//   THREADS            the size of a block, which is whole groups
//   UNROLL             how many packs of a row a thread asks for before it uses the first
//   PACKS_ALONG_ROWS   whether a row of A has its elements next to each other, or else a column
// The order of each sum depends on none of the addresses, and not on ALIGNED.

#include "packs.h"

constexpr int GROUPS = THREADS / SHARERS;

// Neighbouring threads read neighbouring packs. So they are of one group if packs lie along rows, and
// of different groups otherwise.
constexpr int SHARER_STEP = PACKS_ALONG_ROWS ? 1 : GROUPS, GROUP_STEP = PACKS_ALONG_ROWS ? SHARERS : 1;

#if PACKS_ALONG_ROWS
// Adds up one sharer's terms. Past the last row or column, that is computed again and not stored.
__device__ void add_terms(const Input* a, const Input* b, const Product& product, unsigned first_row,
                          unsigned sharer, Sum (&sums)[ROWS][COLUMNS]) {
    for (unsigned start = sharer * PACK; start < product.k; start += UNROLL * SHARERS * PACK) {
        Pack left[UNROLL][ROWS];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
#pragma unroll
            for (unsigned i = 0; i < ROWS; i++) {
                const Input* row = a + product.a.at(blockIdx.y, min(first_row + i, product.m - 1), 0);
                left[u][i] = load<true>(row, 1, start + u * SHARERS * PACK, product.k);
            }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
#pragma unroll
            for (unsigned j = 0; j < COLUMNS; j++) {
                const Input* column = b + product.b.at(blockIdx.y, 0, min(j, product.n - 1));
                const Pack right = load<false>(column, product.b.row_step, start + u * SHARERS * PACK, product.k);
#pragma unroll
                for (int at = 0; at < PACK; at++)
#pragma unroll
                    for (int i = 0; i < ROWS; i++) sums[i][j] = fma(left[u][i][at], right[at], sums[i][j]);
            }
    }
}
#else
static_assert(ROWS == PACK, "a pack has an element of each of the group's rows");

// Adds up one sharer's terms. Past the last column, that is computed again and not stored.
__device__ void add_terms(const Input* a, const Input* b, const Product& product, unsigned first_row,
                          unsigned sharer, Sum (&sums)[ROWS][COLUMNS]) {
    for (unsigned start = sharer; start < product.k; start += UNROLL * SHARERS) {
        Pack left[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const unsigned term = start + u * SHARERS, rows = term < product.k ? product.m : 0;
            left[u] = load<true>(a + product.a.at(blockIdx.y, 0, term), 1, first_row, rows);
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
#pragma unroll
            for (unsigned j = 0; j < COLUMNS; j++) {
                const unsigned term = start + u * SHARERS;
                const Sum right = term < product.k ? Sum(b[product.b.at(blockIdx.y, term, min(j, product.n - 1))]) : 0;
#pragma unroll
                for (int i = 0; i < ROWS; i++) sums[i][j] = fma(left[u][i], right, sums[i][j]);
            }
    }
}
#endif

// The 1 lets the compiler take the registers that it needs to have all of a round's loads in flight.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    thin(const Input* a, const Input* b, Output* c, Product product) {
    const unsigned group = threadIdx.x / GROUP_STEP % GROUPS, sharer = threadIdx.x / SHARER_STEP % SHARERS;
    const unsigned first_row = blockIdx.x * GROUPS * ROWS;
    Sum sums[ROWS][COLUMNS] = {};
    take_turn();
    add_terms(a, b, product, first_row + group * ROWS, sharer, sums);

    // A group's sums are added within each of its warps, and then over those.
    constexpr int IN_A_WARP = SHARERS * SHARER_STEP < 32 ? SHARERS : 32 / SHARER_STEP, WARPS = SHARERS / IN_A_WARP;
    __shared__ Sum of_warp[WARPS][COLUMNS][GROUPS * ROWS];
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) {
        const int i = at % ROWS, j = at / ROWS;
        Sum sum = sums[i][j];
#pragma unroll
        for (int apart = IN_A_WARP / 2; apart > 0; apart /= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart * SHARER_STEP);
        if (sharer % IN_A_WARP == 0) of_warp[sharer / IN_A_WARP][j][group * ROWS + i] = sum;
    }
    __syncthreads();
#pragma unroll 1
    for (unsigned at = threadIdx.x; at < COLUMNS * GROUPS * ROWS; at += THREADS) {
        const unsigned row = at % (GROUPS * ROWS), column = at / (GROUPS * ROWS);
        Sum sum = 0;
        for (int warp = 0; warp < WARPS; warp++) sum += of_warp[warp][column][row];
        store(c, product, blockIdx.y, first_row + row, column, sum);
    }
}
