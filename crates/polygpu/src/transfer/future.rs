//! Downloading without blocking an executor.

use std::slice::from_raw_parts_mut;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use bytemuck::Pod;

use super::ordinary::{empty_vec, filled_vec};
use super::pipeline::Direction;
use crate::alloc::HeapId;
use crate::backend::Place;
use crate::memory::{AsView, Region};
use crate::stream::Stream;
use crate::sync::lock;
use crate::{Error, Result};

/// The most device memory that a large download borrows.
const SNAPSHOT_BYTES: usize = 64 << 20;

impl Stream {
    /// [`download`](Self::download), as a future for any executor.
    ///
    /// It does nothing until it is first polled, and dropping it at any time is harmless.
    /// From 2 MiB on, or from pinned memory, it passes through up to 64 MiB of device memory.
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
        if region.bytes < Direction::Download.parallel_bytes()
            && matches!(region.place(), Place::Device(_))
            && let Ok(bounce) = self.allocation(HeapId::Staging, region.bytes)
        {
            self.enqueue_copy(region, Region::whole(&bounce, region.bytes, true))?;
            self.await?;
            let bounced = crate::backend::pointer(bounce.host_address(bounce.address));
            // SAFETY: the copy has filled the block, which is as long as the vector and is ours.
            return unsafe {
                filled_vec(len, |target| {
                    target.as_mut_ptr().copy_from_nonoverlapping(bounced, target.len());
                    Ok(())
                })
            };
        }
        // The rest is the CPU's work, and too long for a poll. The thread that does it may outlive
        // this future and its borrow, so it reads a snapshot and never `source`.
        let piece_len = (SNAPSHOT_BYTES / size_of::<T>()).clamp(1, len);
        let (mut elements, mut snapshot) = (empty_vec::<T>(len)?, self.alloc::<T>(piece_len)?);
        while elements.len() < len {
            let (start, count) = (elements.len(), piece_len.min(len - elements.len()));
            let piece = source.slice(start..start + count)?;
            self.copy(&piece, &mut snapshot.slice_mut(..count)?)?;
            // Wait here, where it takes no thread.
            self.await?;
            let stream = self.clone();
            let append = move || -> Result<_> {
                let piece = snapshot.slice(..count)?.region(false);
                let room = elements.spare_capacity_mut().as_mut_ptr();
                // SAFETY: there is room for `count` more, and a download fills its target.
                unsafe {
                    stream.download_bytes(piece, from_raw_parts_mut(room.cast(), piece.bytes))?;
                    elements.set_len(start + count);
                }
                Ok((elements, snapshot))
            };
            (elements, snapshot) = on_a_thread(append).await??;
        }
        Ok(elements)
    }
}

async fn on_a_thread<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Result<R> {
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
    std::future::poll_fn(|task| {
        let waker = task.waker().clone();
        let result = std::mem::replace(&mut *lock(&shared), (None, Some(waker))).0;
        result.map_or(Poll::Pending, |result| Poll::Ready(Ok(result)))
    })
    .await
}
