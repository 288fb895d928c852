// The standard and CUDA headers, in either dialect, after macros with the names that people like.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__
#define T float
#define N 4
#define F 1
#define U 2
#define I 3

#include <algorithm>
#include <array>
#include <assert.h>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <float.h>
#include <limits.h>
#include <limits>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <type_traits>
#include <utility>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>
#include <cuda/std/cmath>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <math_constants.h>

namespace cg = cooperative_groups;
using cuda::std::uint64_t;
using namespace std;

static_assert(CUDA_VERSION >= 12000 && CHAR_BIT == 8 && SIZE_MAX == size_t(-1) && LONG_MAX == long(ULONG_MAX / 2));
static_assert(INT64_MIN == numeric_limits<int64_t>::lowest() && UINT32_MAX == numeric_limits<const unsigned>::max());
static_assert(numeric_limits<int8_t>::min() == INT8_MIN && numeric_limits<bool>::max() && numeric_limits<int>::digits10 == 9);
static_assert(numeric_limits<float>::max() == FLT_MAX && 1 + numeric_limits<double>::epsilon() == 1 + DBL_EPSILON);
static_assert(is_same_v<decltype(UINT64_C(1)), uint64_t> && is_same_v<make_unsigned_t<int64_t>, uint64_t>);
static_assert(is_same_v<make_signed_t<const uint8_t>, const int8_t> && is_same_v<make_signed_t<unsigned long>, long>);
static_assert(is_same_v<decay_t<const int (&)[3]>, const int*> && is_same_v<common_type_t<char, float, int>, float>);
static_assert(is_integral<const short>::value && !is_integral_v<float> && is_signed_v<float> && !is_arithmetic_v<half>);
static_assert(is_pointer_v<int* const> && is_convertible_v<int, half> && !is_convertible_v<float, __nv_fp8_e4m3>);
static_assert(is_trivially_copyable_v<half> && cuda::std::is_floating_point_v<double> && conjunction_v<true_type, negation<false_type>>);
static_assert(is_same_v<make_index_sequence<5>, index_sequence<0, 1, 2, 3, 4>> && std::max({1, 3, 2}) == 3);
static_assert(sizeof(half2) == 4 && alignof(__nv_bfloat162) == 4 && sizeof(__nv_fp8x4_e5m2) == 4 && offsetof(int4, w) == 12);

template <class Real, enable_if_t<is_floating_point_v<Real>, int> = 0> __device__ Real twice(Real x) { return 2 * x; }

extern "C" __global__ void check(int* failed) {
    float zero = failed[1];
    CHECK(std::isinf(numeric_limits<float>::infinity()) && cuda::std::isnan(numeric_limits<double>::quiet_NaN()));
    CHECK(is_same_v<decltype(std::sqrt(zero)), float> && std::abs(zero - 2.5f) == 2.5f && std::pow(zero + 2, 3.0f) > 7.99);
    CHECK(fpclassify(zero) == FP_ZERO && isnormal(FLT_MIN) && twice(CUDART_PIO2) == M_PI && CUDART_INF_F == INFINITY);
    CHECK((float)numeric_limits<half>::max() == 65504 && (float)numeric_limits<half>::epsilon() == 0x1p-10f);
    CHECK((float)cuda::std::numeric_limits<__nv_bfloat16>::min() == FLT_MIN && __hisinf(CUDART_INF_FP16));
    CHECK((float)__nv_fp8_e4m3(zero + 1000) == 448 && (float)__nv_fp8_e5m2(zero + 0.3f) == 0.3125f);

    array values = {5, 6, 7};
    CHECK(is_same_v<decltype(values), array<int, 3>>);
    std::swap(values[0], values.back());
    auto [first, size] = make_pair(std::move(values.front()), values.size());
    CHECK(first == 7 && size == 3 && clamp(first, 0, 4) == 4 && std::min(first, 2) == 2);

    cg::thread_block block = cg::this_thread_block();
    auto tile = cg::tiled_partition<32>(block);
    unsigned rank = block.thread_rank();
    CHECK(cg::reduce(tile, rank, cg::plus<unsigned>()) == rank / 32 * 1024 + 496 && tile.meta_group_rank() == rank / 32);
    CHECK(tile.ballot(rank % 32 < 2) == 3 && (float)tile.shfl(half(rank), 1) == rank / 32 * 32 + 1);
    if (rank % 4 == 1) {
        cg::coalesced_group active = cg::coalesced_threads();
        CHECK(active.size() == POLYGPU_WARP_SIZE / 4 && active.thread_rank() == polygpu_lane_id() / 4);
        CHECK(active.shfl_down(rank, 1) == rank + (active.thread_rank() + 1 < active.size() ? 4 : 0));
    }
}
