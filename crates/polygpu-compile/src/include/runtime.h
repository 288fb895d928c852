// What device code uses of <cuda.h> and <cuda_runtime.h>. The host's API is left out: it is
// polygpu that allocates and launches.
#pragma once

// NVRTC has these already. The version is that of the API which these headers follow.
#if !POLYGPU_CUDA
#ifndef CUDART_VERSION
#define CUDART_VERSION 12080
#endif
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };
typedef struct CUstream_st* cudaStream_t;
typedef enum cudaError { cudaSuccess } cudaError_t;
#endif

// A kernel that was launched to overlap the one ahead of it waits for that, and lets the next start.
POLYGPU_YIELDING void cudaGridDependencySynchronize() { polygpu_wait_for_previous(); }
POLYGPU_YIELDING void cudaTriggerProgrammaticLaunchCompletion() { polygpu_start_next(); }
