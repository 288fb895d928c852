// The functions of one 16-bit float and its pair. It follows `float16_types.h`, and removes the
// macros that name the type.

#define POLYGPU_VALUE(...) polygpu::POLYGPU_NAME(to_, )(__VA_ARGS__)
#define POLYGPU_BITS(value) polygpu::bits_of(value)
// The source may have switched the implicit conversions off.
#define POLYGPU_NARROW(value) POLYGPU_VALUE(POLYGPU_FORMAT::narrow(value))
#define POLYGPU_WIDEN(value) POLYGPU_FORMAT::widen(value.__x)

// Conversions to and from float and double.
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__double2, )(double a) { return POLYGPU_VALUE(POLYGPU_FORMAT::from_double(a)); }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__float2, )(float a) { return POLYGPU_NARROW(a); }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__float2, _rn)(float a) { return POLYGPU_NARROW(a); }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__float2, _rz)(float a) { return POLYGPU_VALUE(POLYGPU_FORMAT::toward_zero(a)); }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__float2, _rd)(float a) { return POLYGPU_VALUE(POLYGPU_FORMAT::down(a)); }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__float2, _ru)(float a) { return POLYGPU_VALUE(POLYGPU_FORMAT::up(a)); }
POLYGPU_YIELDING float POLYGPU_NAME(__, 2float)(POLYGPU_ONE a) { return POLYGPU_WIDEN(a); }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__floats2, 2_rn)(float a, float b) { return POLYGPU_VALUE(POLYGPU_FORMAT::narrow_pair(a, b)); }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__float2, 2_rn)(float a) { return POLYGPU_NAME(__floats2, 2_rn)(a, a); }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__float22, 2_rn)(float2 a) { return POLYGPU_NAME(__floats2, 2_rn)(a.x, a.y); }
POLYGPU_YIELDING float __low2float(POLYGPU_TWO a) { return POLYGPU_WIDEN(a.x); }
POLYGPU_YIELDING float __high2float(POLYGPU_TWO a) { return POLYGPU_WIDEN(a.y); }
// Compilers make shorter loops of a pair that is read as one word than of its two members.
POLYGPU_YIELDING float2 POLYGPU_NAME(__, 22float2)(POLYGPU_TWO a) {
    return make_float2(POLYGPU_FORMAT::widen(polygpu::low(POLYGPU_BITS(a))),
                       POLYGPU_FORMAT::widen(polygpu::high(POLYGPU_BITS(a))));
}

// Conversions to and from integers.
#define POLYGPU_ROUNDED(name, Integer, mode, whole)                                           \
    POLYGPU_YIELDING Integer POLYGPU_NAME(__, 2##name##mode)(POLYGPU_ONE a) {                 \
        return polygpu::whole_to<Integer>(whole(POLYGPU_WIDEN(a)));                           \
    }                                                                                         \
    POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__##name##2, mode)(Integer a) {                 \
        return POLYGPU_NAME(__float2, mode)(polygpu::integer_for<POLYGPU_FORMAT>(a));         \
    }
#define POLYGPU_INTEGER(name, Integer)                                                        \
    POLYGPU_ROUNDED(name, Integer, _rn, rintf) POLYGPU_ROUNDED(name, Integer, _rz, )          \
    POLYGPU_ROUNDED(name, Integer, _rd, floorf) POLYGPU_ROUNDED(name, Integer, _ru, ceilf)
POLYGPU_INTEGER(short, short) POLYGPU_INTEGER(ushort, unsigned short)
POLYGPU_INTEGER(int, int) POLYGPU_INTEGER(uint, unsigned)
POLYGPU_INTEGER(ll, long long) POLYGPU_INTEGER(ull, unsigned long long)
POLYGPU_YIELDING signed char POLYGPU_NAME(__, 2char_rz)(POLYGPU_ONE a) { return polygpu::whole_to<signed char>(POLYGPU_WIDEN(a)); }
POLYGPU_YIELDING unsigned char POLYGPU_NAME(__, 2uchar_rz)(POLYGPU_ONE a) { return polygpu::whole_to<unsigned char>(POLYGPU_WIDEN(a)); }

