//! The error, and products of plain addresses.

use std::ffi::{c_int, c_longlong, c_void};

use half::{bf16, f16};
use polygpu::{AsView, Error};

use super::sys::cublasComputeType_t::*;
use super::sys::cudaDataType_t::*;
use super::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t, cudaDataType,
};
use super::{GemmConfig, StridedBatchedConfig, product};
use crate::driver::safe::buffer_at;

crate::errors::error_type!(CublasError(super::sys::cublasStatus_t) {
    NoDevice | Unavailable => CUBLAS_STATUS_NOT_INITIALIZED,
    OutOfMemory => CUBLAS_STATUS_ALLOC_FAILED,
    InvalidArgument | WrongContext => CUBLAS_STATUS_INVALID_VALUE,
    Unsupported => CUBLAS_STATUS_NOT_SUPPORTED,
    _ => CUBLAS_STATUS_EXECUTION_FAILED,
});

/// Queues `c = alpha × a × b + beta × c` for a batch of matrices, which are within `CudaSlice`s.
///
/// # Safety
/// The handle's `CudaBlas` is alive. `alpha` and `beta` point to values of the compute type, on the host.
/// The caller may write `c`.
#[allow(clippy::too_many_arguments, reason = "they are cuBLAS's")]
pub unsafe fn gemm_strided_batched_ex(
    handle: cublasHandle_t,
    transa: cublasOperation_t,
    transb: cublasOperation_t,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const c_void,
    a: *const c_void,
    a_type: cudaDataType,
    lda: c_int,
    stride_a: c_longlong,
    b: *const c_void,
    b_type: cudaDataType,
    ldb: c_int,
    stride_b: c_longlong,
    beta: *const c_void,
    c: *mut c_void,
    c_type: cudaDataType,
    ldc: c_int,
    stride_c: c_longlong,
    batch_size: c_int,
    compute_type: cublasComputeType_t,
    _algorithm: cublasGemmAlgo_t,
) -> Result<(), CublasError> {
    // SAFETY: as the caller promises.
    let [alpha, beta] = [alpha, beta].map(|factor| unsafe {
        match compute_type {
            CUBLAS_COMPUTE_16F => f64::from(*factor.cast::<f16>()),
            CUBLAS_COMPUTE_64F => *factor.cast(),
            _ => f64::from(*factor.cast::<f32>()),
        }
    });
    let gemm = GemmConfig { transa, transb, m, n, k, alpha, lda, ldb, beta, ldc };
    let gemm =
        product::describe(StridedBatchedConfig { gemm, batch_size, stride_a, stride_b, stride_c })?;
    let is_rough = matches!(
        compute_type,
        CUBLAS_COMPUTE_32F_FAST_16F | CUBLAS_COMPUTE_32F_FAST_16BF | CUBLAS_COMPUTE_32F_FAST_TF32
    );
    // A matrix without elements is at no slice's address.
    if [m, n, batch_size].contains(&0) {
        return Ok(());
    }
    let input =
        |start: *const c_void| buffer_at(if k == 0 { c.addr() } else { start.addr() } as u64);
    let tails = [input(a)?, input(b)?, buffer_at(c.addr() as u64)?];
    let (gemm, matrices) = (&gemm.allow_tf32(is_rough), tails.each_ref().map(AsView::as_view));
    // SAFETY: as the caller promises.
    Ok(unsafe {
        match (a_type, b_type, c_type) {
            (CUDA_R_16F, CUDA_R_16F, CUDA_R_16F) => (*handle).multiply::<f16, f16>(gemm, matrices),
            (CUDA_R_16F, CUDA_R_16F, CUDA_R_32F) => (*handle).multiply::<f16, f32>(gemm, matrices),
            (CUDA_R_16BF, CUDA_R_16BF, CUDA_R_16BF) => {
                (*handle).multiply::<bf16, bf16>(gemm, matrices)
            }
            (CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F) => {
                (*handle).multiply::<bf16, f32>(gemm, matrices)
            }
            (CUDA_R_32F, CUDA_R_32F, CUDA_R_32F) => (*handle).multiply::<f32, f32>(gemm, matrices),
            (CUDA_R_64F, CUDA_R_64F, CUDA_R_64F) => (*handle).multiply::<f64, f64>(gemm, matrices),
            types => Err(Error::unsupported(format!("there is no product of the types {types:?}"))),
        }
    }?)
}

/// The same for one product.
///
/// # Safety
/// As for [`gemm_strided_batched_ex`].
#[allow(clippy::too_many_arguments, reason = "they are cuBLAS's")]
pub unsafe fn gemm_ex(
    handle: cublasHandle_t,
    transa: cublasOperation_t,
    transb: cublasOperation_t,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const c_void,
    a: *const c_void,
    a_type: cudaDataType,
    lda: c_int,
    b: *const c_void,
    b_type: cudaDataType,
    ldb: c_int,
    beta: *const c_void,
    c: *mut c_void,
    c_type: cudaDataType,
    ldc: c_int,
    compute_type: cublasComputeType_t,
    algorithm: cublasGemmAlgo_t,
) -> Result<(), CublasError> {
    // SAFETY: as the caller promises.
    unsafe {
        gemm_strided_batched_ex(
            handle,
            transa,
            transb,
            m,
            n,
            k,
            alpha,
            a,
            a_type,
            lda,
            0,
            b,
            b_type,
            ldb,
            0,
            beta,
            c,
            c_type,
            ldc,
            0,
            1,
            compute_type,
            algorithm,
        )
    }
}
