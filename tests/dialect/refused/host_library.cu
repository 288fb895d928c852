#include <cuda_runtime.h>
#include <iostream>  // error: host code
extern "C" __global__ void k(int* out) { *out = 1; }
void report() { std::cout << "done"; }
