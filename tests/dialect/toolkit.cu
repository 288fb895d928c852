// NVIDIA's own libraries, from the toolkit's folders, beside the built-in standard headers.
#include <cfloat>
#include <climits>
#include <cstdint>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_reduce.cuh>
#include <cuda.h>
#include <cuda/barrier>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda_fp8.h>
#include <mma.h>

#include <math.h>

#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

using cuda::std::uint64_t;
using namespace nvcuda;

extern "C" __global__ void check(int* failed) {
    __shared__ cub::BlockReduce<int, 128>::TempStorage storage;
    int sum = cub::BlockReduce<int, 128>(storage).Sum(threadIdx.x);
    CHECK(threadIdx.x != 0 || sum == 127 * 64);
    CHECK(cuda::std::numeric_limits<uint64_t>::max() == UINT64_MAX && FLT_MAX < INFINITY && M_PI > 3);

    // Only the toolkit's groups have tiles of several warps.
    auto tile = cooperative_groups::tiled_partition<64>(cooperative_groups::this_thread_block());
    CHECK(cooperative_groups::reduce(tile, 1, cooperative_groups::plus<int>()) == 64);

    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::fill_fragment(a, (half)__nv_fp8_e4m3(2.0f));
    wmma::fill_fragment(b, __float2half(3));
    wmma::fill_fragment(c, 1.0f);
    wmma::mma_sync(c, a, b, c);
    CHECK(c.x[0] == 97);
}
