// A second file for the stored libraries. With -rdc, its `__shared__` array becomes a section that
// has a size but no bytes.

__device__ int calls = 5;

__device__ __attribute__((noinline)) float exchange(float value) {
    __shared__ float room[8192];
    room[threadIdx.x] = value;
    __syncthreads();
    return room[0];
}

extern "C" __global__ void negate(float* x) {
    *x = -exchange(*x);
    calls += 1;
}
