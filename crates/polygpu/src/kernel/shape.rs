//! The dimensions of a launch, and their check against the limits.

use super::attributes::{Need, RequestedAttributes};
use super::function::Function;
use crate::backend::{Attributes, LaunchShape};
use crate::{Error, ErrorKind, Result};

/// An extent on up to three axes: a `u32`, `usize` or `i32`, or an array of two or three.
///
/// Conversion never fails or wraps. A launch refuses what is negative or too large.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3(pub(super) [i64; 3]);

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
    requested: RequestedAttributes,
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
        Self {
            extent: Extent::Blocks { grid: grid.into(), block: block.into() },
            shared_bytes: 0,
            requested: RequestedAttributes::NONE,
        }
    }

    /// At least `threads` threads along x, in blocks of 256 or of the kernel's maximum if that is
    /// less. The last block may reach past `threads`, so the kernel must check its index. For a
    /// kernel with [a cluster of its own](crate::Kernel::cluster), so may the last cluster.
    #[inline]
    pub fn linear(threads: usize) -> Self {
        Self {
            extent: Extent::Linear(threads),
            shared_bytes: 0,
            requested: RequestedAttributes::NONE,
        }
    }

    /// Gives each block this much `extern __shared__` memory, up to the device's
    /// [limit](crate::Kernel::max_dynamic_shared_bytes). No opt-in is needed.
    #[inline]
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Runs all blocks at once, so that they may call `polygpu_grid_sync()`.
    ///
    /// The grid may have at most [`Occupancy::blocks`](crate::Occupancy::blocks). It needs
    /// [`Capabilities::COOPERATIVE_LAUNCH`](crate::Capabilities::COOPERATIVE_LAUNCH).
    #[inline]
    pub fn cooperative(mut self) -> Self {
        self.requested.cooperative = true;
        self
    }

    /// Groups the blocks into clusters of this size, which divides the grid and has at most 16.
    ///
    /// Without [`Capabilities::CLUSTERS`](crate::Capabilities::CLUSTERS), a preferred cluster is one block.
    /// A kernel with `__cluster_dims__` needs no such call, and takes no other size.
    #[inline]
    pub fn cluster(mut self, blocks: impl Into<Dim3>, need: Need) -> Self {
        self.requested.set_cluster(blocks.into(), need);
        self
    }

    /// Lets the kernel start once the one ahead of it on the stream has called
    /// `polygpu_start_next()`: programmatic dependent launch.
    ///
    /// The kernel must call `polygpu_wait_for_previous()` before it touches memory that earlier
    /// work uses, and in any case before it ends. Without
    /// [`Capabilities::DEPENDENT_LAUNCH`](crate::Capabilities::DEPENDENT_LAUNCH), a preferred one starts as usual.
    #[inline]
    pub fn dependent(mut self, need: Need) -> Self {
        self.requested.dependent = Some(need);
        self
    }

    /// [`resolve`](Self::resolve), for the usual launch alone: within the limits, not empty, without
    /// attributes, and with fewer than 2^32 threads on each axis.
    #[inline(always)]
    pub(crate) fn resolve_plain(&self, function: &Function) -> Option<LaunchShape> {
        let (limits, most) = (&function.limits, function.info.max_threads_per_block);
        let (grid, block) = match self.extent {
            Extent::Linear(threads) => {
                let blocks = u32::try_from(threads).ok()?.div_ceil(LINEAR_BLOCK);
                (blocks.wrapping_sub(1) < limits.max_grid[0] && LINEAR_BLOCK <= most)
                    .then_some(([blocks, 1, 1], [LINEAR_BLOCK, 1, 1]))?
            }
            Extent::Blocks { grid: Dim3(grid), block: Dim3(block) } => {
                let within = |sizes: [i64; 3], most: [u32; 3]| {
                    (0..3)
                        .all(|axis| (sizes[axis] as u64).wrapping_sub(1) < most[axis].into())
                        .then(|| sizes.map(|size| size as u32))
                };
                let (grid, block) =
                    (within(grid, limits.max_grid)?, within(block, limits.max_block)?);
                (block[0].checked_mul(block[1])?.checked_mul(block[2])? <= most)
                    .then_some((grid, block))?
            }
        };
        let fits = (0..3).all(|axis| grid[axis].checked_mul(block[axis]).is_some());
        (fits
            && self.is_plain(function)
            && self.shared_bytes <= function.max_dynamic_shared_bytes())
        .then_some(LaunchShape {
            grid,
            block,
            shared_bytes: self.shared_bytes as u32,
            attributes: Attributes::default(),
        })
    }

    #[inline(always)]
    fn is_plain(&self, function: &Function) -> bool {
        !self.requested.any() && function.cluster.is_none()
    }

    /// The shape to give the driver, or `None` for an empty grid.
    pub(crate) fn resolve(&self, function: &Function) -> Result<Option<LaunchShape>> {
        match self.dimensions(function)? {
            Some(shape) if !self.is_plain(function) => {
                self.requested.grant(function, shape).map(Some)
            }
            plain => Ok(plain),
        }
    }

    fn dimensions(&self, function: &Function) -> Result<Option<LaunchShape>> {
        match self.extent {
            Extent::Blocks { grid, block } => check(function, grid, block, self.shared_bytes),
            Extent::Linear(threads) => {
                let block = function.info.max_threads_per_block.clamp(1, LINEAR_BLOCK) as usize;
                let cluster = function.cluster.map_or(1, |[x, ..]| usize::from(x));
                let blocks = threads.div_ceil(block).div_ceil(cluster).saturating_mul(cluster);
                Self::new(blocks, block).shared_bytes(self.shared_bytes).dimensions(function)
            }
        }
    }
}

