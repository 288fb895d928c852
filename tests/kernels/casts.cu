// Casts of floats that their integers cannot hold. `out` starts as zeros, so no compiler knows the values.
#include <stdint.h>

template <class T> __device__ T convert(float x) { return static_cast<T>(x); }
template <class T> __device__ T convert_as_in_c(float x) { return (T)(x); }
typedef unsigned Count;

struct Other {
    int bits : 3;
    __device__ explicit operator int() { return 7; }
};
enum class Choice { First, Second };

extern "C" __global__ void casts(int* out) {
    if (threadIdx.x) return;
    float zero = out[63], large = zero + 3e9f, negative = zero - 5;
    out[0] = (int)large;
    out[1] = (unsigned)negative;
    out[2] = (int)(zero / zero);
    out[3] = int(-large);
    out[4] = (unsigned int)(2.0 * large);
    out[5] = (int64_t)(large * large * 2) >> 32;
    out[6] = uint64_t(negative) >> 32;
    out[7] = convert<int>(large);
    out[8] = convert_as_in_c<Count>(negative);
    out[9] = Count(negative);
    out[10] = (int)-negative;

    // Other casts, and what only looks like one, are as they were.
    Other other = {-2};
    int sizes[(int)2.5f] = {(int)other, (int)other.bits}, T = 3;
    auto twice = [](int) -> int { return 2; };
    out[11] = sizes[0] + sizes[1] + sizeof(int) * (T) * twice(T) + (int)Choice::Second;
    out[12] = convert<float>(large) == large && (bool)large && (size_t)out % 4 == 0;

    out[13] = (const unsigned int)negative;
    out[14] = (decltype(T))large;
    out[15] = lrintf(large * large * 2) >> 32;
    out[16] = signbit(fminf(zero, -zero)) && !signbit(fmaxf(-zero, zero)) && fmaxf(zero / zero, 1) == 1;
}
