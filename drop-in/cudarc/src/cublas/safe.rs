//! Products of slices. [`cublas`](super) has the same names.

use std::ffi::{c_int, c_longlong};
use std::sync::Arc;

use polygpu_blas::{Blas, Element, Output};

use super::product;
use super::result::CublasError;
use super::sys::{cublasContext, cublasHandle_t, cublasOperation_t};
use crate::driver::safe::Reached;
use crate::driver::{CudaStream, DevicePtr, DevicePtrMut};
use crate::once;

/// Queues products on one stream.
#[derive(Debug)]
pub struct CudaBlas {
    /// It comes from a `Box`.
    handle: cublasHandle_t,
}

// SAFETY: it owns what the handle points to, which is `Send` and `Sync`.
unsafe impl Send for CudaBlas {}
// SAFETY: as above.
unsafe impl Sync for CudaBlas {}

fn state_for(stream: Arc<CudaStream>) -> polygpu::Result<cublasContext> {
    let context = stream.context();
    let blas = once(&context.blas, || Blas::new(&context.inner))?.clone();
    Ok(cublasContext { blas, stream })
}

impl CudaBlas {
    /// The first one of a context loads the vendor's library, if the machine has it.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self, CublasError> {
        Ok(Self { handle: Box::into_raw(Box::new(state_for(stream)?)) })
    }

    /// What the calls of [`result`](super::result) take. NVIDIA's own library does not.
    pub fn handle(&self) -> &cublasHandle_t {
        &self.handle
    }

    /// Has later products go to `stream`.
    ///
    /// # Safety
    /// No other thread is using the [handle](Self::handle).
    pub unsafe fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result<(), CublasError> {
        // SAFETY: it is alive, and nobody else has it.
        unsafe { *self.handle = state_for(stream)? };
        Ok(())
    }
}

impl Drop for CudaBlas {
    fn drop(&mut self) {
        // SAFETY: it came from a `Box`.
        drop(unsafe { Box::from_raw(self.handle) });
    }
}

/// `C = alpha × A × B + beta × C`, where A is `m × k` and B is `k × n` after any transposing. `lda`, `ldb`
/// and `ldc` are the distances from one stored column to the next.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GemmConfig<T> {
    pub transa: cublasOperation_t,
    pub transb: cublasOperation_t,
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    pub alpha: T,
    pub lda: c_int,
    pub ldb: c_int,
    pub beta: T,
    pub ldc: c_int,
}

/// Several products of one shape, with the distances from each matrix to the next.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct StridedBatchedConfig<T> {
    pub gemm: GemmConfig<T>,
    pub batch_size: c_int,
    pub stride_a: c_longlong,
    pub stride_b: c_longlong,
    pub stride_c: c_longlong,
}

/// `y = alpha × A × x + beta × y`, where A is stored as `m × n`. `incx` and `incy` are the distances between
/// the vectors' elements, and are positive.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GemvConfig<T> {
    pub trans: cublasOperation_t,
    pub m: c_int,
    pub n: c_int,
    pub alpha: T,
    pub lda: c_int,
    pub incx: c_int,
    pub beta: T,
    pub incy: c_int,
}

/// Products of matrices of `f16`, `bf16`, `f32` or `f64`.
pub trait Gemm<T> {
    /// Queues one.
    ///
    /// # Safety
    /// C lies within `c`. A matrix that passes the end of its whole slice is an error.
    unsafe fn gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        gemm: GemmConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError> {
        let config =
            StridedBatchedConfig { gemm, batch_size: 1, stride_a: 0, stride_b: 0, stride_c: 0 };
        // SAFETY: as the caller promises.
        unsafe { self.gemm_strided_batched(config, a, b, c) }
    }

    /// Queues a batch.
    ///
    /// # Safety
    /// Likewise.
    unsafe fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        config: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError>;
}

impl<T: Element + Output<T> + Into<f64>> Gemm<T> for CudaBlas {
    unsafe fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        config: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError> {
        // SAFETY: it is alive.
        let (state, gemm) = (unsafe { &*self.handle }, product::describe(config)?);
        let matrices = [
            Reached::of(a, &state.stream)?,
            Reached::of(b, &state.stream)?,
            Reached::of_mut(c, &state.stream)?,
        ];
        // SAFETY: C is borrowed exclusively.
        Ok(unsafe { state.multiply::<T, T>(&gemm, matrices.each_ref().map(Reached::tail)) }?)
    }
}

/// Products of a matrix and a vector.
pub trait Gemv<T> {
    /// Queues one.
    ///
    /// # Safety
    /// As for [`Gemm::gemm`].
    unsafe fn gemv<A: DevicePtr<T>, X: DevicePtr<T>, Y: DevicePtrMut<T>>(
        &self,
        config: GemvConfig<T>,
        a: &A,
        x: &X,
        y: &mut Y,
    ) -> Result<(), CublasError>;
}

impl<T: Element + Output<T> + Into<f64>> Gemv<T> for CudaBlas {
    unsafe fn gemv<A: DevicePtr<T>, X: DevicePtr<T>, Y: DevicePtrMut<T>>(
        &self,
        config: GemvConfig<T>,
        a: &A,
        x: &X,
        y: &mut Y,
    ) -> Result<(), CublasError> {
        use cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let GemvConfig { trans, m, n, alpha, lda, incx, beta, incy } = config;
        // A vector with gaps is a matrix of one row, so this multiplies the transposes.
        let (transb, n, k) =
            if trans == CUBLAS_OP_N { (CUBLAS_OP_T, m, n) } else { (CUBLAS_OP_N, n, m) };
        let gemm = GemmConfig {
            transa: CUBLAS_OP_N,
            transb,
            m: 1,
            n,
            k,
            alpha,
            lda: incx,
            ldb: lda,
            beta,
            ldc: incy,
        };
        // SAFETY: as the caller promises.
        unsafe { self.gemm(gemm, x, a, y) }
    }
}
