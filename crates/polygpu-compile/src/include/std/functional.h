// The function objects of <functional>.
#pragma once
#include "polygpu/std/utility.h"

namespace std {

#define POLYGPU_BINARY(name, Result, op)                                                      \
    template <class Type = void> struct name {                                                \
        POLYGPU_CONSTEXPR Result operator()(const Type& a, const Type& b) const { return a op b; } \
    };                                                                                        \
    template <> struct name<void> {                                                           \
        template <class Left, class Right>                                                    \
        POLYGPU_CONSTEXPR auto operator()(const Left& a, const Right& b) const { return a op b; } \
    };
#define POLYGPU_UNARY(name, Result, op)                                                       \
    template <class Type = void> struct name {                                                \
        POLYGPU_CONSTEXPR Result operator()(const Type& a) const { return op a; }             \
    };                                                                                        \
    template <> struct name<void> {                                                           \
        template <class Type> POLYGPU_CONSTEXPR auto operator()(const Type& a) const { return op a; } \
    };
POLYGPU_BINARY(plus, Type, +) POLYGPU_BINARY(minus, Type, -) POLYGPU_BINARY(multiplies, Type, *)
POLYGPU_BINARY(divides, Type, /) POLYGPU_BINARY(modulus, Type, %)
POLYGPU_BINARY(bit_and, Type, &) POLYGPU_BINARY(bit_or, Type, |) POLYGPU_BINARY(bit_xor, Type, ^)
POLYGPU_BINARY(equal_to, bool, ==) POLYGPU_BINARY(not_equal_to, bool, !=)
POLYGPU_BINARY(less, bool, <) POLYGPU_BINARY(less_equal, bool, <=)
POLYGPU_BINARY(greater, bool, >) POLYGPU_BINARY(greater_equal, bool, >=)
POLYGPU_BINARY(logical_and, bool, &&) POLYGPU_BINARY(logical_or, bool, ||)
POLYGPU_UNARY(negate, Type, -) POLYGPU_UNARY(bit_not, Type, ~) POLYGPU_UNARY(logical_not, bool, !)
#undef POLYGPU_BINARY
#undef POLYGPU_UNARY

template <class Function, class... Arguments>
POLYGPU_CONSTEXPR decltype(auto) invoke(Function&& function, Arguments&&... arguments) {
    return static_cast<Function&&>(function)(static_cast<Arguments&&>(arguments)...);
}

}  // namespace std
