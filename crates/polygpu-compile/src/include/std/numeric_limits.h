// <limits>
#pragma once
#include "polygpu/std/infinity.h"

namespace polygpu {

#define POLYGPU_CONSTANT(name, ...) static __device__ constexpr Type name() noexcept { return __VA_ARGS__; }

// The 16-bit floats specialise it too.
template <class Type> struct Limits {
    static constexpr bool is_specialized = false, is_signed = false, is_integer = false, is_exact = false;
    static constexpr bool has_infinity = false, has_quiet_NaN = false, is_bounded = false, is_iec559 = false;
    static constexpr int radix = 0, digits = 0, digits10 = 0, max_digits10 = 0, min_exponent = 0, max_exponent = 0;
    POLYGPU_CONSTANT(min, Type()) POLYGPU_CONSTANT(max, Type()) POLYGPU_CONSTANT(lowest, Type())
    POLYGPU_CONSTANT(epsilon, Type()) POLYGPU_CONSTANT(infinity, Type()) POLYGPU_CONSTANT(quiet_NaN, Type())
};

template <class Type, int Bits = 8 * sizeof(Type)> struct IntegerLimits {
    static constexpr bool is_specialized = true, is_signed = Type(-1) < Type(1), is_integer = true, is_exact = true;
    static constexpr bool has_infinity = false, has_quiet_NaN = false, has_signaling_NaN = false;
    static constexpr bool is_bounded = true, is_modulo = !is_signed && Bits > 1, is_iec559 = false;
    static constexpr int radix = 2, digits = Bits - is_signed, digits10 = digits * 301 / 1000, max_digits10 = 0;
    static constexpr int min_exponent = 0, max_exponent = 0, min_exponent10 = 0, max_exponent10 = 0;
    POLYGPU_CONSTANT(max, Type(~0ull >> (64 - digits)))
    POLYGPU_CONSTANT(min, is_signed ? Type(-1 - (long long)max()) : Type()) POLYGPU_CONSTANT(lowest, min())
    POLYGPU_CONSTANT(epsilon, 0) POLYGPU_CONSTANT(round_error, 0) POLYGPU_CONSTANT(denorm_min, 0)
    POLYGPU_CONSTANT(infinity, 0) POLYGPU_CONSTANT(quiet_NaN, 0)
};

template <class Type> struct FloatLimits {
    static constexpr bool is_double = sizeof(Type) == 8;
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false;
    static constexpr bool has_infinity = true, has_quiet_NaN = true;
    static constexpr bool is_bounded = true, is_modulo = false, is_iec559 = true;
    static constexpr int radix = 2, digits = is_double ? 53 : 24;
    static constexpr int digits10 = is_double ? 15 : 6, max_digits10 = is_double ? 17 : 9;
    static constexpr int max_exponent = is_double ? 1024 : 128, min_exponent = 3 - max_exponent;
    static constexpr int max_exponent10 = is_double ? 308 : 38, min_exponent10 = 1 - max_exponent10;
    POLYGPU_CONSTANT(max, Type(is_double ? 0x1.fffffffffffffp1023 : 0x1.fffffep127))
    POLYGPU_CONSTANT(min, Type(is_double ? 0x1p-1022 : 0x1p-126)) POLYGPU_CONSTANT(lowest, -max())
    POLYGPU_CONSTANT(denorm_min, Type(is_double ? 0x1p-1074 : 0x1p-149))
    POLYGPU_CONSTANT(epsilon, Type(is_double ? 0x1p-52 : 0x1p-23)) POLYGPU_CONSTANT(round_error, Type(0.5))
    POLYGPU_CONSTANT(infinity, POLYGPU_INFINITY) POLYGPU_CONSTANT(quiet_NaN, POLYGPU_NAN)
};

#define POLYGPU_INTEGER(Type)                                                                 \
    template <> struct Limits<signed Type> : IntegerLimits<signed Type> {};                   \
    template <> struct Limits<unsigned Type> : IntegerLimits<unsigned Type> {};
POLYGPU_INTEGER(char) POLYGPU_INTEGER(short) POLYGPU_INTEGER(int) POLYGPU_INTEGER(long) POLYGPU_INTEGER(long long)
template <> struct Limits<char> : IntegerLimits<char> {};
template <> struct Limits<bool> : IntegerLimits<bool, 1> {};
template <> struct Limits<float> : FloatLimits<float> {};
template <> struct Limits<double> : FloatLimits<double> {};
#undef POLYGPU_INTEGER
#undef POLYGPU_CONSTANT

}  // namespace polygpu

namespace std {
template <class Type> struct numeric_limits : polygpu::Limits<Type> {};
template <class Type> struct numeric_limits<const Type> : numeric_limits<Type> {};
template <class Type> struct numeric_limits<volatile Type> : numeric_limits<Type> {};
template <class Type> struct numeric_limits<const volatile Type> : numeric_limits<Type> {};
}
