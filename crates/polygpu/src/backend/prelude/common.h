#define POLYGPU_INLINE __device__ __forceinline__

// The 64-bit types are `long long` everywhere: atomics take them, and hipRTC 6 declares them so.
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef decltype((char*)0 - (char*)0) intptr_t;
typedef decltype(sizeof 0) uintptr_t;

// glibc would declare them again as `long`. Its guards keep <stdint.h> and <cstdint> usable.
#define _BITS_STDINT_INTN_H 1
#define _BITS_STDINT_UINTN_H 1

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
