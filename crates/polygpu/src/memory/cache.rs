//! The user's view of a context's heaps.

use crate::alloc::{Effort, Loan, MemoryCacheStats, Pool, Reuse};
use crate::backend::MemoryKind;
use crate::runtime::Context;
use crate::{Result, process};

impl Context {
    /// How much device memory the context holds, for what, and how well its cache has served.
    ///
    /// Live buffers that did not come through the cache are not counted: uncached, growable, shared
    /// and sleeping ones. Once dropped they are, until the driver has them back.
    pub fn memory_cache_stats(&self) -> Result<MemoryCacheStats> {
        self.stats_of(Pool::Device)
    }

    /// The same for pinned memory. The bytes include what polygpu's own copies pass through, which
    /// has a cap of its own in [`TransferOptions`](crate::TransferOptions).
    pub fn pinned_cache_stats(&self) -> Result<MemoryCacheStats> {
        let mut stats = self.stats_of(Pool::Pinned)?;
        let staging = self.stock().heap(Pool::Staging).stats();
        stats.used_bytes += staging.used_bytes;
        stats.idle_bytes += staging.idle_bytes;
        stats.fragment_bytes += staging.fragment_bytes;
        stats.releasing_bytes += staging.releasing_bytes;
        Ok(stats)
    }

    fn stats_of(&self, pool: Pool) -> Result<MemoryCacheStats> {
        process::check()?;
        let mut stats = self.stock().heap(pool).stats();
        stats.releasing_bytes += self.stock().supply.retired.bytes(pool.kind());
        Ok(stats)
    }

    /// Caps the device memory that dropped buffers keep for reuse. What is beyond the cap goes back
    /// to the driver as soon as that costs no wait, and is reused until then.
    ///
    /// The default is a quarter of the device's memory, or `POLYGPU_MEMORY_CACHE_BYTES`.
    /// 0 turns the cache off, so that every buffer is an allocation of its exact size.
    pub fn set_memory_cache_limit(&self, bytes: usize) -> Result<()> {
        self.set_limit(Pool::Device, bytes)
    }

    /// The same for pinned memory. The default is 256 MiB, or `POLYGPU_PINNED_CACHE_BYTES`.
    pub fn set_pinned_cache_limit(&self, bytes: usize) -> Result<()> {
        self.set_limit(Pool::Pinned, bytes)
    }

    fn set_limit(&self, pool: Pool, bytes: usize) -> Result<()> {
        self.native().check()?;
        self.stock().heap(pool).set_limit(bytes);
        self.tidy(Effort::Idle);
        Ok(())
    }

    #[inline]
    pub(crate) fn borrow_extent(&self, pool: Pool, bytes: usize, reuse: Reuse<'_>) -> Result<Loan> {
        let found = self.stock().heap(pool).take_quickly(bytes, reuse);
        found.map_or_else(|| self.grow(pool, bytes, reuse), Ok)
    }

    #[inline(never)]
    fn grow(&self, pool: Pool, bytes: usize, reuse: Reuse<'_>) -> Result<Loan> {
        if pool.kind() == MemoryKind::Device {
            self.expect_fits(bytes)?;
        }
        let take = || self.stock().take(pool, bytes, reuse);
        // Staging memory is taken under leases, where no owner may be dropped.
        let taken = if pool == Pool::Staging {
            take()
        } else {
            self.stock().supply.retired.drop_owners(false);
            self.at_owners_cost(take)
        };
        taken.map_err(|error| self.could_not_allocate(bytes, error))
    }
}
