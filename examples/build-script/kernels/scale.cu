#include "common.h"

template <class T> __global__ void scale(T* x, unsigned n) {
    if (thread_index() < n) x[thread_index()] *= FACTOR;
}
