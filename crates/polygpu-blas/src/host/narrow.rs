//! Products of 16-bit matrices on the CPU.
//!
//! Tiles of A and B are widened to `f32` and multiplied as such. A tile of C gathers its sums in
//! `f32`, and is rounded once. So the extra memory is three tiles, however large the matrices are.

use std::ops::Range;

use polygpu::{bf16, f16};

use super::{Strided, apply};
use crate::problem::Matrix;

/// A tile of C has at most this many rows and columns.
const SIDE: usize = 128;
/// A tile of A has at most this many columns, and one of B this many rows.
const DEPTH: usize = 1024;
/// With so few rows or columns, as when a model decodes, dot products beat a kernel that first
/// rearranges its inputs.
const THIN: usize = 4;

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

fn pieces(len: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(piece).map(move |start| start..len.min(start + piece))
}

/// Computes product `index` of the batch.
///
/// # Safety
/// The matrices have these sizes and types, and nothing else writes them or reads C.
pub(super) unsafe fn multiply<T: Float, C: Float>(
    [m, n, k]: [usize; 3],
    [alpha, beta]: [f32; 2],
    [a, b, c]: [Matrix; 3],
    index: usize,
) {
    let (a, b) = (Strided::<T>::new(a, index), Strided::<T>::new(b, index));
    let c = Strided::<C>::new(c, index);
    let (mut left, mut right, mut sums) = (Vec::new(), Vec::new(), Vec::new());
    for (rows, columns) in
        pieces(m, SIDE).flat_map(|it| pieces(n, SIDE).map(move |to| (it.clone(), to)))
    {
        sums.clear();
        sums.resize(rows.len() * columns.len(), 0.0);
        let tile = Strided { start: sums.as_mut_ptr(), row_step: 1, column_step: rows.len() };
        for depth in pieces(k, DEPTH) {
            // SAFETY: the ranges are within the matrices, and each tile has its sizes.
            unsafe {
                let left = widen(a, &rows, &depth, &mut left);
                let right = widen(b, &depth, &columns, &mut right);
                accumulate([rows.len(), columns.len(), depth.len()], [left, right, tile]);
            }
        }
        for (column, sums) in columns.zip(sums.chunks(rows.len())) {
            // SAFETY: this is part of one column of C.
            let results =
                unsafe { std::slice::from_raw_parts_mut(c.at(rows.start, column), rows.len()) };
            for (result, sum) in results.iter_mut().zip(sums) {
                let kept = if beta == 0.0 { 0.0 } else { beta * result.widen() };
                // An empty sum adds nothing, also with an infinite alpha.
                *result = C::round(if k == 0 { kept } else { alpha * sum + kept });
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
        let values =
            unsafe { std::slice::from_raw_parts(matrix.at(rows.start, column), rows.len()) };
        store.extend(values.iter().map(|value| value.widen()));
    }
    Strided { start: store.as_mut_ptr(), row_step: 1, column_step: rows.len() }
}

/// `c += a × b`.
///
/// # Safety
/// The tiles have these sizes, and `c` is ours alone.
unsafe fn accumulate(sizes @ [m, n, k]: [usize; 3], tiles @ [a, b, c]: [Strided<f32>; 3]) {
    // SAFETY: as the caller promises. A row of `a` and a column of `b` are slices if their step is 1.
    unsafe {
        if m.min(n) > THIN || a.column_step != 1 || b.row_step != 1 {
            return apply(matrixmultiply::sgemm, sizes, [1.0, 1.0], tiles);
        }
        let line = |start: *mut f32| std::slice::from_raw_parts(start, k);
        for row in 0..m {
            for column in 0..n {
                *c.at(row, column) += dot(line(a.at(row, 0)), line(b.at(0, column)));
            }
        }
    }
}

/// It keeps many partial sums, so that the compiler may add them in vectors.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    const LANES: usize = 32;
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    let rest = left_rest.iter().zip(right_rest).map(|(left, right)| left * right);
    sums.into_iter().chain(rest).sum()
}
