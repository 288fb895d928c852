// A bf16 matrix-vector product, a warp a row. It also reads `a` and `b`, as attention reads k and v.
extern "C" __global__ void product(const uint4* weights, const uint4* x, const unsigned short* a,
                                   const unsigned short* b, unsigned short* y, unsigned rows,
                                   unsigned columns) {
    unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize, lane = threadIdx.x % warpSize;
    if (row >= rows) return;
    auto pair = [](unsigned w, unsigned v) {
        return __uint_as_float(w << 16) * __uint_as_float(v << 16) +
               __uint_as_float(w & 0xffff0000u) * __uint_as_float(v & 0xffff0000u);
    };
    float sum = 0;
    for (unsigned i = lane; i < columns / 8; i += warpSize) {
        uint4 w = weights[(size_t)row * (columns / 8) + i], v = x[i];
        sum += pair(w.x, v.x) + pair(w.y, v.y) + pair(w.z, v.z) + pair(w.w, v.w);
    }
    for (int step = warpSize / 2; step > 0; step /= 2) sum += __shfl_down_sync(POLYGPU_FULL_MASK, sum, step);
    if (lane == 0) {
        float beside = __uint_as_float((unsigned)a[0] << 16) + __uint_as_float((unsigned)b[0] << 16);
        y[row] = __float_as_uint(sum / (2 * columns) + beside / 8 + (row % 7) * 0.125f) >> 16;
    }
}
