// The common part of <numeric>.
#pragma once
#include "polygpu/std/functional.h"

namespace std {

template <class Left, class Right> POLYGPU_CONSTEXPR common_type_t<Left, Right> gcd(Left left, Right right) {
    common_type_t<Left, Right> a = left > 0 ? left : 0 - left, b = right > 0 ? right : 0 - right;
    while (b != 0) a = std::exchange(b, a % b);
    return a;
}
template <class Left, class Right> POLYGPU_CONSTEXPR common_type_t<Left, Right> lcm(Left left, Right right) {
    return left != 0 && right != 0 ? std::gcd(left, Right()) / std::gcd(left, right) * std::gcd(Left(), right) : 0;
}

template <class Place, class Type, class Combine = plus<>>
POLYGPU_CONSTEXPR Type accumulate(Place first, Place last, Type sum, Combine combine = {}) {
    for (; first != last; ++first) sum = combine(sum, *first);
    return sum;
}
template <class Place, class Other, class Type>
POLYGPU_CONSTEXPR Type inner_product(Place first, Place last, Other other, Type sum) {
    for (; first != last; ++first, ++other) sum = sum + *first * *other;
    return sum;
}
template <class Place, class Type> POLYGPU_CONSTEXPR void iota(Place first, Place last, Type value) {
    for (; first != last; ++first, ++value) *first = value;
}

}  // namespace std
