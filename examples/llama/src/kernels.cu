// Ordinary CUDA, which polygpu also builds for AMD and the CPU. The program defines:
//   DIM, HEAD, HEADS, KV_HEADS, HIDDEN   the model's sizes; the last three are this rank's share
//   PACK                                 how many values one load fetches; it divides DIM and HEAD
//   THREADS                              the size of every block
// `position` points to the number of tokens that are in the cache, so one graph serves every step.

#include <cmath>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

typedef __nv_bfloat16 bf16;

template <class T> struct alignas(PACK * sizeof(T) < 16 ? PACK * sizeof(T) : 16) Pack {
    T at[PACK];
    __device__ float operator[](int i) const { return float(at[i]); }
};

template <class T> __device__ Pack<T> load(const T* from) { return *(const Pack<T>*)from; }

// A token's row of the first product of a layer has its queries, then its keys, and then its values.
constexpr int QUERIES = HEADS * HEAD, KEYS = KV_HEADS * HEAD, PROJECTED = QUERIES + 2 * KEYS;

// Comes before a kernel's first use of memory, since its launch may be a dependent one.
__device__ void take_turn() {
    polygpu_wait_for_previous();
    polygpu_start_next();
}

// Combines one value from each thread of the block, and gives all threads the result.
template <class Combine> __device__ float across_block(float value, Combine combine) {
    __shared__ float of_warp[THREADS / 32];
    for (int step = 16; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < THREADS / 32; warp++) value = combine(value, of_warp[warp]);
    return value;
}

// ---- For any number of tokens, with a block or more for each ----

extern "C" __global__ void embed(const bf16* table, const unsigned* tokens, const unsigned* position,
                                 float* x) {
    take_turn();
    const bf16* row = table + size_t(tokens[*position + blockIdx.x]) * DIM;
    for (int i = threadIdx.x; i < DIM; i += THREADS) x[blockIdx.x * DIM + i] = float(row[i]);
}

extern "C" __global__ void normalize(const float* x, const bf16* gains, float epsilon, bf16* out) {
    constexpr int STEP = THREADS * PACK, ROUNDS = (DIM + STEP - 1) / STEP;
    const int first = threadIdx.x * PACK;
    Pack<float> values[ROUNDS];
    float squares = 0;
    take_turn();
    for (int n = 0; n < ROUNDS && n * STEP + first < DIM; n++) {
        auto gain = load(gains + n * STEP + first);
        values[n] = load(x + blockIdx.x * DIM + n * STEP + first);
        for (int i = 0; i < PACK; i++) squares += values[n][i] * values[n][i], values[n].at[i] *= gain[i];
    }
    float scale = rsqrtf(across_block(squares, [](float a, float b) { return a + b; }) / DIM + epsilon);
    for (int n = 0; n < ROUNDS && n * STEP + first < DIM; n++)
        for (int i = 0; i < PACK; i++) out[blockIdx.x * DIM + n * STEP + first + i] = bf16(values[n][i] * scale);
}

// Rotary position embedding of the queries and the keys. The queries stay where they are, and the keys
// and the values go to the cache, which has a row for every position.
extern "C" __global__ void rotate(bf16* projected, const float* frequencies, const unsigned* position,
                                  bf16* keys, bf16* values) {
    const int pair = blockIdx.y * THREADS + threadIdx.x, i = pair % (HEAD / 2), column = 2 * pair - i;
    take_turn();
    if (column >= PROJECTED) return;
    const size_t at = *position + blockIdx.x;
    bf16* from = projected + size_t(blockIdx.x) * PROJECTED + column;
    const bool is_value = column >= QUERIES + KEYS;
    bf16* to = column < QUERIES ? from : (is_value ? values : keys) + at * KEYS + (column - QUERIES) % KEYS;
    float a = float(from[0]), b = float(from[HEAD / 2]), sine, cosine;
    sincosf(is_value ? 0.0f : at * frequencies[i], &sine, &cosine);
    to[0] = bf16(a * cosine - b * sine);
    to[HEAD / 2] = bf16(b * cosine + a * sine);
}

