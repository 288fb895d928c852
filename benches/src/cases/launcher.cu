// Launchers as projects write them. polygpu and nvcc each build this file.
#include <cuda_fp16.h>

#include <cstdint>

template <class T> __global__ void add_kernel(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ sum, int64_t count) {
    int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < count) sum[index] = a[index] + b[index];
}

// One block normalises one row of pairs.
template <int Threads> __global__ void norm_kernel(const half2* x, const half2* weights, half2* y, int pairs) {
    __shared__ float partial[Threads / 32];
    x += size_t(blockIdx.x) * pairs, y += size_t(blockIdx.x) * pairs;
    float sum = 0;
    for (int i = threadIdx.x; i < pairs; i += Threads) {
        float2 both = __half22float2(x[i]);
        sum += both.x * both.x + both.y * both.y;
    }
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 1e-5f;
    for (float each : partial) sum += each;
    half2 scale = __float2half2_rn(rsqrtf(sum / (2 * pairs)));
    for (int i = threadIdx.x; i < pairs; i += Threads) y[i] = __hmul2(__hmul2(x[i], scale), weights[i]);
}

// A product of square matrices, of which each thread computes 4 × 4 elements.
template <int Tile, int Depth> __global__ void __launch_bounds__(Tile * Tile / 16)
product_kernel(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int size) {
    __shared__ float left[Depth][Tile], right[Depth][Tile];
    const int row = threadIdx.x / (Tile / 4) * 4, column = threadIdx.x % (Tile / 4) * 4;
    float sums[4][4] = {};
    for (int start = 0; start < size; start += Depth) {
        for (int i = threadIdx.x; i < Tile * Depth; i += blockDim.x) {
            left[i % Depth][i / Depth] = a[(blockIdx.y * Tile + i / Depth) * size + start + i % Depth];
            right[i / Tile][i % Tile] = b[(start + i / Tile) * size + blockIdx.x * Tile + i % Tile];
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < Depth; k++)
            for (int i = 0; i < 16; i++) sums[i / 4][i % 4] += left[k][row + i / 4] * right[k][column + i % 4];
        __syncthreads();
    }
    for (int i = 0; i < 16; i++) c[(blockIdx.y * Tile + row + i / 4) * size + blockIdx.x * Tile + column + i % 4] = sums[i / 4][i % 4];
}

// Each has three arrays of `size` × `size` words.
extern "C" int launch_add(const void* a, const void* b, void* c, int size, cudaStream_t stream) {
    add_kernel<<<(size * size + 255) / 256, 256, 0, stream>>>((const float*)a, (const float*)b, (float*)c, size * size);
    return cudaGetLastError();
}

extern "C" int launch_norm(const void* a, const void* b, void* c, int size, cudaStream_t stream) {
    norm_kernel<256><<<size, 256, 0, stream>>>((const half2*)a, (const half2*)b, (half2*)c, size);
    return cudaGetLastError();
}

extern "C" int launch_product(const void* a, const void* b, void* c, int size, cudaStream_t stream) {
    product_kernel<64, 16><<<dim3(size / 64, size / 64), 256, 0, stream>>>((const float*)a, (const float*)b, (float*)c, size);
    return cudaGetLastError();
}

extern "C" cudaStream_t open_stream() {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}

extern "C" int wait_for_stream(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