// Bits, and moving the halves of pairs.
POLYGPU_YIELDING short POLYGPU_NAME(__, _as_short)(POLYGPU_ONE a) { return (short)a.__x; }
POLYGPU_YIELDING unsigned short POLYGPU_NAME(__, _as_ushort)(POLYGPU_ONE a) { return a.__x; }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__short_as_, )(short a) { return POLYGPU_RAW{(unsigned short)a}; }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__ushort_as_, )(unsigned short a) { return POLYGPU_RAW{a}; }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(make_, 2)(POLYGPU_ONE a, POLYGPU_ONE b) { return {a, b}; }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__halves2, 2)(POLYGPU_ONE a, POLYGPU_ONE b) { return {a, b}; }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__low2, )(POLYGPU_TWO a) { return a.x; }
POLYGPU_YIELDING POLYGPU_ONE POLYGPU_NAME(__high2, )(POLYGPU_TWO a) { return a.y; }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__low2, 2)(POLYGPU_TWO a) { return {a.x, a.x}; }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__high2, 2)(POLYGPU_TWO a) { return {a.y, a.y}; }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__lows2, 2)(POLYGPU_TWO a, POLYGPU_TWO b) { return {a.x, b.x}; }
POLYGPU_YIELDING POLYGPU_TWO POLYGPU_NAME(__highs2, 2)(POLYGPU_TWO a, POLYGPU_TWO b) { return {a.y, b.y}; }
POLYGPU_YIELDING POLYGPU_TWO __lowhigh2highlow(POLYGPU_TWO a) { return {a.y, a.x}; }

// Arithmetic. A pair's function has a 2 between its name and its suffix.
#define POLYGPU_FUNCTION_1(Type, function, operation)                                         \
    POLYGPU_YIELDING Type function(Type a) { return POLYGPU_VALUE(POLYGPU_FORMAT::operation(POLYGPU_BITS(a))); }
#define POLYGPU_FUNCTION_2(Type, function, operation)                                         \
    POLYGPU_YIELDING Type function(Type a, Type b) {                                          \
        return POLYGPU_VALUE(POLYGPU_FORMAT::operation(POLYGPU_BITS(a), POLYGPU_BITS(b)));    \
    }
#define POLYGPU_FUNCTION_3(Type, function, operation)                                         \
    POLYGPU_YIELDING Type function(Type a, Type b, Type c) {                                  \
        return POLYGPU_VALUE(POLYGPU_FORMAT::operation(POLYGPU_BITS(a), POLYGPU_BITS(b), POLYGPU_BITS(c))); \
    }
#define POLYGPU_ARITHMETIC(arity, name, suffix)                                               \
    POLYGPU_FUNCTION_##arity(POLYGPU_ONE, __h##name##suffix, name##suffix)                    \
    POLYGPU_FUNCTION_##arity(POLYGPU_TWO, __h##name##2##suffix, name##suffix)
POLYGPU_ARITHMETIC(1, neg, ) POLYGPU_ARITHMETIC(1, abs, )
POLYGPU_ARITHMETIC(2, add, ) POLYGPU_ARITHMETIC(2, add, _rn) POLYGPU_ARITHMETIC(2, add, _sat)
POLYGPU_ARITHMETIC(2, sub, ) POLYGPU_ARITHMETIC(2, sub, _rn) POLYGPU_ARITHMETIC(2, sub, _sat)
POLYGPU_ARITHMETIC(2, mul, ) POLYGPU_ARITHMETIC(2, mul, _rn) POLYGPU_ARITHMETIC(2, mul, _sat)
POLYGPU_ARITHMETIC(2, min, ) POLYGPU_ARITHMETIC(2, min, _nan)
POLYGPU_ARITHMETIC(2, max, ) POLYGPU_ARITHMETIC(2, max, _nan)
POLYGPU_ARITHMETIC(3, fma, ) POLYGPU_ARITHMETIC(3, fma, _sat) POLYGPU_ARITHMETIC(3, fma, _relu)
POLYGPU_FUNCTION_2(POLYGPU_ONE, __hdiv, div)
POLYGPU_YIELDING POLYGPU_TWO __h2div(POLYGPU_TWO a, POLYGPU_TWO b) { return {__hdiv(a.x, b.x), __hdiv(a.y, b.y)}; }

