// The common part of <array>.
#pragma once
#include "polygpu/std/iterator.h"

namespace std {

template <class Type, size_t Size> struct array {
    typedef Type value_type;
    Type elements[Size ? Size : 1];

    POLYGPU_CONSTEXPR size_t size() const noexcept { return Size; }
    POLYGPU_CONSTEXPR bool empty() const noexcept { return Size == 0; }
    POLYGPU_CONSTEXPR void fill(const Type& value) { for (Type& element : *this) element = value; }
#define POLYGPU_ACCESS(qualifier)                                                             \
    POLYGPU_CONSTEXPR qualifier Type& operator[](size_t index) qualifier { return elements[index]; } \
    POLYGPU_CONSTEXPR qualifier Type& at(size_t index) qualifier {                            \
        if (index >= Size) __trap();                                                          \
        return elements[index];                                                               \
    }                                                                                         \
    POLYGPU_CONSTEXPR qualifier Type& front() qualifier { return elements[0]; }               \
    POLYGPU_CONSTEXPR qualifier Type& back() qualifier { return elements[Size - 1]; }         \
    POLYGPU_CONSTEXPR qualifier Type* data() qualifier noexcept { return elements; }          \
    POLYGPU_CONSTEXPR qualifier Type* begin() qualifier noexcept { return elements; }         \
    POLYGPU_CONSTEXPR qualifier Type* end() qualifier noexcept { return elements + Size; }
    POLYGPU_ACCESS() POLYGPU_ACCESS(const)
#undef POLYGPU_ACCESS
};

#if POLYGPU_ROCM
// Without attributes, Clang before 22 keeps a guide to the host. Clang 22 warns if they are written out.
#pragma clang force_cuda_host_device begin
#endif
template <class First, class... Rest> array(First, Rest...) -> array<First, 1 + sizeof...(Rest)>;
#if POLYGPU_ROCM
#pragma clang force_cuda_host_device end
#endif

template <size_t Index, class Type, size_t Size> POLYGPU_CONSTEXPR Type& get(array<Type, Size>& from) { return from[Index]; }
template <size_t Index, class Type, size_t Size> POLYGPU_CONSTEXPR const Type& get(const array<Type, Size>& from) { return from[Index]; }
template <size_t Index, class Type, size_t Size> POLYGPU_CONSTEXPR Type&& get(array<Type, Size>&& from) {
    return static_cast<Type&&>(from[Index]);
}

// These let `auto [x, y] = pair_of_values;` take an array apart.
template <class Type, size_t Size> struct tuple_size<array<Type, Size>> : integral_constant<size_t, Size> {};
template <class Type, size_t Size> struct tuple_size<const array<Type, Size>> : integral_constant<size_t, Size> {};
template <size_t Index, class Type, size_t Size> struct tuple_element<Index, array<Type, Size>> { typedef Type type; };

}  // namespace std
