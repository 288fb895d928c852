// Arithmetic on the bits of the two 16-bit floats. An `unsigned short` is one value and an
// `unsigned` is a pair, with the first in its low half.
//
// `Emulated` computes everything through float. `HalfFormat` and `BrainFormat` then replace each
// operation for which the card has an instruction.
#pragma once
#include "polygpu/rounding.h"

namespace polygpu {

typedef unsigned short Single;
typedef unsigned Pair;
POLYGPU_INLINE Single low(Pair pair) { return (Single)pair; }
POLYGPU_INLINE Single high(Pair pair) { return (Single)(pair >> 16); }
POLYGPU_INLINE Pair join(Single low, Single high) { return (Pair)high << 16 | low; }

// `std::numeric_limits` of a type that is not C++'s own.
template <class Type> struct Limits;

// `each` takes the name of a comparison, and what it means for the floats `a` and `b`.
#define POLYGPU_EACH_COMPARISON(each)                                                         \
    each(eq, a == b) each(ne, a < b || a > b) each(lt, a < b) each(le, a <= b)                \
    each(gt, a > b) each(ge, a >= b) each(equ, !(a < b || a > b)) each(neu, a != b)           \
    each(ltu, !(a >= b)) each(leu, !(a > b)) each(gtu, !(a <= b)) each(geu, !(a < b))

// `One` is the bits of 1. A float that lies half way between two of the format's values has the
// bits `Tie` under `TieMask`.
template <class Conversions, Single One, unsigned TieMask, unsigned Tie> struct Emulated : Conversions {
    using Conversions::narrow;
    using Conversions::widen;
    static constexpr Single one = One, nan = 0x7fff;

    template <Round Mode> static POLYGPU_INLINE Single directed(float value) {
        Single nearest = narrow(value);
        return redirect<Mode>(nearest, compare(value, widen(nearest)));
    }
    static POLYGPU_INLINE Single toward_zero(float value) { return directed<Round::Zero>(value); }
    static POLYGPU_INLINE Single down(float value) { return directed<Round::Down>(value); }
    static POLYGPU_INLINE Single up(float value) { return directed<Round::Up>(value); }
    static POLYGPU_INLINE Single from_double(double value) { return narrow(double_to_float<Round::Odd>(value)); }
    static POLYGPU_INLINE Pair narrow_pair(float a, float b) { return join(narrow(a), narrow(b)); }

#define POLYGPU_UNARY(name, result)                                                           \
    static POLYGPU_INLINE Single name(Single x) { return result; }                            \
    static POLYGPU_INLINE Pair name(Pair x) { return join(name(low(x)), name(high(x))); }
#define POLYGPU_BINARY(name, result)                                                          \
    static POLYGPU_INLINE Single name(Single x, Single y) {                                   \
        float a = widen(x), b = widen(y);                                                     \
        return result;                                                                        \
    }                                                                                         \
    static POLYGPU_INLINE Pair name(Pair x, Pair y) {                                         \
        return join(name(low(x), low(y)), name(high(x), high(y)));                            \
    }
#define POLYGPU_COMPARISON(name, result)                                                      \
    static POLYGPU_INLINE bool name(Single x, Single y) {                                     \
        float a = widen(x), b = widen(y);                                                     \
        return result;                                                                        \
    }                                                                                         \
    static POLYGPU_INLINE Pair name(Pair x, Pair y) {                                         \
        return join(-name(low(x), low(y)), -name(high(x), high(y)));                          \
    }
    POLYGPU_UNARY(neg, x ^ 0x8000) POLYGPU_UNARY(abs, x & 0x7fff)
    POLYGPU_UNARY(ceil, narrow(ceilf(widen(x)))) POLYGPU_UNARY(floor, narrow(floorf(widen(x))))
    POLYGPU_UNARY(trunc, narrow(truncf(widen(x)))) POLYGPU_UNARY(rint, narrow(rintf(widen(x))))
    POLYGPU_UNARY(saturate, widen(x) > 0 ? (x < One ? x : One) : 0)
    POLYGPU_UNARY(relu, widen(x) <= 0 ? 0 : x)
    // Float has over twice their bits, so rounding twice gives the same as rounding once.
    POLYGPU_BINARY(add, narrow(a + b)) POLYGPU_BINARY(add_rn, narrow(a + b))
    POLYGPU_BINARY(sub, narrow(a - b)) POLYGPU_BINARY(sub_rn, narrow(a - b))
    POLYGPU_BINARY(mul, narrow(a * b)) POLYGPU_BINARY(mul_rn, narrow(a * b))
    // Of two zeros, the negative is the lesser.
    POLYGPU_BINARY(min, a == b ? x | y : a < b ? x : b == b ? y : a == a ? x : nan)
    POLYGPU_BINARY(max, a == b ? x & y : a > b ? x : b == b ? y : a == a ? x : nan)
    POLYGPU_BINARY(min_nan, a == b ? x | y : a < b ? x : a > b ? y : nan)
    POLYGPU_BINARY(max_nan, a == b ? x & y : a > b ? x : a < b ? y : nan)
    POLYGPU_EACH_COMPARISON(POLYGPU_COMPARISON)
#undef POLYGPU_UNARY
#undef POLYGPU_BINARY
#undef POLYGPU_COMPARISON

    static POLYGPU_INLINE Single div(Single x, Single y) { return narrow(widen(x) / widen(y)); }
    static POLYGPU_INLINE float sin(float x) { return sinf(x); }
    static POLYGPU_INLINE float cos(float x) { return cosf(x); }

    // Rounding to float first does harm only if that lands on a tie.
    static POLYGPU_INLINE Single fma(Single x, Single y, Single z) {
        float a = widen(x), b = widen(y), c = widen(z), result = fmaf(a, b, c);
        if ((__float_as_uint(result) & TieMask) == Tie)
            result = redirect<Round::Odd>(result, excess(a, b, c, result));
        return narrow(result);
    }
    static POLYGPU_INLINE Pair fma(Pair x, Pair y, Pair z) {
        return join(fma(low(x), low(y), low(z)), fma(high(x), high(y), high(z)));
    }
};

#if POLYGPU_CUDA
// `instruction` ends in the type, to which a pair adds `x2`.
#define POLYGPU_PTX(name, instruction, parameters, operands, inputs)                          \
    static POLYGPU_INLINE Single name parameters(Single) {                                    \
        Single result;                                                                        \
        asm(instruction " %0, " operands ";" : "=h"(result) : inputs("h"));                   \
        return result;                                                                        \
    }                                                                                         \
    static POLYGPU_INLINE Pair name parameters(Pair) {                                        \
        Pair result;                                                                          \
        asm(instruction "x2 %0, " operands ";" : "=r"(result) : inputs("r"));                 \
        return result;                                                                        \
    }
#define POLYGPU_PARAMETERS_1(Bits) (Bits x)
#define POLYGPU_PARAMETERS_2(Bits) (Bits x, Bits y)
#define POLYGPU_PARAMETERS_3(Bits) (Bits x, Bits y, Bits z)
#define POLYGPU_INPUTS_1(kind) kind(x)
#define POLYGPU_INPUTS_2(kind) kind(x), kind(y)
#define POLYGPU_INPUTS_3(kind) kind(x), kind(y), kind(z)
#define POLYGPU_PTX_1(name, text) POLYGPU_PTX(name, text, POLYGPU_PARAMETERS_1, "%1", POLYGPU_INPUTS_1)
#define POLYGPU_PTX_2(name, text) POLYGPU_PTX(name, text, POLYGPU_PARAMETERS_2, "%1, %2", POLYGPU_INPUTS_2)
#define POLYGPU_PTX_3(name, text) POLYGPU_PTX(name, text, POLYGPU_PARAMETERS_3, "%1, %2, %3", POLYGPU_INPUTS_3)

#define POLYGPU_PTX_FROM(name, instruction, From, kind)                                       \
    static POLYGPU_INLINE Single name(From value) {                                           \
        Single result;                                                                        \
        asm(instruction " %0, %1;" : "=h"(result) : kind(value));                             \
        return result;                                                                        \
    }
#define POLYGPU_PTX_NARROW_PAIR(type)                                                         \
    static POLYGPU_INLINE Pair narrow_pair(float a, float b) {                                \
        Pair result;                                                                          \
        asm("cvt.rn." type "x2.f32 %0, %2, %1;" : "=r"(result) : "f"(a), "f"(b));             \
        return result;                                                                        \
    }
#define POLYGPU_PTX_COMPARISON(name, type)                                                    \
    static POLYGPU_INLINE bool name(Single x, Single y) {                                     \
        Single result;                                                                        \
        asm("{.reg .pred p; setp." #name "." type " p, %1, %2; selp.u16 %0, 1, 0, p;}"        \
            : "=h"(result) : "h"(x), "h"(y));                                                 \
        return result;                                                                        \
    }                                                                                         \
    static POLYGPU_INLINE Pair name(Pair x, Pair y) {                                         \
        Pair result;                                                                          \
        asm("set." #name ".u32." type "x2 %0, %1, %2;" : "=r"(result) : "r"(x), "r"(y));      \
        return result;                                                                        \
    }
#define POLYGPU_PTX_HALF_COMPARISON(name, result) POLYGPU_PTX_COMPARISON(name, "f16")
#define POLYGPU_PTX_BRAIN_COMPARISON(name, result) POLYGPU_PTX_COMPARISON(name, "bf16")

// Without `.rn`, a product and a sum may fuse.
#if POLYGPU_UNFUSED
#define POLYGPU_PTX_PLAIN "rn."
#else
#define POLYGPU_PTX_PLAIN ""
#endif
// What half has from sm_53 on, and bfloat16 from sm_90.
#define POLYGPU_PTX_ARITHMETIC(type)                                                          \
    POLYGPU_PTX_2(add, "add." POLYGPU_PTX_PLAIN type) POLYGPU_PTX_2(add_rn, "add.rn." type)   \
    POLYGPU_PTX_2(sub, "sub." POLYGPU_PTX_PLAIN type) POLYGPU_PTX_2(sub_rn, "sub.rn." type)   \
    POLYGPU_PTX_2(mul, "mul." POLYGPU_PTX_PLAIN type) POLYGPU_PTX_2(mul_rn, "mul.rn." type)   \
    POLYGPU_PTX_FROM(down, "cvt.rm." type ".f32", float, "f")                                 \
    POLYGPU_PTX_FROM(up, "cvt.rp." type ".f32", float, "f")                                   \
    POLYGPU_PTX_FROM(from_double, "cvt.rn." type ".f64", double, "d")                         \
    POLYGPU_PTX_FROM(ceil, "cvt.rpi." type "." type, Single, "h")                             \
    POLYGPU_PTX_FROM(floor, "cvt.rmi." type "." type, Single, "h")                            \
    POLYGPU_PTX_FROM(trunc, "cvt.rzi." type "." type, Single, "h")                            \
    POLYGPU_PTX_FROM(rint, "cvt.rni." type "." type, Single, "h")
// What half has from sm_53 on, and bfloat16 from sm_80.
#define POLYGPU_PTX_BASICS(type)                                                              \
    POLYGPU_PTX_3(fma, "fma.rn." type) POLYGPU_PTX_1(neg, "neg." type)                        \
    POLYGPU_PTX_1(abs, "abs." type) POLYGPU_PTX_FROM(toward_zero, "cvt.rz." type ".f32", float, "f")
// What both have from sm_80 on.
#define POLYGPU_PTX_EXTREMES(type)                                                            \
    POLYGPU_PTX_2(min, "min." type) POLYGPU_PTX_2(min_nan, "min.NaN." type)                   \
    POLYGPU_PTX_2(max, "max." type) POLYGPU_PTX_2(max_nan, "max.NaN." type)                   \
    POLYGPU_PTX_3(fma_relu, "fma.rn.relu." type) POLYGPU_PTX_NARROW_PAIR(type)

// The special function unit. Its errors are far below the last bit of either format.
#define POLYGPU_APPROXIMATE(name, instruction, otherwise)                                     \
    static POLYGPU_INLINE float name(float x) {                                               \
        asm(instruction " %0, %0;" : "+f"(x));                                                \
        return x;                                                                             \
    }
#else
#define POLYGPU_APPROXIMATE(name, instruction, otherwise)                                     \
    static POLYGPU_INLINE float name(float x) { return otherwise; }
#endif

// `flush` is ".ftz" for a format whose values are all normal floats, which is quicker.
#define POLYGPU_APPROXIMATIONS(flush)                                                         \
    POLYGPU_APPROXIMATE(sqrt, "sqrt.approx" flush ".f32", sqrtf(x))                           \
    POLYGPU_APPROXIMATE(rsqrt, "rsqrt.approx" flush ".f32", rsqrtf(x))                        \
    POLYGPU_APPROXIMATE(rcp, "rcp.approx" flush ".f32", 1 / x)                                \
    POLYGPU_APPROXIMATE(exp2, "ex2.approx" flush ".f32", exp2f(x))                            \
    POLYGPU_APPROXIMATE(log2, "lg2.approx" flush ".f32", log2f(x))

// These follow the operations that they are made of.
#define POLYGPU_SATURATING                                                                    \
    template <class Bits> static POLYGPU_INLINE Bits add_sat(Bits x, Bits y) { return saturate(add(x, y)); } \
    template <class Bits> static POLYGPU_INLINE Bits sub_sat(Bits x, Bits y) { return saturate(sub(x, y)); } \
    template <class Bits> static POLYGPU_INLINE Bits mul_sat(Bits x, Bits y) { return saturate(mul(x, y)); } \
    template <class Bits> static POLYGPU_INLINE Bits fma_sat(Bits x, Bits y, Bits z) { return saturate(fma(x, y, z)); } \
    template <class Bits> static POLYGPU_INLINE Bits fma_relu(Bits x, Bits y, Bits z) { return relu(fma(x, y, z)); }

// sin(x + phase * pi), to half's precision and within its range, where `sinf` is much slower.
POLYGPU_INLINE float sine(float x, float phase) {
    // The addition leaves the nearest whole number of half turns in the last bits.
    float shifted = fmaf(x, 0.318309886f, phase) + 0x1.8p23f, turns = shifted - 0x1.8p23f - phase;
    float rest = fmaf(turns, 8.74227766e-8f, fmaf(turns, -3.14159274f, x)), square = rest * rest;
    float series = fmaf(fmaf(fmaf(2.6052e-6f, square, -1.980908e-4f), square, 8.333051e-3f), square, -0.16666658f);
    return __uint_as_float(__float_as_uint(fmaf(series * square, rest, rest)) ^ __float_as_uint(shifted) << 31);
}

POLYGPU_INLINE float quick_tanh(float x) {
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 750
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return tanhf(x);
#endif
}

struct HalfFormat : Emulated<Binary16, 0x3c00, 0xfff, 0> {
    static constexpr Single infinity = 0x7c00;
    static constexpr int digits = 11, max_exponent = 16;
    POLYGPU_APPROXIMATIONS(".ftz")
    static POLYGPU_INLINE float sin(float x) { return x == 0 ? x : sine(x, 0); }
    static POLYGPU_INLINE float cos(float x) { return sine(x, 0.5f); }
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 530
    POLYGPU_PTX_BASICS("f16") POLYGPU_PTX_ARITHMETIC("f16")
    POLYGPU_EACH_COMPARISON(POLYGPU_PTX_HALF_COMPARISON)
    POLYGPU_PTX_2(add_sat, "add.sat.f16") POLYGPU_PTX_2(sub_sat, "sub.sat.f16")
    POLYGPU_PTX_2(mul_sat, "mul.sat.f16") POLYGPU_PTX_3(fma_sat, "fma.rn.sat.f16")
#if __CUDA_ARCH__ >= 800
    POLYGPU_PTX_EXTREMES("f16")
#endif
    // Only among the subnormals is a quotient ever so near a tie that it needs a step of Newton's.
    static POLYGPU_INLINE Single div(Single x, Single y) {
        float a = widen(x), b = widen(y), inverse = rcp(b), quotient = a * inverse;
        Single result = narrow(quotient);
        if (__builtin_expect(fabsf(quotient) < 0x1p-14f && quotient != 0, 0))
            result = narrow(fmaf(fmaf(-b, quotient, a), inverse, quotient));
        return result;
    }
#elif POLYGPU_ROCM
    typedef _Float16 NativePair __attribute__((ext_vector_type(2)));
    static POLYGPU_INLINE _Float16 native(Single bits) { return reinterpret<_Float16>(bits); }
    static POLYGPU_INLINE NativePair native(Pair bits) { return reinterpret<NativePair>(bits); }
#define POLYGPU_NATIVE(name, ...)                                                             \
    template <class Bits> static POLYGPU_INLINE Bits name(Bits x, Bits y) { __VA_ARGS__; }
#define POLYGPU_NATIVE_OPERATOR(name, op)                                                     \
    POLYGPU_NATIVE(name, return reinterpret<Bits>(native(x) op native(y)))                    \
    POLYGPU_NATIVE(name##_rn, _Pragma("clang fp contract(off)") return reinterpret<Bits>(native(x) op native(y)))
    POLYGPU_NATIVE_OPERATOR(add, +) POLYGPU_NATIVE_OPERATOR(sub, -) POLYGPU_NATIVE_OPERATOR(mul, *)
    POLYGPU_NATIVE(min, return reinterpret<Bits>(__builtin_elementwise_min(native(x), native(y))))
    POLYGPU_NATIVE(max, return reinterpret<Bits>(__builtin_elementwise_max(native(x), native(y))))
#undef POLYGPU_NATIVE_OPERATOR
#undef POLYGPU_NATIVE
    static POLYGPU_INLINE Single fma(Single x, Single y, Single z) {
        return reinterpret<Single>(__builtin_fmaf16(native(x), native(y), native(z)));
    }
    // The compiler makes one packed instruction of the two.
    static POLYGPU_INLINE Pair fma(Pair x, Pair y, Pair z) {
        NativePair a = native(x), b = native(y), c = native(z);
        c.x = __builtin_fmaf16(a.x, b.x, c.x), c.y = __builtin_fmaf16(a.y, b.y, c.y);
        return reinterpret<Pair>(c);
    }
#endif
    POLYGPU_SATURATING
};

struct BrainFormat : Emulated<Brain16, 0x3f80, 0xffff, 0x8000> {
    static constexpr Single infinity = 0x7f80;
    static constexpr int digits = 8, max_exponent = 128;
    POLYGPU_APPROXIMATIONS("")
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 800
    POLYGPU_PTX_BASICS("bf16") POLYGPU_PTX_EXTREMES("bf16")
    template <class Bits> static POLYGPU_INLINE Bits both(Single bits) { return (Bits)join(bits, bits); }
    template <class Bits> static POLYGPU_INLINE Bits saturate(Bits x) { return min(max(x, Bits(0)), both<Bits>(one)); }
    // A division that is exact to two bits of a float, and scales so that it never overflows.
    static POLYGPU_INLINE Single div(Single x, Single y) {
        float quotient;
        asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(widen(x)), "f"(widen(y)));
        return narrow(quotient);
    }
#if __CUDA_ARCH__ >= 900
    POLYGPU_PTX_ARITHMETIC("bf16")
    POLYGPU_EACH_COMPARISON(POLYGPU_PTX_BRAIN_COMPARISON)
#else
    template <class Bits> static POLYGPU_INLINE Bits add(Bits x, Bits y) { return fma(x, both<Bits>(one), y); }
    template <class Bits> static POLYGPU_INLINE Bits sub(Bits x, Bits y) { return fma(y, both<Bits>(one | 0x8000), x); }
    template <class Bits> static POLYGPU_INLINE Bits mul(Bits x, Bits y) { return fma(x, y, both<Bits>(0x8000)); }
#endif
#else
    // The product of two of these is exact as a float. So where the sum lands on a tie, `lost` has
    // the sign of what rounding it to a float has lost.
    static POLYGPU_INLINE Single fma(Single x, Single y, Single z) {
        float a = widen(x), b = widen(y), c = widen(z), sum = fmaf(a, b, c), lost = fmaf(a, b, -sum) + c;
        unsigned bits = __float_as_uint(sum);
        // A tie goes outward if that has the sum's sign, or else to the even value.
        unsigned alike = ~(bits ^ __float_as_uint(lost)), odd = bits << 15;
        unsigned rounded = (bits + 0x7fff + ((lost != 0 ? alike : odd) >> 31)) >> 16;
        return sum == sum ? rounded : 0x7fff;
    }
    static POLYGPU_INLINE Pair fma(Pair x, Pair y, Pair z) {
        return join(fma(low(x), low(y), low(z)), fma(high(x), high(y), high(z)));
    }
#endif
    POLYGPU_SATURATING
};

// The float that stands for an integer on its way to 16 bits, in any direction. Half overflows
// before float starts to round.
template <class Format, class Integer> POLYGPU_INLINE float integer_for(Integer value) {
    if (sizeof(Integer) <= 2 || Format::max_exponent <= 24) return (float)value;
    return integer_to<float, Round::Odd>(value);
}

// `value` is whole. The result saturates, and NaN gives what it gives from a float.
template <class Integer> POLYGPU_INLINE Integer whole_to(float value) {
    constexpr bool is_signed = Integer(-1) < Integer(1);
    if constexpr (sizeof(Integer) == 8) {
        return is_signed ? (Integer)__float2ll_rz(value) : (Integer)__float2ull_rz(value);
    } else if constexpr (sizeof(Integer) == 4) {
        return is_signed ? (Integer)__float2int_rz(value) : (Integer)__float2uint_rz(value);
    } else {
        constexpr int most = (1 << (8 * sizeof(Integer) - is_signed)) - 1, least = is_signed ? -most - 1 : 0;
        int whole = __float2int_rz(value);
        return (Integer)(whole < least ? least : whole > most ? most : whole);
    }
}

// Its `type` exists only for the integers, and not for `bool`.
template <class Type, class = decltype(Type() % 1), class = char[Type(2) == 2 ? 1 : -1]>
struct IfInteger { typedef Type type; };

#if POLYGPU_ROCM && (defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__) || defined(__GFX12__))
#define POLYGPU_ADDS_PAIRS 1
// One instruction adds to both halves, in global or shared memory.
POLYGPU_INLINE Pair add_to_pair(HalfFormat, Pair* address, Pair value) {
    typedef HalfFormat::NativePair Native;
    return reinterpret<Pair>(__builtin_amdgcn_flat_atomic_fadd_v2f16((Native*)address, reinterpret<Native>(value)));
}
POLYGPU_INLINE Pair add_to_pair(BrainFormat, Pair* address, Pair value) {
    typedef short Native __attribute__((ext_vector_type(2)));
    return reinterpret<Pair>(__builtin_amdgcn_flat_atomic_fadd_v2bf16((Native*)address, reinterpret<Native>(value)));
}
#endif

// Adds to `*address`, and returns what it held. `add` takes the old bits and gives the new.
template <class Bits, class Add> POLYGPU_INLINE Bits atomic_update(Bits* address, Add add) {
#if POLYGPU_CUDA
    // Before sm_70 only whole words can be swapped.
    unsigned* word = (unsigned*)((size_t)address & ~(size_t)3);
    unsigned shift = (size_t)address % 4 * 8, mask = (unsigned)(Bits)~0u << shift, seen = *word, old;
    do {
        old = seen;
        seen = atomicCAS(word, old, (old & ~mask) | (unsigned)add((Bits)(old >> shift)) << shift);
    } while (seen != old);
    return (Bits)(old >> shift);
#else
    Bits old = __atomic_load_n(address, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(address, &old, add(old), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    return old;
#endif
}

}  // namespace polygpu
