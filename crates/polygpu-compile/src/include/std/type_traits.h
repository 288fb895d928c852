// The common part of <type_traits>.
#pragma once
#include "polygpu/std/stddef.h"

namespace std {

template <class Type, Type Value> struct integral_constant {
    static constexpr Type value = Value;
    typedef Type value_type;
    typedef integral_constant type;
    __device__ constexpr operator Type() const noexcept { return Value; }
    __device__ constexpr Type operator()() const noexcept { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <class...> using void_t = void;
template <class Type> struct type_identity { typedef Type type; };
template <bool, class Type = void> struct enable_if {};
template <class Type> struct enable_if<true, Type> { typedef Type type; };
template <bool, class Then, class Else> struct conditional { typedef Then type; };
template <class Then, class Else> struct conditional<false, Then, Else> { typedef Else type; };
template <bool If, class Type = void> using enable_if_t = typename enable_if<If, Type>::type;
template <bool If, class Then, class Else> using conditional_t = typename conditional<If, Then, Else>::type;
template <class Type> using type_identity_t = typename type_identity<Type>::type;

// `name<Type>::type` is `result`, and `name<pattern>::type` is `Type`.
#define POLYGPU_CHANGE(name, ...)                                                             \
    template <class Type> struct name { typedef __VA_ARGS__ type; };                          \
    template <class Type> using name##_t = typename name<Type>::type;
#define POLYGPU_STRIP(name, pattern) template <class Type> struct name<pattern> { typedef Type type; };
POLYGPU_CHANGE(remove_const, Type) POLYGPU_STRIP(remove_const, const Type)
POLYGPU_CHANGE(remove_volatile, Type) POLYGPU_STRIP(remove_volatile, volatile Type)
POLYGPU_CHANGE(remove_reference, Type) POLYGPU_STRIP(remove_reference, Type&) POLYGPU_STRIP(remove_reference, Type&&)
POLYGPU_CHANGE(remove_pointer, Type) POLYGPU_STRIP(remove_pointer, Type*) POLYGPU_STRIP(remove_pointer, Type* const)
POLYGPU_STRIP(remove_pointer, Type* volatile) POLYGPU_STRIP(remove_pointer, Type* const volatile)
POLYGPU_CHANGE(remove_extent, Type) POLYGPU_STRIP(remove_extent, Type[])
template <class Type, size_t Size> struct remove_extent<Type[Size]> { typedef Type type; };
POLYGPU_CHANGE(remove_cv, remove_const_t<remove_volatile_t<Type>>)
POLYGPU_CHANGE(remove_cvref, remove_cv_t<remove_reference_t<Type>>)
POLYGPU_CHANGE(add_const, const Type) POLYGPU_CHANGE(add_volatile, volatile Type)
POLYGPU_CHANGE(add_cv, const volatile Type) POLYGPU_CHANGE(add_pointer, remove_reference_t<Type>*)
POLYGPU_CHANGE(add_lvalue_reference, Type&) POLYGPU_CHANGE(add_rvalue_reference, Type&&)
POLYGPU_CHANGE(underlying_type, __underlying_type(Type))

template <class Type> __device__ Type&& declval() noexcept;

template <class, class> struct is_same : false_type {};
template <class Type> struct is_same<Type, Type> : true_type {};
template <class Left, class Right> inline constexpr bool is_same_v = is_same<Left, Right>::value;
}  // namespace std

namespace polygpu {
template <class Type, class... Listed>
inline constexpr bool is_among = (std::is_same_v<std::remove_cv_t<Type>, Listed> || ...);

// The first of `Listed` that is `Type` or, if that is none of them, that has its size.
template <class Type, class... Listed> struct OfSize { typedef void type; };
template <class Type, class First, class... Rest> struct OfSize<Type, First, Rest...>
    : std::conditional<sizeof(Type) == sizeof(First) && !is_among<Type, long long, unsigned long long>,
                       First, typename OfSize<Type, Rest...>::type> {};
template <class Type, class Last> struct OfSize<Type, Last> { typedef Last type; };

template <class Model, class Type>
using ConstLike = std::conditional_t<std::is_same_v<Model, const Model>, const Type, Type>;

template <class Type> __device__ void take(Type);
template <class From, class To, class = void> inline constexpr bool converts = is_among<From, void> && is_among<To, void>;
template <class From, class To>
inline constexpr bool converts<From, To, decltype(take<To>(std::declval<From>()))> = true;

template <class, class Function, class... Arguments> struct Invoked { static constexpr bool exists = false; };
template <class Function, class... Arguments>
struct Invoked<std::void_t<decltype(std::declval<Function>()(std::declval<Arguments>()...))>, Function, Arguments...> {
    static constexpr bool exists = true;
    typedef decltype(std::declval<Function>()(std::declval<Arguments>()...)) type;
};
}  // namespace polygpu

namespace std {

// `name<Type>::value` is the expression, and `name<pattern>::value` is true.
#define POLYGPU_TRAIT(name, ...)                                                              \
    template <class Type> struct name : bool_constant<(__VA_ARGS__)> {};                      \
    template <class Type> inline constexpr bool name##_v = name<Type>::value;
#define POLYGPU_HOLDS(name, pattern) template <class Type> struct name<pattern> : true_type {};
POLYGPU_TRAIT(is_const, false) POLYGPU_HOLDS(is_const, const Type)
POLYGPU_TRAIT(is_volatile, false) POLYGPU_HOLDS(is_volatile, volatile Type)
POLYGPU_TRAIT(is_lvalue_reference, false) POLYGPU_HOLDS(is_lvalue_reference, Type&)
POLYGPU_TRAIT(is_rvalue_reference, false) POLYGPU_HOLDS(is_rvalue_reference, Type&&)
POLYGPU_TRAIT(is_reference, !is_same_v<Type, remove_reference_t<Type>>)
POLYGPU_TRAIT(is_pointer, !is_same_v<Type, remove_pointer_t<Type>>)
POLYGPU_TRAIT(is_array, !is_same_v<Type, remove_extent_t<Type>>)
POLYGPU_TRAIT(is_function, !is_const_v<add_const_t<Type>> && !is_reference_v<Type>)
POLYGPU_TRAIT(is_void, polygpu::is_among<Type, void>)
POLYGPU_TRAIT(is_null_pointer, polygpu::is_among<Type, nullptr_t>)
POLYGPU_TRAIT(is_floating_point, polygpu::is_among<Type, float, double, long double>)
POLYGPU_TRAIT(is_unsigned, polygpu::is_among<Type, bool, unsigned char, unsigned short, unsigned, unsigned long,
                                             unsigned long long, char16_t, char32_t>)
POLYGPU_TRAIT(is_signed, is_floating_point_v<Type> ||
                             polygpu::is_among<Type, char, signed char, short, int, long, long long, wchar_t>)
POLYGPU_TRAIT(is_arithmetic, is_signed_v<Type> || is_unsigned_v<Type>)
POLYGPU_TRAIT(is_integral, is_arithmetic_v<Type> && !is_floating_point_v<Type>)
POLYGPU_TRAIT(is_fundamental, is_arithmetic_v<Type> || is_void_v<Type> || is_null_pointer_v<Type>)
POLYGPU_TRAIT(is_enum, __is_enum(Type)) POLYGPU_TRAIT(is_class, __is_class(Type))
POLYGPU_TRAIT(is_union, __is_union(Type)) POLYGPU_TRAIT(is_empty, __is_empty(Type))
POLYGPU_TRAIT(is_polymorphic, __is_polymorphic(Type)) POLYGPU_TRAIT(is_pod, __is_pod(Type))
POLYGPU_TRAIT(is_trivial, __is_trivial(Type)) POLYGPU_TRAIT(is_standard_layout, __is_standard_layout(Type))
POLYGPU_TRAIT(is_trivially_copyable, __is_trivially_copyable(Type))
POLYGPU_TRAIT(is_default_constructible, __is_constructible(Type))
POLYGPU_TRAIT(is_trivially_default_constructible, __is_trivially_constructible(Type))
POLYGPU_TRAIT(is_copy_constructible, __is_constructible(Type, const Type&))
POLYGPU_TRAIT(is_move_constructible, __is_constructible(Type, Type&&))
POLYGPU_TRAIT(is_scalar, is_arithmetic_v<Type> || is_enum_v<Type> || is_pointer_v<Type> || is_null_pointer_v<Type>)
POLYGPU_TRAIT(negation, !Type::value)

#define POLYGPU_RELATION(name, ...)                                                           \
    template <class Left, class Right> struct name : bool_constant<(__VA_ARGS__)> {};         \
    template <class Left, class Right> inline constexpr bool name##_v = name<Left, Right>::value;
POLYGPU_RELATION(is_base_of, __is_base_of(Left, Right))
POLYGPU_RELATION(is_assignable, __is_assignable(Left, Right))
POLYGPU_RELATION(is_convertible, polygpu::converts<Left, Right>)

#define POLYGPU_VARIADIC(name, ...)                                                           \
    template <class Type, class... Rest> struct name : bool_constant<(__VA_ARGS__)> {};       \
    template <class Type, class... Rest> inline constexpr bool name##_v = name<Type, Rest...>::value;
POLYGPU_VARIADIC(is_constructible, __is_constructible(Type, Rest...))
POLYGPU_VARIADIC(is_invocable, polygpu::Invoked<void, Type, Rest...>::exists)
template <class Function, class... Arguments> struct invoke_result : polygpu::Invoked<void, Function, Arguments...> {};
template <class Function, class... Arguments> using invoke_result_t = typename invoke_result<Function, Arguments...>::type;

template <class...> struct conjunction : true_type {};
template <class First, class... Rest> struct conjunction<First, Rest...> : conditional_t<bool(First::value), conjunction<Rest...>, First> {};
template <class...> struct disjunction : false_type {};
template <class First, class... Rest> struct disjunction<First, Rest...> : conditional_t<bool(First::value), First, disjunction<Rest...>> {};
template <class... Each> inline constexpr bool conjunction_v = conjunction<Each...>::value;
template <class... Each> inline constexpr bool disjunction_v = disjunction<Each...>::value;

template <class Type> struct alignment_of : integral_constant<size_t, alignof(Type)> {};
template <class Type> inline constexpr size_t alignment_of_v = alignof(Type);
template <class Type> struct rank : integral_constant<size_t, 0> {};
template <class Type, size_t Size> struct rank<Type[Size]> : integral_constant<size_t, rank<Type>::value + 1> {};
template <class Type> inline constexpr size_t rank_v = rank<Type>::value;
template <class Type, unsigned Axis = 0> struct extent : integral_constant<size_t, 0> {};
template <class Type, size_t Size, unsigned Axis>
struct extent<Type[Size], Axis> : integral_constant<size_t, Axis ? extent<Type, Axis - 1>::value : Size> {};
template <class Type, unsigned Axis = 0> inline constexpr size_t extent_v = extent<Type, Axis>::value;
template <size_t Size, size_t Alignment = 16> struct aligned_storage {
    struct alignas(Alignment) type { unsigned char bytes[Size]; };
};
template <size_t Size, size_t Alignment = 16> using aligned_storage_t = typename aligned_storage<Size, Alignment>::type;

POLYGPU_CHANGE(decay, conditional_t<is_array_v<remove_reference_t<Type>> || is_function_v<remove_reference_t<Type>>,
                                    remove_extent_t<remove_reference_t<Type>>*, remove_cvref_t<Type>>)
POLYGPU_CHANGE(make_signed, polygpu::ConstLike<Type, typename polygpu::OfSize<Type, signed char, short, int, long, long long>::type>)
POLYGPU_CHANGE(make_unsigned, polygpu::ConstLike<Type, typename polygpu::OfSize<Type, unsigned char, unsigned short,
                                                       unsigned, unsigned long, unsigned long long>::type>)

template <class First, class... Rest> struct common_type : decay<First> {};
template <class First, class Second, class... Rest> struct common_type<First, Second, Rest...>
    : common_type<decltype(true ? declval<decay_t<First>>() : declval<decay_t<Second>>()), Rest...> {};
template <class... Each> using common_type_t = typename common_type<Each...>::type;

#undef POLYGPU_CHANGE
#undef POLYGPU_STRIP
#undef POLYGPU_TRAIT
#undef POLYGPU_HOLDS
#undef POLYGPU_RELATION
#undef POLYGPU_VARIADIC

}  // namespace std
