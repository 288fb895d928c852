// PTX's operations of a warp, and its barriers. Where a warp of the dialect has 64 lanes, each half
// is one to PTX. The parentheses around names keep the macros of `prelude/mask.h` from expanding.
#pragma once
#include "polygpu/intrinsics.h"
#include "polygpu/ptx/registers.h"

namespace polygpu::ptx {

POLYGPU_INLINE u32 first_lane() { return POLYGPU_WARP_SIZE == 32 ? 0 : polygpu_lane_id() & 32; }
POLYGPU_INLINE polygpu_mask_t lanes_of(u32 mask) { return polygpu_mask_t(mask) << first_lane(); }
POLYGPU_INLINE u32 own_half(polygpu_mask_t lanes) { return lanes >> first_lane(); }
POLYGPU_INLINE void sync_warp() { (__syncwarp)(lanes_of(~0u)); }

template <class Value> POLYGPU_INLINE Value from_lane(Value value, u32 source, u32 mask = ~0u) {
#if POLYGPU_ROCM
    return shuffle(value, first_lane() + source);
#else
    return __polygpu::shuffle(lanes_of(mask), value, first_lane() + source);
#endif
}

// `limits` has a lane in its low bits, and from bit 8 on the bits of a lane that name its segment.
#define POLYGPU_SHUFFLE(name, wanted, comparison)                                             \
    POLYGPU_INLINE u32 shuffle_##name(u32 value, u32 operand, u32 limits, u32 mask, bool& is_within) { \
        s32 own = lane(), offset = operand % 32, segment = limits >> 8 & 31, source = wanted; \
        is_within = source comparison s32((own & segment) | (limits & 31 & ~segment));        \
        return from_lane(value, is_within ? source : own, mask);                              \
    }
POLYGPU_SHUFFLE(up, own - offset, >=) POLYGPU_SHUFFLE(down, own + offset, <=)
POLYGPU_SHUFFLE(bfly, own ^ offset, <=) POLYGPU_SHUFFLE(idx, (own & segment) | (offset & ~segment), <=)
#undef POLYGPU_SHUFFLE

POLYGPU_INLINE u32 ballot(u32 mask, bool vote) { return own_half((__ballot_sync)(lanes_of(mask), vote)); }

template <class Value> POLYGPU_INLINE u32 match_all(u32 mask, Value value, bool& is_same) {
    int all;
    u32 lanes = own_half((__match_all_sync)(lanes_of(mask), value, &all));
    return is_same = all, lanes;
}

POLYGPU_INLINE u32 elect(u32 mask, bool& is_leader) {
    u32 leader = __builtin_ctz(ballot(mask, true));
    return is_leader = lane() == leader, leader;
}

// For a barrier that waits for `threads`, or for all if that is 0. AMD's cards have one barrier, which
// waits for the whole block. So the only part of a block that can meet is a warp, as it does here.
POLYGPU_INLINE bool is_whole_block(u32 threads) {
    if (threads == 0 || threads >= blockDim.x * blockDim.y * blockDim.z) return true;
#if POLYGPU_ROCM
    if (threads != 32) __trap();
#else
    if (threads != 32) __polygpu::fault("`bar.sync` waits for several warps but not the whole block, which only NVIDIA's cards can do");
#endif
    return sync_warp(), false;
}

}  // namespace polygpu::ptx
