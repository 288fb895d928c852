//! The dimensions of a launch, and their check against the limits.

use super::function::Function;
use crate::backend::LaunchShape;
use crate::{Error, ErrorKind, Result};

/// An extent on up to three axes: a `u32`, `usize` or `i32`, or an array of two or three.
///
/// Conversion never fails or wraps. A launch refuses what is negative or too large.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3([i64; 3]);

macro_rules! dim3_from {
    ($($int:ty),*) => {$(
        impl From<[$int; 3]> for Dim3 {
            #[inline]
            fn from(extent: [$int; 3]) -> Self {
                Self(extent.map(|n| (n as i128).min(i64::MAX.into()) as i64))
            }
        }

        impl From<[$int; 2]> for Dim3 {
            #[inline]
            fn from([x, y]: [$int; 2]) -> Self {
                [x, y, 1].into()
            }
        }

        impl From<$int> for Dim3 {
            #[inline]
            fn from(x: $int) -> Self {
                [x, 1, 1].into()
            }
        }
    )*};
}

dim3_from!(u32, usize, i32);

/// How many threads a launch runs, and with how much shared memory.
///
/// ```
/// use polygpu::Launch;
///
/// let for_each_element = Launch::linear(1000);
/// let tiles = Launch::new([8, 8], [16, 16]).shared_bytes(2048);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launch {
    extent: Extent,
    shared_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    Linear(usize),
    Blocks { grid: Dim3, block: Dim3 },
}

const LINEAR_BLOCK: u32 = 256;

impl Launch {
    /// `grid` blocks of `block` threads each. A grid with a 0 in it runs nothing.
    #[inline]
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self { extent: Extent::Blocks { grid: grid.into(), block: block.into() }, shared_bytes: 0 }
    }

    /// At least `threads` threads along x, in blocks of 256 or of the kernel's maximum if that is
    /// less. The last block may reach past `threads`, so the kernel must check its index.
    #[inline]
    pub fn linear(threads: usize) -> Self {
        Self { extent: Extent::Linear(threads), shared_bytes: 0 }
    }

    /// Gives each block this much `extern __shared__` memory.
    #[inline]
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// The shape to give the driver, or `None` for an empty grid.
    #[inline]
    pub(super) fn resolve(&self, function: &Function) -> Result<Option<LaunchShape>> {
        let (limits, kernel_threads) = (&function.limits, function.info.max_threads_per_block);
        let (Dim3(grid), Dim3(block)) = match self.extent {
            Extent::Blocks { grid, block } => (grid, block),
            Extent::Linear(threads) => {
                let block = kernel_threads.clamp(1, LINEAR_BLOCK);
                (threads.div_ceil(block as usize).into(), block.into())
            }
        };
        let refuse = |problem: std::fmt::Arguments<'_>| {
            Err(Error::new(
                ErrorKind::InvalidLaunch,
                format!("cannot launch `{}`: {problem}", function.name),
            ))
        };
        for (index, axis) in ['x', 'y', 'z'].into_iter().enumerate() {
            let (grid, block) = (grid[index], block[index]);
            let (max_grid, max_block) = (limits.max_grid[index], limits.max_block[index]);
            if !(1..=max_block.into()).contains(&block) {
                return refuse(format_args!(
                    "block {axis} is {block}, but the device's limit is 1 to {max_block}"
                ));
            }
            if !(0..=max_grid.into()).contains(&grid) {
                return refuse(format_args!(
                    "grid {axis} is {grid}, but the device's limit is 0 to {max_grid}"
                ));
            }
            let (threads, max) = (grid as u64 * block as u64, limits.max_threads_per_axis);
            if threads > max {
                return refuse(format_args!(
                    "grid × block is {threads} threads on {axis}, but the device's limit is {max}"
                ));
            }
        }
        let threads = block.iter().fold(1i64, |product, &extent| product.saturating_mul(extent));
        for (whose, max) in [("device", limits.max_threads_per_block), ("kernel", kernel_threads)] {
            if threads > max.into() {
                return refuse(format_args!(
                    "a block has {threads} threads, but the {whose}'s limit is {max}"
                ));
            }
        }
        let (shared, max) = (self.shared_bytes, function.max_dynamic_shared_bytes());
        if shared > max {
            return refuse(format_args!(
                "it asks for {shared} bytes of dynamic shared memory, but the limit is {max}"
            ));
        }
        let shape = LaunchShape {
            grid: grid.map(|n| n as u32),
            block: block.map(|n| n as u32),
            shared_bytes: shared as u32,
        };
        Ok((!grid.contains(&0)).then_some(shape))
    }
}
