#define POLYGPU_BACKEND "rocm"
#ifndef __grid_constant__
#define __grid_constant__
#endif
#define __trap() __builtin_trap()

POLYGPU_INLINE unsigned polygpu_lane_id() { return __lane_id(); }

namespace polygpu {
struct Binary16 {
    static POLYGPU_INLINE unsigned short narrow(float value) {
        return __builtin_bit_cast(unsigned short, (_Float16)value);
    }
    static POLYGPU_INLINE float widen(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
};
}

POLYGPU_INLINE void __syncwarp(polygpu_mask_t = POLYGPU_FULL_MASK) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
