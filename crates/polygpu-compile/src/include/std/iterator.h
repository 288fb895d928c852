// The part of <iterator> that is for arrays and pointers.
#pragma once
#include "polygpu/std/utility.h"

namespace std {

// `of_array` is an expression of `elements` and `Size`.
#define POLYGPU_ACCESS(name, Result, of_array)                                                \
    template <class Type, size_t Size> POLYGPU_CONSTEXPR Result name(Type (&elements)[Size]) { return (void)elements, of_array; } \
    template <class Range> POLYGPU_CONSTEXPR auto name(Range&& range) -> decltype(range.name()) { return range.name(); }
POLYGPU_ACCESS(size, size_t, Size) POLYGPU_ACCESS(empty, bool, false) POLYGPU_ACCESS(data, Type*, elements)
POLYGPU_ACCESS(begin, Type*, elements) POLYGPU_ACCESS(end, Type*, elements + Size)
#undef POLYGPU_ACCESS

template <class Place> POLYGPU_CONSTEXPR ptrdiff_t distance(Place first, Place last) { return last - first; }
template <class Place> POLYGPU_CONSTEXPR Place next(Place place, ptrdiff_t count = 1) { return place + count; }
template <class Place> POLYGPU_CONSTEXPR Place prev(Place place, ptrdiff_t count = 1) { return place - count; }
template <class Place> POLYGPU_CONSTEXPR void advance(Place& place, ptrdiff_t count) { place += count; }

template <class Place> struct iterator_traits;
template <class Type> struct iterator_traits<Type*> {
    typedef remove_cv_t<Type> value_type;
    typedef ptrdiff_t difference_type;
    typedef Type *pointer, &reference;
};

}  // namespace std
