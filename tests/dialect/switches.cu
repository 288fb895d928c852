// The macros by which a source switches a name, an operator or a conversion off.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__
#define CUDA_NO_HALF
#define CUDA_NO_BFLOAT16
#define __CUDA_NO_HALF_CONVERSIONS__
#define __CUDA_NO_HALF_OPERATORS__
#define __CUDA_NO_BFLOAT16_CONVERSIONS__
#define __CUDA_NO_BFLOAT162_OPERATORS__
#define __CUDA_NO_FP8_CONVERSION_OPERATORS__
#define __CUDA_NO_FP4_CONVERSIONS__
#include <cuda_fp4.h>
#include <type_traits>

struct half { unsigned short raw; };
enum { nv_bfloat16 = 3 };

template <class Type, class = void> constexpr bool adds = false;
template <class Type> constexpr bool adds<Type, decltype(void(Type() + Type()))> = true;
static_assert(!adds<__half> && adds<__half2> && adds<__nv_bfloat16> && !adds<__nv_bfloat162>);
static_assert(!std::is_constructible_v<__half, float> && !std::is_constructible_v<float, __nv_bfloat16>);
static_assert(std::is_constructible_v<__nv_fp8_e4m3, __half> && !std::is_constructible_v<float, __nv_fp8_e4m3>);
static_assert(!std::is_constructible_v<__nv_fp4_e2m1, float> && std::is_constructible_v<float, __nv_fp6_e2m3>);

extern "C" __global__ void check(int* failed) {
    __half one = __ushort_as_half(half{0x3c00}.raw);
    CHECK(__half2float(__hadd(one, hsqrt(one))) == 2 && __half2int_rn(one) == 1 && __nv_fp8_e4m3(one).__x == 0x38);
    CHECK(__bfloat162float(__float2bfloat16(1) + __int2bfloat16_rn(2)) == nv_bfloat16);
}
