// NVRTC 12.0 declares the dot products, and fails when they are used since it does not define them.
#pragma once

#define POLYGPU_DOT(name, instruction, Word, Vector)                                          \
    inline __device__ Word name(Word a, Word b, Word c) {                                     \
        asm(instruction " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));                       \
        return c;                                                                             \
    }                                                                                         \
    inline __device__ Word name(Vector a, POLYGPU_BYTES b, Word c) { return name(*(Word*)&a, *(Word*)&b, c); }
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
