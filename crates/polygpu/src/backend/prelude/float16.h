// The 16-bit floats that the compiler lacks. Arithmetic goes through float, which is wide enough
// for + - * / to be correctly rounded.
#ifndef POLYGPU_VENDOR_BFLOAT16
namespace polygpu {
struct Brain16 {
    static POLYGPU_INLINE unsigned short narrow(float value) {
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 800
        unsigned short bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        unsigned bits = __float_as_uint(value);
        if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fff;
        return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
    static POLYGPU_INLINE float widen(unsigned short bits) {
        return __uint_as_float((unsigned)bits << 16);
    }
};

template <class Format> struct Float16 {
    unsigned short bits;
    Float16() = default;
    POLYGPU_INLINE Float16(float value) : bits(Format::narrow(value)) {}
    POLYGPU_INLINE operator float() const { return Format::widen(bits); }
};

// Templates, so that a float on either side makes it a float operation and not an ambiguous one.
#define POLYGPU_OPERATOR(op)                                                             \
    template <class F> POLYGPU_INLINE Float16<F> operator op(Float16<F> a, Float16<F> b) { \
        return (float)a op (float)b;                                                     \
    }                                                                                    \
    template <class F> POLYGPU_INLINE Float16<F>& operator op##=(Float16<F>& a, float b) { \
        return a = (float)a op b;                                                        \
    }
POLYGPU_OPERATOR(+) POLYGPU_OPERATOR(-) POLYGPU_OPERATOR(*) POLYGPU_OPERATOR(/)
#undef POLYGPU_OPERATOR
template <class F> POLYGPU_INLINE Float16<F> operator-(Float16<F> a) { a.bits ^= 0x8000; return a; }
}

#define POLYGPU_FUNCTION(result, name, value) \
    template <class F> POLYGPU_INLINE result name(polygpu::Float16<F> a, polygpu::Float16<F> b) { return value; }
#define POLYGPU_ARITHMETIC(name, value) POLYGPU_FUNCTION(polygpu::Float16<F>, name, value)
POLYGPU_ARITHMETIC(__hadd, a + b) POLYGPU_ARITHMETIC(__hsub, a - b)
POLYGPU_ARITHMETIC(__hmul, a * b) POLYGPU_ARITHMETIC(__hdiv, a / b)
POLYGPU_ARITHMETIC(__hmax, fmaxf(a, b)) POLYGPU_ARITHMETIC(__hmin, fminf(a, b))
POLYGPU_FUNCTION(bool, __heq, a == b) POLYGPU_FUNCTION(bool, __hne, a < b || a > b)
POLYGPU_FUNCTION(bool, __hlt, a < b) POLYGPU_FUNCTION(bool, __hle, a <= b)
POLYGPU_FUNCTION(bool, __hgt, a > b) POLYGPU_FUNCTION(bool, __hge, a >= b)
#undef POLYGPU_ARITHMETIC
#undef POLYGPU_FUNCTION

#define POLYGPU_FLOAT16(T, name)                                                            \
    POLYGPU_INLINE T __float2##name(float value) { return value; }                          \
    POLYGPU_INLINE T __float2##name##_rn(float value) { return value; }                     \
    POLYGPU_INLINE float __##name##2float(T value) { return value; }                        \
    POLYGPU_INLINE unsigned short __##name##_as_ushort(T value) { return value.bits; }      \
    POLYGPU_INLINE T __ushort_as_##name(unsigned short bits) { T a; a.bits = bits; return a; } \
    POLYGPU_INLINE T __hneg(T a) { return -a; }                                             \
    POLYGPU_INLINE T __habs(T a) { a.bits &= 0x7fff; return a; }                            \
    POLYGPU_INLINE bool __hisnan(T a) { return (float)a != (float)a; }                      \
    POLYGPU_INLINE T __hfma(T a, T b, T c) { return fmaf(a, b, c); }

typedef polygpu::Float16<polygpu::Brain16> __nv_bfloat16, nv_bfloat16;
POLYGPU_FLOAT16(__nv_bfloat16, bfloat16)
#ifndef POLYGPU_VENDOR_HALF
typedef polygpu::Float16<polygpu::Binary16> __half, half;
POLYGPU_FLOAT16(__half, half)
#endif
#undef POLYGPU_FLOAT16
#endif
