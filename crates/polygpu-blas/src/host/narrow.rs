//! Products of 16-bit matrices on the CPU.
//!
//! Tiles of A and B are widened to `f32` and multiplied as such. A tile of C gathers its sums in
//! `f32`, and is rounded once. So the extra memory is three tiles, however large the matrices are.

use std::ops::Range;
use std::slice::from_raw_parts;

use polygpu::{bf16, f16};

use super::{Strided, THIN, apply};
use crate::problem::Matrix;

/// A tile of A has at most this many columns, and one of B this many rows.
const DEPTH: usize = 1024;

pub(super) trait Float: Copy {
    fn widen(self) -> f32;
    fn round(value: f32) -> Self;
}

impl Float for f32 {
    fn widen(self) -> f32 {
        self
    }

    fn round(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    fn widen(self) -> f32 {
        self.to_f32()
    }

    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Float for bf16 {
    /// `to_f32` treats NaN apart, which keeps a loop from being vectorised well.
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    fn round(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// Computes a tile of C.
///
/// # Safety
/// The matrices have these sizes and types, and nothing else writes them or reads C.
pub(super) unsafe fn multiply<T: Float, C: Float>(
    [m, n, k]: [usize; 3],
    [alpha, beta]: [f32; 2],
    [a, b, c]: [Matrix; 3],
) {
    let (a, b, c) = (Strided::<T>::new(a), Strided::<T>::new(b), Strided::<C>::new(c));
    let (mut left, mut right, mut sums) = (Vec::new(), Vec::new(), vec![0.0; m * n]);
    let tile = Strided { start: sums.as_mut_ptr(), row_step: 1, column_step: m };
    // SAFETY: the ranges are within the matrices, and each tile has its sizes.
    unsafe {
        for terms in (0..k).step_by(DEPTH).map(|first| first..k.min(first + DEPTH)) {
            let (len, right) = (terms.len(), widen(b, &terms, &(0..n), &mut right));
            if n > THIN || a.column_step != 1 || right.row_step != 1 {
                let left = widen(a, &(0..m), &terms, &mut left);
                apply(matrixmultiply::sgemm, [m, n, len], [1.0, 1.0], [left, right, tile]);
                continue;
            }
            // Dot products read A where it is, which beats a kernel that first rearranges it.
            for row in 0..m {
                let left = from_raw_parts(a.at(row, terms.start), len);
                for column in 0..n {
                    *tile.at(row, column) += dot(left, from_raw_parts(right.at(0, column), len));
                }
            }
        }
        for column in 0..n {
            for row in 0..m {
                let result = &mut *c.at(row, column);
                let kept = if beta == 0.0 { 0.0 } else { beta * result.widen() };
                *result = C::round(alpha * *tile.at(row, column) + kept);
            }
        }
    }
}

/// Copies a tile of `matrix` into `store`, in the order in which it lies in memory.
///
/// # Safety
/// The matrix has these rows and columns.
unsafe fn widen<T: Float>(
    matrix: Strided<T>,
    rows: &Range<usize>,
    columns: &Range<usize>,
    store: &mut Vec<f32>,
) -> Strided<f32> {
    if matrix.row_step != 1 {
        // SAFETY: as the caller promises. One of the two steps is 1, so this recurs once.
        return unsafe { widen(matrix.transposed(), columns, rows, store) }.transposed();
    }
    store.clear();
    for column in columns.clone() {
        // SAFETY: this is part of one column, whose elements are next to each other.
        let values = unsafe { from_raw_parts(matrix.at(rows.start, column), rows.len()) };
        store.extend(values.iter().map(|value| value.widen()));
    }
    Strided { start: store.as_mut_ptr(), row_step: 1, column_step: rows.len() }
}

/// It keeps many partial sums, so that the compiler may add them in vectors.
fn dot<T: Float>(left: &[T], right: &[f32]) -> f32 {
    const LANES: usize = 32;
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += left[lane].widen() * right[lane];
        }
    }
    let rest = left_rest.iter().zip(right_rest).map(|(left, right)| left.widen() * right);
    sums.into_iter().chain(rest).sum()
}
