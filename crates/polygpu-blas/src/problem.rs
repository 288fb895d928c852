//! A product that has been checked against its buffers, in the form that BLAS takes.
//!
//! BLAS is column-major. A row-major matrix is the column-major form of its transpose, and
//! `Cᵀ = Bᵀ × Aᵀ`. So a row-major product becomes a column-major one by swapping A with B and `m`
//! with `n`. A *line* is a stored row or column, whichever has its elements next to each other.

use polygpu::{Error, Result, View};

use crate::element::Type;
use crate::{Element, Gemm};

/// The vendors take sizes as `int`. The host has the same limit, so that tests there show it.
const MAX_SIZE: usize = i32::MAX as usize;

/// A buffer or view.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    address: u64,
    len: usize,
    element: Type,
}

impl Operand {
    #[inline]
    pub fn of<T: Element>(view: View<'_, T>) -> Self {
        Self { address: view.device_ptr().address(), len: view.len(), element: T::TYPE }
    }
}

/// A batch of column-major matrices, which lies within its buffer.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    /// Which of the call's three buffers has it.
    pub operand: usize,
    /// That buffer's address. It is never null, since the vendors refuse that even where they read nothing.
    pub base: u64,
    /// The index of its first element there.
    pub start: usize,
    pub element: Type,
    pub is_transposed: bool,
    /// From 1 to [`MAX_SIZE`].
    pub leading: usize,
    /// It fits an `i64`.
    pub stride: usize,
}

impl Matrix {
    pub fn address(&self) -> u64 {
        self.base + (self.start * self.element.bytes()) as u64
    }

    /// The distance in elements from a row to the next.
    pub fn row_step(&self) -> usize {
        if self.is_transposed { self.leading } else { 1 }
    }

    /// The distance in elements from a column to the next.
    pub fn column_step(&self) -> usize {
        if self.is_transposed { 1 } else { self.leading }
    }

    /// Makes it start at this element.
    pub fn skip(&mut self, matrix: usize, row: usize, column: usize) {
        self.start += matrix * self.stride + row * self.row_step() + column * self.column_step();
    }

    fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }
}

/// `m`, `n` and `batch` are from 1 to [`MAX_SIZE`], and `k` may also be 0. No element of C is
/// written twice, or is one of A or B. If either of `k` and `alpha` is 0, both are.
#[derive(Clone, Copy)]
pub(crate) struct Problem {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub alpha: f64,
    pub beta: f64,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only NVIDIA has it"))]
    pub allows_tf32: bool,
    pub is_dependent: bool,
}

/// How one of the three is stored.
#[derive(Clone, Copy)]
struct Layout {
    name: char,
    lines: usize,
    line_len: usize,
    leading: usize,
    stride: usize,
}

impl Layout {
    /// Of A, B or C, by `index`. All sizes are at most [`MAX_SIZE`].
    fn new(gemm: &Gemm, index: usize) -> Result<Self> {
        let ([m, n, k], name) = (gemm.sizes, ['A', 'B', 'C'][index]);
        let (rows, columns) = [(m, k), (k, n), (m, n)][index];
        let is_transposed = gemm.is_transposed.get(index) == Some(&true);
        let (lines, line_len) =
            if gemm.is_row_major != is_transposed { (rows, columns) } else { (columns, rows) };
        let leading = gemm.leading.map_or(line_len, |all| all[index]);
        if !(line_len..=MAX_SIZE).contains(&leading) {
            let line = if gemm.is_row_major { "row" } else { "column" };
            return Err(Error::invalid(format!(
                "{name}'s leading dimension is {leading}, but must be from {line_len}, the length of a stored {line}, to {MAX_SIZE}"
            )));
        }
        let stride = gemm.strides.map_or(lines.saturating_mul(leading), |all| all[index]);
        Ok(Self { name, lines, line_len, leading, stride })
    }

    /// The elements from the first of `batch` matrices to the last. It cannot overflow.
    fn span(&self, batch: usize) -> u128 {
        let [batch, lines, line_len, leading, stride] =
            [batch, self.lines, self.line_len, self.leading, self.stride].map(|it| it as u128);
        if batch == 0 || lines == 0 || line_len == 0 {
            return 0;
        }
        (batch - 1) * stride + (lines - 1) * leading + line_len
    }

