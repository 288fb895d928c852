// CUDA's arithmetic that rounds once to nearest, whatever the options and whatever is next to it.
// HIP's functions of these names are plain operators, which get fused, or are approximate.
#pragma once
#if POLYGPU_ROCM

#define POLYGPU_UNFUSED_OPERATOR(name, Real, op)                                              \
    POLYGPU_YIELDING Real name(Real a, Real b) { _Pragma("clang fp contract(off)") return a op b; }
// Fast maths leaves double exact, and a double has enough bits to be rounded again to a float.
#define POLYGPU_ROUNDED(Real, prefix)                                                         \
    POLYGPU_UNFUSED_OPERATOR(prefix##add_rn, Real, +)                                         \
    POLYGPU_UNFUSED_OPERATOR(prefix##sub_rn, Real, -)                                         \
    POLYGPU_UNFUSED_OPERATOR(prefix##mul_rn, Real, *)                                         \
    POLYGPU_YIELDING Real prefix##div_rn(Real a, Real b) {                                    \
        _Pragma("clang fp contract(off)") return Real((double)a / (double)b);                 \
    }                                                                                         \
    POLYGPU_YIELDING Real prefix##rcp_rn(Real a) { return prefix##div_rn(1, a); }             \
    POLYGPU_YIELDING Real prefix##sqrt_rn(Real a) {                                           \
        _Pragma("clang fp contract(off)") return (Real)__builtin_sqrt((double)a);             \
    }
POLYGPU_ROUNDED(float, __f)
POLYGPU_ROUNDED(double, __d)
POLYGPU_YIELDING float __frsqrt_rn(float a) { return (float)__drcp_rn(__dsqrt_rn(a)); }
#undef POLYGPU_ROUNDED
#undef POLYGPU_UNFUSED_OPERATOR

#endif
