// Waiting across blocks and across kernels. Without the hardware for it, a cluster is one block,
// and a kernel starts only after the one ahead of it has finished.

struct alignas(64) polygpu_tensor_map_t { unsigned long long opaque[16]; };

#if POLYGPU_ROCM
extern "C" __device__ __attribute__((convergent)) void __ockl_grid_sync();
POLYGPU_INLINE void polygpu_grid_sync() { __ockl_grid_sync(); }
#else
// The word's top bit flips when all blocks have arrived, and its other bits are then as before.
// NVIDIA's cooperative groups count in the same word, in the same way.
POLYGPU_INLINE void polygpu_grid_sync() {
    __syncthreads();
    if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
        unsigned* word = polygpu::grid_barrier();
        if (!word) polygpu::not_cooperative();
        unsigned others = gridDim.x * gridDim.y * gridDim.z - 1;
        bool is_first = (blockIdx.x | blockIdx.y | blockIdx.z) == 0;
        __threadfence();
        unsigned before = atomicAdd(word, is_first ? 0x80000000u - others : 1u);
        while ((int)(*(volatile unsigned*)word ^ before) >= 0) polygpu::relax();
        __threadfence();
    }
    __syncthreads();
}
#endif

#if POLYGPU_CUDA && __CUDA_ARCH__ >= 900
POLYGPU_INLINE unsigned polygpu_cluster_size() {
    unsigned size;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
    return size;
}
POLYGPU_INLINE unsigned polygpu_cluster_rank() {
    unsigned rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}
POLYGPU_INLINE void polygpu_cluster_sync() {
    asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}
POLYGPU_INLINE void polygpu_wait_for_previous() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
POLYGPU_INLINE void polygpu_start_next() { asm volatile("griddepcontrol.launch_dependents;"); }
#else
POLYGPU_INLINE unsigned polygpu_cluster_size() { return 1; }
POLYGPU_INLINE unsigned polygpu_cluster_rank() { return 0; }
POLYGPU_INLINE void polygpu_cluster_sync() { __syncthreads(); }
POLYGPU_INLINE void polygpu_wait_for_previous() {}
POLYGPU_INLINE void polygpu_start_next() {}
#endif
