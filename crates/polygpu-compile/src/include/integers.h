// The integers of exact sizes. The 64-bit ones are `long long` everywhere, so that atomics take them.
#pragma once
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
#if POLYGPU_WHOLE_FILE && !POLYGPU_LIBCUDACXX
// Host code names kernels by these types, so they are what the C library has.
typedef decltype((char*)0 - (char*)0) int64_t;
typedef decltype(sizeof 0) uint64_t;
#else
typedef long long int64_t;
typedef unsigned long long uint64_t;
#endif
#if POLYGPU_LIBCUDACXX
// NVIDIA's libcu++ is about to declare them like this.
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
#else
typedef decltype((char*)0 - (char*)0) intptr_t;
typedef decltype(sizeof 0) uintptr_t;
#endif

// glibc would declare them again as `long`. Its guards keep the system's headers usable.
#define _BITS_STDINT_INTN_H 1
#define _BITS_STDINT_UINTN_H 1
