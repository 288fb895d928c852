#define POLYGPU_BACKEND "cuda"
// nvcc takes these keywords of GCC's. The last only silences warnings.
#define __asm__ asm
#define __volatile__ volatile
#define __extension__

POLYGPU_INLINE unsigned polygpu_lane_id() {
    unsigned lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

namespace polygpu {
// For a cooperative launch, the driver puts the address of two words in these registers.
POLYGPU_INLINE unsigned* grid_barrier() {
    unsigned high, low;
    asm("mov.u32 %0, %%envreg1;\n\tmov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    return (high | low) ? (unsigned*)((unsigned long long)high << 32 | low) + 1 : nullptr;
}
POLYGPU_INLINE void not_cooperative() { __trap(); }
POLYGPU_INLINE void relax() {}

struct Binary16 {
    static POLYGPU_INLINE unsigned short narrow(float value) {
        unsigned short bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
    static POLYGPU_INLINE float widen(unsigned short bits) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};
}
