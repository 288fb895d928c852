#include <cublas_v2.h>
extern "C" __global__ void k(int* out) {
    *out = cublasSaxpy(0, 1, 0, 0, 1, 0, 1);  // error: NVIDIA's libraries
}