// `a * b + c`, of complex numbers.
POLYGPU_YIELDING POLYGPU_TWO __hcmadd(POLYGPU_TWO a, POLYGPU_TWO b, POLYGPU_TWO c) {
    return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

// Comparisons. Those that end in `u` also hold if either side is NaN.
#define POLYGPU_COMPARISON(name, result)                                                      \
    POLYGPU_YIELDING bool __h##name(POLYGPU_ONE a, POLYGPU_ONE b) { return POLYGPU_FORMAT::name(a.__x, b.__x); } \
    POLYGPU_YIELDING unsigned __h##name##2_mask(POLYGPU_TWO a, POLYGPU_TWO b) {               \
        return POLYGPU_FORMAT::name(POLYGPU_BITS(a), POLYGPU_BITS(b));                        \
    }                                                                                         \
    POLYGPU_YIELDING bool __hb##name##2(POLYGPU_TWO a, POLYGPU_TWO b) { return __h##name##2_mask(a, b) == ~0u; } \
    POLYGPU_YIELDING POLYGPU_TWO __h##name##2(POLYGPU_TWO a, POLYGPU_TWO b) {                 \
        return POLYGPU_VALUE(__h##name##2_mask(a, b) & POLYGPU_FORMAT::one * 0x10001u);       \
    }
POLYGPU_EACH_COMPARISON(POLYGPU_COMPARISON)
POLYGPU_YIELDING bool __hisnan(POLYGPU_ONE a) { return __hneu(a, a); }
POLYGPU_YIELDING POLYGPU_TWO __hisnan2(POLYGPU_TWO a) { return __hneu2(a, a); }
POLYGPU_YIELDING int __hisinf(POLYGPU_ONE a) {
    return (a.__x & 0x7fff) != POLYGPU_FORMAT::infinity ? 0 : a.__x >> 15 ? -1 : 1;
}

// Maths. `formula` is an expression of the float `x`.
#define POLYGPU_MATHS(name, formula)                                                          \
    POLYGPU_YIELDING POLYGPU_ONE h##name(POLYGPU_ONE a) { float x = POLYGPU_WIDEN(a); return POLYGPU_NARROW(formula); } \
    POLYGPU_YIELDING POLYGPU_TWO h2##name(POLYGPU_TWO a) {                                    \
        auto each = [](float x) { return formula; };                                          \
        return POLYGPU_NAME(__floats2, 2_rn)(each(POLYGPU_WIDEN(a.x)), each(POLYGPU_WIDEN(a.y))); \
    }
