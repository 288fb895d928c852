// The common part of <utility>, and <initializer_list>.
#pragma once
#include "polygpu/std/type_traits.h"

#define POLYGPU_CONSTEXPR __device__ constexpr

namespace std {

// NVRTC has these three already.
#if !POLYGPU_CUDA
template <class Type> constexpr remove_reference_t<Type>&& move(Type&& value) noexcept {
    return static_cast<remove_reference_t<Type>&&>(value);
}
template <class Type> constexpr Type&& forward(remove_reference_t<Type>& value) noexcept { return static_cast<Type&&>(value); }
template <class Type> constexpr Type&& forward(remove_reference_t<Type>&& value) noexcept { return static_cast<Type&&>(value); }

// The compiler fills in the two members.
template <class Type> class initializer_list {
    const Type* first;
    size_t count;
    constexpr initializer_list(const Type* first, size_t count) : first(first), count(count) {}

public:
    typedef Type value_type;
    constexpr initializer_list() noexcept : first(nullptr), count(0) {}
    constexpr size_t size() const noexcept { return count; }
    constexpr const Type* begin() const noexcept { return first; }
    constexpr const Type* end() const noexcept { return first + count; }
};
#endif

template <class Type, class Next = Type> POLYGPU_CONSTEXPR Type exchange(Type& place, Next&& next) {
    Type old = static_cast<Type&&>(place);
    place = static_cast<Next&&>(next);
    return old;
}
template <class Type> POLYGPU_CONSTEXPR void swap(Type& a, Type& b) { b = std::exchange(a, static_cast<Type&&>(b)); }

template <class First, class Second> struct pair {
    typedef First first_type;
    typedef Second second_type;
    First first;
    Second second;

    POLYGPU_CONSTEXPR pair() : first(), second() {}
    POLYGPU_CONSTEXPR pair(const First& first, const Second& second) : first(first), second(second) {}
    template <class Left, class Right>
    POLYGPU_CONSTEXPR pair(const pair<Left, Right>& other) : first(other.first), second(other.second) {}
    POLYGPU_CONSTEXPR bool operator==(const pair& other) const { return first == other.first && second == other.second; }
    POLYGPU_CONSTEXPR bool operator!=(const pair& other) const { return !(*this == other); }
    POLYGPU_CONSTEXPR bool operator<(const pair& other) const {
        return first < other.first || (!(other.first < first) && second < other.second);
    }
};
template <class First, class Second> POLYGPU_CONSTEXPR pair<First, Second> make_pair(First first, Second second) {
    return {first, second};
}

template <class Type> struct tuple_size;
template <size_t Index, class Type> struct tuple_element;
template <class Type> inline constexpr size_t tuple_size_v = tuple_size<Type>::value;
template <size_t Index, class Type> using tuple_element_t = typename tuple_element<Index, Type>::type;
template <size_t Index, class Type> struct tuple_element<Index, const Type> { typedef const tuple_element_t<Index, Type> type; };

template <class Type, Type... Values> struct integer_sequence {
    typedef Type value_type;
    static POLYGPU_CONSTEXPR size_t size() noexcept { return sizeof...(Values); }
};
}  // namespace std

namespace polygpu {
// Doubling keeps the depth of instantiation at the logarithm of the count.
template <class Type, bool IsOdd, class Half> struct Doubled;
template <class Type, bool IsOdd, Type... Values> struct Doubled<Type, IsOdd, std::integer_sequence<Type, Values...>>
    : std::conditional<IsOdd, std::integer_sequence<Type, Values..., Type(sizeof...(Values) + Values)..., Type(2 * sizeof...(Values))>,
                       std::integer_sequence<Type, Values..., Type(sizeof...(Values) + Values)...>> {};
template <class Type, size_t Count> struct Sequence : Doubled<Type, Count % 2 != 0, typename Sequence<Type, Count / 2>::type> {};
template <class Type> struct Sequence<Type, 0> { typedef std::integer_sequence<Type> type; };
}

namespace std {
template <size_t... Values> using index_sequence = integer_sequence<size_t, Values...>;
template <class Type, Type Count> using make_integer_sequence = typename polygpu::Sequence<Type, Count>::type;
template <size_t Count> using make_index_sequence = make_integer_sequence<size_t, Count>;
template <class... Each> using index_sequence_for = make_index_sequence<sizeof...(Each)>;
}
