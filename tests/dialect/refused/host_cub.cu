#include <cub/cub.cuh>
extern "C" __global__ void k(int* out) { *out = 1; }
void sum(int* x, size_t bytes) { cub::DeviceReduce::Sum(nullptr, bytes, x, x, 1); }  // error: device-wide CUB
