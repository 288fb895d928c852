//! From cuBLAS's description of a product to polygpu's.

use polygpu::{Error, Result, View};
use polygpu_blas::{Element, Gemm, Output};

use super::sys::{cublasContext, cublasOperation_t::CUBLAS_OP_N};
use super::{GemmConfig, StridedBatchedConfig};

#[inline]
pub(super) fn describe<T: Into<f64>>(config: StridedBatchedConfig<T>) -> Result<Gemm> {
    let StridedBatchedConfig { gemm, batch_size, stride_a, stride_b, stride_c } = config;
    let GemmConfig { transa, transb, m, n, k, alpha, lda, ldb, beta, ldc } = gemm;
    let size = |number: i64| {
        usize::try_from(number)
            .map_err(|_| Error::invalid(format!("a product has a size or a stride of {number}")))
    };
    Ok(Gemm::column_major(size(m.into())?, size(n.into())?, size(k.into())?)
        .transpose_a(transa != CUBLAS_OP_N)
        .transpose_b(transb != CUBLAS_OP_N)
        .alpha(alpha.into())
        .beta(beta.into())
        .leading_dimensions(size(lda.into())?, size(ldb.into())?, size(ldc.into())?)
        .batch(size(batch_size.into())?)
        .strides(size(stride_a)?, size(stride_b)?, size(stride_c)?))
}

/// The whole elements that `bytes` holds.
#[inline]
fn elements<T: Element>(bytes: View<'_, u8>) -> Result<View<'_, T>> {
    bytes.slice(..bytes.len() - bytes.len() % size_of::<T>())?.cast()
}

impl cublasContext {
    /// # Safety
    /// The caller may write C, which is the last of `matrices`.
    pub(super) unsafe fn multiply<T: Element, C: Output<T>>(
        &self,
        gemm: &Gemm,
        matrices: [View<'_, u8>; 3],
    ) -> Result<()> {
        let [a, b, c] = matrices;
        // SAFETY: as the caller promises.
        let mut c = unsafe { elements::<C>(c)?.assume_mut() };
        self.blas.gemm(&self.stream.queue(), gemm, &elements::<T>(a)?, &elements::<T>(b)?, &mut c)
    }
}
