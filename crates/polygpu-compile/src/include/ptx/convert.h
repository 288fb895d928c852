// PTX's `cvt`.
#pragma once
#include "polygpu/ptx/real.h"

namespace polygpu::ptx {

// Here `.ftz` means only floats of 32 bits.
template <Mode mode, class Type> POLYGPU_INLINE Type flush_float(Type a) { return flush<same<Type, f32> ? mode : 0>(a); }

template <Mode mode, class Real> POLYGPU_INLINE Real whole(Real a) {
    return mode & dot_rni ? rint(a) : mode & dot_rzi ? trunc(a) : mode & dot_rmi ? floor(a) : mode & dot_rpi ? ceil(a) : a;
}

template <class Integer, class Real> POLYGPU_INLINE Integer to_integer(Real a) {
    if constexpr (sizeof a == 4) return whole_to<Integer>(a);
    else return __polygpu::saturate<Integer>(a);
}

template <class Type> struct FormatOf;
template <class Format, class Bits> struct FormatOf<Small<Format, Bits>> { typedef Format type; };

template <class Type, Mode mode, class Real> POLYGPU_INLINE Type from_real(Real a) {
    if constexpr (is_real<Type>) {
        constexpr Mode own = same<Type, f32> ? mode : mode & ~dot_ftz;
        if constexpr (sizeof(Type) < sizeof a) return finish<own>(double_to_float<rounding<mode>>(a));
        else return finish<own>(Type(a));
    } else if constexpr (sizeof a == 8) {
        return from_real<Type, mode>(double_to_float<Round::Odd>(a));
    } else {
        typedef typename FormatOf<Type>::type Format;
        u16 bits = is_directed<mode> ? Format::template directed<rounding<mode>>(a) : Format::narrow(a);
        if (mode & dot_satfinite && (bits & 0x7fff) == Format::infinity) bits--;
        return finish<mode & ~dot_ftz>(Type{bits});
    }
}

template <class Type, Mode mode, class Integer> POLYGPU_INLINE Type from_integer(Integer a) {
    if constexpr (is_real<Type>) return finish<mode & dot_sat>(integer_to<Type, rounding<mode>>(+a));
    else return from_real<Type, mode>(integer_for<typename FormatOf<Type>::type>(a));
}

template <class Type, Mode mode> POLYGPU_INLINE Type pair_from(f32 low, f32 high) {
    typedef Small<typename FormatOf<Type>::type, u16> One;
    return {join(from_real<One, mode>(low).bits, from_real<One, mode>(high).bits)};
}

// A float with ten bits after the point.
template <Mode mode> POLYGPU_INLINE u32 to_tf32(f32 a) {
    u32 bits = bits_in(a), half = mode & dot_rna ? 0x1000 : mode & dot_rn ? 0xfff + (bits >> 13 & 1) : 0;
    if (a != a) return 0x7fffe000;
    if (mode & dot_relu && bits >> 31) return 0;
    bits = (bits + half) & ~0x1fff;
    return mode & dot_satfinite && (bits & 0x7fffffff) == 0x7f800000 ? bits - 0x2000 : bits;
}

}  // namespace polygpu::ptx
