// As <cmath> has them: a maths function of integers, or of mixed types, computes in double.
// NVRTC calls those ambiguous. It does take a float with an integer, so these leave that alone.
#pragma once

namespace polygpu {
// 1 for an integer, 4 for float and 16 for double.
template <class Type> struct Number {};
#define POLYGPU_NUMBER(Type, weight) template <> struct Number<Type> { static constexpr int kind = weight; };
#define POLYGPU_INTEGERS(Type) POLYGPU_NUMBER(signed Type, 1) POLYGPU_NUMBER(unsigned Type, 1)
POLYGPU_INTEGERS(char) POLYGPU_INTEGERS(short) POLYGPU_INTEGERS(int) POLYGPU_INTEGERS(long) POLYGPU_INTEGERS(long long)
POLYGPU_NUMBER(char, 1) POLYGPU_NUMBER(float, 4) POLYGPU_NUMBER(double, 16)
#undef POLYGPU_INTEGERS
#undef POLYGPU_NUMBER
}

// Any other function of the name is the better match, a source's own template too.
#define POLYGPU_PROMOTE(name, count)                                                          \
    template <class... Types, int Kinds = (polygpu::Number<Types>::kind + ...),               \
              class = char[sizeof...(Types) == count && Kinds != 4 + 1 ? 1 : -1]>             \
    POLYGPU_INLINE double name(Types... values) { return name((double)values...); }
#define POLYGPU_ONE_NUMBER(name) POLYGPU_PROMOTE(name, 1)
#define POLYGPU_TWO_NUMBERS(name) POLYGPU_PROMOTE(name, 2)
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
#undef POLYGPU_PROMOTE
