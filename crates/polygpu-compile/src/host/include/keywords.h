// The keywords of CUDA C++. No system header is included anywhere: they are slow to parse, and
// their names clash with kernels called `div` or `select`.

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#define NULL __null
#define offsetof(type, member) __builtin_offsetof(type, member)

// These pass through the preprocessor, and the rewriter replaces them.
#define __global__ __global__
#define __shared__ __shared__
#define __launch_bounds__(...) __launch_bounds__(__VA_ARGS__)
#define __noinline__ __noinline__

// What the toolkit's headers spell the keywords with.
#define __annotate__(attribute) __attribute__((attribute))
#define __location__(attribute) __attribute__((attribute))

#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __maxnreg__(count)
#define __forceinline__ inline __attribute__((always_inline))
#define __inline_hint__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#if POLYGPU_CHECKED || !defined(__clang__)
#define __builtin_assume(condition) ((condition) ? (void)0 : __builtin_unreachable())
#endif
