// PTX's arithmetic on floats of 16, 32 and 64 bits.
#pragma once
#include "polygpu/directed.h"
#include "polygpu/float16_formats.h"
#include "polygpu/ptx/registers.h"

namespace polygpu::ptx {

template <Mode mode> constexpr Round rounding = mode & dot_rz ? Round::Zero : mode & dot_rm ? Round::Down : mode & dot_rp ? Round::Up : Round::Nearest;
template <Mode mode> constexpr bool is_directed = rounding<mode> != Round::Nearest;

// The sign bit of a value, or both of a pair.
template <class Type> constexpr BitsOf<Type> signs = BitsOf<Type>(is_small<Type> ? 0x80008000 : 1ull << (width_of<Type> - 1));
template <class Type> POLYGPU_INLINE Type negated(Type a) { return as<Type>(BitsOf<Type>(bits_in(a) ^ signs<Type>)); }
template <class Type> POLYGPU_INLINE Type with_sign(Type size, Type sign) {
    return as<Type>(BitsOf<Type>((bits_in(size) & ~signs<Type>) | (bits_in(sign) & signs<Type>)));
}

template <class Real> POLYGPU_INLINE Real widened(Real a) { return a; }
template <class Format> POLYGPU_INLINE f32 widened(Small<Format, u16> a) { return Format::widen(a.bits); }

// Applies `change` to one value, or to each of a pair.
template <class Format, class Bits, class Change> POLYGPU_INLINE Small<Format, Bits> each_half(Small<Format, Bits> a, Change change) {
    if constexpr (sizeof(Bits) == 2) return {u16(change(a.bits))};
    else return {join(change(low(a.bits)), change(high(a.bits)))};
}

template <class Real> constexpr Real least_normal = sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022;

// With `.ftz`, a subnormal source or result is a zero.
template <Mode mode, class Real> POLYGPU_INLINE Real flush(Real a) {
    return mode & dot_ftz && with_sign(a, Real()) < least_normal<Real> ? with_sign(Real(), a) : a;
}
template <Mode mode, class Format, class Bits> POLYGPU_INLINE Small<Format, Bits> flush(Small<Format, Bits> a) {
    if constexpr (!(mode & dot_ftz)) return a;
    else return each_half(a, [](u16 bits) { return bits & Format::infinity ? bits : bits & 0x8000; });
}
template <Mode mode, class Format> POLYGPU_INLINE f32 half_of(Small<Format, u32> pair, int index) {
    return Format::widen(flush<mode>(pair).bits >> 16 * index);
}

// What `.ftz`, `.sat` and `.relu` do to a result.
template <Mode mode, class Real> POLYGPU_INLINE Real finish(Real a) {
    a = flush<mode>(a);
    return mode & dot_sat ? (a > 0 ? (a < 1 ? a : 1) : 0) : a;
}
template <Mode mode, class Format, class Bits> POLYGPU_INLINE Small<Format, Bits> finish(Small<Format, Bits> a) {
    Bits bits = flush<mode>(a).bits;
    return {mode & dot_sat ? Format::saturate(bits) : mode & dot_relu ? Format::relu(bits) : bits};
}

// `compute` takes a factor for its result. What rounds up to the least normal value only because
// subnormals have fewer bits is flushed too, and twice the result tells.
template <Mode mode, class Real, class Compute> POLYGPU_INLINE Real computed(Compute compute) {
    Real value = compute(Real(1));
    if constexpr (mode & dot_ftz)
        if (__builtin_expect(with_sign(value, Real()) == least_normal<Real>, 0) && with_sign(compute(Real(2)), Real()) < 2 * least_normal<Real>)
            value = with_sign(Real(), value);
    return finish<mode>(value);
}

// Without a rounding modifier, a product and a sum may fuse.
#define POLYGPU_OPERATOR(name, op, directed)                                                  \
    template <Mode mode, class Real> POLYGPU_INLINE Real rounded_##name(Real a, Real b) {     \
        a = flush<mode>(a), b = flush<mode>(b);                                               \
        if constexpr (is_directed<mode>) return directed;                                     \
        else if constexpr (!(mode & dot_rn)) return a op b;                                   \
        else if constexpr (sizeof a == 4) return __f##name##_rn(a, b);                        \
        else return __d##name##_rn(a, b);                                                     \
    }
