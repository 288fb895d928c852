#include <thrust/sort.h>
extern "C" __global__ void k(int* out) { *out = 1; }
void sort(int* x) { k<<<1, 1>>>(x); thrust::sort(thrust::device, x, x + 1); }  // error: thrust
