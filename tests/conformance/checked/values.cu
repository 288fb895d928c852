// Values that C++ leaves undefined, each beside its correct twin. The conventions are those of kernels.cu.
#define KERNEL(name) extern "C" __global__ void name(const float* in, float* out, int bug)

// Only the second block misses a store.
KERNEL(unwritten_shared) {
    __shared__ float tile[64];
    if (!bug || blockIdx.x == 0 || threadIdx.x != 20) tile[threadIdx.x] = 1;
    __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = fminf(tile[63 - threadIdx.x], 0);  // unwritten_shared
}

KERNEL(unwritten_dynamic_byte) {
    extern __shared__ unsigned char bytes[];
    if (!bug || threadIdx.x != 21) bytes[threadIdx.x] = 1;
    __syncthreads();
    if (bytes[threadIdx.x ^ 1]) out[blockIdx.x * 64 + threadIdx.x] = 1;  // unwritten_dynamic_byte
}

KERNEL(unwritten_counter) {
    __shared__ int count;
    if (!bug && threadIdx.x == 0) count = 0;
    __syncthreads();
    atomicAdd(&count, 1);  // unwritten_counter
}

// The first read is harmless.
KERNEL(unwritten_sum) {
    float first;
    if (threadIdx.x % 32 == 0) first = in[1];
    first = __shfl_sync(~0u, first, 0);
    float sum;
    if (!bug) sum = 0;
    for (int i = 0; i < 4; i++) sum += in[i];  // unwritten_sum
    out[blockIdx.x * 64 + threadIdx.x] = first;
    atomicAdd(out + blockIdx.x * 64 + threadIdx.x, sum);
}

KERNEL(unwritten_element) {
    int counts[4];
    for (int i = bug; i < 4; i++) counts[i] = 0;
    out[blockIdx.x * 64 + threadIdx.x] = counts[(int)in[threadIdx.x] % 4];  // unwritten_element
}

KERNEL(past_local_array) {
    float own[4] = {1, 2, 3, 4};
    own[3 + bug] = in[0];  // past_local_array
    out[blockIdx.x * 64 + threadIdx.x] = own[threadIdx.x % 4];
}

KERNEL(before_local_array) {
    float own[4] = {1, 2, 3, 4};
    out[blockIdx.x * 64 + threadIdx.x] = own[(int)threadIdx.x % 4 - bug];  // before_local_array
}

__device__ float total(const float* values, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += values[i];  // past_local_array_in_a_function
    return sum;
}
KERNEL(past_local_array_in_a_function) {
    float own[4] = {1, 2, 3, in[0]};
    out[blockIdx.x * 64 + threadIdx.x] = total(own, 4 + bug) + total(in, 3);
}

KERNEL(past_constant_table) {
    static const float table[4] = {1, 2, 3, 4};
    out[blockIdx.x * 64 + threadIdx.x] = table[threadIdx.x % 4 + bug];  // past_constant_table
}

KERNEL(shift_by_the_width) {
    out[blockIdx.x * 64 + threadIdx.x] = __popc((1u << (31 + bug)) - 1);  // shift_by_the_width
}

KERNEL(float_too_large) {
    int whole = in[1] * (bug ? 3e9f : 2e9f);  // float_too_large
    out[blockIdx.x * 64 + threadIdx.x] = whole;
}

KERNEL(shuffles_in_two_branches) {
    int got;
    if (bug && threadIdx.x % 2) got = __shfl_xor_sync(~0u, 1, 1);  // shuffles_in_two_branches
    else got = __shfl_xor_sync(~0u, 1, 1);  // shuffles_in_two_branches
    out[blockIdx.x * 64 + threadIdx.x] = got;
}

__device__ __noinline__ void meet() { __syncwarp(); }  // one_function_in_two_branches
KERNEL(one_function_in_two_branches) {
    if (bug && threadIdx.x % 2) meet(), out[blockIdx.x * 64 + threadIdx.x] = 1;
    else meet();
}

// What follows looks like a bug, and is none.

// A compiler may copy the shuffle into both branches.
KERNEL(shuffle_between_two_branches) {
    float value = 1;
    if (threadIdx.x % 2) value = in[2];
    value = __shfl_xor_sync(~0u, value, 1);
    if (threadIdx.x % 2) out[blockIdx.x * 64 + threadIdx.x] = value;
}

// Of the 32 lanes that read a warp's sum, two have one.
KERNEL(lanes_thrown_away) {
    __shared__ float sums[32];
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = in[1 + threadIdx.x];
    __syncthreads();
    float sum = sums[threadIdx.x % 32];
    sum += __shfl_down_sync(~0u, sum, 1);
    if (threadIdx.x == 0) out[blockIdx.x] += sum, atomicAdd(out + 100, sum);
}

struct Padded { double value; char tag; };
KERNEL(padding_is_copied) {
    __shared__ Padded shared[8];
    Padded own;
    own.value = 1, own.tag = 2;
    if (threadIdx.x < 8) shared[threadIdx.x].value = 1, shared[threadIdx.x].tag = 2;
    __syncthreads();
    if (threadIdx.x < 8) ((Padded*)out)[16 * blockIdx.x + threadIdx.x] = shared[7 - threadIdx.x];
    else if (threadIdx.x < 16) ((Padded*)out)[16 * blockIdx.x + threadIdx.x] = own;
}

// The compiler tells the checker of a function's result only once that is stored.
__device__ __noinline__ float2 pair(float value) { return {value, value}; }
KERNEL(result_of_a_function) {
    __shared__ float2 pairs[64];
    pairs[threadIdx.x] = pair(3);
    __syncthreads();
    out[blockIdx.x * 64 + threadIdx.x] = pairs[63 - threadIdx.x].y;
}

template <class T> struct Counted { int count = 1; };
KERNEL(other_declarations) {
    Counted<float> counted, several[2];
    float rows[2][2] = {{1, 2}, {3, 4}}, sine, cosine = (sincosf(0, &sine, rows[0]), 1);
    const auto [x, y] = float2{1, 2};
    const float* __restrict__ from;
    unsigned char bytes[4];
    switch (bug) {
        int unused;
        default: from = in;
    }
    for (unsigned char& byte : bytes) byte = 0xfd;
    out[blockIdx.x * 64 + threadIdx.x] =
        counted.count + several[1].count + rows[0][3 - bug] + sine + cosine + x + y + from[1] + bytes[threadIdx.x % 4];
}

extern "C" __global__ void copy(const int* from, int* to, int count) {
    int value = from[threadIdx.x];
    value += __shfl_sync(~0u, value, 0);
    if (threadIdx.x < count) to[threadIdx.x] = value;
}

extern "C" __global__ void set_all_bits(int* to) { to[threadIdx.x] = -1; }
extern "C" __global__ void count(int* total) { atomicAdd(total, 1); }
