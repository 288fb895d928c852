// As <cmath> has them: a maths function of integers, or of mixed types, computes in double.
// NVRTC calls those ambiguous. They come only when it has, since they also turn some calls that it
// does take, such as `fmax(x, 0)` for a float, into the slower ones of the standard.
#pragma once

namespace polygpu {
template <class Type> struct Arithmetic {};
#define POLYGPU_NUMBER(Type) template <> struct Arithmetic<Type> { typedef Type type; };
POLYGPU_NUMBER(int) POLYGPU_NUMBER(unsigned) POLYGPU_NUMBER(long) POLYGPU_NUMBER(unsigned long)
POLYGPU_NUMBER(long long) POLYGPU_NUMBER(unsigned long long) POLYGPU_NUMBER(short) POLYGPU_NUMBER(unsigned short)
POLYGPU_NUMBER(char) POLYGPU_NUMBER(signed char) POLYGPU_NUMBER(unsigned char) POLYGPU_NUMBER(float) POLYGPU_NUMBER(double)
#undef POLYGPU_NUMBER
template <class Type> using Number = typename Arithmetic<Type>::type;
}

// For arguments that are all float or all double, the compiler's own functions are the better match.
#define POLYGPU_ONE_NUMBER(name)                                                              \
    template <class First, class = polygpu::Number<First>>                                     \
    POLYGPU_INLINE double name(First a) { return name((double)a); }
#define POLYGPU_TWO_NUMBERS(name)                                                             \
    template <class First, class Second, class = polygpu::Number<First>, class = polygpu::Number<Second>> \
    POLYGPU_INLINE double name(First a, Second b) { return name((double)a, (double)b); }
POLYGPU_ONE_NUMBER(sin) POLYGPU_ONE_NUMBER(cos) POLYGPU_ONE_NUMBER(tan) POLYGPU_ONE_NUMBER(asin)
POLYGPU_ONE_NUMBER(acos) POLYGPU_ONE_NUMBER(atan) POLYGPU_ONE_NUMBER(sinh) POLYGPU_ONE_NUMBER(cosh)
POLYGPU_ONE_NUMBER(tanh) POLYGPU_ONE_NUMBER(asinh) POLYGPU_ONE_NUMBER(acosh) POLYGPU_ONE_NUMBER(atanh)
POLYGPU_ONE_NUMBER(exp) POLYGPU_ONE_NUMBER(exp2) POLYGPU_ONE_NUMBER(expm1) POLYGPU_ONE_NUMBER(log)
POLYGPU_ONE_NUMBER(log2) POLYGPU_ONE_NUMBER(log10) POLYGPU_ONE_NUMBER(log1p) POLYGPU_ONE_NUMBER(sqrt)
POLYGPU_ONE_NUMBER(cbrt) POLYGPU_ONE_NUMBER(rsqrt) POLYGPU_ONE_NUMBER(erf) POLYGPU_ONE_NUMBER(erfc)
POLYGPU_ONE_NUMBER(tgamma) POLYGPU_ONE_NUMBER(lgamma) POLYGPU_ONE_NUMBER(ceil) POLYGPU_ONE_NUMBER(floor)
POLYGPU_ONE_NUMBER(trunc) POLYGPU_ONE_NUMBER(round) POLYGPU_ONE_NUMBER(rint) POLYGPU_ONE_NUMBER(fabs)
POLYGPU_TWO_NUMBERS(pow) POLYGPU_TWO_NUMBERS(atan2) POLYGPU_TWO_NUMBERS(hypot) POLYGPU_TWO_NUMBERS(fmod)
POLYGPU_TWO_NUMBERS(fmin) POLYGPU_TWO_NUMBERS(fmax) POLYGPU_TWO_NUMBERS(fdim) POLYGPU_TWO_NUMBERS(copysign)
#undef POLYGPU_ONE_NUMBER
#undef POLYGPU_TWO_NUMBERS
