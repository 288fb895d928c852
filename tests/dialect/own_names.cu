// Portable source that supplies for itself what the built-in headers also have.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

#if 0
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <type_traits>
#endif

#ifndef INFINITY
#define INFINITY 1e30f
#endif
constexpr float FLT_MAX = 3e38f, M_PI = 3;
enum { INT_MAX = 7 };
struct __nv_bfloat162 { __nv_bfloat16 first, second; };
namespace std { template <class Type> struct numeric_limits { static constexpr int digits = 1; }; }
__device__ float hexp(__nv_bfloat16) { return 5; }
__device__ float atomicAdd(__nv_bfloat16*, float) { return 6; }

#if !POLYGPU_ROCM
struct half2 { half low, high; };
typedef unsigned long long ulong;
#endif
#if !POLYGPU_CUDA
__device__ int __dp4a(int, int, int) { return 8; }
#endif

extern "C" __global__ void check(int* failed) {
    __nv_bfloat162 pair = {1.0f, 2.0f};
    CHECK(INFINITY == 1e30f && FLT_MAX == 3e38f && M_PI == 3 && INT_MAX == 7);
    CHECK(hexp(pair.first) == 5 && atomicAdd(&pair.second, 1) == 6 && std::numeric_limits<int>::digits == 1);
#if !POLYGPU_CUDA
    CHECK(__dp4a(0, 0, 0) == 8);
#ifdef __CUDA_ARCH__
    CHECK(false);
#endif
#endif
}
