// The floats of 6 and 4 bits. They have neither infinity nor NaN: what is too large saturates, and
// NaN becomes the largest value.
#pragma once
#include "polygpu/float8.h"

namespace polygpu {

// `Stride` is the distance in bits between the two values of a pair.
template <int Exponent, int Mantissa, int Stride> struct Microscaled {
    static constexpr int bias = (1 << (Exponent - 1)) - 1;
    static constexpr unsigned sign = 1 << (Exponent + Mantissa), largest = sign - 1;

    static POLYGPU_INLINE float widen(unsigned bits) {
        unsigned exponent = (bits & largest) >> Mantissa, steps = bits & ((1 << Mantissa) - 1);
        float size = exponent ? (steps | 1 << Mantissa) << (exponent - 1) : steps;
        // The sign goes on last, since a product that is narrowed to a half can lose a zero's on AMD.
        return __uint_as_float(__float_as_uint(size / (1 << (bias - 1 + Mantissa))) | (bits & sign ? 1u << 31 : 0));
    }
    static POLYGPU_INLINE unsigned narrow(float value, cudaRoundMode mode = cudaRoundNearest) {
        if (value != value) return largest;
        unsigned bits = __float_as_uint(value), is_negative = bits >> 31;
        int exponent = max(int(bits >> 23 & 0xff) - 127, 1 - bias);
        if (fabsf(value) >= widen(largest)) return is_negative * sign | largest;
        // The value, in units of the last place.
        float steps = fabsf(value) * __int_as_float((127 + Mantissa - exponent) << 23);
        bool is_outward = mode == (is_negative ? cudaRoundMinInf : cudaRoundPosInf);
        steps = mode == cudaRoundNearest ? rintf(steps) : is_outward ? ceilf(steps) : floorf(steps);
        return is_negative * sign | (((exponent + bias - 1) << Mantissa) + (unsigned)steps);
    }
    static POLYGPU_INLINE unsigned narrow(float2 pair, cudaRoundMode mode = cudaRoundNearest) {
        return narrow(pair.x, mode) | narrow(pair.y, mode) << Stride;
    }
    static POLYGPU_INLINE float2 widen_pair(unsigned bits) { return make_float2(widen(bits), widen(bits >> Stride)); }
    static POLYGPU_INLINE __half2 to_halves(unsigned bits) { return __float22half2_rn(widen_pair(bits)); }
};

}  // namespace polygpu

// The conversions of a `family`. `choose(call)` makes that call of the format named `format`.
#define POLYGPU_MICROSCALED_FROM(family, choose, name, pair, Raw, Type)                       \
    POLYGPU_INLINE __nv_##family##pair##_storage_t __nv_cvt_##name##_to_##family##pair(       \
        Raw a, __nv_##family##_interpretation_t format, cudaRoundMode mode) {                 \
        return choose(narrow(polygpu::for_float8(Type(a)), mode));                            \
    }
#define POLYGPU_MICROSCALED_TO(family, choose, name, pair, Raw, from_float, widen)            \
    POLYGPU_INLINE Raw __nv_cvt_##family##pair##_to_##name(                                   \
        __nv_##family##pair##_storage_t a, __nv_##family##_interpretation_t format) {         \
        return from_float(choose(widen(a)));                                                  \
    }
#define POLYGPU_MICROSCALED(family, choose)                                                   \
    POLYGPU_MICROSCALED_FROM(family, choose, float, , float, float)                           \
    POLYGPU_MICROSCALED_FROM(family, choose, double, , double, double)                        \
    POLYGPU_MICROSCALED_FROM(family, choose, halfraw, , __half_raw, __half)                   \
    POLYGPU_MICROSCALED_FROM(family, choose, bfloat16raw, , __nv_bfloat16_raw, __nv_bfloat16) \
    POLYGPU_MICROSCALED_FROM(family, choose, float2, x2, float2, float2)                      \
    POLYGPU_MICROSCALED_FROM(family, choose, double2, x2, double2, double2)                   \
    POLYGPU_MICROSCALED_FROM(family, choose, halfraw2, x2, __half2_raw, __half2)              \
    POLYGPU_MICROSCALED_FROM(family, choose, bfloat16raw2, x2, __nv_bfloat162_raw, __nv_bfloat162) \
    POLYGPU_MICROSCALED_TO(family, choose, halfraw, , __half_raw, __float2half, widen)        \
    POLYGPU_MICROSCALED_TO(family, choose, halfraw2, x2, __half2_raw, __float22half2_rn, widen_pair)