POLYGPU_MATHS(sqrt, POLYGPU_FORMAT::sqrt(x)) POLYGPU_MATHS(rsqrt, POLYGPU_FORMAT::rsqrt(x))
POLYGPU_MATHS(rcp, POLYGPU_FORMAT::rcp(x))
POLYGPU_MATHS(exp2, POLYGPU_FORMAT::exp2(x)) POLYGPU_MATHS(log2, POLYGPU_FORMAT::log2(x))
POLYGPU_MATHS(exp, POLYGPU_FORMAT::exp2(x * 1.44269504f)) POLYGPU_MATHS(log, POLYGPU_FORMAT::log2(x) * 0.693147181f)
POLYGPU_MATHS(exp10, POLYGPU_FORMAT::exp2(x * 3.32192809f)) POLYGPU_MATHS(log10, POLYGPU_FORMAT::log2(x) * 0.301029996f)
POLYGPU_MATHS(sin, POLYGPU_FORMAT::sin(x)) POLYGPU_MATHS(cos, POLYGPU_FORMAT::cos(x))
POLYGPU_MATHS(tanh, tanhf(x)) POLYGPU_MATHS(tanh_approx, polygpu::quick_tanh(x))
#define POLYGPU_WHOLE(name)                                                                   \
    POLYGPU_FUNCTION_1(POLYGPU_ONE, h##name, name)                                            \
    POLYGPU_YIELDING POLYGPU_TWO h2##name(POLYGPU_TWO a) { return {h##name(a.x), h##name(a.y)}; }
POLYGPU_WHOLE(ceil) POLYGPU_WHOLE(floor) POLYGPU_WHOLE(trunc) POLYGPU_WHOLE(rint)

// Operators. They are templates, so that a source's own come first, and so that with a float on
// one side the operation is float's.
namespace polygpu {
#define POLYGPU_EITHER(name, Result, Pairs, one, two)                                         \
    POLYGPU_INLINE Result name(POLYGPU_ONE a, POLYGPU_ONE b) { return one(a, b); }            \
    POLYGPU_INLINE Pairs name(POLYGPU_TWO a, POLYGPU_TWO b) { return two(a, b); }
POLYGPU_EITHER(sum, POLYGPU_ONE, POLYGPU_TWO, __hadd, __hadd2)
POLYGPU_EITHER(difference, POLYGPU_ONE, POLYGPU_TWO, __hsub, __hsub2)
POLYGPU_EITHER(product, POLYGPU_ONE, POLYGPU_TWO, __hmul, __hmul2)
POLYGPU_EITHER(quotient, POLYGPU_ONE, POLYGPU_TWO, __hdiv, __h2div)
POLYGPU_EITHER(equal, bool, bool, __heq, __hbeq2) POLYGPU_EITHER(unequal, bool, bool, __hneu, __hbneu2)
POLYGPU_EITHER(below, bool, bool, __hlt, __hblt2) POLYGPU_EITHER(at_most, bool, bool, __hle, __hble2)
POLYGPU_EITHER(above, bool, bool, __hgt, __hbgt2) POLYGPU_EITHER(at_least, bool, bool, __hge, __hbge2)
}
#define POLYGPU_TEMPLATE template <class Type, typename polygpu::POLYGPU_NAME(If_, )<Type>::operand* = nullptr> POLYGPU_INLINE
#define POLYGPU_OPERATOR(op, name)                                                            \
    POLYGPU_TEMPLATE Type operator op(const Type& a, const Type& b) { return polygpu::name(a, b); } \
    POLYGPU_TEMPLATE Type& operator op##=(Type& a, const typename polygpu::POLYGPU_NAME(If_, )<Type>::type& b) { \
        return a = polygpu::name(a, b);                                                       \
    }
#define POLYGPU_RELATION(op, name)                                                            \
    POLYGPU_TEMPLATE bool operator op(const Type& a, const Type& b) { return polygpu::name(a, b); }
#define POLYGPU_STEP(op, name)                                                                \
    POLYGPU_TEMPLATE Type& operator op(Type& a) {                                             \
        return a = polygpu::name(a, POLYGPU_VALUE(decltype(POLYGPU_BITS(a))(POLYGPU_FORMAT::one * 0x10001u & ~0u >> (32 - 8 * sizeof a)))); \
    }                                                                                         \
    POLYGPU_TEMPLATE Type operator op(Type& a, int) { Type old = a; return op a, old; }
POLYGPU_OPERATOR(+, sum) POLYGPU_OPERATOR(-, difference) POLYGPU_OPERATOR(*, product) POLYGPU_OPERATOR(/, quotient)
POLYGPU_RELATION(==, equal) POLYGPU_RELATION(!=, unequal) POLYGPU_RELATION(<, below)
POLYGPU_RELATION(<=, at_most) POLYGPU_RELATION(>, above) POLYGPU_RELATION(>=, at_least)
POLYGPU_STEP(++, sum) POLYGPU_STEP(--, difference)
POLYGPU_TEMPLATE Type operator+(const Type& a) { return a; }
POLYGPU_TEMPLATE Type operator-(const Type& a) { return POLYGPU_VALUE(POLYGPU_FORMAT::neg(POLYGPU_BITS(a))); }
#undef POLYGPU_TEMPLATE
#define POLYGPU_TEMPLATE template <class Type, typename polygpu::POLYGPU_NAME(If_, )<Type>::type* = nullptr> POLYGPU_INLINE

