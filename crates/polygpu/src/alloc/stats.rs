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
///
/// # How the cache takes memory
///
/// Sizes are rounded up to 256 bytes. A loop that allocates the same sizes in every round gets the same
/// addresses. A temporary that grows from round to round is given room for that, up to an eighth of its
/// size or 256 KiB, which counts as fragments.
///
/// On NVIDIA, buffers from 1 MiB on lie in mapped virtual memory. Once the cache holds about 4% more
/// than its peak of use since it last gave memory back, it moves free pages together and takes new ones
/// only where those do not suffice. Another library cannot pass such memory to `cuIpcGetMemHandle`. For
/// such a library, use `alloc_uncached` or set `POLYGPU_MEMORY_PAGES=0`.
///
/// On HIP and the CPU, and for pinned memory everywhere, a piece goes back only as a whole. So buffers
/// under 1 MiB share small pieces, and a larger one gets a piece of about its own size. It is cut from a
/// larger idle piece only while all that such buffers could come to hold up stays within a sixteenth of
/// the device, or 64 MiB of pinned memory, or else when memory has run out. Once the cache holds a fifth
/// more than its peak of use, it gives idle pieces back in exchange for new ones. A GPU takes those only
/// between kernels, so if over a sixteenth of it is idle, that allocation waits for the queued work, for
/// 100 ms at most. `set_out_of_memory_wait` can shorten that too.
///
/// # Beside a stream that is never idle
///
/// Whatever is dropped outside the cache goes back only when a GPU is idle, on `trim`, or when memory
/// runs out.
///
/// | Dropped object | Until the device is idle |
/// |---|---|
/// | An uncached or managed buffer, and on HIP a range of a sleeping pool | It serves a new one of the same size. `sleep` returns its own pool's ranges. |
/// | A registered `Vec` or boxed slice | It stays, up to 256 MiB in all. Beyond that, `register` copies into cached pinned memory, and `into_owner` copies back. |
/// | Any other registered buffer, an IPC buffer, and on HIP a growable or shared one | It stays. |
/// | A module, an IPC event, and on HIP a graph's executable | It stays, and no statistic counts it. |
///
/// Dropped buffers count as `releasing_bytes`. On every backend, a dropped module, mapping or set of
/// signals also stays until all work that was queued before the drop has finished.
///
/// Once more than 1 GiB of dropped host memory is waiting, a call that takes host memory outside the
/// cache, such as `register`, waits for the device as if memory had run out, and then goes ahead. If the
/// device stayed busy, the next such wait comes after another 1 GiB.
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
