//! A buffer that grows without moving.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::Location;
use super::mapper::Mapper;
use crate::alloc::space::{Mapped, Range};
use crate::alloc::{Demand, Owners};
use crate::backend::MemoryKind;
use crate::memory::{Allocation, AsView, View, byte_size, owner_methods};
use crate::order::{Deadline, Purpose};
use crate::runtime::Context;
use crate::sync::lock;
use crate::{Error, Result};

/// How a [`GrowableBuffer`] takes memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct GrowOptions {
    chunk_bytes: Option<usize>,
    ahead_bytes: usize,
}

impl GrowOptions {
    /// In chunks of the [granularity](Context::granularity), and only when asked to grow.
    pub fn new() -> Self {
        Self::default()
    }

    /// Maps this much at a time: a multiple of the granularity. A large chunk costs about the
    /// same to map as a small one.
    pub fn chunk_bytes(mut self, bytes: usize) -> Self {
        self.chunk_bytes = Some(bytes);
        self
    }

    /// Has a background thread keep up to this much mapped past the end, so that growing into it
    /// makes no driver call. It tops up when half is used.
    pub fn ahead_bytes(mut self, bytes: usize) -> Self {
        self.ahead_bytes = bytes;
        self
    }
}

/// A buffer whose address never changes, however it grows: a KV cache. Only its length takes memory.
///
/// A graph that was given the buffer stays valid as it grows, and its kernels may use the new elements.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let stream = context.stream()?;
/// let mut cache = context.alloc_growable::<f32>(1 << 30, &polygpu::GrowOptions::new())?;
/// let address = cache.device_ptr();
/// cache.resize(1000)?;
/// stream.fill(&mut cache, 1.0)?;
/// cache.resize(5_000_000)?;
/// assert_eq!((cache.device_ptr(), stream.download(&cache.slice(..2)?)?), (address, vec![1.0; 2]));
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct GrowableBuffer<T> {
    allocation: Arc<Allocation>,
    chunks: Arc<Chunks>,
    len: usize,
    max_len: usize,
    /// In chunks.
    ahead: usize,
    /// For checked mode, the most bytes that it has had since its work was last waited for.
    checked_bytes: Option<Arc<AtomicUsize>>,
    element: PhantomData<fn() -> T>,
}

/// Equal chunks from the start of a range. HIP 7.2 has trouble with unequal ones.
pub(super) struct Chunks {
    range: Arc<Range>,
    chunk_bytes: usize,
    mapped: Mutex<Vec<Arc<Mapped>>>,
    /// The length of `mapped`, so that growing need not wait for the background's driver calls.
    count: AtomicUsize,
    /// How many the background should have mapped.
    goal: AtomicUsize,
    requested: AtomicBool,
}

impl Chunks {
    /// Maps one more, unless there are `enough`.
    fn step(&self, enough: impl Fn(usize) -> bool) -> Result<bool> {
        let mut mapped = lock(&self.mapped);
        let count = mapped.len();
        if enough(count) {
            return Ok(false);
        }
        mapped.push(self.range.map_new(count * self.chunk_bytes, self.chunk_bytes)?);
        self.count.store(count + 1, Release);
        Ok(true)
    }

    /// A failure here is met again, and reported, by the growth that needs the memory.
    pub(super) fn map_ahead(&self) {
        self.requested.store(false, SeqCst);
        while self.step(|count| count >= self.goal.load(SeqCst)).unwrap_or(false) {}
    }

    /// Unmaps all but the first `count`, which no queued work may use. A chunk that the driver
    /// will not unmap is kept, with those before it, for the next growth to use.
    fn truncate(&self, count: usize) {
        self.goal.fetch_min(count, SeqCst);
        let mut mapped = lock(&self.mapped);
        // SAFETY: the chunk is past the buffer's end, where no work is queued or can be.
        while mapped.len() > count && unsafe { mapped[mapped.len() - 1].unmap() }.is_ok() {
            mapped.pop();
        }
        self.count.store(mapped.len(), Release);
    }
}

