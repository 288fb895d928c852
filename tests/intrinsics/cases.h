// What the files of this folder share. Each is plain CUDA, which compiles with the built-in headers
// and with NVIDIA's. A kernel evaluates each of its cases on three words of input a thread.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef unsigned long long Word;

// The bits of a result. All NaNs count as one.
template <class Integer, class = decltype(Integer() % 1)> __device__ Word bits(Integer x) { return x; }
inline __device__ Word bits(float x) { return x == x ? __float_as_uint(x) : 0x7fffffff; }
inline __device__ Word bits(double x) { return x == x ? __double_as_longlong(x) : ~0ull; }
inline __device__ Word bits(__half x) { return (__half_as_ushort(x) & 0x7fff) > 0x7c00 ? 0x7fff : __half_as_ushort(x); }
inline __device__ Word bits(__nv_bfloat16 x) {
    return (__bfloat16_as_ushort(x) & 0x7fff) > 0x7f80 ? 0x7fff : __bfloat16_as_ushort(x);
}
inline __device__ Word bits(__half2 x) { return bits(x.x) | bits(x.y) << 16; }
inline __device__ Word bits(__nv_bfloat162 x) { return bits(x.x) | bits(x.y) << 16; }
inline __device__ Word bits(float2 x) { return bits(x.x) | bits(x.y) << 32; }
inline __device__ Word both(Word x, Word y) { return x * 0x9e3779b97f4a7c15ull + y; }
inline __device__ Word bits(float4 x) { return both(bits(make_float2(x.x, x.y)), bits(make_float2(x.z, x.w))); }

// Case number k of thread i goes to `results[k * count + i]`. The first thread also writes a line
// for each case: the steps of a 16-bit float by which results may differ, and the expression.
struct Recorder {
    Word* result;
    char* names;
    unsigned count;

    __device__ __noinline__ void record(Word value, char steps, const char* name) {
        *result = value;
        result += count;
        if (!names) return;
        *names++ = '0' + steps;
        while (*name) *names++ = *name++;
        *names++ = '\n';
    }
};

#define NEAR_EXPANDED(steps, ...) recorder.record(bits(__VA_ARGS__), steps, #__VA_ARGS__);
#define NEAR(steps, ...) NEAR_EXPANDED(steps, __VA_ARGS__)
#define CASE(...) NEAR(0, __VA_ARGS__)
#define EACH_MODE(name, ...) CASE(name##_rn(__VA_ARGS__)) CASE(name##_rz(__VA_ARGS__)) \
                             CASE(name##_rd(__VA_ARGS__)) CASE(name##_ru(__VA_ARGS__))

// The body sees the inputs as `a`, `b` and `c`, and has four words of memory at `own`.
#define KERNEL(name)                                                                          \
    static __device__ void name##_cases(Recorder& recorder, Word a, Word b, Word c, Word* own); \
    extern "C" __global__ void name(const Word* inputs, Word* results, char* names, Word* memory, unsigned count) { \
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;                                   \
        Recorder recorder = {results + i, i == 0 ? names : nullptr, count};                   \
        name##_cases(recorder, inputs[3 * i], inputs[3 * i + 1], inputs[3 * i + 2], memory + 4 * i); \
    }                                                                                         \
    static __device__ void name##_cases(Recorder& recorder, Word a, Word b, Word c, Word* own)
