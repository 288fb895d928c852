//! Whose kernels compute a product.

use std::path::Path;
use std::sync::Arc;

use polygpu::{Argument, Backend, Context, Error, ErrorKind, Result, Stream};

use crate::built_in::BuiltIn;
use crate::problem::Problem;

/// Whose kernels a [`Blas`](crate::Blas) uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernels {
    /// The built-in kernels for those products of up to 8 rows or columns at which they are faster, and
    /// for types that the vendor's library refuses on this card. The vendor's for the rest. The choice
    /// depends on the card and on the product's shape and types alone.
    /// It comes from measurements on NVIDIA, and AMD gets the same choice.
    #[default]
    Fastest,
    /// Those of cuBLAS or rocBLAS. On the host backend they are the `matrixmultiply` crate's, which
    /// are the fastest there.
    /// A large product uses all cores there, unless `RAYON_NUM_THREADS` limits them.
    Vendor,
    /// polygpu's own, which need only the device's run-time compiler. Past 8 rows and columns they
    /// are far slower than the vendor's. The same inputs always give the same bits.
    BuiltIn,
}

/// The library that computes the products of one context.
pub(crate) trait Vendor: Send + Sync {
    fn library(&self) -> Option<&Path>;

    /// Queues a product that has a result. Unless `kernels` insists on the vendor's, the built-in ones
    /// take what the library refuses.
    ///
    /// # Safety
    /// The problem's matrices lie within the memory that `uses` declares: A and B to read, and C to write.
    unsafe fn gemm(
        &self,
        stream: &Stream,
        problem: &Problem,
        uses: [Argument<'_>; 3],
        kernels: Kernels,
    ) -> Result<()>;
}

/// Hands each product to the vendor's library or to the built-in kernels.
pub(crate) struct Router {
    pub kernels: Kernels,
    pub fallback_reason: Option<Error>,
    /// `None` with [`Kernels::BuiltIn`].
    vendor: Option<Box<dyn Vendor>>,
    built_in: Arc<BuiltIn>,
}

impl Router {
    pub fn new(context: &Context, wanted: Kernels) -> Result<Self> {
        let built_in = Arc::new(BuiltIn::new(context));
        let is_host = context.device().backend() == Backend::Host;
        let (kernels, vendor, fallback_reason) = match wanted {
            Kernels::BuiltIn => built_in.check_compiler().map(|()| (wanted, None, None))?,
            Kernels::Fastest if !is_host => {
                match (open(context, &built_in), built_in.check_compiler()) {
                    (Ok(vendor), Ok(())) => (wanted, Some(vendor), None),
                    (Ok(vendor), Err(reason)) => (Kernels::Vendor, Some(vendor), Some(reason)),
                    (Err(error), _) if error.kind() != ErrorKind::Unavailable => return Err(error),
                    (Err(reason), Ok(())) => (Kernels::BuiltIn, None, Some(reason)),
                    (Err(error), Err(compiler)) => return Err(neither(&error, &compiler)),
                }
            }
            _ => (Kernels::Vendor, Some(open(context, &built_in)?), None),
        };
        if let Some(reason) = &fallback_reason {
            log::warn!("some products will be slow, with `Kernels::{kernels:?}` alone: {reason}");
        }
        Ok(Self { kernels, fallback_reason, vendor, built_in })
    }

    pub fn library(&self) -> Option<&Path> {
        self.vendor.as_ref()?.library()
    }

    /// # Safety
    /// As for [`Vendor::gemm`].
    pub unsafe fn gemm(
        &self,
        stream: &Stream,
        problem: &Problem,
        uses: [Argument<'_>; 3],
    ) -> Result<()> {
        let is_built_in = self.kernels == Kernels::Fastest && self.built_in.is_faster(problem);
        // SAFETY: as the caller promises.
        unsafe {
            match &self.vendor {
                Some(vendor) if !is_built_in => vendor.gemm(stream, problem, uses, self.kernels),
                _ => self.built_in.gemm(stream, problem, uses),
            }
        }
    }
}

#[cfg_attr(not(any(feature = "cuda", feature = "rocm")), allow(unused_variables))]
fn open(context: &Context, built_in: &Arc<BuiltIn>) -> Result<Box<dyn Vendor>> {
    match context.device().backend() {
        #[cfg(feature = "cuda")]
        Backend::Cuda => Ok(Box::new(crate::vendor::cublas(context, built_in.clone())?)),
        #[cfg(feature = "rocm")]
        Backend::Rocm => Ok(Box::new(crate::vendor::rocblas(context, built_in.clone())?)),
        #[cfg(feature = "host")]
        Backend::Host => Ok(Box::new(crate::host::Host::new()?)),
        other => {
            let message = format!("polygpu-blas was built without the {other} backend");
            Err(Error::new(ErrorKind::Unsupported, message)
                .with_advice(format!("enable its `{other}` feature")))
        }
    }
}

fn neither(library: &Error, compiler: &Error) -> Error {
    let message = "there is neither a library of products nor a compiler for the built-in ones";
    Error::new(ErrorKind::Unavailable, message).with_log(format!("{library}\n{compiler}"))
}
