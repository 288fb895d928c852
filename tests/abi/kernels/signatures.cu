// Kernels whose argument sizes are known. `src/compilers.rs` lists them.

struct Three { char bytes[3]; };
struct Padded { char flag; double value; short tail; };
struct alignas(32) Aligned { int value; };
struct Nested { Three three; short rows[3]; };
struct Page { int words[1000]; };
enum class Small : unsigned char { only };

extern "C" {
__global__ void nothing() {}

// These make AMD's compiler add hidden arguments.
__global__ void only_hidden() { printf("%u\n", (unsigned)(blockDim.x * gridDim.x)); }
__global__ void with_hidden(unsigned* out) {
    extern __shared__ unsigned scratch[];
    scratch[threadIdx.x] = blockDim.y * gridDim.z;
    __syncthreads();
    *out = scratch[0];
}

__global__ void scalars(char, double, short, float, bool, long long, Small, __half, void*) {}
__global__ void vectors(char3, float2, float3, int4) {}
__global__ void structs(Three, Padded, char, Aligned, Nested) {}
__global__ void __launch_bounds__(64) near_4_kib(Page page, int* __restrict__ out) {
    *out = page.words[999];
}

// Not kernels, though each has a symbol of its own, and the arrays take no room in the file.
__device__ int table[1 << 20];
__constant__ int constants[16];
__device__ __noinline__ int helper(int a, int b) { return table[a] + constants[b]; }
__global__ void calls_helper(int* out, int a) {
    __shared__ int tile[8192];
    tile[a] = helper(a, out[1]);
    __syncthreads();
    *out = tile[threadIdx.x];
}
}
