// <cuda.h>
#pragma once
#include "polygpu/runtime.h"
#include "polygpu/std/stdint.h"

#ifndef CUDA_VERSION
#define CUDA_VERSION CUDART_VERSION
#endif
typedef unsigned long long CUdeviceptr;
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
