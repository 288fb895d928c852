#include "cases.h"
#include <cuda_fp4.h>
#include <cuda_fp6.h>

#define EACH_MODE_OF(name, value, format)                                                     \
    CASE(name(value, format, cudaRoundNearest)) CASE(name(value, format, cudaRoundZero))
#define EACH_WAY(from, pair, value)                                                           \
    EACH_MODE_OF(__nv_cvt_##from##_to_fp4##pair, value, __NV_E2M1)                            \
    EACH_MODE_OF(__nv_cvt_##from##_to_fp6##pair, value, __NV_E2M3)                            \
    EACH_MODE_OF(__nv_cvt_##from##_to_fp6##pair, value, __NV_E3M2)
#define EACH_TYPE(count, ...)                                                                 \
    CASE(__nv_fp4##count##_e2m1(__VA_ARGS__).__x) CASE(__nv_fp6##count##_e2m3(__VA_ARGS__).__x) \
    CASE(__nv_fp6##count##_e3m2(__VA_ARGS__).__x)

template <class Type> static __device__ Type with_bits(Word word) {
    Type value;
    value.__x = (decltype(value.__x))word;
    return value;
}

KERNEL(every_value) {
#define WIDEN(family, name, one, all)                                                         \
    CASE((float)with_bits<__nv_##family##_##name>(a & one)) CASE((__half)with_bits<__nv_##family##_##name>(a & one)) \
    CASE((int)with_bits<__nv_##family##_##name>(a & one)) CASE((float2)with_bits<__nv_##family##x2_##name>(a & all)) \
    CASE((float4)with_bits<__nv_##family##x4_##name>(a & all))
    WIDEN(fp4, e2m1, 0xf, 0xffff) WIDEN(fp6, e2m3, 0x3f, 0x3f3f3f3f) WIDEN(fp6, e3m2, 0x3f, 0x3f3f3f3f)
    CASE(__half2(__nv_cvt_fp4x2_to_halfraw2(a, __NV_E2M1))) CASE(__half(__nv_cvt_fp6_to_halfraw(a & 0x3f, __NV_E3M2)))

    __half2 h = __halves2half2(__ushort_as_half(a), __ushort_as_half(a >> 16));
    EACH_WAY(halfraw, , h.x) EACH_WAY(halfraw2, x2, h) EACH_WAY(bfloat16raw, , __ushort_as_bfloat16(a))
    EACH_TYPE(, (short)a) EACH_TYPE(x4, h, -h)
}

KERNEL(from_floats) {
    float2 floats = make_float2(__uint_as_float((unsigned)a), __uint_as_float((unsigned)c));
    EACH_WAY(float2, x2, floats) EACH_WAY(double, , __longlong_as_double(b))
    EACH_TYPE(, floats.x) EACH_TYPE(x2, floats)
}
