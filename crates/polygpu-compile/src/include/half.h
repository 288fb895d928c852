// <cuda_fp16.h>
#pragma once
#include "polygpu/float16_formats.h"

#define POLYGPU_FORMAT polygpu::HalfFormat
#define POLYGPU_ONE __half
#define POLYGPU_TWO __half2
#define POLYGPU_RAW __half_raw
#define POLYGPU_RAW_TWO __half2_raw
#define POLYGPU_NAME(before, after) before##half##after
#define POLYGPU_PTX_TYPE "f16"
#define POLYGPU_PTX_ATOMICS_FROM 700
#if !defined(__CUDA_NO_HALF_CONVERSIONS__) && !defined(__HIP_NO_HALF_CONVERSIONS__)
#define POLYGPU_HAS_CONVERSIONS 1
#endif
#if !defined(__CUDA_NO_HALF_OPERATORS__) && !defined(__HIP_NO_HALF_OPERATORS__)
#define POLYGPU_HAS_OPERATORS 1
#endif
#if !defined(__CUDA_NO_HALF2_OPERATORS__) && !defined(__HIP_NO_HALF_OPERATORS__)
#define POLYGPU_HAS_PAIR_OPERATORS 1
#endif
#include "polygpu/float16_types.h"
#include "polygpu/float16_functions.h"

POLYGPU_YIELDING __half2 __half2half2(__half a) { return {a, a}; }

#if !defined(CUDA_NO_HALF) && !defined(HIP_NO_HALF)
typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
typedef __half_raw __nv_half_raw;
typedef __half2_raw __nv_half2_raw;
#endif

#define CUDART_INF_FP16 __ushort_as_half((unsigned short)0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half((unsigned short)0x7fff)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half((unsigned short)0x0001)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half((unsigned short)0x7bff)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half((unsigned short)0x8000)
#define CUDART_ZERO_FP16 __ushort_as_half((unsigned short)0x0000)
#define CUDART_ONE_FP16 __ushort_as_half((unsigned short)0x3c00)

// Libraries test these to see whether the types are there.
#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__
