//! The description of a product.

/// The shape, layout and scalars of `C = alpha × A × B + beta × C`, where A is `m × k`, B is
/// `k × n` and C is `m × n`. Each of the three sizes may be zero, and at most `i32::MAX`.
///
/// ```
/// use polygpu_blas::Gemm;
///
/// // A linear layer: 8 tokens of 576 values, times weights that are stored as 1536 rows of 576.
/// let linear = Gemm::row_major(8, 1536, 576).transpose_b(true);
/// // The same, added to what C holds.
/// let residual = linear.beta(1.0);
/// // Attention scores of 9 heads of 64, which lie side by side in the rows of Q and K.
/// let scores = Gemm::row_major(8, 8, 64)
///     .transpose_b(true)
///     .alpha(0.125)
///     .leading_dimensions(576, 576, 8)
///     .batch(9)
///     .strides(64, 64, 8 * 8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    pub(crate) is_row_major: bool,
    pub(crate) sizes: [usize; 3],
    /// Of A and B.
    pub(crate) is_transposed: [bool; 2],
    pub(crate) leading: Option<[usize; 3]>,
    pub(crate) batch: usize,
    pub(crate) strides: Option<[usize; 3]>,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) allows_tf32: bool,
    pub(crate) is_dependent: bool,
}

impl Gemm {
    /// `C = A × B`, for matrices that are stored row after row with no gaps, as in C and PyTorch.
    pub const fn row_major(m: usize, n: usize, k: usize) -> Self {
        Self { is_row_major: true, ..Self::column_major(m, n, k) }
    }

    /// `C = A × B`, for matrices that are stored column after column with no gaps, as in Fortran.
    pub const fn column_major(m: usize, n: usize, k: usize) -> Self {
        Self {
            is_row_major: false,
            sizes: [m, n, k],
            is_transposed: [false; 2],
            leading: None,
            batch: 1,
            strides: None,
            alpha: 1.0,
            beta: 0.0,
            allows_tf32: false,
            is_dependent: false,
        }
    }

    /// Says that the first buffer holds the transpose of A, which is `k × m`.
    pub const fn transpose_a(mut self, on: bool) -> Self {
        self.is_transposed[0] = on;
        self
    }

    /// Says that the second buffer holds the transpose of B, which is `n × k`.
    pub const fn transpose_b(mut self, on: bool) -> Self {
        self.is_transposed[1] = on;
        self
    }

    /// Scales the product. It is 1 at first, and is rounded to `f32` unless the matrices are `f64`.
    pub const fn alpha(mut self, alpha: f64) -> Self {
        self.alpha = alpha;
        self
    }

    /// Scales what C held, which is then added. It is 0 at first, and then C may hold anything,
    /// NaN included.
    pub const fn beta(mut self, beta: f64) -> Self {
        self.beta = beta;
        self
    }

    /// The distance in elements from one stored row to the next, or for column-major from one column
    /// to the next. Each is at least that row's or column's length, and at most `i32::MAX`.
    pub const fn leading_dimensions(mut self, a: usize, b: usize, c: usize) -> Self {
        self.leading = Some([a, b, c]);
        self
    }

    /// Computes `count` products of this shape, at most `i32::MAX`. The matrices of each buffer follow
    /// each other, unless there are [`strides`](Self::strides).
    pub const fn batch(mut self, count: usize) -> Self {
        self.batch = count;
        self
    }

    /// The distance in elements from one matrix of a batch to the next. With 0, all products share
    /// one A or B. The results must not overlap: they follow each other, or lie side by side within
    /// C's leading dimension.
    pub const fn strides(mut self, a: usize, b: usize, c: usize) -> Self {
        self.strides = Some([a, b, c]);
        self
    }

    /// Lets NVIDIA's tensor cores round `f32` inputs to 10 bits of mantissa, which is several times
    /// faster. It changes nothing for other types and on other backends.
    pub const fn allow_tf32(mut self, on: bool) -> Self {
        self.allows_tf32 = on;
        self
    }

    /// Makes a built-in kernel a [dependent launch](polygpu::Launch::dependent) where the device has
    /// those, which shortens the gap after the kernel before it. It is for a chain of small kernels:
    /// with inferred edges, such a launch overlaps nothing else.
    pub const fn dependent_launch(mut self, on: bool) -> Self {
        self.is_dependent = on;
        self
    }
}
