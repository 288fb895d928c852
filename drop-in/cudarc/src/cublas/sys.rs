//! The names of cuBLAS that the rest takes and gives. Its functions are not here.

#![allow(missing_docs, non_camel_case_types)]

use crate::errors::c_enum;

/// Only this crate's own calls take it.
pub type cublasHandle_t = *mut cublasContext;

#[derive(Debug)]
pub struct cublasContext {
    pub(super) blas: polygpu_blas::Blas,
    pub(super) stream: std::sync::Arc<crate::driver::CudaStream>,
}

c_enum! {
    cublasStatus_t:
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
}

c_enum!(cublasOperation_t: CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, CUBLAS_OP_C = 2);
c_enum!(cudaDataType_t or cudaDataType: CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14);

c_enum! {
    cublasComputeType_t:
    CUBLAS_COMPUTE_16F = 64,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC = 69,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_32F_FAST_16F = 74,
    CUBLAS_COMPUTE_32F_FAST_16BF = 75,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
}

/// polygpu chooses the kernel itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
pub enum cublasGemmAlgo_t {
    CUBLAS_GEMM_DEFAULT = -1,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
}

impl cublasGemmAlgo_t {
    pub const CUBLAS_GEMM_DFALT: Self = Self::CUBLAS_GEMM_DEFAULT;
    pub const CUBLAS_GEMM_DFALT_TENSOR_OP: Self = Self::CUBLAS_GEMM_DEFAULT_TENSOR_OP;
}
