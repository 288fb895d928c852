#include <cublas_v2.h>
extern "C" __global__ void k(int* out) { *out = 1; }
void start(cublasHandle_t* handle) { k<<<1, 1>>>(nullptr); cublasCreate(handle); }  // error: cuBLAS
