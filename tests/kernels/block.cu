// Kernels whose threads work together through shared memory, barriers and atomics.

constexpr unsigned TILE = 16;

// c (m x n) = a (m x k) * b (k x n), in row-major order.
extern "C" __global__ void matmul(const float* a, const float* b, float* c,
                                  unsigned m, unsigned k, unsigned n) {
    __shared__ float tile_a[TILE][TILE];
    __shared__ float tile_b[TILE][TILE];
    unsigned x = threadIdx.x, y = threadIdx.y;
    unsigned row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (unsigned base = 0; base < k; base += TILE) {
        tile_a[y][x] = row < m && base + x < k ? a[row * k + base + x] : 0;
        tile_b[y][x] = column < n && base + y < k ? b[(base + y) * n + column] : 0;
        __syncthreads();
        for (unsigned i = 0; i < TILE; i++) sum += tile_a[y][i] * tile_b[i][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" __global__ void histogram(const uint8_t* bytes, unsigned n, unsigned* bins) {
    __shared__ unsigned local[256];
    for (unsigned i = threadIdx.x; i < 256; i += blockDim.x) local[i] = 0;
    __syncthreads();
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&local[bytes[i]], 1u);
    __syncthreads();
    for (unsigned i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&bins[i], local[i]);
}

// Reverses each block's `n` values in dynamic shared memory, and adds the first of them, which
// static shared memory holds meanwhile.
extern "C" __global__ void reverse(unsigned* values, unsigned n) {
    extern __shared__ unsigned staged[];
    __shared__ unsigned first;
    values += blockIdx.x * n;
    if (threadIdx.x == 0) first = values[0];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i] + first;
}

extern "C" __global__ void atomics(const int* values, int* words, uint64_t* wide, float* real) {
    int value = values[blockIdx.x * blockDim.x + threadIdx.x];
    atomicMin(&words[0], value);
    atomicMax(&words[1], value);
    atomicXor(&words[2], value);
    atomicSub(&words[3], value & 0xff);
    int expected, seen = 0;
    do {
        expected = seen;
        seen = atomicCAS(&words[4], expected, expected + 3);
    } while (seen != expected);
    atomicAdd(wide, (uint64_t)(unsigned)value);
    atomicAdd(real, (float)(value & 7));
}

extern "C" __global__ void block_votes(const unsigned* votes, int* out) {
    int vote = votes[blockIdx.x * blockDim.x + threadIdx.x] != 0;
    int count = __syncthreads_count(vote), all = __syncthreads_and(vote), any = __syncthreads_or(vote);
    if (threadIdx.x != 0) return;
    out += 3 * blockIdx.x;
    out[0] = count, out[1] = all != 0, out[2] = any != 0;
}
