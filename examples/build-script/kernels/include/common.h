#pragma once
#include "factor.h"

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
