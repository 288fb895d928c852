// Kernels for checked mode. Most have a bug if `bug` is 1, and are correct if it is 0. A comment
// names the line that a finding must give.
#include <cooperative_groups.h>
#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out, int bug)

KERNEL(write_past_end) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i + (bug && i == 127)] = in[i];  // write_past_end
}

KERNEL(read_past_end) {
    out[threadIdx.x] = __ldg(in + 64 + threadIdx.x + bug);  // read_past_end
}

KERNEL(read_before_start) {
    out[threadIdx.x] = in[(int)threadIdx.x - bug];  // read_before_start
}

KERNEL(copy_past_end) {
    if (threadIdx.x == 0) memcpy(out + 28, in, 400 + 4 * bug);  // copy_past_end
}

KERNEL(atomic_past_end) {
    atomicAdd(out + 127 + bug, 1.0f);  // atomic_past_end
}

KERNEL(past_dynamic_shared) {
    extern __shared__ float tile[];
    tile[threadIdx.x + bug] = in[threadIdx.x];  // past_dynamic_shared
    __syncthreads();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}

KERNEL(past_static_shared) {
    __shared__ float tile[65];
    tile[threadIdx.x + 1 + bug] = in[threadIdx.x];  // past_static_shared
    __syncthreads();
    out[threadIdx.x] = tile[64 - threadIdx.x];
}

// Neither has a neighbour that it would run into.
KERNEL(past_whole_shared) {
    __shared__ float one[64], other[64];
    (blockIdx.x ? other : one)[threadIdx.x] = 1;
    (blockIdx.x ? one : other)[threadIdx.x + bug] = 1;  // past_whole_shared
    __syncthreads();
    out[threadIdx.x] = one[0] + other[0];
}

__device__ float slots[64];
KERNEL(past_variable) { slots[threadIdx.x + bug] = 1; }  // past_variable

__constant__ float steps[4] = {1, 2, 3, 4};
KERNEL(past_constant) { out[threadIdx.x] = steps[threadIdx.x % 4 + bug]; }  // past_constant

KERNEL(index_wraps) { out[threadIdx.x - bug] = 1; }  // index_wraps

KERNEL(built_in_past_end) { __builtin_memset(out + 103, 0, 100 + bug); }  // built_in_past_end

KERNEL(result_past_end) { sincosf(in[1], out, out + 127 + bug); }  // result_past_end

KERNEL(past_heap) {
    volatile float* own = (float*)malloc(8);
    own[1 + bug] = in[0];  // past_heap
    out[threadIdx.x] = own[1];
    free((void*)own);
}

KERNEL(write_input) {
    float* target = bug ? (float*)in : out;
    target[threadIdx.x] = 1;  // write_input
}

KERNEL(misaligned_load) {
    float4 four = *(const float4*)(in + 4 + bug);  // misaligned_load
    out[threadIdx.x] = four.x + four.y + four.z + four.w;
}

KERNEL(misaligned_store) {
    if (threadIdx.x == 0) *(float2*)(out + 2 + bug) = make_float2(1, 2);  // misaligned_store
}

// In order of rank, each thread would find its neighbour's value there.
KERNEL(no_barrier_before_reading) {
    __shared__ float tile[64];
    tile[threadIdx.x] = in[threadIdx.x];  // no_barrier_before_reading
    if (!bug) __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x ? threadIdx.x - 1 : 0];  // no_barrier_before_reading
}

KERNEL(no_barrier_before_reuse) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    float other = tile[threadIdx.x ^ 32];  // no_barrier_before_reuse
    if (!bug) __syncthreads();
    tile[threadIdx.x] = other + 1;  // no_barrier_before_reuse
    __syncthreads();
    out[threadIdx.x] = tile[0];
}

KERNEL(no_syncwarp) {
    __shared__ unsigned char bytes[64];
    bytes[threadIdx.x] = threadIdx.x;  // no_syncwarp
    if (!bug) __syncwarp();
    out[threadIdx.x] = bytes[threadIdx.x ^ 1];  // no_syncwarp
}

// Two rounds order a lane with any of its warp's four quarters, and one only with its own half.
KERNEL(syncwarp_of_others) {
    __shared__ float tile[64];
    unsigned lane = threadIdx.x % 32;
    tile[threadIdx.x] = in[threadIdx.x];  // syncwarp_of_others
    __syncwarp(lane < 16 ? 0x0000ffff : 0xffff0000);
    if (!bug) __syncwarp(lane % 16 < 8 ? 0x00ff00ff : 0xff00ff00);
    out[threadIdx.x] = tile[threadIdx.x ^ 31];  // syncwarp_of_others
}

