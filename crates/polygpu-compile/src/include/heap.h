// `new` and `delete` in kernels, which only NVRTC has by itself.
#pragma once
#if POLYGPU_ROCM
// They have to be the device's alone, beside those that the compiler declares for the host.
#pragma clang force_cuda_host_device end
#endif
#pragma GCC diagnostic push
#ifdef __clang__
#pragma clang diagnostic ignored "-Winline-new-delete"
#endif
__device__ inline void* operator new(size_t bytes) { return malloc(bytes); }
__device__ inline void* operator new[](size_t bytes) { return malloc(bytes); }
__device__ inline void operator delete(void* start) noexcept { free(start); }
__device__ inline void operator delete[](void* start) noexcept { free(start); }
__device__ inline void operator delete(void* start, size_t) noexcept { free(start); }
__device__ inline void operator delete[](void* start, size_t) noexcept { free(start); }
#pragma GCC diagnostic pop
#if POLYGPU_ROCM
#pragma clang force_cuda_host_device begin
#endif
