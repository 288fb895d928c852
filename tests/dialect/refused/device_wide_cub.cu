#include <cub/device/device_reduce.cuh>  // error: device-wide CUB
extern "C" __global__ void k(int* out) { *out = 1; }
