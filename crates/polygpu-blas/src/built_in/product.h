// What all kernels share. The program defines INPUT_TYPE for A and B, OUTPUT_TYPE for C, and SUM_TYPE.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

using Input = INPUT_TYPE;
using Output = OUTPUT_TYPE;
using Sum = SUM_TYPE;

// Where a batch of matrices is within its buffer, in elements. One of the two steps is 1.
struct Layout {
    uint64_t start, row_step, column_step, stride;

    __device__ uint64_t at(unsigned matrix, unsigned row, unsigned column) const {
        return start + matrix * stride + row * row_step + column * column_step;
    }
};

// C = alpha * A * B + beta * C, where A is m x k, B is k x n and C is m x n.
struct Product {
    unsigned m, n, k, batch;
    Layout a, b, c;
    double alpha, beta;
};

// Comes before a kernel's first use of memory, since its launch may be a dependent one.
__device__ inline void take_turn() {
    polygpu_wait_for_previous();
    polygpu_start_next();
}

// Writes one result, given its sum. A place outside of C is passed over.
__device__ inline void store(Output* c, const Product& product, unsigned matrix, unsigned row,
                             unsigned column, Sum sum) {
    if (row >= product.m || column >= product.n) return;
    Output& result = c[product.c.at(matrix, row, column)];
    const Sum alpha = product.alpha, beta = product.beta;
    result = Output(fma(alpha, sum, beta == 0 ? Sum(0) : beta * Sum(result)));
}
