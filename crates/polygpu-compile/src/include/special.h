// The rarer functions of CUDA's maths library, for the host backend. They have names that kernels
// like to use for other things, so they are not in the prelude.
#pragma once
#if POLYGPU_HOST

extern "C" {
double j0(double) noexcept, j1(double) noexcept, jn(int, double) noexcept;
double y0(double) noexcept, y1(double) noexcept, yn(int, double) noexcept;
float j0f(float) noexcept, j1f(float) noexcept, jnf(int, float) noexcept;
float y0f(float) noexcept, y1f(float) noexcept, ynf(int, float) noexcept;
}

namespace polygpu {
// The modified Bessel function of order 0 or 1, by its series. All terms have one sign.
inline double bessel_i(int order, double x) {
    double term = order ? x / 2 : 1, sum = term;
    for (int k = 1; isfinite(sum) && fabs(term) > 1e-17 * fabs(sum); k++)
        sum += term *= x * x / (4.0 * k * (k + order));
    return sum;
}

// exp(x^2) erfc(x). Where the factors would leave the range, by the asymptotic series.
inline double scaled_erfc(double x) {
    if (x < -27) return __builtin_inf();
    if (!(x > 25)) return exp(x * x) * erfc(x) * (1 + fma(x, x, -(x * x)));
    double term = 1, sum = 1;
    for (int k = 1; k < 9; k++) sum += term *= (0.5 - k) / (x * x);
    return sum / x / sqrt(__polygpu::pi);
}

template <class Real> inline Real length(int count, const Real* values) {
    double result = 0;
    while (count-- > 0) result = hypot(result, (double)values[count]);
    return (Real)result;
}
}

#define POLYGPU_EACH_FLOAT(Real, suffix)                                                      \
    inline Real cyl_bessel_i0##suffix(Real x) { return (Real)polygpu::bessel_i(0, x); }       \
    inline Real cyl_bessel_i1##suffix(Real x) { return (Real)polygpu::bessel_i(1, x); }       \
    inline Real erfcx##suffix(Real x) { return (Real)polygpu::scaled_erfc(x); }               \
    inline Real norm##suffix(int count, const Real* values) { return polygpu::length(count, values); } \
    inline Real rnorm##suffix(int count, const Real* values) { return 1 / polygpu::length(count, values); } \
    inline int __isnan##suffix(Real x) { return isnan(x); }                                   \
    inline int __isinf##suffix(Real x) { return isinf(x); }                                   \
    inline int __finite##suffix(Real x) { return isfinite(x); }                               \
    inline int __signbit##suffix(Real x) { return signbit(x); }
POLYGPU_EACH_FLOAT(float, f)
POLYGPU_EACH_FLOAT(double, )
#undef POLYGPU_EACH_FLOAT

#endif
