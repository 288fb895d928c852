// Inline PTX in the places and shapes that projects have it in. `out[0]` gets the line of a check that fails.
#include "helpers.cuh"
#include "../ptx/helpers.cuh"

// One header makes several functions, and an enumeration of them.
#define EACH(name) __device__ int do_##name(int a, int b) { asm(#name ".s32 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
#include "operations.def"
#undef EACH
#define EACH(name) is_##name,
enum {
#include "operations.def"
};
#undef EACH
#define EACH(name) __device__ int with_3_##name(int a) { asm(#name ".s32 %0, %0, 3;" : "+r"(a)); return a; }
#include "operations.def"

// Only the compiler knows which of these it takes.
#ifdef __polygpu_no_such_macro__
#define STEP 1
#else
#define STEP 2
#endif
#ifndef __polygpu_no_such_macro__
#define OTHER_STEP 4
#else
#define OTHER_STEP 8
#endif

// These must not disturb the translation.
#define ptx 1
#define lane 2
typedef float u32;

#define CHECK(holds) if (!(holds)) atomicMax(out, __LINE__)

extern "C" __global__ void check(int* out) {
    int own = threadIdx.x, sum = own;
    CHECK(do_min(own, 5) + do_max(own, 5) == own + 5 && with_3_min(own) == min(own, 3) && is_max == 1);
    if (own % 2) ADD_TO(sum, STEP); else ADD_TO(sum,
                                                OTHER_STEP);
    CHECK(sum == own + (own % 2 ? 2 : 4));
    CHECK(__LINE__ == 42);

    // An address of shared memory has 32 bits, and serves for arithmetic.
    __shared__ int fixed[128], flag;
    extern __shared__ int dynamic[];
    fixed[own] = own, dynamic[own] = -own;
    if (own == 0) flag = 0;
    __syncthreads();
    CHECK(load_shared(address_of(fixed) + 4 * (127 - own)) == 127 - own);
    CHECK(load_shared(address_of(dynamic + 128) - 4 * (own + 1)) == own - 127);

    // The first warp waits for the last.
    if (own == 127) asm volatile("st.release.cta.shared.b32 [%0], 7;" :: "r"(address_of(&flag)) : "memory");
    int seen = 7;
    if (own == 0) do asm volatile("ld.acquire.cta.shared.b32 %0, [%1];" : "=r"(seen) : "r"(address_of(&flag)) : "memory"); while (!seen);
    CHECK(seen == 7);

    // To PTX a warp has 32 lanes, in either dialect.
    asm volatile("shfl.sync.idx.b32 %0, %1, 3, 31, -1;" : "=r"(seen) : "r"(own));
    CHECK(seen == own / 32 * 32 + 3);

#if POLYGPU_ROCM
    asm("v_xor_b32 %0, 1, %1" : "=v"(seen) : "v"(own));
    asm volatile("s_nop 0");
    CHECK(seen == (own ^ 1));
#endif
}
