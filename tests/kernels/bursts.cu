// Each kernel folds its arguments and its shape into one word, so that order shows in the result.

typedef unsigned long long Word;

__device__ void fold(Word* hash, Word value) {
    if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1)
        *hash = *hash * 6364136223846793005ull + value + gridDim.x * 7 + blockDim.x;
}

extern "C" __global__ void plain(Word* hash, Word value) { fold(hash, value); }

struct Wide { unsigned words[1000]; };

extern "C" __global__ void wide(Word* hash, Wide value) {
    fold(hash, (Word)value.words[0] + value.words[999]);
}

extern "C" __global__ void tiled(Word* hash, Word value, unsigned last) {
    extern __shared__ Word tile[];
    if (threadIdx.x == blockDim.x - 1) tile[last] = value;
    __syncthreads();
    fold(hash, tile[last]);
}

// The host sees the count while the stream goes on.
extern "C" __global__ void count(volatile unsigned* launches) {
    *launches = *launches + 1;
    __threadfence_system();
}
