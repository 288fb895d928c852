// The part of <algorithm> that nvcc lets device code call.
#pragma once
#include "polygpu/std/utility.h"

namespace std {

// `is_better` is an expression of `a`, `b` and `less`, and says that `b` replaces `a`.
#define POLYGPU_EXTREME(name, is_better)                                                      \
    template <class Type, class Less> POLYGPU_CONSTEXPR const Type& name(const Type& a, const Type& b, Less less) { \
        return is_better ? b : a;                                                             \
    }                                                                                         \
    template <class Type> POLYGPU_CONSTEXPR const Type& name(const Type& a, const Type& b) {  \
        return std::name(a, b, [](const Type& a, const Type& b) { return a < b; });           \
    }                                                                                         \
    template <class Type> POLYGPU_CONSTEXPR Type name(initializer_list<Type> values) {        \
        Type best = *values.begin();                                                          \
        for (const Type& value : values) best = std::name(best, value);                       \
        return best;                                                                          \
    }
POLYGPU_EXTREME(min, less(b, a))
POLYGPU_EXTREME(max, less(a, b))
#undef POLYGPU_EXTREME

template <class Type> POLYGPU_CONSTEXPR const Type& clamp(const Type& value, const Type& least, const Type& most) {
    return value < least ? least : most < value ? most : value;
}

}  // namespace std
