// PTX's barriers in shared memory, as far as sm_80 has them.
//
// The word has the parity of the current phase in its top bit, the arrivals that a phase takes from bit
// 32 on, and below those the number that is still missing.
#pragma once
#include "polygpu/ptx/memory.h"

namespace polygpu::ptx {

template <Mode mode> constexpr Mode of_block = (mode & dot_shared) | dot_cta;

template <Mode mode> POLYGPU_INLINE void mbarrier_init(u64 address, u32 count) {
    store<of_block<mode> | dot_relaxed>(address, Vector<u64, 1>{{u64(count) << 32 | count}});
}

// Gives the word as it was. The last to arrive starts the next phase.
template <Mode mode> POLYGPU_INLINE u64 mbarrier_arrive(u64 address, u32 count) {
    auto add = [address](u64 value) {
        return atomic<of_block<mode> | dot_acq_rel>(atomic_add<of_block<mode>>(), address, Vector<u64, 1>{{value}}).each[0];
    };
    u64 before = add(0 - u64(count));
    if (u32(before) == count) add(1ull << 63 | (before >> 32 & 0x7fffffff));
    return before;
}

template <Mode mode> POLYGPU_INLINE bool has_left_phase(u64 address, bool parity) {
    return load<of_block<mode> | dot_acquire, u64, 1>(address).each[0] >> 63 != parity;
}

}  // namespace polygpu::ptx
