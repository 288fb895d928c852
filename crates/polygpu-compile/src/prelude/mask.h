// Refuses code that assumes 32 lanes, where a warp has 64.
namespace polygpu {
POLYGPU_INLINE polygpu_mask_t lanes() { return POLYGPU_FULL_MASK; }

template <class Mask> POLYGPU_INLINE polygpu_mask_t lanes(Mask mask) {
    static_assert(sizeof(Mask) >= sizeof(polygpu_mask_t) || POLYGPU_WARP_SIZE == 32,
        "this device has 64 lanes in a warp, and a 32-bit mask covers half of them: write "
        "POLYGPU_FULL_MASK for 0xffffffff, polygpu_mask_t for a mask and POLYGPU_WARP_SIZE for 32, "
        "or compile in Dialect::Cuda, whose warps always have 32 lanes");
    return (polygpu_mask_t)mask;
}

template <class Bits> POLYGPU_INLINE Bits word(Bits bits) {
    static_assert(sizeof(Bits) <= 4,
        "this device has 64 lanes in a warp, and __popc and __ffs see 32 bits of a mask: write "
        "polygpu_mask_count(mask) or __ffsll(mask), or cast the argument to unsigned, "
        "or compile in Dialect::Cuda, whose warps always have 32 lanes");
    return bits;
}
}

#if POLYGPU_WARP_SIZE == 64
#define __popc(...) __popc(::polygpu::word(__VA_ARGS__))
#define __ffs(...) __ffs(::polygpu::word(__VA_ARGS__))
#endif

// HIP takes only 64-bit masks, whatever the size of the warp.
#define POLYGPU_WIDE(mask) ((unsigned long long)::polygpu::lanes(mask))
#define __match_any_sync(mask, ...) __match_any_sync(POLYGPU_WIDE(mask), __VA_ARGS__)
#define __match_all_sync(mask, ...) __match_all_sync(POLYGPU_WIDE(mask), __VA_ARGS__)
#define __reduce_add_sync(mask, ...) __reduce_add_sync(POLYGPU_WIDE(mask), __VA_ARGS__)
#define __reduce_min_sync(mask, ...) __reduce_min_sync(POLYGPU_WIDE(mask), __VA_ARGS__)
#define __reduce_max_sync(mask, ...) __reduce_max_sync(POLYGPU_WIDE(mask), __VA_ARGS__)

// HIP's overloads are ambiguous for a 32-lane mask.
#define __ffsll(...) __ffsll((unsigned long long)(__VA_ARGS__))

#if POLYGPU_HOST
#define __shfl_sync(mask, ...) __shfl_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __shfl_up_sync(mask, ...) __shfl_up_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __shfl_down_sync(mask, ...) __shfl_down_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __shfl_xor_sync(mask, ...) __shfl_xor_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __ballot_sync(mask, ...) __ballot_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __any_sync(mask, ...) __any_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __all_sync(mask, ...) __all_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __syncwarp(...) __syncwarp(::polygpu::lanes(__VA_ARGS__))
#endif
