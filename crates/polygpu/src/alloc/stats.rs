//! The statistics of a heap.

/// What a context's allocator holds, from [`Context::memory_cache_stats`](crate::Context::memory_cache_stats).
///
/// Every byte of [`held_bytes`](Self::held_bytes) is in exactly one of `used_bytes`, `idle_bytes`,
/// `fragment_bytes` and `releasing_bytes`.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let _buffer = context.stream()?.alloc::<u8>(1000)?;
/// let stats = context.memory_cache_stats()?;
/// assert!(stats.held_bytes() >= stats.used_bytes && stats.used_bytes >= 1000);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryCacheStats {
    /// Bytes in live buffers that came through the cache. Each is rounded up to 256.
    pub used_bytes: usize,
    /// The most that `used_bytes` has been.
    pub peak_used_bytes: usize,
    /// Free bytes that are kept for reuse, and that [`trim`](crate::Context::trim) would give back.
    pub idle_bytes: usize,
    /// The cap on `idle_bytes`.
    pub limit_bytes: usize,
    /// Allocations that reused memory as it was.
    pub hits: u64,
    /// Allocations that went to the driver.
    pub misses: u64,
    /// Free bytes beside live buffers, which cannot go back until those are dropped. They are reused,
    /// except for a little room that temporaries have been given to grow in.
    pub fragment_bytes: usize,
    /// Bytes that go back as soon as the driver can take them without a wait: what is free beyond
    /// the cap, which is reused meanwhile, and dropped memory that never came through the cache.
    pub releasing_bytes: usize,
}

impl MemoryCacheStats {
    /// All that it holds of the driver's memory.
    pub fn held_bytes(&self) -> usize {
        self.used_bytes + self.idle_bytes + self.fragment_bytes + self.releasing_bytes
    }
}
