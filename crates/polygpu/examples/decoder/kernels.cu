// The decoder's kernels, for every backend. `state` holds the position, so that a graph needs
// only its first launch changed for each token.
// These defaults let the file compile by itself; the program defines its own.
#ifndef DIM
#define DIM 256
#define HEAD 64
#define MAX_TOKENS 2048
#endif
#define THREADS 256

// Combines a value of every thread of the block.
template <class Combine> __device__ float reduce(float value, Combine combine) {
    __shared__ float parts[THREADS / POLYGPU_WARP_SIZE];
    for (int step = POLYGPU_WARP_SIZE / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(POLYGPU_FULL_MASK, value, step));
    __syncthreads();
    if (polygpu_lane_id() == 0) parts[threadIdx.x / POLYGPU_WARP_SIZE] = value;
    __syncthreads();
    value = parts[0];
    for (int warp = 1; warp < THREADS / POLYGPU_WARP_SIZE; warp++) value = combine(value, parts[warp]);
    return value;
}
struct Sum { __device__ float operator()(float a, float b) const { return a + b; } };
struct Max { __device__ float operator()(float a, float b) const { return fmaxf(a, b); } };

extern "C" __global__ void embed(const float* table, unsigned token, unsigned position, unsigned* state, float* x) {
    if (threadIdx.x == 0) *state = position;
    for (int i = threadIdx.x; i < DIM; i += THREADS)
        x[i] = table[token * DIM + i] + sinf(position / (1.0f + i));
}

extern "C" __global__ void normalize(const float* x, float* out) {
    float squares = 0;
    for (int i = threadIdx.x; i < DIM; i += THREADS) squares += x[i] * x[i];
    float scale = rsqrtf(reduce(squares, Sum()) / DIM + 1e-5f);
    for (int i = threadIdx.x; i < DIM; i += THREADS) out[i] = x[i] * scale;
}

enum { STORE, ADD, RELU };

// A block of one warp for each row.
extern "C" __global__ void multiply(const float* matrix, const float* x, unsigned columns, unsigned finish, float* out) {
    float sum = 0;
    for (unsigned i = threadIdx.x; i < columns; i += POLYGPU_WARP_SIZE) sum += matrix[blockIdx.x * columns + i] * x[i];
    for (int step = POLYGPU_WARP_SIZE / 2; step > 0; step /= 2) sum += __shfl_down_sync(POLYGPU_FULL_MASK, sum, step);
    if (threadIdx.x == 0)
        out[blockIdx.x] = finish == ADD ? out[blockIdx.x] + sum : finish == RELU ? fmaxf(sum, 0.0f) : sum;
}

// A block for each head. The cache has `stride` floats for each position, of which this layer's
// key and value start at `offset`.
extern "C" __global__ void attend(const float* qkv, const unsigned* state, float* cache, unsigned offset, unsigned stride, float* out) {
    __shared__ float scores[MAX_TOKENS], parts[THREADS];
    unsigned position = *state, head = blockIdx.x * HEAD, i = threadIdx.x % HEAD;
    float *keys = cache + offset + head, *values = keys + DIM;
    if (threadIdx.x < HEAD) {
        keys[position * stride + i] = qkv[DIM + head + i];
        values[position * stride + i] = qkv[2 * DIM + head + i];
    }
    __syncthreads();

    float most = -1e30f, total = 0, sum = 0;
    for (unsigned t = threadIdx.x; t <= position; t += THREADS) {
        float dot = 0;
        for (int j = 0; j < HEAD; j++) dot += qkv[head + j] * keys[t * stride + j];
        most = fmaxf(most, scores[t] = dot * rsqrtf((float)HEAD));
    }
    most = reduce(most, Max());
    for (unsigned t = threadIdx.x; t <= position; t += THREADS) total += scores[t] = expf(scores[t] - most);
    total = reduce(total, Sum());

    for (unsigned t = threadIdx.x / HEAD; t <= position; t += THREADS / HEAD) sum += scores[t] * values[t * stride + i];
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < HEAD) {
        for (int part = HEAD; part < THREADS; part += HEAD) sum += parts[part + i];
        out[head + i] = sum / total;
    }
}
