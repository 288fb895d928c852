//! Matrix products on [polygpu]'s buffers and streams, on NVIDIA, AMD and the CPU.
//!
//! ```
//! use polygpu::Context;
//! use polygpu_blas::{Blas, Gemm};
//!
//! let context = Context::gpu_or_host()?;
//! let (stream, blas) = (context.stream()?, Blas::new(&context)?);
//! let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?; // 2 × 3
//! let b = stream.upload(&[1.0f32, 0.0, 1.0])?; // 3 × 1
//! let mut c = stream.alloc::<f32>(2)?;
//! blas.gemm(&stream, &Gemm::row_major(2, 1, 3), &a, &b, &mut c)?;
//! assert_eq!(stream.download(&c)?, [4.0, 10.0]);
//! # Ok::<(), polygpu::Error>(())
//! ```
//!
//! - **It is safe.** A product's shape is checked against its buffers, and it is ordered like a launch.
//! - **It needs no SDK.** It loads cuBLAS or rocBLAS at run time, and has [kernels](Kernels) of its own
//!   for products of a few rows, and for a machine without those libraries.
//! - **Sums are kept in `f32`**, or in `f64` for that type. TF32 is used only [on request](Gemm::allow_tf32).
//! - **It works in captures**, and from any number of threads.
//!
//! The crate uses polygpu's public API alone, so it also shows how to bind another library.

mod built_in;
mod element;
mod gemm;
#[cfg(feature = "host")]
mod host;
mod kernels;
mod pieces;
mod problem;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod vendor;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use element::{Element, Output};
pub use gemm::Gemm;
pub use kernels::Kernels;
use kernels::Router;
use polygpu::{Argument, AsView, AsViewMut, Context, Error, ErrorKind, Result, Stream};
use problem::{Operand, Problem};

/// Matrix products in one context, on any of its streams. Clones share it.
///
/// Make one at the start and keep it: that loads a large library, and may wait for the device.
/// It may be dropped while its products are queued or in graphs.
///
/// A call of a library has a workspace of 1 to 32 MiB, by the size of its result. It comes from
/// polygpu's allocator, and in a capture it is a temporary of the graph.
///
/// rocBLAS ends the process if it is started during a capture or without free memory, so making a `Blas`
/// is an error then. A rocBLAS handle can deadlock with work on two streams at once, and making one
/// waits for the whole device. So a `Blas` makes five at the start. When all are busy, a product waits
/// for an earlier one on another stream.
///
/// | Backend | Library | Variable that names its file | It is refused if |
/// |---|---|---|---|
/// | CUDA | `libcublas.so.13` or `.12` | `POLYGPU_CUBLAS_LIB` | It is of a later major version than the driver, or is 13 and all cards are older than Turing. |
/// | ROCm | `librocblas.so.5` or `.4` | `POLYGPU_ROCBLAS_LIB` | It is linked to another HIP runtime than polygpu's, or has no kernels for the card. |
///
/// rocBLAS aborts the process in both of those cases, so polygpu checks before it makes any call. It
/// looks for the kernels where rocBLAS does, which includes `ROCBLAS_TENSILE_LIBPATH`.
#[derive(Clone)]
pub struct Blas {
    router: Arc<Router>,
    context: Context,
}

impl Blas {
    /// One that gives each product to the [faster](Kernels::Fastest) of the vendor's library and the
    /// built-in kernels. If only one of them can work, it uses that, and has a
    /// [reason](Self::fallback_reason). If neither can, the error is
    /// [`Unavailable`](ErrorKind::Unavailable) and says what to install.
    pub fn new(context: &Context) -> Result<Self> {
        Self::with_kernels(context, Kernels::Fastest)
    }

    /// One that insists on the vendor's kernels or on the built-in ones, and fails if they cannot work.
    pub fn with_kernels(context: &Context, kernels: Kernels) -> Result<Self> {
        Ok(Self { router: Arc::new(Router::new(context, kernels)?), context: context.clone() })
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The kernels that it uses. That is [`Fastest`](Kernels::Fastest) only where it has a choice.
    pub fn kernels(&self) -> Kernels {
        self.router.kernels
    }

    /// Why it does without the vendor's library or without the built-in kernels, where it would have
    /// used both. The error says what to install.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.router.fallback_reason.as_ref()
    }

    /// The file of the vendor's library, if it uses one. The host backend has none.
    pub fn library(&self) -> Option<&Path> {
        self.router.library()
    }

    /// Queues `c = alpha × a × b + beta × c`, after the work that the three buffers depend on.
    ///
    /// Each matrix starts at the first element of its buffer or view, which may be longer than the
    /// matrix. If one is too short, the error is [`InvalidArgument`](ErrorKind::InvalidArgument) and
    /// nothing is queued. The result has the type of the inputs, or is `f32` for the 16-bit types.
    ///
    /// The first product of each kind compiles or loads its kernel, which on a GPU may wait for the device.
    ///
    /// `c` must share no memory with `a` or `b`, which is checked too. With a `k` of zero, `c` is only
    /// scaled by `beta`. A product that is too large for one call of a library is made in pieces.
    #[inline]
    pub fn gemm<T: Element, C: Output<T>>(
        &self,
        stream: &Stream,
        gemm: &Gemm,
        a: &impl AsView<Element = T>,
        b: &impl AsView<Element = T>,
        c: &mut impl AsViewMut<Element = C>,
    ) -> Result<()> {
        let (a, b, c) = (a.as_view(), b.as_view(), c.as_view_mut());
        let c = c.as_view();
        let contexts = [stream.context(), a.context(), b.context(), c.context()];
        if let Some(index) = contexts.iter().position(|&context| *context != self.context) {
            return Err(self.foreign(["the stream", "A", "B", "C"][index], contexts[index]));
        }
        let operands = [Operand::of(a), Operand::of(b), Operand::of(c)];
        let Some(problem) = Problem::new(gemm, operands)? else { return Ok(()) };
        let result =
            if problem.beta == 0.0 { Argument::overwrites(c) } else { Argument::writes(c) };
        let uses = [Argument::reads(a), Argument::reads(b), result];
        // SAFETY: the problem has been checked against these three views.
        unsafe { self.router.gemm(stream, &problem, uses) }
    }

    #[cold]
    fn foreign(&self, what: &str, owner: &Context) -> Error {
        let (theirs, ours) = (owner.device(), self.context.device());
        Error::new(
            ErrorKind::WrongContext,
            format!("{what} belongs to a context on {theirs}, not to this `Blas`'s on {ours}"),
        )
    }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blas({}, {:?})", self.context.device(), self.kernels())
    }
}
