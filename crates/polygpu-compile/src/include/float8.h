// <cuda_fp8.h>: the two 8-bit floats of the Open Compute Project, on every device. gfx942's own
// 8-bit floats have another bias and no negative zero, so its instructions are of no use here.
#pragma once
#include "polygpu/bfloat16.h"
#include "polygpu/runtime.h"

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
typedef enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE } __nv_saturation_t;
typedef enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 } __nv_fp8_interpretation_t;

namespace polygpu {

POLYGPU_INLINE unsigned char emulate_float8(float value, __nv_saturation_t saturation, bool is_e4m3) {
    const unsigned mantissa = is_e4m3 ? 3 : 2, bias = is_e4m3 ? 7 : 15, largest = is_e4m3 ? 0x7e : 0x7b;
    const unsigned dropped = 23 - mantissa, least_normal = (128 - bias) << 23;
    unsigned bits = __float_as_uint(value), sign = bits >> 24 & 0x80, size = bits & 0x7fffffff, result;
    if (size > 0x7f800000) return 0x7f;
    if (size < least_normal) {
        // This float's last bit is worth the least subnormal, so the addition rounds.
        unsigned shifter = least_normal + (dropped << 23);
        result = __float_as_uint(__uint_as_float(size) + __uint_as_float(shifter)) - shifter;
    } else {
        result = (size - ((127 - bias) << 23) + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    }
    // After the largest value comes E5M2's infinity, or E4M3's NaN.
    return sign | (result <= largest ? result : largest + (saturation == __NV_NOSAT));
}

POLYGPU_INLINE Single emulate_float8_to_half(unsigned char bits, bool is_e4m3) {
    if ((bits & 0x7f) > (is_e4m3 ? 0x7e : 0x7c)) return HalfFormat::nan;
    if (!is_e4m3) return bits << 8;
    // Half's bias is greater by 8.
    return HalfFormat::mul_rn(Single((bits & 0x80) << 8 | (bits & 0x7f) << 7), Single(0x5c00));
}

}  // namespace polygpu

#define POLYGPU_FLOAT8_PARAMETERS __nv_saturation_t saturation, __nv_fp8_interpretation_t format

POLYGPU_INLINE __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 a, POLYGPU_FLOAT8_PARAMETERS) {
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 890
    if (saturation == __NV_SATFINITE) {
        __nv_fp8x2_storage_t bits;
        if (format == __NV_E4M3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(bits) : "f"(a.x), "f"(a.y));
        else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(bits) : "f"(a.x), "f"(a.y));
        return bits;
    }
#endif
    return polygpu::emulate_float8(a.x, saturation, format == __NV_E4M3) |
           polygpu::emulate_float8(a.y, saturation, format == __NV_E4M3) << 8;
}

POLYGPU_INLINE __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t a, __nv_fp8_interpretation_t format) {
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 890
    polygpu::Pair bits;
    if (format == __NV_E4M3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(bits) : "h"(a));
    else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(bits) : "h"(a));
    return {polygpu::low(bits), polygpu::high(bits)};
#else
    return {polygpu::emulate_float8_to_half(a & 0xff, format == __NV_E4M3),
            polygpu::emulate_float8_to_half(a >> 8, format == __NV_E4M3)};
#endif
}
POLYGPU_INLINE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t a, __nv_fp8_interpretation_t format) {
    return {__nv_cvt_fp8x2_to_halfraw2(a, format).x};
}

namespace polygpu {
// A float that rounds to 8 bits as the value itself would.
POLYGPU_INLINE float for_float8(float value) { return value; }
POLYGPU_INLINE float for_float8(__half value) { return __half2float(value); }
POLYGPU_INLINE float for_float8(__nv_bfloat16 value) { return __bfloat162float(value); }
template <class Integer, class = decltype(Integer() % 1)> POLYGPU_INLINE float for_float8(Integer value) {
    return integer_to<float, Round::Odd>(+value);
}
POLYGPU_INLINE float for_float8(double value) { return double_to_float<Round::Odd>(value); }
POLYGPU_INLINE float2 for_float8(float2 pair) { return pair; }
POLYGPU_INLINE float2 for_float8(double2 pair) { return make_float2(for_float8(pair.x), for_float8(pair.y)); }
POLYGPU_INLINE float2 for_float8(__half2 pair) { return __half22float2(pair); }
POLYGPU_INLINE float2 for_float8(__nv_bfloat162 pair) { return __bfloat1622float2(pair); }
}

#define POLYGPU_TO_FLOAT8(name, Type, value)                                                  \
    POLYGPU_INLINE __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(Type a, POLYGPU_FLOAT8_PARAMETERS) { \
        return (__nv_fp8_storage_t)__nv_cvt_float2_to_fp8x2(make_float2(value, 0), saturation, format); \
    }
#define POLYGPU_TO_FLOAT8_PAIR(name, Type, Value)                                             \
    POLYGPU_INLINE __nv_fp8x2_storage_t __nv_cvt_##name##_to_fp8x2(Type a, POLYGPU_FLOAT8_PARAMETERS) { \
        return __nv_cvt_float2_to_fp8x2(polygpu::for_float8(Value(a)), saturation, format);   \
    }
