// <cmath>: the built-in functions, with their overloads for float, as members of `std`.
#pragma once
#include "polygpu/std/math.h"

namespace std {
#define POLYGPU_BOTH(name) using ::name, ::name##f;
POLYGPU_BOTH(sin) POLYGPU_BOTH(cos) POLYGPU_BOTH(tan) POLYGPU_BOTH(asin) POLYGPU_BOTH(acos)
POLYGPU_BOTH(atan) POLYGPU_BOTH(atan2) POLYGPU_BOTH(sinh) POLYGPU_BOTH(cosh) POLYGPU_BOTH(tanh)
POLYGPU_BOTH(asinh) POLYGPU_BOTH(acosh) POLYGPU_BOTH(atanh) POLYGPU_BOTH(exp) POLYGPU_BOTH(exp2)
POLYGPU_BOTH(expm1) POLYGPU_BOTH(log) POLYGPU_BOTH(log2) POLYGPU_BOTH(log10) POLYGPU_BOTH(log1p)
POLYGPU_BOTH(logb) POLYGPU_BOTH(ilogb) POLYGPU_BOTH(pow) POLYGPU_BOTH(sqrt) POLYGPU_BOTH(cbrt)
POLYGPU_BOTH(hypot) POLYGPU_BOTH(erf) POLYGPU_BOTH(erfc) POLYGPU_BOTH(tgamma) POLYGPU_BOTH(lgamma)
POLYGPU_BOTH(ceil) POLYGPU_BOTH(floor) POLYGPU_BOTH(trunc) POLYGPU_BOTH(round) POLYGPU_BOTH(lround)
POLYGPU_BOTH(llround) POLYGPU_BOTH(rint) POLYGPU_BOTH(lrint) POLYGPU_BOTH(llrint)
POLYGPU_BOTH(nearbyint) POLYGPU_BOTH(fmod) POLYGPU_BOTH(remainder) POLYGPU_BOTH(remquo)
POLYGPU_BOTH(fabs) POLYGPU_BOTH(fma) POLYGPU_BOTH(fmin) POLYGPU_BOTH(fmax) POLYGPU_BOTH(fdim)
POLYGPU_BOTH(frexp) POLYGPU_BOTH(ldexp) POLYGPU_BOTH(modf) POLYGPU_BOTH(scalbn)
POLYGPU_BOTH(scalbln) POLYGPU_BOTH(nextafter) POLYGPU_BOTH(copysign) POLYGPU_BOTH(nan)
#undef POLYGPU_BOTH
using ::abs, ::isnan, ::isinf, ::isfinite, ::signbit, ::float_t, ::double_t;

template <class Real> POLYGPU_INLINE int fpclassify(Real x) {
    if (!isfinite(x)) return isnan(x) ? FP_NAN : FP_INFINITE;
    return x == 0 ? FP_ZERO : fabs(x) < (sizeof x == 4 ? 0x1p-126 : 0x1p-1022) ? FP_SUBNORMAL : FP_NORMAL;
}
template <class Real> POLYGPU_INLINE bool isnormal(Real x) { return std::fpclassify(x) == FP_NORMAL; }
}
