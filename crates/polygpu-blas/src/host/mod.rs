//! Products on the CPU. The stream's thread hands a large one's tiles to a pool of all cores.

mod narrow;

use std::path::Path;
use std::sync::OnceLock;

use polygpu::{Argument, Error, ErrorKind, Result, Stream, bf16, f16, interop};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::element::Type;
use crate::kernels::{Kernels, Vendor};
use crate::pieces::Pieces;
use crate::problem::{Matrix, Problem};

/// With so few columns, as when a model decodes, the time is that of reading A.
const THIN: usize = 4;
/// The most rows and columns of a tile of C. Those of a thin product are shorter, to be enough for all cores.
const TILE: [usize; 3] = [128, 128, 1];
const THIN_TILE: [usize; 3] = [32, THIN, 1];
/// A product with fewer multiplications takes less time than waking other threads.
const LEAST_SHARED: usize = 1 << 16;

pub(crate) struct Host {
    pool: &'static ThreadPool,
}

impl Host {
    pub fn new() -> Result<Self> {
        // The threads of rayon's global pool may all be the user's, and be waiting for this product.
        static POOL: OnceLock<Result<ThreadPool>> = OnceLock::new();
        let start = || {
            ThreadPoolBuilder::new().thread_name(|_| "polygpu-blas".into()).build().map_err(
                |error| Error::new(ErrorKind::Io, format!("could not start a thread: {error}")),
            )
        };
        Ok(Self { pool: POOL.get_or_init(start).as_ref().map_err(Error::clone)? })
    }
}

impl Vendor for Host {
    fn library(&self) -> Option<&Path> {
        None
    }

    unsafe fn gemm(
        &self,
        stream: &Stream,
        problem: &Problem,
        uses: [Argument<'_>; 3],
        _: Kernels,
    ) -> Result<()> {
        let (pool, problem) = (self.pool, problem.with_fewer_columns());
        let tiles = Pieces::new(&problem, if problem.n <= THIN { THIN_TILE } else { TILE });
        let multiplications = (problem.m * problem.n * problem.batch).saturating_mul(problem.k);
        interop::enqueue_on_cpu(stream, &uses, move || {
            // SAFETY: this runs in order with all other uses of the declared memory, which is alive
            // then. Each tile has its own part of C.
            let compute = |index| unsafe { multiply(&tiles.get(index)) };
            if tiles.count() == 1 || multiplications < LEAST_SHARED {
                (0..tiles.count()).for_each(compute);
            } else {
                pool.install(|| (0..tiles.count()).into_par_iter().for_each(compute));
            }
        })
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
    fn new(matrix: Matrix) -> Self {
        let start = matrix.address() as *mut T;
        Self { start, row_step: matrix.row_step(), column_step: matrix.column_step() }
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

/// Computes a tile of one product.
///
/// # Safety
/// The tile's memory is alive, and nothing else writes it or reads C.
unsafe fn multiply(tile: &Problem) {
    let Problem { m, n, k, a, b, c, alpha, beta, .. } = *tile;
    let (sizes, single, all) = ([m, n, k], [alpha as f32, beta as f32], [a, b, c]);
    // SAFETY: as the caller promises.
    unsafe {
        match (a.element, c.element) {
            (Type::F16, Type::F32) => narrow::multiply::<f16, f32>(sizes, single, all),
            (Type::Bf16, Type::F32) => narrow::multiply::<bf16, f32>(sizes, single, all),
            (Type::F16, _) => narrow::multiply::<f16, f16>(sizes, single, all),
            (Type::Bf16, _) => narrow::multiply::<bf16, bf16>(sizes, single, all),
            (Type::F32, _) => apply(matrixmultiply::sgemm, sizes, single, all.map(Strided::new)),
            (Type::F64, _) => {
                apply(matrixmultiply::dgemm, sizes, [alpha, beta], all.map(Strided::new));
            }
        }
    }
}