POLYGPU_TO_FLOAT8(float, float, a)
POLYGPU_TO_FLOAT8(double, double, polygpu::for_float8(a))
POLYGPU_TO_FLOAT8(halfraw, __half_raw, __half2float(a))
POLYGPU_TO_FLOAT8(bfloat16raw, __nv_bfloat16_raw, __bfloat162float(a))
POLYGPU_TO_FLOAT8_PAIR(double2, double2, double2)
POLYGPU_TO_FLOAT8_PAIR(halfraw2, __half2_raw, __half2)
POLYGPU_TO_FLOAT8_PAIR(bfloat16raw2, __nv_bfloat162_raw, __nv_bfloat162)

// E8M0, the scale of a block: a power of two from 2^-127 to 2^127, or NaN. The sign is ignored, and
// rounding is towards zero or upwards.
POLYGPU_INLINE __nv_fp8_storage_t __nv_cvt_float_to_e8m0(float a, __nv_saturation_t saturation, cudaRoundMode mode) {
    unsigned size = __float_as_uint(a) & 0x7fffffff, exponent = size >> 23;
    if (size > 0x7f800000) return 0xff;
    // A float's exponent field is 0 on both sides of 2^-127.
    exponent += mode == cudaRoundPosInf && exponent < 0xff && (size & 0x7fffff) && size > 0x400000;
    return exponent == 0xff && saturation == __NV_SATFINITE ? 0xfe : exponent;
}
POLYGPU_INLINE __nv_fp8_storage_t __nv_cvt_double_to_e8m0(double a, __nv_saturation_t saturation, cudaRoundMode mode) {
    return __nv_cvt_float_to_e8m0(polygpu::for_float8(a), saturation, mode);
}
POLYGPU_INLINE __nv_fp8_storage_t __nv_cvt_bfloat16raw_to_e8m0(__nv_bfloat16_raw a, __nv_saturation_t saturation, cudaRoundMode mode) {
    return __nv_cvt_float_to_e8m0(__bfloat162float(a), saturation, mode);
}
POLYGPU_INLINE __nv_bfloat16_raw __nv_cvt_e8m0_to_bf16raw(__nv_fp8_storage_t a) {
    return {(unsigned short)(a == 0xff ? 0x7fff : a == 0 ? 0x40 : a << 7)};
}

namespace polygpu {
// How the types convert. A conversion to 8 bits saturates.
template <__nv_fp8_interpretation_t Format> struct Float8 {
    static POLYGPU_INLINE __nv_fp8_storage_t narrow(float a) { return __nv_cvt_float_to_fp8(a, __NV_SATFINITE, Format); }
    static POLYGPU_INLINE __nv_fp8x2_storage_t narrow(float2 a) { return __nv_cvt_float2_to_fp8x2(a, __NV_SATFINITE, Format); }
    static POLYGPU_INLINE __half2 to_halves(__nv_fp8x2_storage_t a) { return __nv_cvt_fp8x2_to_halfraw2(a, Format); }
#if defined(__gfx950__) || defined(__GFX12__)
    // These cards' own 8-bit floats are the same formats.
    static POLYGPU_INLINE float widen(__nv_fp8_storage_t a) {
        float value = Format == __NV_E4M3 ? __builtin_amdgcn_cvt_f32_fp8(a, 0) : __builtin_amdgcn_cvt_f32_bf8(a, 0);
        return value == value ? value : HalfFormat::widen(HalfFormat::nan);
    }
    static POLYGPU_INLINE float2 widen_pair(__nv_fp8x2_storage_t a) { return make_float2(widen(a & 0xff), widen(a >> 8)); }
#else
    static POLYGPU_INLINE float widen(__nv_fp8_storage_t a) { return __half2float(__nv_cvt_fp8_to_halfraw(a, Format)); }
    static POLYGPU_INLINE float2 widen_pair(__nv_fp8x2_storage_t a) { return __half22float2(to_halves(a)); }
#endif
};
struct Scale8 {
    static POLYGPU_INLINE __nv_fp8_storage_t narrow(float a) { return __nv_cvt_float_to_e8m0(a, __NV_SATFINITE, cudaRoundPosInf); }
    static POLYGPU_INLINE float widen(__nv_fp8_storage_t a) { return __bfloat162float(__nv_cvt_e8m0_to_bf16raw(a)); }
};
}

#ifndef __CUDA_NO_FP8_CONVERSIONS__
#define POLYGPU_HAS_CONSTRUCTORS 1
#ifndef __CUDA_NO_FP8_CONVERSION_OPERATORS__
#define POLYGPU_HAS_CASTS 1
#endif
#endif
#define POLYGPU_EACH_TYPE                                                                     \
    POLYGPU_TYPES(fp8, e4m3, polygpu::Float8<__NV_E4M3>) POLYGPU_TYPES(fp8, e5m2, polygpu::Float8<__NV_E5M2>) \
    POLYGPU_SCALAR(__nv_fp8_e8m0, __nv_fp8_storage_t, polygpu::Scale8)
#include "polygpu/tiny_types.h"

#undef POLYGPU_FLOAT8_PARAMETERS
#undef POLYGPU_TO_FLOAT8
#undef POLYGPU_TO_FLOAT8_PAIR

// Libraries test these to see whether the types are there.
#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__
