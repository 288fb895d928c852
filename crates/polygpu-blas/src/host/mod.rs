//! Products on the CPU, which run on the stream's thread.

mod narrow;

use std::path::Path;

use polygpu::{Argument, Result, Stream, bf16, f16, interop};

use crate::Engine;
use crate::element::Type;
use crate::problem::{Matrix, Problem};

pub(crate) struct Host;

impl Engine for Host {
    fn library(&self) -> Option<&Path> {
        None
    }

    unsafe fn gemm(
        &self,
        stream: &Stream,
        problem: &Problem,
        uses: [Argument<'_>; 3],
    ) -> Result<()> {
        let problem = *problem;
        // SAFETY: it runs in order with all other uses of the declared memory, which is alive then.
        let run = move || (0..problem.batch).for_each(|index| unsafe { multiply(&problem, index) });
        interop::enqueue_on_cpu(stream, &uses, run)
    }
}

/// One matrix, with the distances in elements from a row and from a column to the next.
#[derive(Clone, Copy)]
struct Strided<T> {
    start: *mut T,
    row_step: usize,
    column_step: usize,
}

impl<T> Strided<T> {
    /// Matrix `index` of a batch.
    fn new(matrix: Matrix, index: usize) -> Self {
        let start = (matrix.address as *mut T).wrapping_add(index * matrix.stride);
        let stored = Self { start, row_step: 1, column_step: matrix.leading };
        if matrix.is_transposed { stored.transposed() } else { stored }
    }

    fn transposed(self) -> Self {
        Self { start: self.start, row_step: self.column_step, column_step: self.row_step }
    }

    fn at(&self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_step + column * self.column_step)
    }
}

/// The signature of `matrixmultiply`'s products.
#[rustfmt::skip]
type Kernel<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

/// `c = alpha × a × b + beta × c`.
///
/// # Safety
/// The matrices have these sizes, and `c` is ours alone.
unsafe fn apply<T>(
    kernel: Kernel<T>,
    [m, n, k]: [usize; 3],
    [alpha, beta]: [T; 2],
    [a, b, c]: [Strided<T>; 3],
) {
    let [(ar, ac), (br, bc), (cr, cc)] =
        [&a, &b, &c].map(|it| (it.row_step as isize, it.column_step as isize));
    // SAFETY: as the caller promises.
    unsafe { kernel(m, k, n, alpha, a.start, ar, ac, b.start, br, bc, beta, c.start, cr, cc) }
}

/// Computes product `index` of the batch.
///
/// # Safety
/// The problem's memory is alive, and nothing else writes it or reads C.
unsafe fn multiply(problem: &Problem, index: usize) {
    let Problem { m, n, a, b, c, alpha, beta, .. } = *problem;
    // As in any BLAS, NaN in A or B does not get past an alpha of zero.
    let sizes = [m, n, if alpha == 0.0 { 0 } else { problem.k }];
    let single = [alpha as f32, beta as f32];
    fn all<T>(matrices: [Matrix; 3], index: usize) -> [Strided<T>; 3] {
        matrices.map(|matrix| Strided::new(matrix, index))
    }
    let narrow = match (a.element, c.element) {
        (Type::F16, Type::F32) => narrow::multiply::<f16, f32>,
        (Type::Bf16, Type::F32) => narrow::multiply::<bf16, f32>,
        (Type::F16, _) => narrow::multiply::<f16, f16>,
        (Type::Bf16, _) => narrow::multiply::<bf16, bf16>,
        // SAFETY: as the caller promises.
        (Type::F32, _) => unsafe {
            return apply(matrixmultiply::sgemm, sizes, single, all([a, b, c], index));
        },
        // SAFETY: as the caller promises.
        (Type::F64, _) => unsafe {
            return apply(matrixmultiply::dgemm, sizes, [alpha, beta], all([a, b, c], index));
        },
    };
    // SAFETY: as the caller promises.
    unsafe { narrow(sizes, single, [a, b, c], index) }
}
