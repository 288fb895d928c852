//! The user's view of a context's heaps.

use crate::alloc::{Effort, HeapId, Loan, MemoryCacheStats, Owners, Reuse};
use crate::runtime::Context;
use crate::{Result, process};

impl Context {
    /// How much device memory the context holds, for what, and how well its cache has served.
    ///
    /// Live buffers that did not come through the cache are not counted: uncached, growable, shared
    /// and sleeping ones. Once dropped they are, until the driver has them back.
    pub fn memory_cache_stats(&self) -> Result<MemoryCacheStats> {
        self.stats_of(HeapId::Device)
    }

    /// The same for pinned memory. The bytes include what polygpu's own copies pass through, which
    /// has a cap of its own in [`TransferOptions`](crate::TransferOptions).
    pub fn pinned_cache_stats(&self) -> Result<MemoryCacheStats> {
        let mut stats = self.stats_of(HeapId::Pinned)?;
        let staging = self.allocator().heap(HeapId::Staging).stats();
        stats.used_bytes += staging.used_bytes;
        stats.idle_bytes += staging.idle_bytes;
        stats.fragment_bytes += staging.fragment_bytes;
        stats.releasing_bytes += staging.releasing_bytes;
        Ok(stats)
    }

    fn stats_of(&self, heap_id: HeapId) -> Result<MemoryCacheStats> {
        process::check()?;
        let mut stats = self.allocator().heap(heap_id).stats();
        stats.releasing_bytes += self.allocator().upstream.retired.bytes(heap_id.kind());
        Ok(stats)
    }

    /// Caps the device memory that dropped buffers keep for reuse. What is beyond the cap goes back
    /// to the driver as soon as that costs no wait, and is reused until then.
    ///
    /// The default is a quarter of the device's memory, or `POLYGPU_MEMORY_CACHE_BYTES`.
    /// 0 turns the cache off, so that every buffer is an allocation of its exact size.
    pub fn set_memory_cache_limit(&self, bytes: usize) -> Result<()> {
        self.set_limit(HeapId::Device, bytes)
    }

    /// The same for pinned memory. The default is 256 MiB, or `POLYGPU_PINNED_CACHE_BYTES`.
    pub fn set_pinned_cache_limit(&self, bytes: usize) -> Result<()> {
        self.set_limit(HeapId::Pinned, bytes)
    }

    fn set_limit(&self, heap_id: HeapId, bytes: usize) -> Result<()> {
        self.native().check()?;
        self.allocator().heap(heap_id).set_limit(bytes);
        self.tidy(Effort::Idle);
        Ok(())
    }

    /// An extent from a heap, if it has no [recent](crate::alloc::Heap::take_recent) one.
    pub(super) fn borrow_extent(
        &self,
        heap_id: HeapId,
        bytes: usize,
        reuse: Reuse<'_>,
    ) -> Result<Loan> {
        let found = self.allocator().heap(heap_id).take_free(bytes, reuse);
        // Staging memory is taken under leases.
        let owners = if heap_id == HeapId::Staging { Owners::Keep } else { Owners::Drop };
        found.map_or_else(|| self.allocator().take(heap_id, bytes, reuse, owners), Ok)
    }
}
