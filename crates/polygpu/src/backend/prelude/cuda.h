#define POLYGPU_BACKEND "cuda"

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
    if ((high | low) == 0) __trap();
    return (unsigned*)((unsigned long long)high << 32 | low) + 1;
}
POLYGPU_INLINE void relax() {}
}

// With the toolkit on the include path its own types are used, so that a source may include them.
#if __has_include(<cuda_fp16.h>) && __has_include(<cuda_bf16.h>)
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#define POLYGPU_VENDOR_HALF 1
#define POLYGPU_VENDOR_BFLOAT16 1
#else
namespace polygpu {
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
#endif
