// <cuda_fp4.h>
#pragma once
#include "polygpu/float6.h"

typedef unsigned char __nv_fp4_storage_t;
typedef unsigned char __nv_fp4x2_storage_t;
typedef unsigned short __nv_fp4x4_storage_t;
typedef enum __nv_fp4_interpretation_t { __NV_E2M1 } __nv_fp4_interpretation_t;

namespace polygpu {
typedef Microscaled<2, 1, 4> E2M1;
}
#define POLYGPU_CHOOSE(call) ((void)format, polygpu::E2M1::call)
POLYGPU_MICROSCALED(fp4, POLYGPU_CHOOSE)
#undef POLYGPU_CHOOSE

#ifndef __CUDA_NO_FP4_CONVERSIONS__
#define POLYGPU_HAS_CONSTRUCTORS 1
#ifndef __CUDA_NO_FP4_CONVERSION_OPERATORS__
#define POLYGPU_HAS_CASTS 1
#endif
#endif
#define POLYGPU_EACH_TYPE POLYGPU_TYPES(fp4, e2m1, polygpu::E2M1)
#include "polygpu/tiny_types.h"

// Libraries test these to see whether the types are there.
#define __CUDA_FP4_H__
#define __CUDA_FP4_TYPES_EXIST__
