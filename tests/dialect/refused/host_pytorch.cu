#include <cuda_runtime.h>
#include <torch/extension.h>  // error: PyTorch
extern "C" __global__ void k(int* out) { *out = 1; }
