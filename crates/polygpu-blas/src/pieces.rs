//! Cutting a product into smaller ones, for a limit of a grid or a library, or for several cores.

use crate::problem::Problem;

/// The most `m`, `n` and `batch` of one launch or one call of a library. A grid has at most 65,535
/// blocks on two of its axes, and rocBLAS drops the columns of those that are too many. cuBLAS fails at
/// sizes near `i32::MAX`.
pub(crate) const MOST_IN_A_CALL: [usize; 3] = [1 << 19, 1 << 19, 1 << 15];

/// The pieces of a product, which have separate parts of C and whole sums.
pub(crate) struct Pieces {
    whole: Problem,
    most: [usize; 3],
    counts: [usize; 3],
}

impl Pieces {
    /// The `m`, `n` and `batch` of each are at most those in `most`.
    #[inline]
    pub fn new(whole: &Problem, most: [usize; 3]) -> Self {
        let sizes = [whole.m, whole.n, whole.batch];
        Self { whole: *whole, most, counts: [0, 1, 2].map(|axis| sizes[axis].div_ceil(most[axis])) }
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// `index` is below the count.
    #[inline]
    pub fn get(&self, index: usize) -> Problem {
        let (Self { whole, most, counts }, mut piece) = (self, self.whole);
        let row = index % counts[0] * most[0];
        let column = index / counts[0] % counts[1] * most[1];
        let matrix = index / counts[0] / counts[1] * most[2];
        piece.m = most[0].min(whole.m - row);
        piece.n = most[1].min(whole.n - column);
        piece.batch = most[2].min(whole.batch - matrix);
        piece.a.skip(matrix, row, 0);
        piece.b.skip(matrix, 0, column);
        piece.c.skip(matrix, row, column);
        piece
    }

    #[inline]
    pub fn all(&self) -> impl Iterator<Item = Problem> {
        (0..self.count()).map(|index| self.get(index))
    }
}
