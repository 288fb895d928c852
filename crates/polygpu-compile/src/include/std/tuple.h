// The common part of <tuple>.
#pragma once
#include "polygpu/std/utility.h"

namespace polygpu {
template <size_t Index, class Type> struct TupleElement { Type value; };
template <size_t Index, class Type> __device__ std::type_identity<Type> type_at(const TupleElement<Index, Type>*);

template <class Indices, class... Types> struct Tuple;
template <size_t... Indices, class... Types> struct Tuple<std::index_sequence<Indices...>, Types...> : TupleElement<Indices, Types>... {
    POLYGPU_CONSTEXPR Tuple() : TupleElement<Indices, Types>{}... {}
    template <bool = true> POLYGPU_CONSTEXPR Tuple(const Types&... values) : TupleElement<Indices, Types>{values}... {}

    template <class... Others> POLYGPU_CONSTEXPR void assign(const Tuple<std::index_sequence<Indices...>, Others...>& other) {
        ((TupleElement<Indices, Types>::value = static_cast<const TupleElement<Indices, Others>&>(other).value), ...);
    }
    POLYGPU_CONSTEXPR bool operator==(const Tuple& other) const {
        return ((TupleElement<Indices, Types>::value == static_cast<const TupleElement<Indices, Types>&>(other).value) && ...);
    }
    POLYGPU_CONSTEXPR bool operator!=(const Tuple& other) const { return !(*this == other); }
    template <class Function> POLYGPU_CONSTEXPR decltype(auto) apply(Function& function) const {
        return function(TupleElement<Indices, Types>::value...);
    }
};
}  // namespace polygpu

namespace std {

template <class... Types> struct tuple : polygpu::Tuple<index_sequence_for<Types...>, Types...> {
    typedef polygpu::Tuple<index_sequence_for<Types...>, Types...> Elements;
    tuple() = default;
    tuple(const tuple&) = default;
    template <bool = true> POLYGPU_CONSTEXPR tuple(const Types&... values) : Elements(values...) {}
    POLYGPU_CONSTEXPR tuple& operator=(const tuple& other) { return this->assign(other), *this; }
    template <class... Others> POLYGPU_CONSTEXPR tuple& operator=(const tuple<Others...>& other) { return this->assign(other), *this; }
};

template <class... Types> POLYGPU_CONSTEXPR tuple<Types...> make_tuple(Types... values) { return {values...}; }
template <class... Types> POLYGPU_CONSTEXPR tuple<Types&...> tie(Types&... places) { return {places...}; }
template <class Function, class... Types> POLYGPU_CONSTEXPR decltype(auto) apply(Function&& function, const tuple<Types...>& arguments) {
    return arguments.apply(function);
}

template <size_t Index, class Type> POLYGPU_CONSTEXPR Type& get(polygpu::TupleElement<Index, Type>& from) { return from.value; }
template <size_t Index, class Type> POLYGPU_CONSTEXPR const Type& get(const polygpu::TupleElement<Index, Type>& from) { return from.value; }
template <size_t Index, class Type> POLYGPU_CONSTEXPR Type&& get(polygpu::TupleElement<Index, Type>&& from) {
    return static_cast<Type&&>(from.value);
}

template <class... Types> struct tuple_size<tuple<Types...>> : integral_constant<size_t, sizeof...(Types)> {};
template <class... Types> struct tuple_size<const tuple<Types...>> : tuple_size<tuple<Types...>> {};
template <size_t Index, class... Types>
struct tuple_element<Index, tuple<Types...>> : decltype(polygpu::type_at<Index>((tuple<Types...>*)nullptr)) {};

}  // namespace std
