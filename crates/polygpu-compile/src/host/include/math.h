// Floating-point maths: the C library's, and what CUDA adds to it.

// The double and float functions, and the overload that C++ adds for float.
#define POLYGPU_LIBM(name, Double, double_parameters, Float, float_parameters, arguments)     \
    extern "C" Double name double_parameters noexcept;                                        \
    extern "C" Float name##f float_parameters noexcept;                                       \
    inline Float name float_parameters { return name##f arguments; }
// Integers and mixed types go to the double function.
#define POLYGPU_TO(R, RF, name)                                                               \
    POLYGPU_LIBM(name, R, (double x), RF, (float x), (x))                                     \
    template <class T, class = decltype(T() % 1)> inline R name(T x) { return name(double(x)); }
#define POLYGPU_1(name) POLYGPU_TO(double, float, name)
#define POLYGPU_2(name)                                                                       \
    POLYGPU_LIBM(name, double, (double x, double y), float, (float x, float y), (x, y))       \
    template <class X, class Y, class = decltype(double(X() * Y()))>                         \
    inline double name(X x, Y y) { return name(double(x), double(y)); }
#define POLYGPU_WITH(name, Double, Float)                                                     \
    POLYGPU_LIBM(name, double, (double x, Double y), float, (float x, Float y), (x, y))

namespace __polygpu {
constexpr double pi = 3.14159265358979323846;
}

POLYGPU_1(sin) POLYGPU_1(cos) POLYGPU_1(tan) POLYGPU_1(asin) POLYGPU_1(acos) POLYGPU_1(atan)
POLYGPU_1(sinh) POLYGPU_1(cosh) POLYGPU_1(tanh) POLYGPU_1(asinh) POLYGPU_1(acosh) POLYGPU_1(atanh)
POLYGPU_1(exp) POLYGPU_1(exp2) POLYGPU_1(exp10) POLYGPU_1(expm1)
POLYGPU_1(log) POLYGPU_1(log2) POLYGPU_1(log10) POLYGPU_1(log1p) POLYGPU_1(logb)
POLYGPU_1(sqrt) POLYGPU_1(cbrt) POLYGPU_1(fabs)
POLYGPU_1(erf) POLYGPU_1(erfc) POLYGPU_1(tgamma) POLYGPU_1(lgamma)
POLYGPU_1(floor) POLYGPU_1(ceil) POLYGPU_1(trunc) POLYGPU_1(round) POLYGPU_1(rint)
POLYGPU_1(nearbyint)
POLYGPU_TO(int, int, ilogb)
POLYGPU_2(pow) POLYGPU_2(atan2) POLYGPU_2(hypot) POLYGPU_2(fmod) POLYGPU_2(remainder)
POLYGPU_2(fdim) POLYGPU_2(copysign) POLYGPU_2(nextafter)

// Of two zeros, a GPU takes the negative for the lesser, and the C library either.
#define POLYGPU_EXTREME_OF(T, name, op, is_lesser)                                            \
    inline T name(T x, T y) {                                                                 \
        if (__builtin_expect(x == y, 0)) return bool(__builtin_signbit(x)) == is_lesser ? x : y; \
        return x op y || y != y ? x : y;                                                      \
    }
#define POLYGPU_EXTREME(name, op, is_lesser)                                                  \
    POLYGPU_EXTREME_OF(double, name, op, is_lesser) POLYGPU_EXTREME_OF(float, name##f, op, is_lesser) \
    inline float name(float x, float y) { return name##f(x, y); }                             \
    template <class X, class Y, class = decltype(double(X() * Y()))>                          \
    inline double name(X x, Y y) { return name(double(x), double(y)); }
POLYGPU_EXTREME(fmin, <, true) POLYGPU_EXTREME(fmax, >, false)
#undef POLYGPU_EXTREME
#undef POLYGPU_EXTREME_OF

POLYGPU_WITH(ldexp, int, int) POLYGPU_WITH(scalbn, int, int) POLYGPU_WITH(scalbln, long, long)
#if POLYGPU_CHECKED
// The checker has to see what these write, so it makes the calls.
#define POLYGPU_WRITES(Result, name, ...) extern "C" Result name(__VA_ARGS__) noexcept __asm__("__polygpu_" #name);
POLYGPU_WRITES(double, frexp, double, int*) POLYGPU_WRITES(float, frexpf, float, int*)
POLYGPU_WRITES(double, modf, double, double*) POLYGPU_WRITES(float, modff, float, float*)
POLYGPU_WRITES(double, remquo, double, double, int*) POLYGPU_WRITES(float, remquof, float, float, int*)
POLYGPU_WRITES(void, sincos, double, double*, double*) POLYGPU_WRITES(void, sincosf, float, float*, float*)
#undef POLYGPU_WRITES
#endif
POLYGPU_WITH(frexp, int*, int*) POLYGPU_WITH(modf, double*, float*)
POLYGPU_LIBM(fma, double, (double x, double y, double z), float, (float x, float y, float z),
             (x, y, z))
POLYGPU_LIBM(remquo, double, (double x, double y, int* q), float, (float x, float y, int* q),
             (x, y, q))
POLYGPU_LIBM(sincos, void, (double x, double* s, double* c), void, (float x, float* s, float* c),
             (x, s, c))
extern "C" double nan(const char*) noexcept;
extern "C" float nanf(const char*) noexcept;
inline float pow(float x, int y) { return powf(x, float(y)); }

namespace __polygpu {

// sin(pi x) and cos(pi x), exact at multiples of a half.
inline double sin_pi(double x) {
    x = remainder(x, 2.0);
    return sin(pi * (fabs(x) > 0.5 ? copysign(1.0, x) - x : x));
}
inline double cos_pi(double x) { return sin(pi * (0.5 - fabs(remainder(x, 2.0)))); }

// The x for which erfc(x) is y. Newton's method on log erfc, which is concave, approaches it
// from above.
inline double erfc_inverse(double y) {
    if (y > 1) return -erfc_inverse(2 - y);
    double x = sqrt(-log(y));
    for (int step = 0; y > 0 && step < 12; step++)
        x += log(erfc(x) / y) * (erfc(x) / exp(-x * x)) * sqrt(pi) / 2;
    return x;
}

// Near zero 1 - y loses digits, which a step on erf itself brings back.
inline double erf_inverse(double y) {
    if (fabs(y) < 1e-8) return y * sqrt(pi) / 2;
    double x = copysign(erfc_inverse(1 - fabs(y)), y);
    return fabs(y) < 0.5 ? x - (erf(x) - y) * exp(x * x) * sqrt(pi) / 2 : x;
}

}  // namespace __polygpu

#define POLYGPU_DERIVED(name, formula)                                                        \
    inline double name(double x) { return formula; }                                          \
    inline float name##f(float x) { return float(name(double(x))); }                          \
    inline float name(float x) { return name##f(x); }
POLYGPU_DERIVED(rsqrt, 1 / sqrt(x))
POLYGPU_DERIVED(rcbrt, 1 / cbrt(x))
POLYGPU_DERIVED(sinpi, __polygpu::sin_pi(x))
POLYGPU_DERIVED(cospi, __polygpu::cos_pi(x))
POLYGPU_DERIVED(erfinv, __polygpu::erf_inverse(x))
POLYGPU_DERIVED(erfcinv, __polygpu::erfc_inverse(x))
POLYGPU_DERIVED(normcdf, erfc(-x / sqrt(2.0)) / 2)
POLYGPU_DERIVED(normcdfinv, -sqrt(2.0) * __polygpu::erfc_inverse(2 * x))

#define POLYGPU_EACH_FLOAT(T, f)                                                              \
    inline bool isnan(T x) { return __builtin_isnan(x); }                                     \
    inline bool isinf(T x) { return __builtin_isinf(x); }                                     \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }                               \
    inline bool signbit(T x) { return __builtin_signbit(x); }                                 \
    inline T abs(T x) { return fabs(x); }                                                     \
    inline T rhypot##f(T x, T y) { return 1 / hypot(x, y); }                                  \
    inline T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); }                       \
    inline T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); }        \
    inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                     \
    inline T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }             \
    inline void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }
