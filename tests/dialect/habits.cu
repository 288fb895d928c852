// Macros with ordinary names ahead of the includes, and calls that nvcc and hipcc take.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__
#define max(a, b) ((a) > (b) ? (a) : (b))
#define Type float
#define Size 3

#include <array>
#include <cmath>
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <hip/hip_runtime.h>

extern "C" __global__ void check(int*);
template <class Value> __global__ void clear(Value* x) { *x = 0; }
template <> __global__ void clear<bool>(bool* x) { *x = false; }

extern "C" __global__ void check(int* failed) {
    Type x = threadIdx.x + 4;
    CHECK(max(x, 1) == x && __half2float(__hmax(__float2half(1), __float2half(2))) == 2);

    int side = blockDim.x * blockDim.x;
    CHECK(sqrt(side) == blockDim.x && std::fabs(pow(x, 2.0) - x * x) < 1e-3 && std::fmax(x, 0.0) == x);
    CHECK(sizeof rsqrt(x) == 4 && sizeof erfinv(x) == 4 && sizeof exp10(x) == 4 && sizeof sqrt(x) == 4);

    std::array<int, Size> three = {1, 2, 3};
    auto [first, second, third] = three;
    CHECK(first + third == 2 * second && std::get<2>(three) == 3);

    __shared__ float extremes[2];
    auto block = cooperative_groups::this_thread_block();
    if (threadIdx.x == 0) extremes[0] = extremes[1] = 5;
    block.barrier_wait(block.barrier_arrive());
    atomicMax(&extremes[0], x), atomicMin(&extremes[1], -x);
    block.sync();
    CHECK(extremes[0] == blockDim.x + 3 && extremes[1] == -extremes[0]);
}
