// <cuda_bf16.h>
#pragma once
#include "polygpu/half.h"

#define POLYGPU_FORMAT polygpu::BrainFormat
#define POLYGPU_ONE __nv_bfloat16
#define POLYGPU_TWO __nv_bfloat162
#define POLYGPU_RAW __nv_bfloat16_raw
#define POLYGPU_RAW_TWO __nv_bfloat162_raw
#define POLYGPU_NAME(before, after) before##bfloat16##after
#define POLYGPU_PTX_TYPE "bf16"
#define POLYGPU_PTX_ATOMICS_FROM 900
#if !defined(__CUDA_NO_BFLOAT16_CONVERSIONS__) && !defined(__HIP_NO_BFLOAT16_CONVERSIONS__)
#define POLYGPU_HAS_CONVERSIONS 1
#endif
#if !defined(__CUDA_NO_BFLOAT16_OPERATORS__) && !defined(__HIP_NO_BFLOAT16_OPERATORS__)
#define POLYGPU_HAS_OPERATORS 1
#endif
#if !defined(__CUDA_NO_BFLOAT162_OPERATORS__) && !defined(__HIP_NO_BFLOAT162_OPERATORS__)
#define POLYGPU_HAS_PAIR_OPERATORS 1
#endif
#include "polygpu/float16_types.h"
#include "polygpu/float16_functions.h"

POLYGPU_YIELDING __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }

#ifndef CUDA_NO_BFLOAT16
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
#endif

#define CUDART_INF_BF16 __ushort_as_bfloat16((unsigned short)0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16((unsigned short)0x7fff)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16((unsigned short)0x0001)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16((unsigned short)0x7f7f)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16((unsigned short)0x8000)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16((unsigned short)0x0000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16((unsigned short)0x3f80)

// Libraries test these to see whether the types are there.
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__
