// What host code has of CUDA's language.

// whole/host.rs reads these, and takes them away.
#undef __global__
#define __global__ __global__
#undef __device__
#define __device__ __device__
#undef __host__
#define __host__ __host__
#undef __constant__
#define __constant__ __constant__
#undef __managed__
#define __managed__ __managed__
#undef __shared__
#define __shared__ __shared__

#undef __forceinline__
#define __forceinline__ inline
#define __inline_hint__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __CUDACC_EXTENDED_LAMBDA__ 1
#define __CUDACC_RELAXED_CONSTEXPR__ 1

#include "vectors.h"
#ifdef __CUDACC__
#include "arithmetic.h"
#else
// Plain C++ does not get these from the toolkit, and often has its own.
#pragma push_macro("min")
#pragma push_macro("max")
#pragma push_macro("umin")
#pragma push_macro("umax")
#undef min
#undef max
#undef umin
#undef umax
#define min polygpu_min
#define max polygpu_max
#define umin polygpu_umin
#define umax polygpu_umax
#include "arithmetic.h"
#pragma pop_macro("min")
#pragma pop_macro("max")
#pragma pop_macro("umin")
#pragma pop_macro("umax")
// The small floats' headers use these two.
namespace polygpu {
template <class X, class Y> auto (min)(X x, Y y) { return polygpu_min(x, y); }
template <class X, class Y> auto (max)(X x, Y y) { return polygpu_max(x, y); }
}
#endif

// A `__host__ __device__` function may name these, as long as the host never gets there.
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
constexpr int warpSize = 32;
void __syncthreads();
void __syncwarp(unsigned = ~0u);
void __threadfence();
[[noreturn]] static inline void __trap() { abort(); }

#define POLYGPU_CAST(name, To, From) \
    static inline To name(From from) { To to; return memcpy(&to, &from, sizeof to), to; }
POLYGPU_CAST(__float_as_uint, unsigned, float) POLYGPU_CAST(__uint_as_float, float, unsigned)
POLYGPU_CAST(__float_as_int, int, float) POLYGPU_CAST(__int_as_float, float, int)
POLYGPU_CAST(__double_as_longlong, long long, double) POLYGPU_CAST(__longlong_as_double, double, long long)
#undef POLYGPU_CAST

// CUDA's own maths. They are templates, so that a source's functions of these names win.
#define POLYGPU_MATHS(name, result)                                                           \
    template <class = void> static inline double name(double x) { return result; }            \
    template <class = void> static inline float name(float x) { return name(double(x)); }     \
    template <class = void> static inline float name##f(float x) { return name(x); }
POLYGPU_MATHS(rsqrt, 1 / sqrt(x)) POLYGPU_MATHS(rcbrt, 1 / cbrt(x))
POLYGPU_MATHS(normcdf, erfc(-x * M_SQRT1_2) / 2)
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 241
POLYGPU_MATHS(sinpi, sin(remainder(x, 2) * M_PI)) POLYGPU_MATHS(cospi, cos(remainder(x, 2) * M_PI))
#endif
#undef POLYGPU_MATHS

// What the built-in headers of the small floats are written in.
static inline double __dmul_rn(double a, double b) { volatile double product = a * b; return product; }
#define POLYGPU_WARP_SIZE 32
#define POLYGPU_WAVE_SIZE 32
#include "common.h"
#include "binary16.h"
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };
