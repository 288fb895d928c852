// Kernels with C++ linkage, whose symbols are mangled.

template <class T> __device__ T helper(T value) { return value; }

__global__ void plain(int* out) { *out = helper(1); }
__global__ void overloaded(int* out) { *out = helper(2); }
__global__ void overloaded(float* out) { *out = helper(3.0f); }
