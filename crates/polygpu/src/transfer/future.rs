//! Downloading without blocking an executor.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use bytemuck::Pod;

use super::ordinary::filled_vec;
use super::pipeline::PARALLEL_BYTES;
use crate::backend::{MemoryKind, Place};
use crate::memory::{Allocation, Region};
use crate::sync::lock;
use crate::{AsView, Error, Result, Stream, View};

impl Stream {
    /// [`download`](Self::download), as a future for any executor.
    ///
    /// It does nothing until it is first polled, and dropping it at any time is harmless.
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
        let (region, len) = (source.as_view().region(false), source.as_view().len());
        if region.bytes == 0 {
            return self.download(source);
        }
        if region.bytes < PARALLEL_BYTES
            && matches!(region.place(), Place::Device(_))
            && let Ok(bounce) = Allocation::cached(self, MemoryKind::Pinned, region.bytes)
        {
            self.enqueue_copy(region, Region::whole(&bounce, region.bytes, true))?;
            self.await?;
            let bounced = crate::backend::pointer(bounce.address);
            // SAFETY: the copy has filled the block, which is as long as the vector and is ours.
            return unsafe {
                filled_vec(len, |target| {
                    target.as_mut_ptr().copy_from_nonoverlapping(bounced, target.len());
                    Ok(())
                })
            };
        }
        // Wait here, where it takes no thread. The rest is the CPU's work, and too long for a poll.
        self.submit([region.access], |_, _| Ok(()))?;
        self.await?;
        let (stream, allocation, address) =
            (self.clone(), region.access.allocation.clone(), region.address);
        on_a_thread(move || stream.download(&View::<T>::new(&allocation, address, len))).await?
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
