#include "common.h"

extern "C" __global__ void sum(const float* x, float* total, unsigned n) {
    if (thread_index() < n) atomicAdd(total, x[thread_index()]);
}
