// An ordinary file for nvcc: a kernel, and a C function that launches it.
#include <cuda_runtime.h>

template <int Threads> __global__ void scale_kernel(const float* x, float* y, float factor, int count) {
    int index = blockIdx.x * Threads + threadIdx.x;
    if (index < count) y[index] = factor * x[index];
}

extern "C" void scale(const float* x, float* y, float factor, int count, cudaStream_t stream) {
    if (count <= 32) scale_kernel<32><<<(count + 31) / 32, 32, 0, stream>>>(x, y, factor, count);
    else scale_kernel<256><<<(count + 255) / 256, 256, 0, stream>>>(x, y, factor, count);
}
