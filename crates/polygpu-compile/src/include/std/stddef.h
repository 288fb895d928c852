// <stddef.h>, and what device code has of <stdlib.h>, <string.h> and <stdio.h>: all built in.
#pragma once

#ifndef NULL
#define NULL __null
#endif
#ifndef offsetof
#if POLYGPU_CUDA
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#else
#define offsetof(type, member) __builtin_offsetof(type, member)
#endif
#endif

namespace std {
using ::size_t, ::ptrdiff_t, ::malloc, ::free, ::memcpy, ::memset, ::printf, ::abs, ::labs, ::llabs;
typedef decltype(nullptr) nullptr_t;
enum class byte : unsigned char {};
}