    /// Whether the matrices of the batch lie one after another, or side by side within their lines.
    fn is_disjoint(&self, batch: usize) -> bool {
        let one_line = Self { lines: 1, ..*self };
        let lie_side_by_side =
            self.stride >= self.line_len && one_line.span(batch) <= self.leading as u128;
        batch <= 1 || self.stride as u128 >= self.span(1) || lie_side_by_side
    }

    /// The addresses that the batch covers.
    fn locate(&self, gemm: &Gemm, operand: Operand) -> Result<std::ops::Range<u64>> {
        let (Self { name, lines, line_len, leading, stride }, batch) = (self, gemm.batch);
        let needed = self.span(batch);
        if needed <= operand.len as u128 {
            return Ok(
                operand.address..operand.address + needed as u64 * operand.element.bytes() as u64
            );
        }
        let line = if gemm.is_row_major { "rows" } else { "columns" };
        let mut layout = format!("{lines} {line} of {line_len}, {leading} apart");
        if batch > 1 {
            layout += &format!(", in each of {batch} matrices that are {stride} apart");
        }
        Err(Error::invalid(format!(
            "{name} has {} elements, but needs {needed}: {layout}",
            operand.len
        )))
    }
}

impl Problem {
    /// `None` if the result is empty.
    pub fn new(gemm: &Gemm, operands: [Operand; 3]) -> Result<Option<Self>> {
        let ([m, n, k], batch) = (gemm.sizes, gemm.batch);
        for (name, size) in [("m", m), ("n", n), ("k", k), ("the batch's count", batch)] {
            if size > MAX_SIZE {
                return Err(Error::invalid(format!(
                    "{name} is {size}, but can be at most {MAX_SIZE}"
                )));
            }
        }
        let layouts = [Layout::new(gemm, 0)?, Layout::new(gemm, 1)?, Layout::new(gemm, 2)?];
        let locate = |index: usize| layouts[index].locate(gemm, operands[index]);
        let (inputs, output) = ([locate(0)?, locate(1)?], locate(2)?);
        if output.is_empty() {
            return Ok(None);
        }
        if !layouts[2].is_disjoint(batch) {
            let message = format!(
                "the batch's results overlap, or interleave across lines: C's stride is {}",
                layouts[2].stride
            );
            return Err(Error::invalid(message));
        }
        // Two buffers can be one memory, such as a module's global that was looked up twice.
        if inputs.iter().any(|it| it.start.max(output.start) < it.end.min(output.end)) {
            return Err(Error::invalid("C is the same memory as A or B"));
        }
        // As in any BLAS, NaN in A or B does not get past an alpha of zero, and an empty sum adds
        // nothing, also with an infinite alpha.
        let is_double = operands[0].element == Type::F64;
        let alpha = if is_double { gemm.alpha } else { f64::from(gemm.alpha as f32) };
        let (k, alpha) = if k == 0 || alpha == 0.0 { (0, 0.0) } else { (k, alpha) };
        let matrix = |index: usize| {
            let is_empty = index < 2 && k == 0;
            Matrix {
                operand: index,
                base: if is_empty { output.start } else { operands[index].address },
                start: 0,
                element: operands[index].element,
                is_transposed: gemm.is_transposed.get(index) == Some(&true),
                leading: layouts[index].leading.max(1),
                stride: if is_empty || batch == 1 { 0 } else { layouts[index].stride },
            }
        };
        let ((m, a), (n, b)) = match gemm.is_row_major {
            true => ((n, matrix(1)), (m, matrix(0))),
            false => ((m, matrix(0)), (n, matrix(1))),
        };
        let Gemm { beta, allows_tf32, is_dependent, .. } = *gemm;
        Ok(Some(Self {
            m,
            n,
            k,
            batch,
            a,
            b,
            c: matrix(2),
            alpha,
            beta,
            allows_tf32,
            is_dependent,
        }))
    }

    /// The same product, transposed if that leaves C no more columns than rows. BLAS takes no
    /// transposed C, so this is for our own kernels.
    pub fn with_fewer_columns(&self) -> Self {
        let Self { m, n, a, b, c, .. } = *self;
        if n <= m {
            return *self;
        }
        Self { m: n, n: m, a: b.transposed(), b: a.transposed(), c: c.transposed(), ..*self }
    }
}