POLYGPU_EACH_FLOAT(float, f)
POLYGPU_EACH_FLOAT(double, )

// The fast intrinsics are the accurate functions.
inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }

namespace __polygpu {

// The same value, of which the compiler then knows nothing. So it cannot fuse the operation that
// made it with one that uses it.
template <class T> __forceinline__ T opaque(T x) {
#if defined(__x86_64__)
    __asm__("" : "+x"(x));
#elif defined(__aarch64__)
    __asm__("" : "+w"(x));
#else
    __asm__("" : "+m"(x));
#endif
    return x;
}

}  // namespace __polygpu

// Each rounds once, and is never part of a fused multiply-add. The compiler may turn a division
// into a product.
#define POLYGPU_ROUNDED(T, p)                                                                 \
    inline T __##p##add_rn(T x, T y) { return __polygpu::opaque(x) + __polygpu::opaque(y); }  \
    inline T __##p##sub_rn(T x, T y) { return __polygpu::opaque(x) - __polygpu::opaque(y); }  \
    inline T __##p##mul_rn(T x, T y) { return __polygpu::opaque(x * y); }                     \
    inline T __##p##div_rn(T x, T y) { return __polygpu::opaque(x / y); }                     \
    inline T __##p##rcp_rn(T x) { return 1 / x; }                                             \
    inline T __##p##sqrt_rn(T x) { return sqrt(x); }
POLYGPU_ROUNDED(float, f)
POLYGPU_ROUNDED(double, d)
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#undef POLYGPU_LIBM
#undef POLYGPU_TO
#undef POLYGPU_1
#undef POLYGPU_2
#undef POLYGPU_WITH
#undef POLYGPU_DERIVED
#undef POLYGPU_EACH_FLOAT
#undef POLYGPU_ROUNDED
