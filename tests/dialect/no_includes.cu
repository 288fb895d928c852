// What nvcc has without an include, in either dialect. Each kernel of this folder runs as one block
// of 128 threads, and leaves the line of a check that failed.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

template <class Left, class Right> constexpr bool is_same = false;
template <class Type> constexpr bool is_same<Type, Type> = true;

constexpr float lowest = -INFINITY;

extern "C" __global__ void check(int* failed) {
    __shared__ int total;
    __shared__ half sum;
    uint lane = polygpu_lane_id();
    CHECK(lowest < -FLT_MAX && isinf(lowest) && isnan(NAN) && HUGE_VAL > DBL_MAX);
    CHECK(fabs(sin(M_PI)) < 1e-15 && INT_MAX == 0x7fffffff && UINT64_MAX + 1 == 0);
    CHECK(offsetof(float4, z) == 8 && std::numeric_limits<uint8_t>::max() == 255);
    assert(lane < POLYGPU_WARP_SIZE);

    CHECK(__reduce_add_sync(POLYGPU_FULL_MASK, lane) == POLYGPU_WARP_SIZE * (POLYGPU_WARP_SIZE - 1) / 2);
    CHECK(__dp4a(0x01ff0203, 0x01010101, 10) == 15 && __vsubss4(0x80, 1) == 0x80);
    CHECK(__fadd_ru(1, 1e-30f) > 1 && fabsf(cyl_bessel_i0f(1) - 1.2660659f) < 1e-5f);
    CHECK(fabs(erfcx(30.0) - 0.018795888861416751) < 1e-15 && fabsf(j0f(1) - 0.7651977f) < 1e-5f);
    if (threadIdx.x == 0) total = 0, sum = __float2half(0);
    __syncthreads();
    atomicAdd_block(&total, 2);
    atomicAdd(&sum, __float2half(0.5f));
    __syncthreads();
    CHECK(total == 256 && __half2float(sum) == 64 && __ldcs(failed + 1) == 0);

    half2 pair = __hfma2(make_half2(1, 2), __float2half2_rn(3), __floats2half2_rn(0.5f, 1));
    CHECK(__low2float(pair) == 3.5f && __high2float(pair) == 7 && __half2float(hexp(__float2half(0))) == 1);
    auto brain = __shfl_xor_sync(POLYGPU_FULL_MASK, __float2bfloat16(lane), 1);
    CHECK(is_same<decltype(brain), __nv_bfloat16> && __bfloat162float(brain) == (lane ^ 1));
}
