// A product of any shape, without matrix instructions. A block of 256 threads computes a square tile
// of C, from tiles of A and B that it brings through shared memory. The program defines its SIDE.

#include "product.h"

// A thread has EACH x EACH results. The tiles of A and B hold DEPTH terms of each sum.
constexpr int THREADS = 256, EACH = SIDE / 16, DEPTH = 8;

// The padding spreads a line's terms over the banks.
struct Tile {
    alignas(16) Sum at[DEPTH][SIDE + 4];
};

// A thread's part in bringing in rows of A or columns of B, which are both "lines" here.
struct Loader {
    static constexpr int COUNT = SIDE * DEPTH / THREADS;

    const Input* first;
    uint64_t line_step, term_step;
    unsigned lines;
    Sum held[COUNT];

    // The line and the term of an element. Neighbouring threads read what lies side by side.
    __device__ uint2 place(int index) const {
        const unsigned at = index * THREADS + threadIdx.x;
        return term_step == 1 ? uint2{at / DEPTH, at % DEPTH} : uint2{at % SIDE, at / SIDE};
    }

    __device__ void fetch(unsigned start, unsigned terms) {
#pragma unroll
        for (int index = 0; index < COUNT; index++) {
            const unsigned line = place(index).x, term = start + place(index).y;
            held[index] = line < lines && term < terms ? Sum(first[line * line_step + term * term_step]) : 0;
        }
    }

    __device__ void put(Tile& tile) const {
#pragma unroll
        for (int index = 0; index < COUNT; index++) tile.at[place(index).y][place(index).x] = held[index];
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    tiled(const Input* a, const Input* b, Output* c, Product product) {
    __shared__ Tile left, right;
    const unsigned matrix = blockIdx.z, first_row = blockIdx.x * SIDE, first_column = blockIdx.y * SIDE;
    const unsigned row = threadIdx.x % 16 * EACH, column = threadIdx.x / 16 * EACH;
    Loader rows = {a + product.a.at(matrix, first_row, 0), product.a.row_step, product.a.column_step,
                   product.m - first_row};
    Loader columns = {b + product.b.at(matrix, 0, first_column), product.b.column_step, product.b.row_step,
                      product.n - first_column};
    Sum sums[EACH][EACH] = {};
    take_turn();
    rows.fetch(0, product.k), columns.fetch(0, product.k);
    for (unsigned start = 0; start < product.k; start += DEPTH) {
        __syncthreads();
        rows.put(left), columns.put(right);
        __syncthreads();
        // The next tiles arrive while these are multiplied.
        rows.fetch(start + DEPTH, product.k), columns.fetch(start + DEPTH, product.k);
#pragma unroll
        for (int term = 0; term < DEPTH; term++)
#pragma unroll
            for (int i = 0; i < EACH; i++)
#pragma unroll
                for (int j = 0; j < EACH; j++)
                    sums[i][j] = fma(left.at[term][row + i], right.at[term][column + j], sums[i][j]);
    }
#pragma unroll
    for (int j = 0; j < EACH; j++)
#pragma unroll
        for (int i = 0; i < EACH; i++) store(c, product, matrix, first_row + row + i, first_column + column + j, sums[i][j]);
}