// Shuffles, and loads and stores with cache hints, where the compiler's do not take every type.
#if POLYGPU_CUDA
#define POLYGPU_SHUFFLE(name, Offset)                                                         \
    POLYGPU_TEMPLATE Type name##_sync(unsigned mask, Type a, Offset offset, int width = 32) { \
        return POLYGPU_VALUE(decltype(POLYGPU_BITS(a))(name##_sync(mask, (unsigned)POLYGPU_BITS(a), offset, width))); \
    }
#define POLYGPU_LOAD(name)                                                                    \
    POLYGPU_TEMPLATE Type name(const Type* from) { return POLYGPU_VALUE(name((const decltype(POLYGPU_BITS(*from))*)from)); }
#define POLYGPU_STORE(name)                                                                   \
    POLYGPU_TEMPLATE void name(Type* to, typename polygpu::POLYGPU_NAME(If_, )<Type>::type a) { \
        name((decltype(POLYGPU_BITS(a))*)to, POLYGPU_BITS(a));                                \
    }
POLYGPU_LOAD(__ldg) POLYGPU_LOAD(__ldca) POLYGPU_LOAD(__ldcg) POLYGPU_LOAD(__ldcs) POLYGPU_LOAD(__ldlu) POLYGPU_LOAD(__ldcv)
POLYGPU_STORE(__stwb) POLYGPU_STORE(__stcg) POLYGPU_STORE(__stcs) POLYGPU_STORE(__stwt)
POLYGPU_SHUFFLE(__shfl, int) POLYGPU_SHUFFLE(__shfl_xor, int)
POLYGPU_SHUFFLE(__shfl_up, unsigned) POLYGPU_SHUFFLE(__shfl_down, unsigned)
#endif

POLYGPU_TEMPLATE Type atomicAdd(Type* address, typename polygpu::POLYGPU_NAME(If_, )<Type>::type a) {
    auto bits = POLYGPU_BITS(a);
    // The assembler of NVRTC 12.0 can crash on these instructions.
#if POLYGPU_CUDA && __CUDA_ARCH__ >= POLYGPU_PTX_ATOMICS_FROM && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ > 1200
    if constexpr (sizeof a == 2)
        asm volatile("atom.add.noftz." POLYGPU_PTX_TYPE " %0, [%1], %2;" : "=h"(bits) : "l"(address), "h"(bits) : "memory");
    else
        asm volatile("atom.add.noftz." POLYGPU_PTX_TYPE "x2 %0, [%1], %2;" : "=r"(bits) : "l"(address), "r"(bits) : "memory");
    return POLYGPU_VALUE(bits);
#else
#if POLYGPU_ADDS_PAIRS
    if constexpr (sizeof a == 4) return POLYGPU_VALUE(polygpu::add_to_pair(POLYGPU_FORMAT(), (unsigned*)address, bits));
#endif
    auto add = [bits](decltype(bits) old) { return POLYGPU_FORMAT::add_rn(old, bits); };
    return POLYGPU_VALUE(polygpu::atomic_update((decltype(bits)*)address, add));
#endif
}

#undef POLYGPU_VALUE
#undef POLYGPU_BITS
#undef POLYGPU_NARROW
#undef POLYGPU_WIDEN
#undef POLYGPU_ROUNDED
#undef POLYGPU_INTEGER
#undef POLYGPU_FUNCTION_1
#undef POLYGPU_FUNCTION_2
#undef POLYGPU_FUNCTION_3
#undef POLYGPU_ARITHMETIC
#undef POLYGPU_COMPARISON
#undef POLYGPU_MATHS
#undef POLYGPU_WHOLE
#undef POLYGPU_EITHER
#undef POLYGPU_TEMPLATE
#undef POLYGPU_OPERATOR
#undef POLYGPU_RELATION
#undef POLYGPU_STEP
#undef POLYGPU_SHUFFLE
#undef POLYGPU_LOAD
#undef POLYGPU_STORE

#undef POLYGPU_FORMAT
#undef POLYGPU_ONE
#undef POLYGPU_TWO
#undef POLYGPU_RAW
#undef POLYGPU_RAW_TWO
#undef POLYGPU_NAME
#undef POLYGPU_HAS_CONVERSIONS
#undef POLYGPU_HAS_OPERATORS
#undef POLYGPU_HAS_PAIR_OPERATORS
#undef POLYGPU_PTX_TYPE
#undef POLYGPU_PTX_ATOMICS_FROM
