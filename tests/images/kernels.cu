// The source of the stored images. It needs no prelude, so that nvcc takes it too.

__constant__ float offsets[2] = {10, 20};
__device__ unsigned launches;

extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i] + offsets[i % 2];
    if (i == 0) launches += 1;
}

template <class T> __global__ void put(T value, T* out) { *out = value; }
template __global__ void put<short>(short, short*);