impl Context {
    /// An empty buffer that can grow to `max_len` elements, which may be far more than fits.
    pub fn alloc_growable<T: Pod>(
        &self,
        max_len: usize,
        options: &GrowOptions,
    ) -> Result<GrowableBuffer<T>> {
        let chunk_bytes =
            options.chunk_bytes.map_or_else(|| self.granularity(Location::Device), Ok)?;
        self.expect_granules(chunk_bytes, Location::Device)?;
        let most = byte_size::<T>(max_len)?.div_ceil(chunk_bytes).max(1);
        let range = self.reserve_range(most * chunk_bytes)?;
        let (count, goal, requested) = Default::default();
        let chunks = Arc::new(Chunks {
            range,
            chunk_bytes,
            mapped: Mutex::default(),
            count,
            goal,
            requested,
        });
        let allocation =
            Allocation::mapped(self, chunks.range.address, chunks.range.bytes, chunks.clone());
        let ahead = options.ahead_bytes.div_ceil(chunk_bytes).min(most);
        let checked_bytes = (self.native())
            .call(|driver| Ok(driver.checking().map(|it| it.follow_growth(allocation.address))))?;
        let buffer = GrowableBuffer {
            allocation,
            chunks,
            len: 0,
            max_len,
            ahead,
            checked_bytes,
            element: PhantomData,
        };
        buffer.top_up(0);
        Ok(buffer)
    }
}

impl<T: Pod> GrowableBuffer<T> {
    /// The length that it cannot grow past.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// The device memory that it holds, with what is mapped ahead.
    pub fn mapped_bytes(&self) -> usize {
        self.chunks.count.load(Relaxed) * self.chunks.chunk_bytes
    }

    /// Sets the length. The elements below it stay, and new ones have arbitrary contents.
    ///
    /// Growing does not wait for queued work. Shrinking by whole chunks waits for the work on the
    /// buffer, and gives back all memory but what is kept ahead. A failure changes nothing.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        let (context, chunks) = (&self.allocation.context, &self.chunks);
        context.native().check()?;
        if len > self.max_len {
            return Err(Error::invalid(format!(
                "the buffer was reserved for {} elements, and cannot grow to {len}",
                self.max_len
            )));
        }
        let (needed, mapped) =
            ((len * size_of::<T>()).div_ceil(chunks.chunk_bytes), chunks.count.load(Acquire));
        if needed > mapped {
            context.allocator().expect_fits(needed * chunks.chunk_bytes)?;
            let grow = || {
                while chunks.step(|count| count >= needed)? {}
                Ok(())
            };
            let missing = (needed - mapped) * chunks.chunk_bytes;
            // A failed attempt keeps nothing, so that what is missing stays the same.
            let attempt = || grow().inspect_err(|_| chunks.truncate(mapped));
            context.allocator().with_memory(
                Demand::Bytes(MemoryKind::Device, missing),
                Owners::Drop,
                attempt,
            )?;
        } else if len < self.len && needed + self.ahead < mapped {
            let _lease = self.as_view().region(true).lease(Purpose::Guard, Deadline::Never)?;
            chunks.truncate(needed + self.ahead);
            self.checked_bytes.iter().for_each(|it| it.store(0, Relaxed));
        }
        self.checked_bytes.iter().for_each(|it| _ = it.fetch_max(len * size_of::<T>(), Relaxed));
        self.len = len;
        self.top_up(needed);
        Ok(())
    }

    /// Waking a thread takes microseconds, so that is left until half the lead is gone.
    fn top_up(&self, needed: usize) {
        let chunks = &self.chunks;
        let (goal, mapped) = (
            (needed + self.ahead).min(chunks.range.bytes / chunks.chunk_bytes),
            chunks.count.load(Acquire),
        );
        chunks.goal.store(goal, SeqCst);
        if mapped < goal
            && mapped <= needed + self.ahead / 2
            && !chunks.requested.swap(true, SeqCst)
        {
            self.allocation.context.services().get::<Mapper>().request(chunks);
        }
    }
}

impl<T> Drop for GrowableBuffer<T> {
    fn drop(&mut self) {
        self.chunks.goal.store(0, SeqCst);
    }
}

owner_methods!(GrowableBuffer, |buffer| View::whole(&buffer.allocation, buffer.len));
