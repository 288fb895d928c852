// Source that counts on nvcc.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

#if !defined(__CUDACC__) || __CUDA_ARCH__ < 600 || defined(__HIP_PLATFORM_AMD__)
#error this is not the compiler that the source was written for
#endif

typedef long int64_t;
#include <cuda_fp16.h>

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
static int twice(int x) { return 2 * x; }
inline void only_for_the_host() { printf("never"); }
__device__ float4 operator+(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, -1); }
__device__ int shadowed() { const int warpSize = 7; return warpSize; }

// A helper that no kernel calls.
static __device__ __forceinline__ float load_shared(const float* from) {
    float value;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"((unsigned)__cvta_generic_to_shared(from)));
    asm("ex2.approx.f32 %0, %0;" : "+f"(value));
    return value;
}

template <class Value> __global__ void clear(Value* x) { *x = twice(0); }
template __global__ void clear<int>(int*);

#define NAMED(type) NAMED_AGAIN(type)
#define NAMED_AGAIN(type) __device__ int size_of_##type() { return sizeof(type); }
NAMED(half)

extern "C" __global__ void __launch_bounds__(128, 2) check(int* failed) {
    __shared__ half shared[128];
    uint3 index = threadIdx;
    unsigned t = index.x, lane = t % 32;
    CHECK(warpSize == 32 && POLYGPU_WARP_SIZE == 32 && polygpu_lane_id() == lane && shadowed() == 7);
    CHECK(ceil_div(t, 128) == (t > 0) && size_of_half() == 2 && min(t, 5) <= 5);
    int listed = 0;
    for (int each : {1, 2}) listed += twice(each);
    CHECK(listed == 6 && __extension__ 1);
    float4 first = {1};
    CHECK((first + first).x == 2 && (first + first).y == 0 && (first + first).w == -1);

    unsigned sum = t;
    for (int offset = warpSize / 2; offset; offset /= 2) sum += __shfl_down_sync(0xffffffff, sum, offset);
    CHECK(lane != 0 || sum == t * 32 + 496);
    unsigned odd = __ballot_sync(0xffffffff, t % 2 && t < 64);
    CHECK(__popc(odd & ((1u << lane) - 1)) == (t < 64 ? lane / 2 : 0));
    CHECK(__any_sync(0xffffffff, t == 40) == (t / 32 == 1) && __all_sync(0xffffffff, t < 32) == (t < 32));

    volatile half* exchange = shared;
    exchange[t] = __uint2half_rn(t);
    asm volatile("" ::: "memory");
    __syncwarp();
    CHECK((float)exchange[t ^ 1] == (t ^ 1));
    union { half2 pair; unsigned bits; } punned = {__floats2half2_rn(1, 2)};
    CHECK(punned.bits == 0x40003c00);
}