// Causal attention for one token and head. It goes through the cache in tiles: each thread scores
// one position, and then each slice of the block adds up some of the tile's values.
extern "C" __global__ void attend(const bf16* projected, const bf16* keys, const bf16* values,
                                  const unsigned* position, bf16* mixed) {
    constexpr int SLICES = THREADS / (HEAD / PACK);
    __shared__ float weights[THREADS], sums[SLICES][HEAD], totals[SLICES];
    const int thread = threadIdx.x, slice = thread / (HEAD / PACK), column = thread % (HEAD / PACK) * PACK;
    const int own = blockIdx.y * HEAD, shared = blockIdx.y / (HEADS / KV_HEADS) * HEAD;
    take_turn();
    const int length = *position + blockIdx.x + 1;

    float highest = -INFINITY, total = 0, sum[PACK] = {};
    for (int start = 0; start < length; start += THREADS) {
        // The values are asked for first, so that they arrive while the scores are computed.
        const int count = slice < SLICES ? min(THREADS, length - start) : 0;
        Pack<bf16> fetched[(THREADS + SLICES - 1) / SLICES];
#pragma unroll
        for (int n = 0; n * SLICES < THREADS; n++)
            if (int at = n * SLICES + slice; at < count)
                fetched[n] = load(values + size_t(start + at) * KEYS + shared + column);

        float score = -INFINITY;
        if (start + thread < length) {
            score = 0;
#pragma unroll
            for (int at = 0; at < HEAD; at += PACK) {
                auto query = load(projected + size_t(blockIdx.x) * PROJECTED + own + at);
                auto key = load(keys + size_t(start + thread) * KEYS + shared + at);
                for (int i = 0; i < PACK; i++) score += query[i] * key[i];
            }
            score *= rsqrtf(HEAD);
        }
        float before = highest;
        highest = fmaxf(before, across_block(score, [](float a, float b) { return fmaxf(a, b); }));
        weights[thread] = expf(score - highest);
        __syncthreads();

        float rescale = expf(before - highest);
        total *= rescale;
        for (int i = 0; i < PACK; i++) sum[i] *= rescale;
#pragma unroll
        for (int n = 0; n * SLICES < THREADS; n++)
            if (int at = n * SLICES + slice; at < count) {
                total += weights[at];
                for (int i = 0; i < PACK; i++) sum[i] += weights[at] * fetched[n][i];
            }
    }
    if (slice < SLICES) {
        for (int i = 0; i < PACK; i++) sums[slice][column + i] = sum[i];
        if (column == 0) totals[slice] = total;
    }
    __syncthreads();
    if (thread < HEAD) {
        float numerator = 0, denominator = 0;
        for (int i = 0; i < SLICES; i++) numerator += sums[i][thread], denominator += totals[i];
        mixed[blockIdx.x * QUERIES + own + thread] = bf16(numerator / denominator);
    }
}

// A token's row of `both` has the gate's results, and then those that it scales.
extern "C" __global__ void swiglu(const bf16* both, bf16* hidden) {
    const int i = blockIdx.y * THREADS + threadIdx.x;
    take_turn();
    if (i >= HIDDEN) return;
    const bf16* row = both + size_t(blockIdx.x) * 2 * HIDDEN;
    const float gate = float(row[i]);
    hidden[size_t(blockIdx.x) * HIDDEN + i] = bf16(gate / (1 + expf(-gate)) * float(row[HIDDEN + i]));
}

// ---- For one token ----

// Appends the likeliest token to `tokens`, copies it to `picked`, and moves on by one position.
// If a logit is NaN or infinitely high, `picked` is `count` instead, which is no token.
// One block does it. Floats hold the ids exactly, since there are at most 2^24.
extern "C" __global__ void pick(const float* logits, unsigned count, unsigned* tokens, unsigned* position,
                                unsigned* picked) {
    float best = -INFINITY, id = 0;
    take_turn();
#pragma unroll 32
    for (unsigned i = threadIdx.x; i < count; i += THREADS) {
        float logit = fminf(logits[i], INFINITY);  // NaN becomes infinity
        if (logit > best) best = logit, id = i;
    }
    float highest = across_block(best, [](float a, float b) { return fmaxf(a, b); });
    id = across_block(best == highest ? id : count - 1, [](float a, float b) { return fminf(a, b); });
    if (threadIdx.x == 0) {
        tokens[++*position] = id;
        *picked = isfinite(highest) ? unsigned(id) : count;
    }
}

// ---- Loading ----

// Takes `columns` of each stored row from `first` on, as bf16. A block does a row.
extern "C" __global__ void convert(const void* stored, unsigned type, unsigned pitch, unsigned first,
                                   unsigned columns, bf16* out) {
    for (unsigned i = threadIdx.x; i < columns; i += THREADS) {
        size_t at = size_t(blockIdx.x) * pitch + first + i;
        out[size_t(blockIdx.x) * columns + i] = type == 0   ? ((const bf16*)stored)[at]
                                                : type == 1 ? bf16(float(((const __half*)stored)[at]))
                                                            : bf16(((const float*)stored)[at]);
    }
}
