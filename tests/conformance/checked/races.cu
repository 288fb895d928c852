// Races, each beside its correct twin. The conventions are those of kernels.cu.
#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out, int bug)

// The writer is one of the readers, and the last of them in some orders.
KERNEL(write_after_many_reads) {
    __shared__ float cell[2];
    if (threadIdx.x == 0) cell[0] = 1;
    __syncthreads();
    float seen = cell[0];  // write_after_many_reads
    bug ? __syncwarp() : __syncthreads();
    if (threadIdx.x % 32 == 0) cell[threadIdx.x / 32] = 0;  // write_after_many_reads
    out[blockIdx.x * 64 + threadIdx.x] = seen;
}

KERNEL(write_after_the_other_half_read) {
    __shared__ float cell[2];
    unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    if (lane == 0) cell[warp] = 1;
    __syncwarp();
    float seen = cell[warp];
    __syncwarp(!bug ? ~0u : lane < 16 ? 0xffff : 0xffff0000);
    if (lane == 3) cell[warp] = 0;  // write_after_the_other_half_read
    out[blockIdx.x * 64 + threadIdx.x] = seen;
}

KERNEL(write_after_another_block_read) {
    float seen = out[127];  // write_after_another_block_read
    __syncthreads();
    if (threadIdx.x == 0) out[bug && blockIdx.x ? 127 : blockIdx.x] = seen + 1;  // write_after_another_block_read
}

KERNEL(two_writers) {
    __shared__ float cell;
    cell = bug && threadIdx.x == 40 ? 2 : 1;  // two_writers
    __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = cell;
}

KERNEL(two_blocks_write) {
    if (threadIdx.x == 9) out[5] = 1 + bug * blockIdx.x;  // two_blocks_write
}

KERNEL(two_blocks_write_a_byte) {
    unsigned i = blockIdx.x * 64 + threadIdx.x;
    ((unsigned char*)out)[bug && i == 127 ? 2 : i] = i + 1;  // two_blocks_write_a_byte
}

KERNEL(two_blocks_write_a_struct) {
    if (threadIdx.x == 9) *(float4*)out = make_float4(1, 2, 3, 4 + bug * blockIdx.x);  // two_blocks_write_a_struct
}

KERNEL(no_barrier_for_device_memory) {
    float* own = out + blockIdx.x * 64;
    if (threadIdx.x == 0) own[0] = 7;  // no_barrier_for_device_memory
    if (!bug) __syncthreads();
    if (threadIdx.x == 50) own[1] = own[0];  // no_barrier_for_device_memory
}

KERNEL(sum_read_too_early) {
    __shared__ float total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, 1.0f);  // sum_read_too_early
    if (!bug) __syncthreads();
    if (threadIdx.x == 0) out[blockIdx.x] = total;  // sum_read_too_early
}

KERNEL(maximum_read_too_early) {
    __shared__ int most;
    if (threadIdx.x == 0) most = 0;
    __syncthreads();
    if (bug || most < (int)threadIdx.x) atomicMax(&most, threadIdx.x);  // maximum_read_too_early
    if (!bug) __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = most;  // maximum_read_too_early
}

// The upper lanes of the first warp read the second's cells. Only the bug uses what they get.
KERNEL(reduction_that_reads_past_its_warp) {
    __shared__ float cells[80];
    float sum = cells[threadIdx.x] = 1;  // reduction_that_reads_past_its_warp
    for (int step = 16; step; step /= 2) {
        __syncwarp();
        sum += cells[threadIdx.x + step];  // reduction_that_reads_past_its_warp
        __syncwarp();
        cells[threadIdx.x] = sum;  // reduction_that_reads_past_its_warp
    }
    if (threadIdx.x == bug || threadIdx.x == 32) atomicAdd(out, sum);
}

KERNEL(flag_read_too_early) {
    __shared__ int found;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    if (threadIdx.x % 8 == 1) found = 1;  // flag_read_too_early
    if (!bug) __syncthreads();
    if (threadIdx.x == 0) out[blockIdx.x] = found;  // flag_read_too_early
}

