// Kernels as they are written for a GPU, for the cases of the host backend.
#include <cuda_bf16.h>
#ifndef TILE
#define TILE 16
#endif

// A warp for each row. A lane loads eight values at a time.
extern "C" __global__ void matvec(const __nv_bfloat16* matrix, const __nv_bfloat16* x, float* y,
                                  unsigned rows, unsigned columns) {
    unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    const uint4* weights = (const uint4*)(matrix + (size_t)row * columns);
    float sum = 0;
    for (unsigned i = lane; i < columns / 8; i += 32) {
        uint4 w = weights[i], v = ((const uint4*)x)[i];
        const __nv_bfloat162 *a = (const __nv_bfloat162*)&w, *b = (const __nv_bfloat162*)&v;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            float2 p = __bfloat1622float2(a[j]), q = __bfloat1622float2(b[j]);
            sum += p.x * q.x + p.y * q.y;
        }
    }
#pragma unroll
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(POLYGPU_FULL_MASK, sum, step);
    if (lane == 0) y[row] = sum;
}

// A thread for each element of `c`. `n` is a multiple of TILE.
extern "C" __global__ void matmul(const float* a, const float* b, float* c, unsigned n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    unsigned x = threadIdx.x, y = threadIdx.y;
    unsigned row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (unsigned start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// It never waits, and does so little that what each thread costs shows.
extern "C" __global__ void add(const float* a, const float* b, float* sum, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