fn check(
    function: &Function,
    Dim3(grid): Dim3,
    Dim3(block): Dim3,
    shared: usize,
) -> Result<Option<LaunchShape>> {
    let limits = &function.limits;
    let within = |what, axis, value: i64, least: i64, whose, most: u64| {
        if value >= least && value as u64 <= most {
            Ok(())
        } else {
            Err(refusal(function, what, axis, value, least, whose, most))
        }
    };
    for (index, axis) in [" x", " y", " z"].into_iter().enumerate() {
        within("block", axis, block[index], 1, "device", limits.max_block[index].into())?;
        within("grid", axis, grid[index], 0, "device", limits.max_grid[index].into())?;
        within(
            "grid × block on",
            axis,
            grid[index] * block[index],
            0,
            "device",
            limits.max_threads_per_axis,
        )?;
    }
    let threads = block[0] * block[1] * block[2];
    within(
        "the number of threads in a block",
        "",
        threads,
        1,
        "device",
        limits.max_threads_per_block.into(),
    )?;
    within(
        "the number of threads in a block",
        "",
        threads,
        1,
        "kernel",
        function.info.max_threads_per_block.into(),
    )?;
    let shared = i64::try_from(shared).unwrap_or(i64::MAX);
    within(
        "dynamic shared memory",
        "",
        shared,
        0,
        "kernel",
        function.max_dynamic_shared_bytes() as u64,
    )?;
    let narrow = |[x, y, z]: [i64; 3]| [x as u32, y as u32, z as u32];
    let shape = LaunchShape {
        grid: narrow(grid),
        block: narrow(block),
        shared_bytes: shared as u32,
        attributes: Default::default(),
    };
    Ok((grid[0] != 0 && grid[1] != 0 && grid[2] != 0).then_some(shape))
}

#[cold]
fn refusal(
    function: &Function,
    what: &str,
    axis: &str,
    value: i64,
    least: i64,
    whose: &str,
    most: u64,
) -> Error {
    let name = &function.name;
    let message = format!(
        "cannot launch `{name}`: {what}{axis} is {value}, but the {whose}'s limit is {least} to {most}"
    );
    Error::new(ErrorKind::InvalidLaunch, message)
}
