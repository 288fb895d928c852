//! polygpu's own kernels. Each is compiled for its types and settings when a product first needs it.

mod variant;

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use bytemuck::{Pod, Zeroable};
use polygpu::{Argument, Backend, Context, Dynamic, Kernel, Need, Result, Stream, interop};

use self::variant::{Hardware, Variant};
use crate::pieces::{MOST_IN_A_CALL, Pieces};
use crate::problem::{Matrix, Problem};

pub(crate) struct BuiltIn {
    context: Context,
    hardware: Hardware,
    kernels: RwLock<HashMap<Variant, Kernel<Dynamic>>>,
}

impl BuiltIn {
    pub fn new(context: &Context) -> Self {
        let device = context.device();
        let has_mma = device.backend() == Backend::Cuda && device.compute_capability() >= (8, 0);
        Self {
            context: context.clone(),
            hardware: Hardware { has_mma },
            kernels: RwLock::default(),
        }
    }

    /// Whether its kernel beats the vendor's library at this product.
    pub fn is_faster(&self, problem: &Problem) -> bool {
        self.hardware.favours_built_in(problem)
    }

    /// Fails unless kernels can be compiled for the device, and loaded.
    pub fn check_compiler(&self) -> Result<()> {
        self.context.compile(r#"extern "C" __global__ void nothing() {}"#).map(drop)
    }

    /// Queues a product that has a result.
    ///
    /// # Safety
    /// Each of the problem's matrices lies within its operand among `uses`, and C's is declared as written.
    pub unsafe fn gemm(
        &self,
        stream: &Stream,
        problem: &Problem,
        uses: [Argument<'_>; 3],
    ) -> Result<()> {
        Pieces::new(&problem.with_fewer_columns(), MOST_IN_A_CALL).all().try_for_each(|piece| {
            // SAFETY: as the caller promises, and a piece lies within the whole.
            unsafe { self.launch(stream, Variant::of_product(&piece, self.hardware), &piece, uses) }
        })
    }

    /// Queues `C = alpha × A + beta × C`, where A is `m × n` and has the type of the sums.
    ///
    /// # Safety
    /// As for [`gemm`](Self::gemm), but B is not read.
    #[cfg(any(feature = "cuda", feature = "rocm"))]
    pub unsafe fn scale(
        &self,
        stream: &Stream,
        problem: &Problem,
        uses: [Argument<'_>; 3],
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch(stream, Variant::of_scaling(problem), problem, uses) }
    }

    /// # Safety
    /// As for [`gemm`](Self::gemm), and the variant is the problem's.
    unsafe fn launch(
        &self,
        stream: &Stream,
        variant: Variant,
        problem: &Problem,
        uses: [Argument<'_>; 3],
    ) -> Result<()> {
        // This comes first: in a forked child it fails before any lock is taken.
        interop::stream_id(stream)?;
        let (kernel, mut launch) = (self.kernel(variant)?, variant.launch(problem));
        if problem.is_dependent {
            launch = launch.dependent(Need::Preferred);
        }
        let product = Product::of(problem);
        let [a, b, c] = [problem.a, problem.b, problem.c].map(|matrix| uses[matrix.operand]);
        let arguments = [a, b, c, Argument::bytes(bytemuck::bytes_of(&product))];
        // SAFETY: the kernels stay within the problem's matrices, and write each element of C once.
        unsafe { stream.launch(&kernel, launch, &arguments) }
    }

    fn kernel(&self, variant: Variant) -> Result<Kernel<Dynamic>> {
        let known =
            self.kernels.read().unwrap_or_else(PoisonError::into_inner).get(&variant).cloned();
        known.map(Ok).unwrap_or_else(|| {
            // No lock is held meanwhile, so that other threads' products go on.
            let kernel = variant.compile(&self.context)?;
            let mut kernels = self.kernels.write().unwrap_or_else(PoisonError::into_inner);
            Ok(kernels.entry(variant).or_insert_with(|| kernel.clone()).clone())
        })
    }
}

/// `Product` of `product.h`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Product {
    sizes: [u32; 4],
    layouts: [[u64; 4]; 3],
    scalars: [f64; 2],
}

// SAFETY: it is numbers alone.
unsafe impl Zeroable for Product {}
// SAFETY: it is numbers alone, with no padding between them.
unsafe impl Pod for Product {}

impl Product {
    fn of(problem: &Problem) -> Self {
        let layout = |matrix: Matrix| {
            [matrix.start, matrix.row_step(), matrix.column_step(), matrix.stride]
                .map(|it| it as u64)
        };
        Self {
            sizes: [problem.m, problem.n, problem.k, problem.batch].map(|size| size as u32),
            layouts: [problem.a, problem.b, problem.c].map(layout),
            scalars: [problem.alpha, problem.beta],
        }
    }
}
