//! NVIDIA's BLAS, from 12.0 on.

use std::ffi::{c_int, c_longlong, c_void};

pub use types::*;

use crate::search::Wanted;

/// Where it is to be found.
pub const LIBRARY: Wanted = Wanted {
    variable: Some("POLYGPU_CUBLAS_LIB"),
    stem: "libcublas",
    witness: "cublasCreate_v2",
    names: if cfg!(windows) {
        &["cublas64_13.dll", "cublas64_12.dll"]
    } else {
        &["libcublas.so.13", "libcublas.so.12"]
    },
    obsolete: None,
    folders: crate::cuda::toolkit_folders!("cublas"),
};

mod types {
    types! {
        aliases {}
        handles {
            cublasHandle_t;
            cudaStream_t;
        }
        enums {
            cublasStatus_t {
                CUBLAS_STATUS_SUCCESS = 0,
                CUBLAS_STATUS_NOT_INITIALIZED = 1,
                CUBLAS_STATUS_ALLOC_FAILED = 3,
                CUBLAS_STATUS_INVALID_VALUE = 7,
                CUBLAS_STATUS_ARCH_MISMATCH = 8,
                CUBLAS_STATUS_MAPPING_ERROR = 11,
                CUBLAS_STATUS_EXECUTION_FAILED = 13,
                CUBLAS_STATUS_INTERNAL_ERROR = 14,
                CUBLAS_STATUS_NOT_SUPPORTED = 15,
                CUBLAS_STATUS_LICENSE_ERROR = 16,
            }
            cublasOperation_t {
                CUBLAS_OP_N = 0,
                CUBLAS_OP_T = 1,
            }
            cublasMath_t {
                CUBLAS_DEFAULT_MATH = 0,
                CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
            }
            cublasComputeType_t {
                CUBLAS_COMPUTE_32F = 68,
                CUBLAS_COMPUTE_64F = 70,
                CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
            }
            cublasGemmAlgo_t {
                CUBLAS_GEMM_DEFAULT = -1,
            }
            cudaDataType {
                CUDA_R_32F = 0,
                CUDA_R_64F = 1,
                CUDA_R_16F = 2,
                CUDA_R_16BF = 14,
            }
            libraryPropertyType {
                MAJOR_VERSION = 0,
                MINOR_VERSION = 1,
            }
        }
        constants {}
        structs {}
    }
}

functions! {
    status cublasStatus_t;

    required [12, 0] cublasGetProperty(property: libraryPropertyType, value: *mut c_int);
    required [12, 0] cublasCreate = cublasCreate_v2(handle: *mut cublasHandle_t);
    required [12, 0] cublasDestroy = cublasDestroy_v2(handle: cublasHandle_t);
    required [12, 0] cublasSetMathMode(handle: cublasHandle_t, mode: cublasMath_t);
    required [12, 0] cublasSetStream = cublasSetStream_v2(handle: cublasHandle_t, stream: cudaStream_t);
    required [12, 0] cublasSetWorkspace = cublasSetWorkspace_v2(handle: cublasHandle_t, workspace: *mut c_void, bytes: usize);
    required [12, 0] cublasGemmEx(
        handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, a_type: cudaDataType, lda: c_int,
        b: *const c_void, b_type: cudaDataType, ldb: c_int,
        beta: *const c_void, c: *mut c_void, c_type: cudaDataType, ldc: c_int,
        compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t);
    required [12, 0] cublasGemmStridedBatchedEx(
        handle: cublasHandle_t, op_a: cublasOperation_t, op_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, a_type: cudaDataType, lda: c_int, stride_a: c_longlong,
        b: *const c_void, b_type: cudaDataType, ldb: c_int, stride_b: c_longlong,
        beta: *const c_void, c: *mut c_void, c_type: cudaDataType, ldc: c_int, stride_c: c_longlong,
        batch: c_int, compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t);
}
