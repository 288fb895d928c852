// <hip/hip_fp16.h>. Portable source on AMD's cards has HIP's own already.
#pragma once
#if !POLYGPU_ROCM || POLYGPU_DIALECT_CUDA
#include <cuda_fp16.h>
#endif
