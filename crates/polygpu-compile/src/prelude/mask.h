// Refuses code that assumes 32 lanes, where a warp has 64.
namespace polygpu {
POLYGPU_INLINE polygpu_mask_t lanes() { return POLYGPU_FULL_MASK; }

template <class Mask> POLYGPU_INLINE polygpu_mask_t lanes(Mask mask) {
    static_assert(sizeof(Mask) >= sizeof(polygpu_mask_t),
        "a warp of Dialect::Portable has 64 lanes here, and a 32-bit mask covers half of them: write "
        "POLYGPU_FULL_MASK for 0xffffffff, polygpu_mask_t for a mask and POLYGPU_WARP_SIZE for 32, "
        "or compile in the default dialect, whose warps always have 32 lanes");
    return (polygpu_mask_t)mask;
}

template <class Bits> POLYGPU_INLINE Bits word(Bits bits) {
    static_assert(sizeof(Bits) <= 4,
        "a warp of Dialect::Portable has 64 lanes here, and __popc and __ffs see 32 bits of a mask: write "
        "polygpu_mask_count(mask) or __ffsll(mask), or cast the argument to unsigned, "
        "or compile in the default dialect, whose warps always have 32 lanes");
    return bits;
}
}

#define __popc(...) __popc(::polygpu::word(__VA_ARGS__))
#define __ffs(...) __ffs(::polygpu::word(__VA_ARGS__))
#define __syncwarp(...) __syncwarp(::polygpu::lanes(__VA_ARGS__))
#define __shfl_sync(mask, ...) __shfl_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __shfl_up_sync(mask, ...) __shfl_up_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __shfl_down_sync(mask, ...) __shfl_down_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __shfl_xor_sync(mask, ...) __shfl_xor_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __ballot_sync(mask, ...) __ballot_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __any_sync(mask, ...) __any_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __all_sync(mask, ...) __all_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __match_any_sync(mask, ...) __match_any_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __match_all_sync(mask, ...) __match_all_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __reduce_add_sync(mask, ...) __reduce_add_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __reduce_min_sync(mask, ...) __reduce_min_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __reduce_max_sync(mask, ...) __reduce_max_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __reduce_and_sync(mask, ...) __reduce_and_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __reduce_or_sync(mask, ...) __reduce_or_sync(::polygpu::lanes(mask), __VA_ARGS__)
#define __reduce_xor_sync(mask, ...) __reduce_xor_sync(::polygpu::lanes(mask), __VA_ARGS__)
