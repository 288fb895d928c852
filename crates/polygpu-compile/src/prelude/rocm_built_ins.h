// CUDA's built-ins in place of HIP's, which `compiler/hiprtc/hidden.rs` has renamed to
// `polygpu_hip_NAME`.
//
// Where a warp has 32 lanes and a wave 64, each half acts as a warp: a shuffle stays within its half,
// and a ballot is shifted down to it. A wave runs in lockstep, so no operation has to wait, and a
// mask only selects the lanes that count.

#if !POLYGPU_PORTABLE
// Source would take these to mean HIP's API and, often, 64 lanes.
#undef __HIP__
#undef __HIPCC__
#undef __HIPCC_RTC__
#undef __HIP_DEVICE_COMPILE__
#undef __HIP_PLATFORM_AMD__
#endif
#undef __AMDGCN_WAVEFRONT_SIZE
#undef __AMDGCN_WAVEFRONT_SIZE__
#define __AMDGCN_WAVEFRONT_SIZE POLYGPU_WARP_SIZE
#define __AMDGCN_WAVEFRONT_SIZE__ POLYGPU_WARP_SIZE

// To HIP the second argument counts waves, not blocks.
#undef __launch_bounds__
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define __maxnreg__(count)

constexpr int warpSize = POLYGPU_WARP_SIZE;