POLYGPU_OPERATOR(add, +, directed_fma<rounding<mode>>(a, Real(1), b))
POLYGPU_OPERATOR(mul, *, directed_mul<rounding<mode>>(a, b))
POLYGPU_OPERATOR(div, /, directed_div<rounding<mode>>(a, b))
#undef POLYGPU_OPERATOR

template <Mode mode, class Real> POLYGPU_INLINE Real real_add(Real a, Real b) { return finish<mode>(rounded_add<mode>(a, b)); }
template <Mode mode, class Real> POLYGPU_INLINE Real real_sub(Real a, Real b) { return real_add<mode>(a, -b); }
template <Mode mode, class Real> POLYGPU_INLINE Real real_mul(Real a, Real b) {
    return computed<mode, Real>([=](Real factor) { return rounded_mul<mode>(flush<mode>(a) * factor, b); });
}
template <Mode mode, class Real> POLYGPU_INLINE Real real_div(Real a, Real b) {
    return computed<mode, Real>([=](Real factor) { return rounded_div<mode>(flush<mode>(a) * factor, b); });
}
template <Mode mode, class Real> POLYGPU_INLINE Real real_fma(Real a, Real b, Real c) {
    a = flush<mode>(a), b = flush<mode>(b), c = flush<mode>(c);
    return computed<mode, Real>([=](Real factor) -> Real {
        if constexpr (is_directed<mode>) return directed_fma<rounding<mode>>(a * factor, b, c * factor);
        else return fma(a * factor, b, c * factor);
    });
}
template <Mode mode, class Real> POLYGPU_INLINE Real real_rcp(Real a) { return real_div<mode>(Real(1), a); }
template <Mode mode, class Real> POLYGPU_INLINE Real real_sqrt(Real a) {
    if constexpr (is_directed<mode>) return directed_sqrt<rounding<mode>>(flush<mode>(a));
    else return Real(__dsqrt_rn(flush<mode>(a)));
}

#define POLYGPU_OPERATOR(name)                                                                \
    template <Mode mode, class Format, class Bits> POLYGPU_INLINE auto half_##name(Small<Format, Bits> x, Small<Format, Bits> y) { \
        Bits a = flush<mode>(x).bits, b = flush<mode>(y).bits;                                \
        return finish<mode>(Small<Format, Bits>{mode & dot_rn ? Format::name##_rn(a, b) : Format::name(a, b)}); \
    }
POLYGPU_OPERATOR(add) POLYGPU_OPERATOR(sub) POLYGPU_OPERATOR(mul)
#undef POLYGPU_OPERATOR

template <Mode mode, class Format, class Bits>
POLYGPU_INLINE auto half_fma(Small<Format, Bits> a, Small<Format, Bits> b, Small<Format, Bits> c) {
    return finish<mode>(Small<Format, Bits>{Format::fma(flush<mode>(a).bits, flush<mode>(b).bits, flush<mode>(c).bits)});
}

// The approximate functions. AMD's own instructions flush subnormals, so they serve `.ftz` alone.
#if POLYGPU_ROCM
#define POLYGPU_FLUSHING(instruction) if constexpr (Flushes && sizeof a == 4) return instruction(a);
#else
#define POLYGPU_FLUSHING(instruction)
#endif
#define POLYGPU_APPROXIMATION(name, ...)                                                      \
    constexpr struct Approximate_##name {                                                     \
        template <bool Flushes, class Real> static POLYGPU_INLINE Real of(Real a) { __VA_ARGS__; } \
    } approximate_##name{};
