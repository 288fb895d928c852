// Kernels for launch attributes, and for pointers that are not arguments.

// Each round, every block takes over the value that its neighbour wrote in the round before.
extern "C" __global__ void relay(volatile unsigned* values, unsigned rounds) {
    for (unsigned round = 0; round < rounds; round++) {
        unsigned next = values[(blockIdx.x + 1) % gridDim.x];
        polygpu_grid_sync();
        if (threadIdx.x == blockDim.x - 1) values[blockIdx.x] = next + 1;
        polygpu_grid_sync();
    }
}

// Each block writes its cluster's size, and the sum of the cluster's ranks plus one.
extern "C" __global__ void clusters(unsigned* sizes, volatile unsigned* ranks, unsigned* sums) {
    unsigned size = polygpu_cluster_size(), rank = polygpu_cluster_rank();
    if (threadIdx.x == 0) sizes[blockIdx.x] = size, ranks[blockIdx.x] = rank + 1;
    polygpu_cluster_sync();
    unsigned sum = 0;
    for (unsigned other = 0; other < size; other++) sum += ranks[blockIdx.x - rank + other];
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// Lets the next kernel start at once, and updates `value` late. `stall` holds a zero.
extern "C" __global__ void chained(const volatile unsigned* stall, volatile unsigned* value, unsigned add) {
    polygpu_start_next();
    polygpu_wait_for_previous();
    unsigned before = *value, zero = 0;
    for (unsigned round = 0; round < 100; round++) zero = stall[zero];
    *value = before * 3 + add + zero;
}

// Reverses `n` words through dynamic shared memory, in one block.
extern "C" __global__ void reverse(unsigned* values, unsigned n) {
    extern __shared__ unsigned staged[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) staged[i] = values[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i];
}

struct Job {
    const unsigned* from;
    unsigned* to;
    uint64_t n;
};

// Copies late, like `slow_copy`.
extern "C" __global__ void run_job(const volatile unsigned* stall, unsigned rounds, Job job) {
    unsigned zero = 0;
    for (unsigned round = 0; round < rounds; round++) zero = stall[zero];
    for (unsigned i = zero; i < job.n; i++) job.to[i] = job.from[i];
}

// Fetches the tile of 16 by 8 words at (x, y) with one bulk copy. It needs 128 threads.
extern "C" __global__ void fetch_tile(int x, const __grid_constant__ polygpu_tensor_map_t map, int y,
                                      unsigned* out) {
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 900
    __shared__ alignas(128) unsigned tile[128];
    __shared__ uint64_t arrival;
    unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrival);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 512;" ::"r"(barrier) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(barrier)
                     : "memory");
    }
    __syncthreads();
    unsigned done = 0;
    for (int tries = 0; !done && tries < 100000; tries++)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    out[threadIdx.x] = tile[threadIdx.x];
#endif
}
