#include <cuda_fp16.h>
#include <mma.h>  // error: matrix instructions
extern "C" __global__ void k() {}