POLYGPU_APPROXIMATION(rcp, POLYGPU_FLUSHING(__builtin_amdgcn_rcpf) return 1 / a)
POLYGPU_APPROXIMATION(sqrt, POLYGPU_FLUSHING(__builtin_amdgcn_sqrtf) return sqrt(a))
POLYGPU_APPROXIMATION(rsqrt, POLYGPU_FLUSHING(__builtin_amdgcn_rsqf) return rsqrt(a))
POLYGPU_APPROXIMATION(lg2, POLYGPU_FLUSHING(__builtin_amdgcn_logf) return log2f(a))
POLYGPU_APPROXIMATION(ex2, POLYGPU_FLUSHING(__builtin_amdgcn_exp2f) return exp2f(a))
POLYGPU_APPROXIMATION(sin, return __sinf(a)) POLYGPU_APPROXIMATION(cos, return __cosf(a))
POLYGPU_APPROXIMATION(tanh, return tanhf(a))
#undef POLYGPU_APPROXIMATION
#undef POLYGPU_FLUSHING

template <Mode mode, class Function, class Real> POLYGPU_INLINE Real approximate(Function, Real a) {
#if POLYGPU_ROCM
    if constexpr (mode & dot_ftz && sizeof a == 4) return Function::template of<true>(a);
#endif
    return flush<mode>(Function::template of<false>(flush<mode>(a)));
}
template <Mode mode, class Function, class Format, class Bits> POLYGPU_INLINE auto approximate(Function, Small<Format, Bits> a) {
    // No subnormal float is anything but a zero to half.
    constexpr bool flushes = mode & dot_ftz || same<Format, HalfFormat>;
    return flush<mode>(each_half(flush<mode>(a), [](u16 bits) { return Format::narrow(Function::template of<flushes>(Format::widen(bits))); }));
}

constexpr bool is_min = false, is_max = true;

// Of two zeros, the negative is the lesser.
template <Mode mode, bool Greater, class Real> POLYGPU_INLINE Real pick_extreme(Real a, Real b) {
    if (mode & dot_NaN && (a != a || b != b)) return a + b;
#if POLYGPU_ROCM
    return Greater ? fmax(a, b) : fmin(a, b);
#else
    if (a == b) return as<Real>(Greater ? bits_in(a) & bits_in(b) : bits_in(a) | bits_in(b));
    return b != b || (Greater ? a > b : a < b) ? a : b;
#endif
}
template <Mode mode, bool Greater, class Format, class Bits> POLYGPU_INLINE Small<Format, Bits> pick_extreme(Small<Format, Bits> a, Small<Format, Bits> b) {
    if constexpr (mode & dot_NaN) return {Greater ? Format::max_nan(a.bits, b.bits) : Format::min_nan(a.bits, b.bits)};
    else return {Greater ? Format::max(a.bits, b.bits) : Format::min(a.bits, b.bits)};
}
template <Mode mode, bool Greater, class Type> POLYGPU_INLINE Type extreme(Type a, Type b) {
    a = flush<mode>(a), b = flush<mode>(b);
    if constexpr (!(mode & dot_xorsign)) return pick_extreme<mode, Greater>(a, b);
    Type size = pick_extreme<mode, Greater>(with_sign(a, Type()), with_sign(b, Type()));
    return with_sign(size, as<Type>(BitsOf<Type>(bits_in(a) ^ bits_in(b))));
}

template <class Real> POLYGPU_INLINE bool is_finite(Real a) { return __builtin_isfinite(a); }
template <class Real> POLYGPU_INLINE bool is_infinite(Real a) { return __builtin_isinf(a); }
template <class Real> POLYGPU_INLINE bool is_number(Real a) { return a == a; }
template <class Real> POLYGPU_INLINE bool is_notanumber(Real a) { return a != a; }
template <class Real> POLYGPU_INLINE bool is_subnormal(Real a) {
    return bits_in(with_sign(a, Real())) - 1 < bits_in(least_normal<Real>) - 1;
}
// Zero counts as normal.
template <class Real> POLYGPU_INLINE bool is_normal(Real a) { return is_finite(a) && !is_subnormal(a); }

}  // namespace polygpu::ptx
