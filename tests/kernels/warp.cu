// Warp operations, written for any number of lanes.

extern "C" __global__ void warp_sums(const unsigned* values, unsigned* sums) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned sum = values[i];
    for (int offset = POLYGPU_WARP_SIZE / 2; offset > 0; offset /= 2)
        sum += __shfl_down_sync(POLYGPU_FULL_MASK, sum, offset);
    if (polygpu_lane_id() == 0) sums[i / POLYGPU_WARP_SIZE] = sum;
}

extern "C" __global__ void shuffles(const double* values, double* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    double value = values[i];
    out += 5 * i;
    out[0] = __shfl_sync(POLYGPU_FULL_MASK, value, 5);
    out[1] = __shfl_up_sync(POLYGPU_FULL_MASK, value, 3);
    out[2] = __shfl_down_sync(POLYGPU_FULL_MASK, value, 3);
    out[3] = __shfl_xor_sync(POLYGPU_FULL_MASK, value, POLYGPU_WARP_SIZE - 1);
    out[4] = __shfl_sync(POLYGPU_FULL_MASK, value, 2, 8);
}

extern "C" __global__ void votes(const unsigned* values, uint64_t* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    int vote = values[i] != 0;
    polygpu_mask_t ballot = __ballot_sync(POLYGPU_FULL_MASK, vote);
    out += 5 * i;
    out[0] = ballot;
    out[1] = polygpu_mask_count(ballot);
    out[2] = __all_sync(POLYGPU_FULL_MASK, vote) != 0;
    out[3] = __any_sync(POLYGPU_FULL_MASK, vote) != 0;
    // Only the lanes that voted take part in the second round.
    out[4] = vote ? __ballot_sync(ballot, values[i] & 1) : 0;
}

// Each lane takes the next one's value through shared memory. A block is one warp.
extern "C" __global__ void rotate_lanes(unsigned* values) {
    __shared__ unsigned staged[POLYGPU_WARP_SIZE];
    unsigned lane = polygpu_lane_id();
    values += blockIdx.x * POLYGPU_WARP_SIZE;
    staged[lane] = values[lane];
    __syncwarp();
    values[lane] = staged[(lane + 1) % POLYGPU_WARP_SIZE];
}

extern "C" __global__ void describe(uint8_t* backend, unsigned* sizes) {
    for (unsigned i = 0; i < 4; i++) backend[i] = POLYGPU_BACKEND[i];
    sizes[0] = POLYGPU_WARP_SIZE, sizes[1] = warpSize, sizes[2] = 8 * sizeof(polygpu_mask_t);
    sizes[3] = polygpu_mask_count(POLYGPU_FULL_MASK);
}
