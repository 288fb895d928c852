// PTX's matrix instructions and <mma.h>. The factors are small integers, so that every sum is exact.
// A block has four warps, each with matrices of its own.
#include "ptx.h"
#include <mma.h>

using namespace nvcuda;

struct Random {
    Word state;
    __device__ __noinline__ unsigned word() { return (state = state * 6364136223846793005ull + 1442695040888963407ull) >> 32; }
    __device__ int small() { return (int)(word() >> 28) - 7; }
    __device__ __noinline__ unsigned halves() { unsigned low = __half_as_ushort(__int2half_rn(small())); return low | __half_as_ushort(__int2half_rn(small())) << 16; }
    __device__ __noinline__ unsigned bfloats() { unsigned low = __float_as_uint(small()) >> 16; return low | __float_as_uint(small()); }
    __device__ unsigned floats() { return __float_as_uint(small()); }
    // The last bits of a tf32's register do not count.
    __device__ unsigned tf32s() { unsigned whole = __float_as_uint(small() | 1); return whole | word() >> 19; }
    // From 0.5 to 2 in size, in both formats.
    __device__ unsigned float8s() { return (word() & 0x87878787) | 0x38383838; }
    __device__ unsigned whole_float8s() { return (word() & 0x84848484) | 0x40404040; }
    // Eight times two places among four, in rising order.
    __device__ __noinline__ unsigned places() {
        unsigned all = 0;
        for (int i = 0; i < 8; i++) all = all << 4 | (0x489cde >> word() % 6 * 4 & 15);
        return all;
    }
    __device__ Word doubles() { return __double_as_longlong(small()); }
};

#define LIST_1(kind, x) kind(x[0])
#define LIST_2(kind, x) kind(x[0]), kind(x[1])
#define LIST_4(kind, x) LIST_2(kind, x), LIST_2(kind, (x + 2))
#define LIST_8(kind, x) LIST_4(kind, x), LIST_4(kind, (x + 4))

