// CUDA's arithmetic and conversions that round towards zero, down or up, for the compilers that
// lack them. They are exact and slow.
#pragma once
#include "polygpu/rounded.h"
#include "polygpu/rounding.h"

namespace polygpu {

template <Round Mode, class Real> POLYGPU_INLINE Real directed_fma(Real a, Real b, Real c) {
    Real result = fma(a, b, c);
    int sign = excess(a, b, c, result);
    // Opposites that cancel exactly give a negative zero only when rounding down. GCC would fold a
    // plain negation into the instruction, and lose that sign.
    if (Mode == Round::Down && result == 0 && sign == 0) return signbit(fma(-a, b, -c)) ? Real(0) : -Real(0);
    return redirect<Mode>(result, sign);
}
template <Round Mode, class Real> POLYGPU_INLINE Real directed_mul(Real a, Real b) {
    Real result = (Real)__dmul_rn(a, b);
    return redirect<Mode>(result, excess(a, b, 0, result));
}
template <Round Mode, class Real> POLYGPU_INLINE Real directed_div(Real a, Real b) {
    Real result = (Real)__ddiv_rn(a, b);
    bool overflowed = isinf(result) && isfinite(a) && b != 0;
    return redirect<Mode>(result, overflowed ? compare(Real(0), result) : excess(-result, b, a, 0) * compare(b, Real(0)));
}
template <Round Mode, class Real> POLYGPU_INLINE Real directed_sqrt(Real a) {
    Real result = (Real)sqrt((double)a);
    return redirect<Mode>(result, excess(-result, result, a, 0));
}

}  // namespace polygpu

#define POLYGPU_ARITHMETIC(Real, prefix, fused, suffix, mode)                                 \
    POLYGPU_YIELDING Real fused##suffix(Real a, Real b, Real c) { return polygpu::directed_fma<mode>(a, b, c); } \
    POLYGPU_YIELDING Real prefix##add##suffix(Real a, Real b) { return fused##suffix(a, 1, b); } \
    POLYGPU_YIELDING Real prefix##sub##suffix(Real a, Real b) { return fused##suffix(a, 1, -b); } \
    POLYGPU_YIELDING Real prefix##mul##suffix(Real a, Real b) { return polygpu::directed_mul<mode>(a, b); } \
    POLYGPU_YIELDING Real prefix##div##suffix(Real a, Real b) { return polygpu::directed_div<mode>(a, b); } \
    POLYGPU_YIELDING Real prefix##rcp##suffix(Real a) { return prefix##div##suffix(1, a); }   \
    POLYGPU_YIELDING Real prefix##sqrt##suffix(Real a) { return polygpu::directed_sqrt<mode>(a); }
#define POLYGPU_FROM_INTEGER(name, Integer, Real, suffix, mode)                               \
    POLYGPU_YIELDING Real __##name##2##Real##suffix(Integer a) { return polygpu::integer_to<Real, mode>(a); }
#define POLYGPU_CONVERSIONS(suffix, mode)                                                     \
    POLYGPU_YIELDING float __double2float##suffix(double a) { return polygpu::double_to_float<mode>(a); } \
    POLYGPU_FROM_INTEGER(int, int, float, suffix, mode) POLYGPU_FROM_INTEGER(uint, unsigned, float, suffix, mode) \
    POLYGPU_FROM_INTEGER(ll, long long, float, suffix, mode) POLYGPU_FROM_INTEGER(ull, unsigned long long, float, suffix, mode) \
    POLYGPU_FROM_INTEGER(ll, long long, double, suffix, mode) POLYGPU_FROM_INTEGER(ull, unsigned long long, double, suffix, mode)
#define POLYGPU_DIRECTED(suffix, mode)                                                        \
    POLYGPU_ARITHMETIC(float, __f, __fmaf, suffix, mode) POLYGPU_ARITHMETIC(double, __d, __fma, suffix, mode) \
    POLYGPU_YIELDING float __fmaf_ieee##suffix(float a, float b, float c) { return __fmaf##suffix(a, b, c); } \
    POLYGPU_CONVERSIONS(suffix, mode)
POLYGPU_DIRECTED(_rz, polygpu::Round::Zero)
POLYGPU_DIRECTED(_rd, polygpu::Round::Down)
POLYGPU_DIRECTED(_ru, polygpu::Round::Up)
POLYGPU_YIELDING float __fmaf_ieee_rn(float a, float b, float c) { return fmaf(a, b, c); }

#undef POLYGPU_ARITHMETIC
#undef POLYGPU_FROM_INTEGER
#undef POLYGPU_CONVERSIONS
#undef POLYGPU_DIRECTED