// Reading `.x` calls HIP's own variable, and the whole converts to CUDA's types.
#define POLYGPU_AXIS(name, axis)                                                              \
    __declspec(property(get = get_##axis)) unsigned axis;                                     \
    static POLYGPU_INLINE unsigned get_##axis() { return polygpu_hip_##name.axis; }
#define POLYGPU_VARIABLE(name)                                                                \
    struct polygpu_##name {                                                                   \
        POLYGPU_AXIS(name, x) POLYGPU_AXIS(name, y) POLYGPU_AXIS(name, z)                     \
        __device__ operator uint3() const { return {x, y, z}; }                               \
        __device__ operator dim3() const { return {x, y, z}; }                                \
    };                                                                                        \
    static constexpr polygpu_##name name{};
POLYGPU_VARIABLE(threadIdx) POLYGPU_VARIABLE(blockIdx)
POLYGPU_VARIABLE(blockDim) POLYGPU_VARIABLE(gridDim)
#undef POLYGPU_VARIABLE
#undef POLYGPU_AXIS

POLYGPU_INLINE unsigned __lane_id() { return polygpu_hip___lane_id() % warpSize; }

POLYGPU_INLINE polygpu_mask_t __ballot_sync(polygpu_mask_t mask, int vote) {
    return polygpu_hip___ballot(vote) >> (polygpu_hip___lane_id() & 63 & -warpSize) & mask;
}
POLYGPU_INLINE int __any_sync(polygpu_mask_t mask, int vote) { return __ballot_sync(mask, vote) != 0; }
POLYGPU_INLINE int __all_sync(polygpu_mask_t mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
POLYGPU_INLINE polygpu_mask_t __activemask() { return __ballot_sync(POLYGPU_FULL_MASK, 1); }

namespace polygpu {
template <class Value> struct Words { int each[(sizeof(Value) + 3) / 4]; };

template <class Value> POLYGPU_INLINE Words<Value> to_words(Value value) {
    Words<Value> words = {};
    __builtin_memcpy(&words, &value, sizeof value);
    return words;
}

// The value of the lane `source` of this warp.
template <class Value> POLYGPU_INLINE Value shuffle(Value value, unsigned source) {
    unsigned address = ((polygpu_hip___lane_id() & 63 & -warpSize) | source % warpSize) * 4;
    Words<Value> words = to_words(value);
    for (int& word : words.each) word = __builtin_amdgcn_ds_bpermute(address, word);
    __builtin_memcpy((void*)&value, &words, sizeof value);
    return value;
}
}

// `source` is an expression of `lane`, `offset` and `last`, the last rank in a group of `width`.
#define POLYGPU_SHUFFLE(name, Offset, source)                                                 \
    template <class Value>                                                                    \
    POLYGPU_INLINE Value name(polygpu_mask_t, Value value, Offset offset, int width = warpSize) { \
        unsigned lane = __lane_id(), last = width - 1;                                        \
        return polygpu::shuffle(value, source);                                               \
    }
POLYGPU_SHUFFLE(__shfl_sync, int, (lane & ~last) | (offset & last))
POLYGPU_SHUFFLE(__shfl_up_sync, unsigned, (offset & (warpSize - 1)) <= (lane & last) ? lane - offset : lane)
POLYGPU_SHUFFLE(__shfl_down_sync, unsigned, (offset & (warpSize - 1)) <= (~lane & last) ? lane + offset : lane)
POLYGPU_SHUFFLE(__shfl_xor_sync, int, (lane ^ (offset & (warpSize - 1))) <= (lane | last) ? lane ^ offset : lane)
#undef POLYGPU_SHUFFLE

// Each round settles the lanes that have the same bits as the first that is left.
template <class Value> __device__ inline polygpu_mask_t __match_any_sync(polygpu_mask_t mask, Value value) {
    polygpu_mask_t matches = 0;
    for (polygpu_mask_t rest = __ballot_sync(mask, 1); rest;) {
        bool is_same = true;
        for (int word : polygpu::to_words(value).each)
            is_same &= word == polygpu::shuffle(word, __builtin_ctzll(rest));
        polygpu_mask_t same = __ballot_sync(mask, is_same);
        if (is_same) matches = same;
        rest &= ~same;
    }
    return matches;
}

template <class Value>
__device__ inline polygpu_mask_t __match_all_sync(polygpu_mask_t mask, Value value, int* all_equal) {
    *all_equal = __match_any_sync(mask, value) == __ballot_sync(mask, 1);
    return *all_equal ? mask : 0;
}

// HIP has these only for double. They are templates, so that its own and a source's own come first.
namespace polygpu {
template <class Type> struct OnlyFloat {};
template <> struct OnlyFloat<float> { typedef float type; };
}
#define POLYGPU_FOR_FLOAT(name)                                                               \
    template <class Real> POLYGPU_INLINE typename polygpu::OnlyFloat<Real>::type name(Real x) { return name##f(x); }
POLYGPU_FOR_FLOAT(rsqrt) POLYGPU_FOR_FLOAT(rcbrt) POLYGPU_FOR_FLOAT(exp10) POLYGPU_FOR_FLOAT(sinpi)
POLYGPU_FOR_FLOAT(cospi) POLYGPU_FOR_FLOAT(erfinv) POLYGPU_FOR_FLOAT(erfcinv) POLYGPU_FOR_FLOAT(erfcx)
POLYGPU_FOR_FLOAT(normcdf) POLYGPU_FOR_FLOAT(normcdfinv)
#undef POLYGPU_FOR_FLOAT

// HIP has atomics for more types than CUDA, such as `atomicMax` of a float, which sources supply
// for themselves. Where one does, HIP's have been renamed, and these stand for them.
#define POLYGPU_ATOMIC_OF(name, Type)                                                         \
    template <class... Values, class Same = Type>                                             \
    POLYGPU_INLINE Type name(Type* address, Type value, Values... more) {                     \
        return polygpu_hip_##name((Same*)address, value, static_cast<Type>(more)...);         \
    }
#define POLYGPU_ATOMIC(name)                                                                  \
    POLYGPU_ATOMIC_OF(name, int) POLYGPU_ATOMIC_OF(name, unsigned) POLYGPU_ATOMIC_OF(name, long long) \
    POLYGPU_ATOMIC_OF(name, unsigned long long) POLYGPU_ATOMIC_OF(name, float) POLYGPU_ATOMIC_OF(name, double)
POLYGPU_OVERLOADED_ATOMICS
#undef POLYGPU_ATOMIC
#undef POLYGPU_ATOMIC_OF
