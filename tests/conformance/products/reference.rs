//! Seeded products of every shape and layout, and what they come to in `f64`.

use fastrand::Rng;
use polygpu::{Stream, bf16, f16};
use polygpu_blas::{Blas, Element, Gemm, Output};

use crate::harness::*;

pub trait Number: Element + Into<f64> {
    /// The largest relative error of one rounding.
    const ROUNDING: f64;

    fn near(value: f64) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $bits:literal, $near:expr;)*) => {$(
        impl Number for $type {
            const ROUNDING: f64 = 1.0 / (1u64 << $bits) as f64;

            fn near(value: f64) -> Self {
                $near(value)
            }
        }
    )*};
}

numbers! {
    f16: 11, f16::from_f64;
    bf16: 8, bf16::from_f64;
    f32: 24, |value| value as f32;
    f64: 53, |value| value;
}

/// Where the elements of one batch of matrices are.
#[derive(Clone, Copy, Debug)]
struct Layout {
    /// Of the view within its buffer.
    offset: usize,
    rows_are_lines: bool,
    leading: usize,
    stride: usize,
    len: usize,
}

/// How the matrices of a product lie in their buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// In any order, with any gaps, and mostly not aligned.
    Random,
    /// Row after row, with no gaps.
    Dense,
    /// The same, but B is transposed, as a linear layer's weights are.
    Linear,
}

impl Layout {
    fn dense([batch, rows, columns]: [usize; 3], rows_are_lines: bool) -> Self {
        let (leading, stride) = (if rows_are_lines { columns } else { rows }, rows * columns);
        Self { offset: 0, rows_are_lines, leading, stride, len: batch * stride }
    }

    fn random(rng: &mut Rng, [batch, rows, columns]: [usize; 3], rows_are_lines: bool) -> Self {
        let (lines, line) = if rows_are_lines { (rows, columns) } else { (columns, rows) };
        let mut gap = || if rng.bool() { 0 } else { rng.usize(..9) };
        let (offset, gaps) = (gap(), [gap(), gap()]);
        let (leading, stride) = match rng.u8(..4) {
            0 => ((line + gaps[0]) * batch.max(1) + gaps[1], line + gaps[0]),
            _ => (line + gaps[0], lines * (line + gaps[0]) + gaps[1]),
        };
        let mut layout = Self { offset, rows_are_lines, leading, stride, len: 0 };
        if batch * rows * columns > 0 {
            layout.len = layout.index(batch - 1, rows - 1, columns - 1) + 1 - offset;
        }
        layout
    }

    fn index(&self, matrix: usize, row: usize, column: usize) -> usize {
        let (line, within) = if self.rows_are_lines { (row, column) } else { (column, row) };
        self.offset + matrix * self.stride + line * self.leading + within
    }

    fn view(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.len
    }

    /// The buffer's contents, which go on behind the view.
    fn values<T: Number>(&self, rng: &mut Rng) -> Vec<T> {
        (0..self.offset + self.len + 3).map(|_| T::near(rng.f64() * 2.0 - 1.0)).collect()
    }
}

/// Sizes that are mostly small or zero, and now and then long in one direction.
pub fn sizes(rng: &mut Rng) -> [usize; 4] {
    let mut sizes = [(); 3].map(|()| if rng.u8(..16) == 0 { 0 } else { rng.usize(1..20) });
    if rng.u8(..4) == 0 {
        sizes = sizes.map(|size| size.min(6));
        sizes[rng.usize(..3)] = rng.usize(120..1100);
    }
    [sizes[0], sizes[1], sizes[2], [0, 1, 1, 1, 1, 1, 2, 3][rng.usize(..8)]]
}

pub type Check = fn((&Blas, &Stream), &mut Rng, [usize; 4], Storage) -> Outcome;

/// [`check`] for each pair of types.
pub const CHECKS: [Check; 6] = [
    check::<bf16, bf16>,
    check::<f64, f64>,
    check::<f16, f32>,
    check::<f32, f32>,
    check::<bf16, f32>,
    check::<f16, f16>,
];

