// HIP source, in either dialect.
#include <hip/hip_runtime.h>
#include <hip/hip_bf16.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>
#include <hip/hip_fp8.h>

#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

extern "C" __global__ void check(int* failed) {
    __shared__ float total;
    uint32_t rank = hipBlockIdx_x * hipBlockDim_x + hipThreadIdx_x, lane = __lane_id();
    int sum = 1;
    for (int offset = warpSize / 2; offset > 0; offset /= 2) sum += __shfl_xor(sum, offset);
    CHECK(sum == warpSize && lane == rank % warpSize && __shfl(rank, 0) == rank - lane);
    CHECK(__popcll(__ballot(lane < 3)) == 3 && __any(lane == 5) && !__all(lane == 5));

    float4 vector = make_float4(1, 2, 3, 4) * 2.0f + make_float4(1, 1, 1, 1);
    vector -= make_float4(0, 0, 0, 4);
    CHECK(vector.x == 3 && vector.w == 5);

    __half2 pair = __hmul2(__floats2half2_rn(1, 2), __float2half2_rn(3));
    __hip_bfloat16 brain = __float2bfloat16(1.5f);
    CHECK(__high2float(pair) == 6 && __bfloat162float(brain * brain) == 2.25f);
    CHECK(float(hip_bfloat16(1.5f) + hip_bfloat16(2.0f)) == 3.5f && (float)__hip_fp8_e4m3(0.3f) == 0.3125f);

    cooperative_groups::thread_block block = cooperative_groups::this_thread_block();
    if (rank == 0) total = 0;
    block.sync();
    unsafeAtomicAdd(&total, 1.0f);
    block.sync();
    CHECK(total == 128 && cooperative_groups::tiled_partition<16>(block).shfl(rank, 0) == rank / 16 * 16);
}
