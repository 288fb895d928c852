// A shuffle of 16-bit floats gives the same type back.
#define CHECK(...) if (!(__VA_ARGS__)) *failed = __LINE__

template <class Type> __device__ bool is(Type value, Type, unsigned expected) { return (float)value == expected; }

template <class Type> __device__ void shuffle(int* failed, Type own, unsigned lane) {
    CHECK(is(__shfl_sync(POLYGPU_FULL_MASK, own, 3), own, 3));
    CHECK(is(__shfl_xor_sync(POLYGPU_FULL_MASK, own, 1), own, lane ^ 1));
    CHECK(is(__shfl_up_sync(POLYGPU_FULL_MASK, own, 1, 8), own, lane - (lane % 8 != 0)));
    CHECK(is(__shfl_down_sync(POLYGPU_FULL_MASK, own, 1, 8), own, lane + (lane % 8 != 7)));
}

extern "C" __global__ void check(int* failed) {
    unsigned lane = polygpu_lane_id();
    shuffle(failed, __float2bfloat16(lane), lane);
    shuffle(failed, __float2half(lane), lane);
}
