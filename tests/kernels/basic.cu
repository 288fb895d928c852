// Small kernels that tests of memory, launches and ordering share.

__device__ unsigned global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = global_index();
    if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void add(const unsigned* a, const unsigned* b, unsigned* sum, unsigned n) {
    unsigned i = global_index();
    if (i < n) sum[i] = a[i] + b[i];
}

extern "C" __global__ void increment(unsigned* values, unsigned n) {
    unsigned i = global_index();
    if (i < n) values[i] += 1;
}

extern "C" __global__ void nothing() {}

extern "C" __global__ void __launch_bounds__(64) bounded(unsigned* count) { atomicAdd(count, 1u); }

// Each thread of a three-dimensional launch writes its coordinates at its linear position.
extern "C" __global__ void coordinates(unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * blockDim.x * blockDim.y * blockDim.z + thread] =
        blockIdx.z << 20 | blockIdx.y << 16 | blockIdx.x << 12 |
        threadIdx.z << 8 | threadIdx.y << 4 | threadIdx.x;
}

extern "C" __global__ void scalars(uint8_t a, double b, int16_t c, uint64_t d, float e, int8_t f,
                                   double* out) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = (double)d, out[4] = e, out[5] = f;
}

struct Polynomial {
    int64_t constant;
    int32_t factors[3];
    uint16_t count;
    int8_t sign;
    uint8_t shift;
};

extern "C" __global__ void evaluate(uint8_t bias, Polynomial p, const int32_t* x, int64_t* y) {
    unsigned i = global_index();
    if (i >= p.count) return;
    int64_t sum = 0;
    for (int32_t factor : p.factors) sum = (sum + factor) * x[i];
    y[i] = ((sum + p.constant) * p.sign >> p.shift) + bias;
}

// Copies late, in one thread. `stall` holds a zero that no compiler can know of, so every round
// is a load that depends on the last, and `from` cannot be read before they end.
extern "C" __global__ void slow_copy(const volatile unsigned* stall, unsigned rounds,
                                     const unsigned* from, unsigned* to, unsigned n) {
    unsigned zero = 0;
    for (unsigned round = 0; round < rounds; round++) zero = stall[zero];
    for (unsigned i = zero; i < n; i++) to[i] = from[i];
}

extern "C" __global__ void trap() { __trap(); }

// One thread writes a value, and then raises a signal.
extern "C" __global__ void publish(unsigned value, unsigned* out, volatile unsigned* flag) {
    *out = value;
    __threadfence_system();
    *flag = 1;
}
