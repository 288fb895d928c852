//! How much of a device a kernel can fill.

use crate::{Kernel, Launch, Result};

/// How many blocks of one size a device runs at once.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Threads in each block.
    pub threads_per_block: u32,
    /// Blocks on one multiprocessor.
    pub blocks_per_multiprocessor: u32,
    /// Blocks on the whole device. This is the largest [cooperative](Launch::cooperative) grid.
    pub blocks: u32,
    /// The share of a multiprocessor's threads that those blocks have, from 0 to 1.
    pub fraction: f64,
}

impl<P> Kernel<P> {
    /// The occupancy of blocks of `threads`, each with this much dynamic shared memory.
    pub fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<Occupancy> {
        let function = &*self.function;
        Launch::new(1, threads).shared_bytes(shared_bytes).resolve(function)?;
        let blocks = function.resident_blocks(threads, shared_bytes as u32)?;
        let each = blocks / function.limits.multiprocessors.max(1);
        let room = f64::from(function.limits.max_threads_per_multiprocessor.max(1));
        Ok(Occupancy {
            threads_per_block: threads,
            blocks_per_multiprocessor: each,
            blocks,
            fraction: (f64::from(each) * f64::from(threads) / room).min(1.0),
        })
    }

    /// The best occupancy of any block of whole warps, and of equally good ones the largest block's.
    pub fn best_occupancy(&self, shared_bytes: usize) -> Result<Occupancy> {
        // HIP's own search ignores `__launch_bounds__`.
        let (warp, most) =
            (self.module().context().device().warp_size(), self.max_threads_per_block());
        let mut best = self.occupancy(warp.min(most), shared_bytes)?;
        for warps in 2..=most / warp {
            let next = self.occupancy(warps * warp, shared_bytes)?;
            if next.fraction >= best.fraction {
                best = next;
            }
        }
        Ok(best)
    }
}
