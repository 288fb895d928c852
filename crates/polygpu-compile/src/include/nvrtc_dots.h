// Older releases of NVRTC declare the dot products, and fail when they are used since they do not
// define them.
#pragma once
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1209 && __CUDA_ARCH__ >= 610
#define __dp4a polygpu_dp4a
#define __dp2a_lo polygpu_dp2a_lo
#define __dp2a_hi polygpu_dp2a_hi

#define POLYGPU_DOT(name, instruction, Word, Vector)                                          \
    POLYGPU_YIELDING Word name(Word a, Word b, Word c) {                                     \
        asm(instruction " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));                       \
        return c;                                                                             \
    }                                                                                         \
    POLYGPU_YIELDING Word name(Vector a, POLYGPU_BYTES b, Word c) { return name(*(Word*)&a, *(Word*)&b, c); }
#define POLYGPU_DOTS(types, Word, Shorts)                                                     \
    POLYGPU_DOT(__dp4a, "dp4a" types, Word, POLYGPU_BYTES)                                    \
    POLYGPU_DOT(__dp2a_lo, "dp2a.lo" types, Word, Shorts) POLYGPU_DOT(__dp2a_hi, "dp2a.hi" types, Word, Shorts)
#define POLYGPU_BYTES char4
POLYGPU_DOTS(".s32.s32", int, short2)
#undef POLYGPU_BYTES
#define POLYGPU_BYTES uchar4
POLYGPU_DOTS(".u32.u32", unsigned, ushort2)
#undef POLYGPU_BYTES
#undef POLYGPU_DOTS
#undef POLYGPU_DOT
#endif