// `nd`, `na` and `nb` count the registers, and `operands` is their text.
#define PRODUCT(Register, kind, name, factor, sum, nd, na, nb, operands)                      \
    { Register x[na], y[nb], d[nd]; Word all = 0;                                             \
      for (auto& each : x) each = random.factor(); for (auto& each : y) each = random.factor(); for (auto& each : d) each = random.sum(); \
      asm volatile("mma.sync.aligned." name " " operands ";" : LIST_##nd("+" kind, d) : LIST_##na(kind, x), LIST_##nb(kind, y)); \
      for (auto each : d) all = both(all, each);                                              \
      recorder.record(all, 0, name); }
#define D2 "{%0,%1}"
#define D4 "{%0,%1,%2,%3}"
#define D8 "{%0,%1,%2,%3,%4,%5,%6,%7}"
#define LONG(Register, kind, name, factor, sum) PRODUCT(Register, kind, name, factor, sum, 4, 4, 2, D4 ", {%4,%5,%6,%7}, {%8,%9}, " D4)
#define SHORT(Register, kind, name, factor, sum) PRODUCT(Register, kind, name, factor, sum, 4, 2, 1, D4 ", {%4,%5}, {%6}, " D4)
#define LOW(Register, kind, name, factor, sum) PRODUCT(Register, kind, name, factor, sum, 2, 1, 1, D2 ", {%2}, {%3}, " D2)
#define WORDS(shape, ...) shape(unsigned, "r", __VA_ARGS__)

KERNEL(products) {
    Random random = {a + blockIdx.x * 128 + threadIdx.x};
    WORDS(LONG, "m16n8k16.row.col.f32.f16.f16.f32", halves, floats) WORDS(SHORT, "m16n8k8.row.col.f32.f16.f16.f32", halves, floats)
    WORDS(LONG, "m16n8k16.row.col.f32.bf16.bf16.f32", bfloats, floats) WORDS(SHORT, "m16n8k8.row.col.f32.bf16.bf16.f32", bfloats, floats)
    WORDS(PRODUCT, "m16n8k16.row.col.f16.f16.f16.f16", halves, halves, 2, 4, 2, D2 ", {%2,%3,%4,%5}, {%6,%7}, " D2)
    WORDS(PRODUCT, "m16n8k8.row.col.f16.f16.f16.f16", halves, halves, 2, 2, 1, D2 ", {%2,%3}, {%4}, " D2)
    WORDS(LONG, "m16n8k8.row.col.f32.tf32.tf32.f32", tf32s, floats) WORDS(SHORT, "m16n8k4.row.col.f32.tf32.tf32.f32", tf32s, floats)
    WORDS(LONG, "m16n8k32.row.col.s32.s8.s8.s32", word, word) WORDS(LONG, "m16n8k32.row.col.s32.u8.s8.s32", word, word)
    WORDS(SHORT, "m16n8k16.row.col.satfinite.s32.s8.s8.s32", word, word) WORDS(SHORT, "m16n8k16.row.col.s32.u8.u8.s32", word, word)
    WORDS(LOW, "m8n8k16.row.col.s32.s8.s8.s32", word, word) WORDS(LONG, "m16n8k64.row.col.s32.s4.u4.s32", word, word)
    WORDS(SHORT, "m16n8k32.row.col.s32.s4.s4.s32", word, word) WORDS(LOW, "m8n8k32.row.col.s32.u4.s4.s32", word, word)
    WORDS(LONG, "m16n8k32.row.col.f32.e4m3.e5m2.f32", float8s, floats)
    WORDS(PRODUCT, "m16n8k32.row.col.f16.e4m3.e4m3.f16", whole_float8s, halves, 2, 4, 2, D2 ", {%2,%3,%4,%5}, {%6,%7}, " D2)
    LOW(Word, "l", "m8n8k4.row.col.f64.f64.f64.f64", doubles, doubles) SHORT(Word, "l", "m16n8k4.row.col.f64.f64.f64.f64", doubles, doubles)
    LONG(Word, "l", "m16n8k8.row.col.f64.f64.f64.f64", doubles, doubles)
    PRODUCT(Word, "l", "m16n8k16.row.col.f64.f64.f64.f64", doubles, doubles, 4, 8, 4, D4 ", {%4,%5,%6,%7,%8,%9,%10,%11}, {%12,%13,%14,%15}, " D4)
    WORDS(PRODUCT, "m8n8k4.row.col.f32.f16.f16.f32", halves, floats, 8, 2, 2, D8 ", {%8,%9}, {%10,%11}, " D8)
    WORDS(PRODUCT, "m8n8k4.col.row.f16.f16.f16.f16", halves, halves, 4, 2, 2, D4 ", {%4,%5}, {%6,%7}, " D4)
#define SPARSE(name, factor, sum, nd, n, operands)                                            \
    { unsigned x[n], y[n], d[nd], places = random.places(); Word all = 0;                     \
      for (auto& each : x) each = random.factor(); for (auto& each : y) each = random.factor(); for (auto& each : d) each = random.sum(); \
      asm volatile("mma.sp" name " " operands ";" : LIST_##nd("+r", d) : LIST_##n("r", x), LIST_##n("r", y), "r"(places)); \
      for (auto each : d) all = both(all, each);                                              \
      recorder.record(all, 0, "sp" name); }
    SPARSE("::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", halves, floats, 4, 4, D4 ", {%4,%5,%6,%7}, {%8,%9,%10,%11}, " D4 ", %12, 0x0")
    SPARSE("::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", bfloats, floats, 4, 2, D4 ", {%4,%5}, {%6,%7}, " D4 ", %8, 0x3")
    SPARSE("::ordered_metadata.sync.aligned.m16n8k32.row.col.f16.f16.f16.f16", halves, halves, 2, 4, D2 ", {%2,%3,%4,%5}, {%6,%7,%8,%9}, " D2 ", %10, 0x1")

    // One warp of a wave multiplies, and the other keeps its values.
    unsigned x[4] = {random.halves(), random.halves(), random.halves(), random.halves()}, d[4] = {1, 2, 3, 4};
    if (threadIdx.x / 32 % 3)
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " D4 ", {%4,%5,%6,%7}, {%5,%4}, {%8,%8,%8,%8};" : LIST_4("=r", d) : LIST_4("r", x), "f"(0.f));
    CASE(both(both(d[0], d[1]), both(d[2], d[3])))
}

KERNEL(tiles) {
    Random random = {a + blockIdx.x * 128 + threadIdx.x};
    __shared__ __align__(16) unsigned rows[128][4];
    unsigned* other = rows[threadIdx.x ^ (threadIdx.x >> 2 & 5)];
    unsigned address = (unsigned)__cvta_generic_to_shared(other), d[4] = {};
    for (unsigned& each : rows[threadIdx.x]) each = random.word();
    __syncwarp();
#define LOAD(text, count, ...) asm volatile("ldmatrix.sync.aligned." text : LIST_##count("=r", d) : __VA_ARGS__ : "memory"); \
    recorder.record(both(both(d[0], d[1]), both(d[2], d[3])), 0, text);
    LOAD("m8n8.x1.shared.b16 {%0}, [%1];", 1, "r"(address)) LOAD("m8n8.x2.b16 " D2 ", [%2];", 2, "l"(other))
    LOAD("m8n8.x4.shared.b16 " D4 ", [%4];", 4, "r"(address)) LOAD("x4.trans.m8n8.shared.b16 " D4 ", [%4];", 4, "r"(address))
    ONE(R, "movmatrix.sync.aligned.m8n8.trans.b16")
#define STORE(text) __syncwarp(); asm volatile("stmatrix.sync.aligned." text :: LIST_4("r", d), "r"(address) : "memory"); __syncwarp(); \
    recorder.record(both(both(rows[threadIdx.x][0], rows[threadIdx.x][1]), both(rows[threadIdx.x][2], rows[threadIdx.x][3])), 0, text);
    STORE("m8n8.x4.shared.b16 [%4], " D4 ";") STORE("m8n8.x2.trans.shared.b16 [%4], {%2,%3};")
}

template <class Type> __device__ Type number(int value) { return (Type)(float)value; }
template <> __device__ unsigned char number(int value) { return value * 17; }
template <class Type> __device__ Type number_for(Type*, int value) { return number<Type>(value); }

// Multiplies matrices in shared memory whose rows or columns are 32 elements apart, and gives a digest
// of the lane's part of the result. With `ShowsElements` that is of its fragment too.
template <int M, int N, int K, class Type, class Element, class First, class Second, class Sum, class Result, bool ShowsElements = false>
__device__ __noinline__ Word multiplied(Random& random, void* memory, wmma::layout_t layout) {
    constexpr int stride = sizeof(Element) == 8 ? 8 : 32, size = stride * stride;
    unsigned lane = threadIdx.x % 32;
    wmma::fragment<wmma::matrix_a, M, N, K, Type, First> a;
    wmma::fragment<wmma::matrix_b, M, N, K, Type, Second> b;
    wmma::fragment<wmma::accumulator, M, N, K, Sum> c;
    wmma::fragment<wmma::accumulator, M, N, K, Result> d;
    auto fill = [&](auto* to) {
        __syncwarp();
        for (int at = lane; at < size; at += 32) to[at] = number_for(to, random.small());
        __syncwarp();
        return to;
    };
    wmma::load_matrix_sync(a, fill((Element*)memory), stride);
    wmma::load_matrix_sync(b, fill((Element*)memory), stride);
    wmma::fill_fragment(c, number<Sum>(3));
    if (layout == wmma::mem_col_major) wmma::load_matrix_sync(c, fill((Sum*)memory), stride, layout);
    wmma::mma_sync(d, a, b, c);
    wmma::store_matrix_sync(fill((Result*)memory), d, stride, layout);
    __syncwarp();
    Word all = a.num_elements * 100 + b.num_elements;
    for (int at = lane; at < size; at += 32) all = both(all, bits(((Result*)memory)[at]));
    for (int i = 0; ShowsElements && i < d.num_elements; i++) all = both(both(all, bits(d.x[i])), both(bits(a.x[2 * i]), bits(b.x[i])));
    return all;
}

KERNEL(fragments) {
    using namespace wmma;
    Random random = {a + blockIdx.x * 128 + threadIdx.x};
    __shared__ __align__(32) float memory[4][32 * 32];
#define MULTIPLY(layout, ...) CASE(multiplied<__VA_ARGS__>(random, memory[threadIdx.x / 32], mem_##layout##_major))
    MULTIPLY(row, 16, 16, 16, __half, __half, row_major, col_major, float, float, true)
    MULTIPLY(col, 16, 16, 16, __half, __half, col_major, row_major, __half, __half)
    MULTIPLY(col, 32, 8, 16, __half, __half, row_major, row_major, __half, float)
    MULTIPLY(row, 8, 32, 16, __nv_bfloat16, __nv_bfloat16, col_major, col_major, float, float)
    MULTIPLY(col, 16, 16, 8, precision::tf32, float, row_major, row_major, float, float)
    MULTIPLY(col, 32, 8, 16, signed char, signed char, row_major, col_major, int, int)
    MULTIPLY(row, 8, 32, 16, unsigned char, unsigned char, col_major, row_major, int, int)
    MULTIPLY(col, 8, 8, 4, double, double, row_major, col_major, double, double)
    CASE(__float_to_tf32((int)b))
}
