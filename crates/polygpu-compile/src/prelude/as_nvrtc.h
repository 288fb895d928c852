// What CUDA source tests to learn where it runs. Without a compiler's version, sources take their
// path for one too old for matrix instructions, which often only traps.
#ifndef __CUDACC_VER_MAJOR__
#define __CUDACC_VER_MAJOR__ 12
#endif
#ifndef __CUDACC_VER_MINOR__
#define __CUDACC_VER_MINOR__ 8
#endif
#ifndef __CUDACC_VER_BUILD__
#define __CUDACC_VER_BUILD__ 0
#endif
#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 900
#endif
#ifndef __CUDACC__
#define __CUDACC__ 1
#endif
#ifndef __CUDACC_RTC__
#define __CUDACC_RTC__ 1
#endif
#ifndef CUDART_VERSION
#define CUDART_VERSION 12080
#endif

#if POLYGPU_ROCM
// As under NVRTC, a function needs no `__device__`, and one that no kernel calls may be host code.
#pragma clang force_cuda_host_device begin
#endif