/// Runs one product of these sizes. Each result is within the bound of its sum's roundings, and every
/// other element of C's buffer is as it was.
pub fn check<T: Number, C: Number + Output<T>>(
    (blas, stream): (&Blas, &Stream),
    rng: &mut Rng,
    [m, n, k, batch]: [usize; 4],
    storage: Storage,
) -> Outcome {
    let [is_row_major, flips_a, flips_b] = match storage {
        Storage::Random => [(); 3].map(|()| rng.bool()),
        _ => [true, false, storage == Storage::Linear],
    };
    let mut layout = |sizes, rows_are_lines| match storage {
        Storage::Random => Layout::random(rng, sizes, rows_are_lines),
        _ => Layout::dense(sizes, rows_are_lines),
    };
    let mut a = layout([batch, m, k], is_row_major != flips_a);
    let b = layout([batch, k, n], is_row_major != flips_b);
    let c = layout([batch, m, n], is_row_major);
    if rng.u8(..4) == 0 {
        a.stride = 0;
    }
    // A shape that a test has chosen is not to be wasted on an alpha of zero.
    let alpha =
        [1.0, 1.0, -0.5, 3.0, 0.0][rng.usize(..if storage == Storage::Random { 5 } else { 4 })];
    let beta = [0.0, 0.0, 1.0, -0.25][rng.usize(..4)];
    let gemm = if is_row_major { Gemm::row_major(m, n, k) } else { Gemm::column_major(m, n, k) };
    let gemm = (gemm.transpose_a(flips_a).transpose_b(flips_b).alpha(alpha).beta(beta))
        .leading_dimensions(a.leading, b.leading, c.leading)
        .batch(batch)
        .strides(a.stride, b.stride, c.stride);

    let (left, right, mut before) = (a.values::<T>(rng), b.values::<T>(rng), c.values::<C>(rng));
    let results = || (0..batch * m * n).map(|at| (at / (m * n), at / n % m, at % n));
    if beta == 0.0 {
        results().for_each(|(matrix, i, j)| before[c.index(matrix, i, j)] = C::near(f64::NAN));
    }
    let (x, y, mut z) = (stream.upload(&left)?, stream.upload(&right)?, stream.upload(&before)?);
    let (x, y) = (x.slice(a.view())?, y.slice(b.view())?);
    blas.gemm(stream, &gemm, &x, &y, &mut z.slice_mut(c.view())?)?;

    fn widened<T: Number>(values: Vec<T>) -> Vec<f64> {
        values.into_iter().map(Into::into).collect()
    }
    let (left, right, mut expected) = (widened(left), widened(right), widened(before));
    let mut bounds = vec![0.0; expected.len()];
    for (matrix, i, j) in results() {
        let at = c.index(matrix, i, j);
        let kept = if beta == 0.0 { 0.0 } else { beta * expected[at] };
        let (mut sum, mut magnitude) = (kept, kept.abs());
        for l in 0..k {
            let term = alpha * left[a.index(matrix, i, l)] * right[b.index(matrix, l, j)];
            (sum, magnitude) = (sum + term, magnitude + term.abs());
        }
        // Tensor cores cut their sums off, which is twice a rounding. `f16` has subnormals.
        let in_sums = 2.0 * (k + 2) as f64 * T::ROUNDING.min(f32::ROUNDING) * magnitude;
        (expected[at], bounds[at]) = (sum, in_sums + C::ROUNDING * (sum.abs() + in_sums + 1e-4));
    }
    let types = std::any::type_name::<(T, C)>();
    for (at, actual) in widened(stream.download(&z)?).into_iter().enumerate() {
        let (expected, bound) = (expected[at], bounds[at]);
        assert!(
            (actual - expected).abs() <= bound,
            "element {at} is {actual}, not {expected} ± {bound}: {types}, {gemm:?}, {a:?}, {b:?}, {c:?}"
        );
    }
    Ok(())
}
