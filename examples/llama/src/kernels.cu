// Ordinary CUDA, which polygpu also builds for AMD and the CPU. The program defines:
//   DIM, HEAD, HEADS, KV_HEADS, HIDDEN   the model's sizes; the last three are this rank's share
//   PACK                                 how many values one load fetches; it divides those sizes
//   THREADS                              the size of every block
//   LANES, ROWS                          LANES threads share ROWS rows of a matrix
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

__device__ float silu(float x) { return x / (1 + expf(-x)); }

__device__ float sum_of_lanes(float value) {
    for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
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
    const bf16* row = table + size_t(tokens[*position + blockIdx.x]) * DIM;
    for (int i = threadIdx.x; i < DIM; i += THREADS) x[blockIdx.x * DIM + i] = float(row[i]);
}

// Rotary position embedding, in place. The cache has a row for every position, and not only these.
extern "C" __global__ void rotate(bf16* rows, unsigned heads, bool is_cache, const float* frequencies,
                                  const unsigned* position) {
    unsigned pair = blockIdx.y * THREADS + threadIdx.x, head = pair / (HEAD / 2), i = pair % (HEAD / 2);
    if (head >= heads) return;
    unsigned at = *position + blockIdx.x;
    bf16* values = rows + (size_t(is_cache ? at : blockIdx.x) * heads + head) * HEAD + i;
    float a = float(values[0]), b = float(values[HEAD / 2]), sine, cosine;
    sincosf(at * frequencies[i], &sine, &cosine);
    values[0] = bf16(a * cosine - b * sine);
    values[HEAD / 2] = bf16(b * cosine + a * sine);
}

