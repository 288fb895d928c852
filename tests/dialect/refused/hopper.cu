template <int Pending> __device__ __forceinline__ void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(Pending));  // error: Hopper
}

extern "C" __global__ void k() { wait<0>(); }
