#include "cases.h"
#include <cuda_fp8.h>

#define EACH_WAY(name, value)                                                                 \
    CASE(E4(name(value, __NV_SATFINITE, __NV_E4M3))) CASE(E5(name(value, __NV_SATFINITE, __NV_E5M2))) \
    CASE(E4(name(value, __NV_NOSAT, __NV_E4M3))) CASE(E5(name(value, __NV_NOSAT, __NV_E5M2)))
#define EACH_TYPE(prefix, ...) CASE(E4(prefix##_e4m3(__VA_ARGS__).__x)) CASE(E5(prefix##_e5m2(__VA_ARGS__).__x))
#define EACH_SCALE(name, value)                                                               \
    CASE(name(value, __NV_SATFINITE, cudaRoundZero)) CASE(name(value, __NV_NOSAT, cudaRoundZero)) \
    CASE(name(value, __NV_SATFINITE, cudaRoundPosInf)) CASE(name(value, __NV_NOSAT, cudaRoundPosInf))

// Up to four values of either format, with all NaNs as one. Those are above `last`.
static __device__ unsigned one_nan(unsigned values, unsigned last) {
    for (int shift = 0; shift < 32; shift += 8)
        if ((values >> shift & 0x7f) > last) values |= 0xffu << shift;
    return values;
}
static __device__ __noinline__ unsigned E4(unsigned values) { return one_nan(values, 0x7e); }
static __device__ __noinline__ unsigned E5(unsigned values) { return one_nan(values, 0x7c); }

template <class Type> static __device__ Type with_bits(Word word) {
    Type value;
    value.__x = (decltype(value.__x))word;
    return value;
}

KERNEL(every_value) {
#define WIDEN(name, format)                                                                   \
    {                                                                                         \
        auto name = with_bits<__nv_fp8_##name>(a);                                            \
        CASE(__half(__nv_cvt_fp8_to_halfraw(name.__x, format))) CASE(__half2(__nv_cvt_fp8x2_to_halfraw2(a, format))) \
        CASE((float)name) CASE((double)name) CASE((__half)name) CASE((__nv_bfloat16)name) CASE((bool)name) \
        CASE((signed char)name) CASE((unsigned char)name) CASE((short)name) CASE((unsigned short)name) \
        CASE((int)name) CASE((unsigned)name) CASE((long long)name) CASE((unsigned long long)name) \
        CASE((float2)with_bits<__nv_fp8x2_##name>(a)) CASE((__half2)with_bits<__nv_fp8x2_##name>(a)) \
        CASE((float4)with_bits<__nv_fp8x4_##name>(a))                                         \
    }
    WIDEN(e4m3, __NV_E4M3) WIDEN(e5m2, __NV_E5M2)
    CASE(__nv_bfloat16(__nv_cvt_e8m0_to_bf16raw(a))) CASE((float)with_bits<__nv_fp8_e8m0>(a))

    __half2 h = __halves2half2(__ushort_as_half(a), __ushort_as_half(a >> 16));
    __nv_bfloat162 g = __halves2bfloat162(__ushort_as_bfloat16(a), __ushort_as_bfloat16(a >> 16));
    EACH_WAY(__nv_cvt_halfraw_to_fp8, h.x) EACH_WAY(__nv_cvt_halfraw2_to_fp8x2, h)
    EACH_WAY(__nv_cvt_bfloat16raw_to_fp8, g.x) EACH_WAY(__nv_cvt_bfloat16raw2_to_fp8x2, g)
    EACH_SCALE(__nv_cvt_bfloat16raw_to_e8m0, g.x)
    EACH_TYPE(__nv_fp8, h.x) EACH_TYPE(__nv_fp8, g.x) EACH_TYPE(__nv_fp8, (short)a) EACH_TYPE(__nv_fp8, (unsigned short)a)
    EACH_TYPE(__nv_fp8, (int)a) EACH_TYPE(__nv_fp8, a) EACH_TYPE(__nv_fp8x2, h) EACH_TYPE(__nv_fp8x2, g)
    EACH_TYPE(__nv_fp8x4, h, -h) EACH_TYPE(__nv_fp8x4, g, -g)
}

KERNEL(from_floats) {
    float f = __uint_as_float((unsigned)a);
    double d = __longlong_as_double(b);
    float2 floats = make_float2(f, __uint_as_float((unsigned)c));
    double2 doubles = make_double2(d, floats.y);
    EACH_WAY(__nv_cvt_float_to_fp8, f) EACH_WAY(__nv_cvt_float2_to_fp8x2, floats)
    EACH_WAY(__nv_cvt_double_to_fp8, d) EACH_WAY(__nv_cvt_double2_to_fp8x2, doubles)
    EACH_SCALE(__nv_cvt_float_to_e8m0, f) EACH_SCALE(__nv_cvt_double_to_e8m0, d)
    EACH_TYPE(__nv_fp8, f) EACH_TYPE(__nv_fp8, d) EACH_TYPE(__nv_fp8x2, floats) EACH_TYPE(__nv_fp8x2, doubles)
    EACH_TYPE(__nv_fp8x4, make_float4(f, 1, floats.y, -2))
}
