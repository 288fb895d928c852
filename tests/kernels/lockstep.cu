// Older CUDA code, whose lanes exchange values through `volatile` memory with no __syncwarp().
// Each kernel runs as one block of 64 threads, and writes a value for each.
#define KERNEL(name) extern "C" __global__ void name(int* out)

KERNEL(sum_in_a_loop) {
    __shared__ int cells[64];
    unsigned t = threadIdx.x;
    cells[t] = t;
    __syncthreads();
    volatile int* v = cells;
    if (t < 32) for (int step = 32; step; step /= 2) v[t] += v[t + step];
    __syncthreads();
    out[t] = cells[0];
}

template <unsigned Size> __device__ void last_warp(volatile int* cells, unsigned t, int sum);

KERNEL(sum_in_a_later_function) {
    __shared__ int cells[64];
    cells[threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (threadIdx.x < 32) last_warp<64>(cells, threadIdx.x, threadIdx.x);
    __syncthreads();
    out[threadIdx.x] = cells[0];
}

template <unsigned Size> __device__ void last_warp(volatile int* cells, unsigned t, int sum) {
    if (Size >= 64) cells[t] = sum = sum + cells[t + 32];
#pragma unroll
    for (int step = 16; step; step /= 2) cells[t] = sum = sum + cells[t + step];
}

// The lanes leave the inner loop at different times, and meet again before they add up.
typedef volatile int Cell;
KERNEL(sums_of_uneven_rows) {
    __shared__ Cell cells[64];
    unsigned t = threadIdx.x, lane = t % 32;
    int total = 0;
    for (unsigned length = 40; length <= 80; length += 40) {
        cells[t] = 0;
        for (unsigned i = lane; i < length; i += 32) cells[t] += i;
        for (unsigned step = 16; step; step /= 2)
            if (lane < step) cells[t] += cells[t + step];
        total += cells[t - lane];
    }
    out[t] = total;
}

template <class Pointer> __device__ void scan(Pointer sums, unsigned lane) {
    for (unsigned step = 1; step < 32; step *= 2) {
        if (lane < step) continue;
        sums[lane] = sums[lane - step] + sums[lane];
    }
}

KERNEL(scan_through_a_template) {
    volatile __shared__ int cells[64];
    auto own = cells + threadIdx.x / 32 * 32;
    cells[threadIdx.x] = 1;
    scan(own, threadIdx.x % 32);
    out[threadIdx.x] = cells[threadIdx.x];
}

struct Mailbox {
    volatile int* word;
    __device__ int get() const { return *word; }
};

KERNEL(broadcast_from_the_last_lane) {
    __shared__ int words[2];
    Mailbox box = {words + threadIdx.x / 32};
    int sum = 0;
    for (int round = 1; round <= 3; round++) {
        if (threadIdx.x % 32 == 31) *box.word = round * threadIdx.x;
        sum += box.get();
    }
    out[threadIdx.x] = sum;
}

KERNEL(rotate_in_device_memory) {
    unsigned t = threadIdx.x, next = t / 32 * 32 + (t + 1) % 32;
    ((volatile int*)out)[t] = t;
    reinterpret_cast<volatile int*>(out)[t] = ((volatile int*)out)[next];
}
