// <cublas_v2.h> and its like. Only host code can call those libraries, so this has just the headers
// that they bring with them, which device code may count on.
#pragma once
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>
