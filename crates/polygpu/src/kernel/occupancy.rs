//! How much of a device a kernel can fill.

use super::{Dim3, Kernel, Launch, Need};
use crate::Result;

/// How many blocks of one size a device runs at once.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Threads in each block.
    pub threads_per_block: u32,
    /// Blocks on one multiprocessor. In clusters this is the average, rounded down.
    pub blocks_per_multiprocessor: u32,
    /// Blocks on the whole device. This is the largest [cooperative](Launch::cooperative) grid.
    pub blocks: u32,
    /// The share of the device's threads that those blocks have, from 0 to 1.
    pub fraction: f64,
}

impl<P> Kernel<P> {
    /// The occupancy of blocks of `threads`, each with this much dynamic shared memory, and in the
    /// kernel's own [clusters](Self::cluster) if it has those.
    pub fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<Occupancy> {
        let grid = self.cluster().unwrap_or([1; 3]);
        self.occupancy_of(Launch::new(grid, threads).shared_bytes(shared_bytes))
    }

    /// The same, for a launch with [`Launch::cluster`]. A device may hold fewer blocks in clusters
    /// than alone. On one without clusters, a preferred cluster is one block here too.
    pub fn cluster_occupancy(
        &self,
        threads: u32,
        shared_bytes: usize,
        cluster: impl Into<Dim3>,
        need: Need,
    ) -> Result<Occupancy> {
        let cluster = cluster.into();
        // Never empty, so that the launch's checks look at the cluster.
        let grid = cluster.0.map(|blocks| blocks.clamp(1, 127) as u32);
        self.occupancy_of(
            Launch::new(grid, threads).shared_bytes(shared_bytes).cluster(cluster, need),
        )
    }

    fn occupancy_of(&self, launch: Launch) -> Result<Occupancy> {
        let (function, limits) = (&*self.function, &self.function.limits);
        let shape = launch.resolve(function)?.expect("the grid is not empty");
        let (threads, multiprocessors) = (shape.block[0], limits.multiprocessors.max(1));
        let blocks =
            function.resident_blocks(threads, shape.shared_bytes, shape.attributes.cluster)?;
        let each = f64::from(blocks) / f64::from(multiprocessors);
        let room = f64::from(limits.max_threads_per_multiprocessor.max(1));
        Ok(Occupancy {
            threads_per_block: threads,
            blocks_per_multiprocessor: blocks / multiprocessors,
            blocks,
            fraction: (each * f64::from(threads) / room).min(1.0),
        })
    }

    /// The best occupancy of any block of whole warps, and of equally good ones the largest block's.
    pub fn best_occupancy(&self, shared_bytes: usize) -> Result<Occupancy> {
        // HIP's own search ignores `__launch_bounds__`.
        let (warp, most) =
            (self.module().context().device().wave_size(), self.max_threads_per_block());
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
