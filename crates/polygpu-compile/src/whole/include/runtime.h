// <cuda_runtime.h> for host code. Like nvcc's, it goes ahead of every file of CUDA. C can include it too.
//
// Each function of the API is inline and local to its file, and ends in one of the few in abi.h. So no
// symbol has the name of one of NVIDIA's, and their runtime can be in the same process.
#pragma once
#include "versions.h"

#ifdef __cplusplus
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>
#include <type_traits>
#include <utility>

#include "language.h"
typedef bool polygpu_bool;
#define POLYGPU_OR(value) = value
#else
#include <limits.h>
#include <stddef.h>

#include "c.h"
typedef _Bool polygpu_bool;
#define POLYGPU_OR(value)
#endif

#define CUDARTAPI
#define CUDART_CB
#define POLYGPU_API static inline cudaError_t
#include "errors.h"
#include "types.h"
#include "abi.h"
#include "devices.h"
#include "streams.h"
#include "memory.h"
#ifdef __cplusplus
#include "launch.h"
#include "stubs.h"
#endif
#undef POLYGPU_API
#undef POLYGPU_OR
#undef POLYGPU_GIVE
#undef POLYGPU_STREAM

// Helpers such as those of NVIDIA's samples test these, to see which API is there.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define __VECTOR_TYPES_H__
