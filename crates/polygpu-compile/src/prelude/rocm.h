#define POLYGPU_BACKEND "rocm"
#ifndef __grid_constant__
#define __grid_constant__
#endif
#define __trap() __builtin_trap()

POLYGPU_INLINE unsigned polygpu_lane_id() { return __lane_id(); }

namespace polygpu {
POLYGPU_INLINE void sync_warp(polygpu_mask_t) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

struct Binary16 {
    static POLYGPU_INLINE unsigned short narrow(float value) {
        return __builtin_bit_cast(unsigned short, (_Float16)value);
    }
    static POLYGPU_INLINE float widen(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
};
}

#if POLYGPU_DIALECT_CUDA
POLYGPU_INLINE void __syncwarp(unsigned mask = POLYGPU_FULL_MASK) { polygpu::sync_warp(mask); }
#else
// HIP has the *_sync operations only from 6.2, __syncwarp from 7.0, and refuses 32-bit masks even
// on 32 lanes. A wave runs in lockstep, so the plain operations do the same work on every version.
namespace polygpu {
POLYGPU_INLINE polygpu_mask_t ballot(polygpu_mask_t mask, int vote) {
    return (polygpu_mask_t)__ballot(vote) & mask;
}
POLYGPU_INLINE int any(polygpu_mask_t mask, int vote) { return ballot(mask, vote) != 0; }
POLYGPU_INLINE int all(polygpu_mask_t mask, int vote) { return ballot(mask, !vote) == 0; }
}

#define __shfl_sync(mask, ...) (::polygpu::lanes(mask), __shfl(__VA_ARGS__))
#define __shfl_up_sync(mask, ...) (::polygpu::lanes(mask), __shfl_up(__VA_ARGS__))
#define __shfl_down_sync(mask, ...) (::polygpu::lanes(mask), __shfl_down(__VA_ARGS__))
#define __shfl_xor_sync(mask, ...) (::polygpu::lanes(mask), __shfl_xor(__VA_ARGS__))
#define __ballot_sync(mask, ...) ::polygpu::ballot(::polygpu::lanes(mask), __VA_ARGS__)
#define __any_sync(mask, ...) ::polygpu::any(::polygpu::lanes(mask), __VA_ARGS__)
#define __all_sync(mask, ...) ::polygpu::all(::polygpu::lanes(mask), __VA_ARGS__)
#define __activemask() ::polygpu::ballot(POLYGPU_FULL_MASK, 1)
#define __syncwarp(...) ::polygpu::sync_warp(::polygpu::lanes(__VA_ARGS__))
#endif