__device__ void head(float* out, int bug) {
    if (!bug && threadIdx.x >= 16) return;
    if (threadIdx.x < 16) __syncthreads();  // skipped_in_function
}
KERNEL(skipped_in_function) {
    head(out, bug);
    return;
}

KERNEL(two_group_barriers) {
    auto block = cooperative_groups::this_thread_block();
    if (bug && threadIdx.x % 2) block.sync();  // two_group_barriers
    else sync(block);  // two_group_barriers
}

KERNEL(skipped_barrier) {
    if (!bug && threadIdx.x >= 16) return;
    if (threadIdx.x < 16) {
        __syncthreads();  // skipped_barrier
        out[threadIdx.x] = 1;
    }
}

KERNEL(two_barriers) {
    if (bug && threadIdx.x % 2) __syncthreads(); else __syncthreads();  // two_barriers
}

KERNEL(mask_without_caller) {
    unsigned mask = bug || threadIdx.x % 32 < 16 ? 0xffff : 0xffff0000;
    out[threadIdx.x] = __shfl_down_sync(mask, in[threadIdx.x], 1, 16);  // mask_without_caller
}

KERNEL(mask_with_absent_lanes) {
    if (threadIdx.x % 32 < 16)
        out[threadIdx.x] = __ballot_sync(bug ? 0xffffffff : 0xffff, 1);  // mask_with_absent_lanes
}

KERNEL(mask_with_waiting_lanes) {
    if (threadIdx.x % 32 < 16) __syncwarp(bug ? 0xffffffff : 0xffff);  // mask_with_waiting_lanes
    __syncthreads();
}

KERNEL(source_outside_mask) {
    if (threadIdx.x % 32 >= 16) return;
    out[threadIdx.x] = __shfl_sync(0xffff, in[threadIdx.x], 15 + bug);  // source_outside_mask
}

KERNEL(asserts) {
    __syncthreads();
    assert(!bug || blockIdx.x != 1 || threadIdx.x != 5);  // asserts
}

KERNEL(traps) {
    if (bug) __trap();  // traps
}

KERNEL(traps_built_in) {
    if (bug) __builtin_trap();  // traps_built_in
}

KERNEL(overflows) { out[threadIdx.x] = (int)(0x7fffffffu + bug) / ((int)in[1] - 2); }  // overflows

KERNEL(assumes) { __builtin_assume(!bug); }  // assumes

KERNEL(divides) {
    out[threadIdx.x] = (int)in[threadIdx.x] / (1 - bug);  // divides
}

__device__ __noinline__ float descend(const float* in, int depth) { return depth ? descend(in, depth - 1) * *in + 1 : 0; }  // recurses
KERNEL(recurses) { out[threadIdx.x] = descend(in, bug ? 1 << 20 : 100); }

// The first block never comes to the barrier that the others wait at.
KERNEL(fails_before_grid_sync) {
    if (bug && blockIdx.x == 0) __trap();
    polygpu_grid_sync();
}

// The first thread of each block to run notes its block and its warp, in the order of the blocks.
KERNEL(draws_tickets) {
    __shared__ int drawn;
    if (threadIdx.x == 0) drawn = 0;
    __syncthreads();
    if (!atomicExch(&drawn, 1)) out[atomicAdd((int*)out + 127, 1)] = blockIdx.x * 2 + threadIdx.x / 32;
}

// What looks like a bug, and is none.
__device__ int launches;
__constant__ float table[2] = {1, 2};
KERNEL(harmless) {
    __shared__ float same;
    __shared__ int count, flag;
    same = in[3];
    float own[8];
    for (int i = 0; i < 8; i++) own[i] = same + table[i % 2];
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    atomicAdd(&count, 1), atomicAdd(&launches, 1);
    flag = 1;
    __syncthreads();
    out[threadIdx.x] = own[threadIdx.x % 8 + bug] + count + flag;
}

// A compiler may load `total` ahead of the loop, in every thread. The C library writes the rest.
KERNEL(unseen_accesses) {
    __shared__ float total, sines[64], cosines[64], copies[64][3];
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    for (int i = 0; i < 5 + bug; i++)
        if (threadIdx.x == 0) total += i;
    sincosf(in[0], sines + threadIdx.x, cosines + threadIdx.x);
    __builtin_memcpy(copies[threadIdx.x], in, 12 + bug);
    __syncthreads();
    unsigned other = 63 - threadIdx.x;
    out[threadIdx.x] = total + sines[other] + cosines[other] + copies[other][2];
}

extern "C" __global__ void set_at(int* to, const int* index) { to[*index] = 1; }
extern "C" __global__ void through(float* const* table) { *table[0] = 1; }
extern "C" __global__ void set(int* to, int value) { *to = value; }
extern "C" __global__ void set_half(__half* to, __half value) { *to = value; }