// Causal attention for one token and head. It goes through the cache in tiles: each thread scores
// one position, and then each slice of the block adds up some of the tile's values.
extern "C" __global__ void attend(const bf16* queries, const bf16* keys, const bf16* values,
                                  const unsigned* position, bf16* mixed) {
    constexpr int SLICES = THREADS / (HEAD / PACK), STRIDE = KV_HEADS * HEAD;
    __shared__ float weights[THREADS], sums[SLICES][HEAD], totals[SLICES];
    const int thread = threadIdx.x, slice = thread / (HEAD / PACK), column = thread % (HEAD / PACK) * PACK;
    const int own = (blockIdx.x * HEADS + blockIdx.y) * HEAD, shared = blockIdx.y / (HEADS / KV_HEADS) * HEAD;
    const int length = *position + blockIdx.x + 1;

    float highest = -INFINITY, total = 0, sum[PACK] = {};
    for (int start = 0; start < length; start += THREADS) {
        // The values are asked for first, so that they arrive while the scores are computed.
        const int count = slice < SLICES ? min(THREADS, length - start) : 0;
        Pack<bf16> fetched[(THREADS + SLICES - 1) / SLICES];
#pragma unroll
        for (int n = 0; n * SLICES < THREADS; n++)
            if (int at = n * SLICES + slice; at < count)
                fetched[n] = load(values + size_t(start + at) * STRIDE + shared + column);

        float score = -INFINITY;
        if (start + thread < length) {
            score = 0;
#pragma unroll
            for (int at = 0; at < HEAD; at += PACK) {
                auto query = load(queries + own + at);
                auto key = load(keys + size_t(start + thread) * STRIDE + shared + at);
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
        mixed[own + thread] = bf16(numerator / denominator);
    }
}

// ---- Between the matrix products of the prompt ----

extern "C" __global__ void normalize(const float* x, const bf16* gains, float epsilon, bf16* out) {
    x += blockIdx.x * DIM, out += blockIdx.x * DIM;
    float squares = 0;
    for (int i = threadIdx.x; i < DIM; i += THREADS) squares += x[i] * x[i];
    float scale = rsqrtf(across_block(squares, [](float a, float b) { return a + b; }) / DIM + epsilon);
    for (int i = threadIdx.x; i < DIM; i += THREADS) out[i] = bf16(x[i] * scale * float(gains[i]));
}

extern "C" __global__ void swiglu(const bf16* gate, bf16* up) {
    for (int i = blockIdx.x * HIDDEN + threadIdx.x; i < (blockIdx.x + 1) * HIDDEN; i += THREADS)
        up[i] = bf16(silu(float(gate[i])) * float(up[i]));
}

// ---- For one token: products of a matrix and a vector, which read each weight once ----

// `input(column)` gives a pack of the vector, and `finish()` a factor once all have been asked for.
// One thread calls `store(row, product)` for each row.
template <int COLUMNS, class Input, class Finish, class Store>
__device__ void multiply(const bf16* matrix, unsigned rows, Input input, Finish finish, Store store) {
    const unsigned first = (blockIdx.x * THREADS + threadIdx.x) / LANES * ROWS, lane = threadIdx.x % LANES;
    float sums[ROWS] = {};
#pragma unroll 4
    for (int start = 0; start < COLUMNS; start += LANES * PACK) {
        const int column = start + lane * PACK;
        if (COLUMNS % (LANES * PACK) != 0 && column >= COLUMNS) continue;
        Pack<float> vector = input(column);
        for (int row = 0; row < ROWS; row++) {
            auto weights = load(matrix + size_t(min(first + row, rows - 1)) * COLUMNS + column);
            for (int i = 0; i < PACK; i++) sums[row] += weights[i] * vector[i];
        }
    }
    const float factor = finish();
    for (int row = 0; row < ROWS; row++) {
        float sum = sum_of_lanes(sums[row]);
        if (lane == 0 && first + row < rows) store(first + row, sum * factor);
    }
}

// The product with the RMS norm of `x`, whose scale is found on the way and applied at the end.
template <class Store>
__device__ void multiply_normed(const bf16* matrix, unsigned rows, const float* x, const bf16* gains,
                                float epsilon, Store store) {
    float squares = 0;
    auto input = [&](int column) {
        auto vector = load(x + column);
        auto gain = load(gains + column);
        for (int i = 0; i < PACK; i++) squares += vector[i] * vector[i], vector.at[i] *= gain[i];
        return vector;
    };
    multiply<DIM>(matrix, rows, input, [&] { return rsqrtf(sum_of_lanes(squares) / DIM + epsilon); }, store);
}

// With a `position`, the result is that row of `out`.
extern "C" __global__ void project(const bf16* matrix, unsigned rows, const float* x, const bf16* gains,
                                   float epsilon, bool is_gate, const unsigned* position, bf16* out) {
    if (position) out += size_t(*position) * rows;
    multiply_normed(matrix, rows, x, gains, epsilon,
                    [&](unsigned row, float sum) { out[row] = bf16(is_gate ? silu(sum) : sum); });
}

extern "C" __global__ void score(const bf16* matrix, unsigned rows, const float* x, const bf16* gains,
                                 float epsilon, float* logits) {
    multiply_normed(matrix, rows, x, gains, epsilon, [&](unsigned row, float sum) { logits[row] = sum; });
}

// x = keep * x + matrix * (a * b)
template <int COLUMNS, bool HAS_B>
__device__ void accumulate(const bf16* matrix, const bf16* a, const bf16* b, float keep, float* x) {
    auto input = [&](int column) {
        Pack<bf16> first = load(a + column), second = HAS_B ? load(b + column) : first;
        Pack<float> vector;
        for (int i = 0; i < PACK; i++) vector.at[i] = HAS_B ? first[i] * second[i] : first[i];
        return vector;
    };
    multiply<COLUMNS>(matrix, DIM, input, [] { return 1.0f; },
                      [&](unsigned row, float sum) { x[row] = keep * x[row] + sum; });
}

extern "C" __global__ void add_attention(const bf16* matrix, const bf16* mixed, float keep, float* x) {
    accumulate<HEADS * HEAD, false>(matrix, mixed, nullptr, keep, x);
}

extern "C" __global__ void add_hidden(const bf16* matrix, const bf16* gate, const bf16* up, float keep,
                                      float* x) {
    accumulate<HIDDEN, true>(matrix, gate, up, keep, x);
}

// Appends the likeliest token to `tokens`, copies it to `picked`, and moves on by one position.
// If a logit is NaN or infinitely high, `picked` is `count` instead, which is no token.
// One block does it. Floats hold the ids exactly, since there are at most 2^24.
extern "C" __global__ void pick(const float* logits, unsigned count, unsigned* tokens, unsigned* position,
                                unsigned* picked) {
    float best = -INFINITY, id = 0;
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
