// The stand-in compilers read only the names here, and run a script for each.

extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void warp_sum(const float* values, float* sums) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = values[i];
    for (int step = POLYGPU_WARP_SIZE / 2; step > 0; step /= 2)
        sum += __shfl_down_sync(POLYGPU_FULL_MASK, sum, step);
    if (i % POLYGPU_WARP_SIZE == 0) sums[i / POLYGPU_WARP_SIZE] = sum;
}

extern "C" __global__ void trap() { __trap(); }

extern "C" __global__ void nothing() {}