// The last block to finish adds up, and resets the counter.
template <class Float> __device__ void last_block(Float* out, int bug) {
    __shared__ bool is_last;
    unsigned* count = (unsigned*)out + 127;
    if (threadIdx.x == 0) {
        out[blockIdx.x] = blockIdx.x + 1;
        if (!bug) __threadfence();
        is_last = atomicInc(count, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && threadIdx.x == 33) {
        float sum = out[0] + out[1];  // result_without_fence  // volatile_result_without_fence
        out[2] = sum, *count = 0;
    }
}
KERNEL(result_without_fence) { last_block(out, bug); }
KERNEL(volatile_result_without_fence) { last_block((volatile float*)out, bug); }

// Each thread fences its own store, and one announces them all.
KERNEL(fence_of_the_block_only) {
    __shared__ bool is_last;
    if (threadIdx.x < 50) out[blockIdx.x * 50 + threadIdx.x] = 1;
    bug ? __threadfence_block() : __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicAdd((int*)out + 127, 1) == gridDim.x - 1;
    __syncthreads();
    if (is_last && threadIdx.x == 0) out[126] = out[7] + out[57];  // fence_of_the_block_only
}

KERNEL(data_after_the_flag) {
    volatile int* ready = (int*)out + 64 * blockIdx.x;
    float* data = out + 64 * blockIdx.x + 1;
    if (threadIdx.x == 0) {
        if (!bug) data[0] = 5;
        __threadfence_block();
        *ready = 1;
        if (bug) data[0] = 5;  // data_after_the_flag
    } else if (threadIdx.x == 40) {
        while (!*ready) {}
        data[1] = data[0];  // data_after_the_flag
    }
}

// One thread waits for the flag, and has to tell the others.
KERNEL(no_barrier_after_the_wait) {
    __shared__ float data;
    __shared__ int ready;
    if (threadIdx.x == 0) ready = 0;
    __syncthreads();
    if (threadIdx.x == 0) {
        data = 5;  // no_barrier_after_the_wait
        __threadfence_block();
        atomicExch(&ready, 1);
    }
    if (threadIdx.x < 32) return;
    if (threadIdx.x == 32) while (!atomicOr(&ready, 0)) {}
    if (!bug) __syncwarp();
    out[blockIdx.x * 64 + threadIdx.x] = data;  // no_barrier_after_the_wait
}

KERNEL(two_locks) {
    int* lock = (int*)out + 1 + bug * blockIdx.x;
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    out[0] += 1;  // two_locks
    __threadfence();
    atomicExch(lock, 0);
}

KERNEL(volatile_sum) {
    if (bug) *(volatile float*)out += 1;  // volatile_sum
    else atomicAdd(out, 1.0f);
}

KERNEL(no_grid_sync) {
    unsigned i = blockIdx.x * 64 + threadIdx.x, count = gridDim.x * 64;
    for (int round = 0; round < 3; round++) {
        out[i] += 1;  // no_grid_sync
        polygpu_grid_sync();
        float other = out[count - 1 - i];  // no_grid_sync
        if (!bug || round < 1) polygpu_grid_sync();
        out[i] = other + 1;  // no_grid_sync
    }
}

// What follows looks like a race, and is none.

// The loop of CUDA's guide starts with a plain read.
KERNEL(maximum_by_swapping) {
    int mine = blockIdx.x * 64 + threadIdx.x, seen = *(int*)out, assumed;
    do assumed = seen, seen = atomicCAS((int*)out, assumed, max(assumed, mine));
    while (assumed != seen);
}

KERNEL(search_that_ends_early) {
    volatile int* found = (int*)out;
    for (int i = threadIdx.x; i < 128 && !*found; i += 64)
        if (in[i] > 100) *found = 1, atomicMax((int*)out + 1, i);
}

KERNEL(same_value_from_each_warp) {
    __shared__ float scale;
    if (threadIdx.x % 32 == 0) scale = in[3];
    __syncwarp();
    *(float2*)out = make_float2(scale, scale);
}

// Blocks draw tickets, and each passes its sum on in one word, with no fence.
KERNEL(sum_and_flag_in_one_word) {
    if (threadIdx.x) return;
    volatile int* sums = (int*)out + 1;
    int ticket = atomicAdd((int*)out, 1), before = 0;
    sums[ticket] = -1;
    while (ticket && (before = sums[ticket - 1]) <= 0) {}
    sums[ticket] = before + 1;
}

KERNEL(reduction_with_syncwarp) {
    __shared__ volatile float cells[64];
    float sum = cells[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    for (int step = 32; step && threadIdx.x < 32; step /= 2) {
        sum += cells[threadIdx.x + step];
        __syncwarp();
        cells[threadIdx.x] = sum;
        __syncwarp();
    }
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
