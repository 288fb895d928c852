// <cuComplex.h>
#pragma once

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

#define POLYGPU_COMPLEX(Complex, Real, suffix)                                                \
    POLYGPU_INLINE Complex make_##Complex(Real real, Real imaginary) { return {real, imaginary}; } \
    POLYGPU_INLINE Real cuCreal##suffix(Complex a) { return a.x; }                            \
    POLYGPU_INLINE Real cuCimag##suffix(Complex a) { return a.y; }                            \
    POLYGPU_INLINE Real cuCabs##suffix(Complex a) { return hypot##suffix(a.x, a.y); }         \
    POLYGPU_INLINE Complex cuConj##suffix(Complex a) { return {a.x, -a.y}; }                  \
    POLYGPU_INLINE Complex cuCadd##suffix(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; } \
    POLYGPU_INLINE Complex cuCsub##suffix(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; } \
    POLYGPU_INLINE Complex cuCmul##suffix(Complex a, Complex b) {                             \
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                                \
    }                                                                                         \
    POLYGPU_INLINE Complex cuCfma##suffix(Complex a, Complex b, Complex c) {                  \
        return {(a.x * b.x + c.x) - a.y * b.y, (a.x * b.y + c.y) + a.y * b.x};                \
    }                                                                                         \
    /* Both are scaled first, so that the square of the divisor stays in range. */            \
    POLYGPU_INLINE Complex cuCdiv##suffix(Complex a, Complex b) {                             \
        Real scale = 1 / (fabs##suffix(b.x) + fabs##suffix(b.y));                             \
        a = {a.x * scale, a.y * scale}, b = {b.x * scale, b.y * scale};                       \
        Complex product = cuCmul##suffix(a, cuConj##suffix(b));                               \
        scale = 1 / (b.x * b.x + b.y * b.y);                                                  \
        return {product.x * scale, product.y * scale};                                        \
    }
POLYGPU_COMPLEX(cuFloatComplex, float, f)
POLYGPU_COMPLEX(cuDoubleComplex, double, )
#undef POLYGPU_COMPLEX

POLYGPU_INLINE cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
POLYGPU_INLINE cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return {a.x, a.y}; }
POLYGPU_INLINE cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return {(float)a.x, (float)a.y}; }
