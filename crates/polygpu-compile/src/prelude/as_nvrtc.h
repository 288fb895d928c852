// What CUDA source tests to learn where it runs. `__CUDACC_VER_MAJOR__` stays undefined, since
// sources take it as leave to use inline PTX.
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
