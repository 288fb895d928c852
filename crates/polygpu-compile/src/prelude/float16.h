// The 16-bit floats that portable source has without an include. Arithmetic goes through float,
// which is wide enough for + - * / to be correctly rounded.
#if POLYGPU_AHEAD_FLOAT16
// The source uses more of them, and gets those of <cuda_fp16.h> and <cuda_bf16.h>.
#elif POLYGPU_CUDA && !POLYGPU_BUILT_IN_FLOAT16 && __has_include(<cuda_fp16.h>) && __has_include(<cuda_bf16.h>)
// With the toolkit on the include path its own types are used, so that a source may include them.
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#else
namespace polygpu {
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
#if POLYGPU_ROCM
typedef __half half;
#else
typedef polygpu::Float16<polygpu::Binary16> __half, half;
POLYGPU_FLOAT16(__half, half)
#endif
#undef POLYGPU_FLOAT16

// The GPUs' shuffles would take these types as floats, and give floats back.
#if POLYGPU_CUDA
#define POLYGPU_SHUFFLE(name, Offset)                                                      \
    template <class F> POLYGPU_INLINE polygpu::Float16<F>                                  \
    name##_sync(unsigned mask, polygpu::Float16<F> a, Offset offset, int width = 32) {     \
        return a.bits = name##_sync(mask, (int)a.bits, offset, width), a;                  \
    }
#elif POLYGPU_ROCM
#define POLYGPU_SHUFFLE(name, Offset)                                                      \
    template <class F> POLYGPU_INLINE polygpu::Float16<F>                                  \
    name(polygpu::Float16<F> a, Offset offset, int width = POLYGPU_WARP_SIZE) {            \
        return a.bits = name((int)a.bits, offset, width), a;                               \
    }
#endif
#ifdef POLYGPU_SHUFFLE
POLYGPU_SHUFFLE(__shfl, int) POLYGPU_SHUFFLE(__shfl_xor, int)
POLYGPU_SHUFFLE(__shfl_up, unsigned) POLYGPU_SHUFFLE(__shfl_down, unsigned)
#undef POLYGPU_SHUFFLE
#endif
#endif
