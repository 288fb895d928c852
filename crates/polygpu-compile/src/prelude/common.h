#define POLYGPU_INLINE __device__ __forceinline__
// A source may have a function with the same parameters. Its own is then chosen, as no template.
#define POLYGPU_YIELDING template <class = void> POLYGPU_INLINE

#if POLYGPU_WARP_SIZE == 64
typedef unsigned long long polygpu_mask_t;
#define POLYGPU_FULL_MASK 0xffffffffffffffffull
#else
typedef unsigned int polygpu_mask_t;
#define POLYGPU_FULL_MASK 0xffffffffu
#endif

POLYGPU_INLINE int polygpu_mask_count(polygpu_mask_t mask) {
    return POLYGPU_WARP_SIZE == 64 ? __popcll(mask) : __popc((unsigned)mask);
}

namespace polygpu {
// The bits of a bfloat16, to and from float. Each backend has a `Binary16` of the same shape.
struct Brain16 {
    static POLYGPU_INLINE unsigned short narrow(float value) {
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 800
        unsigned short bits;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
#else
        unsigned bits = __float_as_uint(value);
        if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fff;
        return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
    static POLYGPU_INLINE float widen(unsigned short bits) {
        return __uint_as_float((unsigned)bits << 16);
    }
};
}

#if POLYGPU_WARP_SIZE < POLYGPU_WAVE_SIZE
// It tells a linker, and whoever loads the code, how wide its warps are.
extern "C" { __device__ __attribute__((used, weak)) char __polygpu_narrowed_warps; }
#endif
