// Source that has its own use for names which NVIDIA's compiler leaves free, and which the built-in
// headers or HIP have too. It also uses their neighbours, so those headers are all there.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

#if 0
#include <cuda_fp16.h>
#include <type_traits>
#endif

// What is declared for other compilers takes nothing away.
#if defined(__APPLE__) || defined(__OPENCL_VERSION__)
#include <stdint.h>
typedef unsigned uint;
#define NAN 0
#endif
#if __CUDACC_VER_MAJOR__ < 9 || CUDART_VERSION < 9000
struct half { short bits; };
#endif
#if defined(__has_include) && !__has_include(<cstdint>)
typedef unsigned uint32_t;
#endif

namespace library { inline namespace v1 { typedef char ushort; } }
using namespace library;
namespace library { typedef decltype('a') ssize_t; }
template <int M_E> constexpr int same = M_E;

#ifndef INFINITY
#define INFINITY 1e30f
#endif
#ifndef MASK2
#define MASK2 2
#endif
constexpr float FLT_MAX = 3e38f, M_PI = 3;
enum { INT_MAX = 7, HW_ID };
typedef long int64_t;
typedef unsigned long long ulong;
struct texture { int uchar; };

struct half2 { half low, high; };
#define PAIR(name) struct __nv_##name##2 { __nv_##name first, second; }
PAIR(bfloat16);
namespace std { template <class Type> struct numeric_limits { static constexpr int digits = 1; }; }
__device__ float hexp(__nv_bfloat16) { return 5; }
__device__ float powi(float, int) { return 4; }
__device__ float atomicAdd(__nv_bfloat16*, float) { return 6; }
__device__ float atomicMax(float*, float) { return 9; }
__device__ long long atomicAdd(long long*, long long) { return 10; }
template <class Type> __device__ Type sqrt(Type) { return 11; }
#if !POLYGPU_CUDA
__device__ int __dp4a(int, int, int) { return 8; }
#endif

extern "C" __global__ void check(int* failed) {
    constexpr int MASK1 = 1;
    CHECK(INFINITY == 1e30f && FLT_MAX == 3e38f && M_PI == 3 && INT_MAX == 7 && HW_ID == 8);
    CHECK(isnan(NAN) && FLT_MIN > 0 && INT_MIN < 0 && uint32_t(-1) == UINT32_MAX && uint(MASK1 + MASK2) == 3);
    CHECK(sizeof(int64_t) + sizeof(ulong) + sizeof(texture) + sizeof(half2) == 24);
    CHECK(sizeof(ushort) + sizeof(ssize_t) == same<2>);

    __nv_bfloat162 pair = {1.0f, 2.0f};
    CHECK(hexp(pair.first) == 5 && atomicAdd(&pair.second, 1) == 6 && powi(1, 1) == 4);
    CHECK(std::numeric_limits<int>::digits == 1 && std::min(2, 3) == 2);
    CHECK(atomicMax((float*)nullptr, 1) == 9 && atomicAdd((long long*)nullptr, 1) == 10);
    CHECK(atomicMax(failed + 1, 0) == 0 && atomicAdd(failed + 1, 0) == 0 && sqrt(4.0f) == 2);
#if !POLYGPU_CUDA
    CHECK(__dp4a(0, 0, 0) == 8 && __vadd4(1, 2) == 3);
#endif
}
