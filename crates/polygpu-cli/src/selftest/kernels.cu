extern "C" __global__ void add(unsigned* values, unsigned step, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] += step;
}

// For one block of 256 threads.
extern "C" __global__ void sum(const unsigned* values, unsigned* total) {
    __shared__ unsigned all;
    if (threadIdx.x == 0) all = 0;
    __syncthreads();
    unsigned part = values[threadIdx.x];
    for (int step = POLYGPU_WARP_SIZE / 2; step > 0; step /= 2)
        part += __shfl_down_sync(POLYGPU_FULL_MASK, part, step);
    if (polygpu_lane_id() == 0) atomicAdd(&all, part);
    __syncthreads();
    if (threadIdx.x == 0) *total = all;
}

extern "C" __global__ void count_blocks(unsigned* counts) {
    if (threadIdx.x == 0) atomicAdd(counts, 1u);
    polygpu_grid_sync();
    if (threadIdx.x == 0 && blockIdx.x == 0) counts[1] = atomicAdd(counts, 0u);
}
