//! Downloading without blocking an executor.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Waker};

use bytemuck::Pod;

use super::ordinary::filled_vec;
use super::pipeline::Direction;
use crate::alloc::HeapId;
use crate::backend::{Place, pointer};
use crate::memory::{Allocation, AsView, Region};
use crate::order::{Deadline, Lease, Purpose};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// From this size on, the CPU's share of a download is too long for a poll.
const LARGE_BYTES: usize = Direction::Download.parallel_bytes();

impl Stream {
    /// [`download`](Self::download), as a future for any executor.
    ///
    /// It does nothing until it is first polled. It gives the elements as they are at that point in
    /// the order of work, whatever is queued afterwards. Dropping it at any time is harmless.
    ///
    /// Meanwhile it holds a copy of them: from 2 MiB on in device memory, if that takes at most a
    /// quarter of what is free, and otherwise in pinned memory. With room in neither, or in the
    /// stream's queue, calls that would write `source` wait for it.
    ///
    /// ```
    /// # async fn example(stream: polygpu::Stream) -> polygpu::Result<()> {
    /// let buffer = stream.upload(&[1, 2, 3])?;
    /// assert_eq!(stream.download_async(&buffer).await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub async fn download_async<T: Pod + Send>(
        &self,
        source: &impl AsView<Element = T>,
    ) -> Result<Vec<T>> {
        self.timeline()?;
        // Once only: a type of the caller's could give another view each time.
        let source = source.as_view();
        let (region, len) = (source.region(false), source.len());
        if region.bytes == 0 {
            return self.download(&source);
        }
        self.admit([region.access])?;
        let elements = self.download_region(region, len).await?;
        region.expect_untainted().map(|()| elements)
    }

    async fn download_region<T: Pod + Send>(
        &self,
        region: Region<'_>,
        len: usize,
    ) -> Result<Vec<T>> {
        self.context().native().check()?;
        if self.home().is_full() {
            return self.download_leased(region, len).await;
        }
        let (is_large, is_pinned) =
            (region.bytes >= LARGE_BYTES, matches!(region.place(), Place::Pinned(_)));
        // No copy within pinned memory can be queued, so that passes through the device too.
        let snapshot = if is_large || is_pinned { self.snapshot(region)? } else { None };
        let region = match &snapshot {
            Some(snapshot) if is_large => return self.download_snapshot(snapshot, len).await,
            Some(snapshot) => Region::whole(snapshot, region.bytes, false),
            None if is_pinned => return self.download_leased(region, len).await,
            None => region,
        };
        match self.allocation_if_any(HeapId::Staging, region.bytes)? {
            Some(staged) => self.download_staged(region, staged, len).await,
            None => self.download_leased(region, len).await,
        }
    }

    fn allocation_if_any(&self, heap_id: HeapId, bytes: usize) -> Result<Option<Arc<Allocation>>> {
        match self.allocation(heap_id, bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Queues a copy of `source` to new device memory, unless that would leave others too little.
    fn snapshot(&self, source: Region<'_>) -> Result<Option<Arc<Allocation>>> {
        let context = self.context();
        let cached = context.memory_cache_stats()?.idle_bytes;
        if source.bytes > (context.free_memory()? + cached) / 4 {
            return Ok(None);
        }
        let Some(snapshot) = self.allocation_if_any(HeapId::Device, source.bytes)? else {
            return Ok(None);
        };
        self.enqueue_copy(source, Region::whole(&snapshot, source.bytes, true))?;
        Ok(Some(snapshot))
    }

    /// Waits for the stream, whose latest work fills `snapshot`, and downloads that in parallel.
    async fn download_snapshot<T: Pod + Send>(
        &self,
        snapshot: &Arc<Allocation>,
        len: usize,
    ) -> Result<Vec<T>> {
        self.await?;
        let snapshot = snapshot.clone();
        // SAFETY: the snapshot has `len` elements, and no work uses it any more.
        let download =
            move || unsafe { fetch(&snapshot.context, Place::Device(snapshot.address), len) };
        on_a_thread(download)?.await
    }

    /// Queues a copy of `source`, which is not pinned, to `staged`, and takes it from there.
    async fn download_staged<T: Pod + Send>(
        &self,
        source: Region<'_>,
        staged: Arc<Allocation>,
        len: usize,
    ) -> Result<Vec<T>> {
        self.enqueue_copy(source, Region::whole(&staged, source.bytes, true))?;
        self.await?;
        // SAFETY: the copy has filled the memory with `len` elements, and nothing else has it.
        let take = move || unsafe {
            fetch(&staged.context, Place::Pinned(staged.host_address(staged.address)), len)
        };
        if source.bytes < LARGE_BYTES { take() } else { on_a_thread(take)?.await }
    }

    /// With no room for a copy, in memory or in the stream, a thread reads `source` itself. Its lease
    /// makes later writers wait.
    async fn download_leased<T: Pod + Send>(
        &self,
        source: Region<'_>,
        len: usize,
    ) -> Result<Vec<T>> {
        let allocation = source.access.allocation.clone();
        let (context, start, bytes) = (self.context().clone(), source.place(), source.bytes);
        let (leased, is_leased) = mpsc::channel::<()>();
        let elements = on_a_thread(move || {
            let all = Region::whole(&allocation, bytes, false).access.tracked();
            let (_lease, earlier) = Lease::take_all([all].into_iter(), Purpose::Copy)?;
            drop(leased);
            earlier.wait(Deadline::Never)?;
            // SAFETY: the source has `len` elements, and the lease keeps writers off it.
            unsafe { fetch(&context, start, len) }
        })?;
        // The download has its place in the order of work once the thread has hung up.
        let _ = is_leased.recv();
        self.await?;
        elements.await
    }
}

/// A new vector with the `len` elements at `start`. It uses no stream of the user's, where later work
/// would hold it up.
///
/// # Safety
/// They are live and initialised, and nothing writes them meanwhile.
unsafe fn fetch<T: Pod>(context: &Context, start: Place, len: usize) -> Result<Vec<T>> {
    // SAFETY: either copy fills the target, and the caller vouches for the source.
    unsafe {
        filled_vec(len, |target| match start {
            Place::Device(source) => context.pipeline().download(context, target, source),
            Place::Pinned(source) => {
                target.as_mut_ptr().copy_from_nonoverlapping(pointer(source), target.len());
                Ok(())
            }
        })
    }
}

/// Starts `work` at once. It runs to its end even if the future is dropped.
fn on_a_thread<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> Result<impl Future<Output = R>> {
    let shared = Arc::new(Mutex::new((None::<R>, None::<Waker>)));
    let theirs = shared.clone();
    let finish = move || {
        let result = work();
        let waker = std::mem::replace(&mut *lock(&theirs), (Some(result), None)).1;
        if let Some(waker) = waker {
            waker.wake();
        }
    };
    std::thread::Builder::new()
        .name("polygpu-download".into())
        .spawn(finish)
        .map_err(|error| Error::io("start a thread", error))?;
    Ok(std::future::poll_fn(move |task| {
        let waker = task.waker().clone();
        // Dropping a waker runs the executor's code, so that comes after the lock.
        let (result, _old_waker) = std::mem::replace(&mut *lock(&shared), (None, Some(waker)));
        result.map_or(Poll::Pending, Poll::Ready)
    }))
}
