// <cuda_fp6.h>
#pragma once
#include "polygpu/microscaling.h"

typedef unsigned char __nv_fp6_storage_t;
typedef unsigned short __nv_fp6x2_storage_t;
typedef unsigned __nv_fp6x4_storage_t;
typedef enum __nv_fp6_interpretation_t { __NV_E2M3, __NV_E3M2 } __nv_fp6_interpretation_t;

namespace polygpu {
typedef Microscaled<2, 3, 8> E2M3;
typedef Microscaled<3, 2, 8> E3M2;
}
#define POLYGPU_CHOOSE(call) (format == __NV_E2M3 ? polygpu::E2M3::call : polygpu::E3M2::call)
POLYGPU_MICROSCALED(fp6, POLYGPU_CHOOSE)
#undef POLYGPU_CHOOSE

#ifndef __CUDA_NO_FP6_CONVERSIONS__
#define POLYGPU_HAS_CONSTRUCTORS 1
#ifndef __CUDA_NO_FP6_CONVERSION_OPERATORS__
#define POLYGPU_HAS_CASTS 1
#endif
#endif
#define POLYGPU_EACH_TYPE POLYGPU_TYPES(fp6, e2m3, polygpu::E2M3) POLYGPU_TYPES(fp6, e3m2, polygpu::E3M2)
#include "polygpu/tiny_types.h"

// Libraries test these to see whether the types are there.
#define __CUDA_FP6_H__
#define __CUDA_FP6_TYPES_EXIST__
