// C = alpha * A + beta * C, which ends a product whose sums have been gathered in A.

#include "product.h"

extern "C" __global__ void scale(const Input* a, const Input*, Output* c, Product product) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, row = at % product.m, column = at / product.m;
    take_turn();
    if (column < product.n) store(c, product, blockIdx.y, row, column, a[product.a.at(blockIdx.y, row, column)]);
}
