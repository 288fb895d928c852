// Headers that fewer sources use, and one of a library that only host code can call.
#include <cublas_v2.h>
#include <cuComplex.h>
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_runtime.h>

#include <array>
#include <functional>
#include <numeric>
#include <tuple>

#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

__device__ std::tuple<int, float> divide(int a, int b) { return {a / b, float(a % b)}; }

extern "C" __global__ void check(int* failed) {
    cudaGridDependencySynchronize();
    cuDoubleComplex z = cuCdiv(make_cuDoubleComplex(-5e200, 10e200), make_cuDoubleComplex(3e200, 4e200));
    cuComplex w = cuCfmaf(make_cuComplex(1, 2), cuConjf(make_cuComplex(3, -4)), cuComplexDoubleToFloat(z));
    CHECK(fabs(cuCreal(z) - 1) < 1e-15 && cuCrealf(w) == -4 && cuCimagf(w) == 12);
    CHECK(fabsf(cuCabsf(make_cuComplex(3e30f, 4e30f)) - 5e30f) < 1e24f);

    float2 pair = float2(__nv_fp4x2_e2m1(make_float2(2.5f, -100)));
    CHECK(pair.x == 2 && pair.y == -6 && __nv_fp4_e2m1(0.75f).__x == 2 && __nv_fp4_e2m1(nanf("")).__x == 7);
    CHECK(__nv_fp4x4_e2m1(make_float4(0.5f, 1, -0.0f, 6)).__x == 0x7821);
    CHECK(__nv_cvt_float_to_fp4(5.9f, __NV_E2M1, cudaRoundZero) == 6 && __nv_cvt_fp4_to_halfraw(1, __NV_E2M1).x == 0x3800);
    CHECK((float)__nv_fp6_e2m3(7.4f) == 7.5f && (float)__nv_fp6_e3m2(0.1f) == 0.125f && (int)__nv_fp6_e3m2(99) == 28);

    int values[4];
    std::iota(std::begin(values), std::end(values), 1);
    std::array three{4, 6, 8};
    CHECK(std::size(values) == 4 && std::size(three) == 3 && three.at(1) == 6 && std::lcm(4, 6) == 12);
    CHECK(std::accumulate(values, values + 4, 1, std::multiplies<int>()) == 24 && std::less<>()(1, 2.5));
    auto [quotient, rest] = divide(7, 2);
    CHECK(quotient == 3 && rest == 1 && std::apply(std::plus<>(), std::make_tuple(1, 2)) == 3);
    std::tie(quotient, rest) = divide(9, 5);
    CHECK(quotient == 1 && rest == 4 && std::get<1>(divide(9, 7)) == 2 && std::rank_v<int[2][3]> == 2);
    cudaTriggerProgrammaticLaunchCompletion();
}
