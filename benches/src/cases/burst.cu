// Six small kernels of one signature. Every result depends on all the launches before it.

template <unsigned KIND>
__device__ void mix(const unsigned* x, const unsigned* weights, unsigned* y, unsigned salt) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 256) y[i] = x[i] * (2 * KIND + 3) + weights[i] + salt + gridDim.x;
}

#define KERNEL(KIND)                                                                              \
    extern "C" __global__ void mix##KIND(const unsigned* x, const unsigned* weights, unsigned* y, \
                                         unsigned salt) {                                         \
        mix<KIND>(x, weights, y, salt);                                                           \
    }
KERNEL(0) KERNEL(1) KERNEL(2) KERNEL(3) KERNEL(4) KERNEL(5)

extern "C" __global__ void publish(volatile unsigned* word, unsigned value) { *word = value; }
