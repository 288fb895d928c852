// Rounding in a direction, where the hardware rounds only to nearest.
//
// Every result is first rounded to nearest. The sign of its error then says whether a directed
// rounding gives the same value or its neighbour, which in any IEEE format is the next integer.
#pragma once
#include "polygpu/rounded.h"

namespace polygpu {

// To `Odd` is towards zero, with the last bit set if anything was lost. A value that was rounded
// so can be rounded again, to a type with at least two bits fewer, as if for the first time.
enum class Round { Nearest, Zero, Down, Up, Odd };

template <class To, class From> POLYGPU_INLINE To reinterpret(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "the sizes differ");
    To to;
#if POLYGPU_CUDA
    memcpy(&to, &from, sizeof to);
#else
    __builtin_memcpy((void*)&to, &from, sizeof to);
#endif
    return to;
}

// -1, 0 or 1, and 0 if either is NaN.
template <class Value> POLYGPU_INLINE int compare(Value a, Value b) { return (a > b) - (a < b); }

// `nearest` is the bits of a result, and `excess` the sign of the exact value less that result.
template <Round Mode, class Bits> POLYGPU_INLINE Bits redirect(Bits nearest, int excess) {
    bool is_negative = nearest >> (8 * sizeof(Bits) - 1), is_outward = (excess > 0) != is_negative;
    bool moves = Mode == Round::Up     ? excess > 0
                 : Mode == Round::Down ? excess < 0
                 : Mode == Round::Zero ? excess && !is_outward
                                       : Mode == Round::Odd && excess && !(nearest & 1);
    return moves ? nearest + (is_outward ? 1 : -1) : nearest;
}
template <Round Mode> POLYGPU_INLINE float redirect(float nearest, int excess) {
    return __uint_as_float(redirect<Mode>(__float_as_uint(nearest), excess));
}
template <Round Mode> POLYGPU_INLINE double redirect(double nearest, int excess) {
    return reinterpret<double>(redirect<Mode>(reinterpret<unsigned long long>(nearest), excess));
}

// `sum` becomes the rounded sum of the two, and `error` exactly what that lost.
POLYGPU_INLINE void split_sum(double& sum, double& error) {
    double a = sum, b = error;
    sum = a + b;
    double part = sum - a;
    error = (a - (sum - part)) + (b - part);
}

// The sign of the exact `a * b + c - result`, where `result` is 0 or a rounding of `a * b + c`.
__device__ inline int excess(double a, double b, double c, double result) {
    if (!isfinite(a) || !isfinite(b) || !isfinite(c)) return 0;
    if (!isfinite(result)) return compare(0.0, result);
    if (a == 0 || b == 0) return compare(c, result);
    // Scaled so that the product is near 1, nothing that matters overflows or underflows.
    int scale, other, c_scale;
    a = frexp(a, &scale), b = frexp(b, &other), c = frexp(c, &c_scale), scale += other;
    if (c != 0 && c_scale - scale > 200) return compare(a * b, 0.0);
    c = ldexp(c, c_scale - scale < -200 ? -200 : c_scale - scale);
    double product = __dmul_rn(a, b), terms[] = {fma(a, b, -product), product, c, -ldexp(result, -scale)};
    // This keeps their exact sum, and leaves them in rising order with no bit in common.
    for (int next = 2; next < 4; next++)
        for (int earlier = 0; earlier < next; earlier++) split_sum(terms[next], terms[earlier]);
    int sign = 0;
    for (double term : terms) sign = term != 0 ? compare(term, 0.0) : sign;
    return sign;
}

template <Round Mode> POLYGPU_INLINE float double_to_float(double value) {
    float nearest = (float)value;
    return redirect<Mode>(nearest, compare(value, (double)nearest));
}

template <class Real, Round Mode, class Integer> POLYGPU_INLINE Real integer_to(Integer value) {
    // One more than the integer's largest value, to which that may round.
    constexpr Real end = Real(1ull << (8 * sizeof(Integer) - 1)) * (Integer(-1) < Integer(1) ? 1 : 2);
    Real nearest = (Real)value;
    return redirect<Mode>(nearest, nearest >= end ? -1 : compare(value, (Integer)nearest));
}

}  // namespace polygpu
