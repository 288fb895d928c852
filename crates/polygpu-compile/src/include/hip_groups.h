// <hip/hip_cooperative_groups.h>. Portable source on AMD's cards has HIP's own already.
#pragma once
#if !POLYGPU_ROCM || POLYGPU_DIALECT_CUDA
#include <cooperative_groups.h>
#endif
