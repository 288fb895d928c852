//! Downloads of a few MiB, which fit in the staging memory whole.
//!
//! Such a download ends about as soon as a sleeping thread is up to speed. Were each thread to fetch
//! chunks of its own, as in a [long one](super::slots), the caller would end up waiting for the
//! slowest, and all would contend for the driver's lock. So here the caller alone calls the driver,
//! and queues all copies at once. Helpers only take small pieces of what has arrived.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cpu;
use super::workers::WorkerPool;
use crate::Result;
use crate::alloc::{HeapId, Reuse};
use crate::backend::{Address, EventKind, Place, StreamHandle};
use crate::memory::Allocation;
use crate::order::PooledEvent;
use crate::runtime::Context;

/// Beyond this, staging memory that is used again stays in the CPU's caches, and that gains more.
pub(super) const MAX_BYTES: usize = 32 << 20;
/// The device copies in about this many chunks, unless they would be smaller than the second number.
const CHUNKS: usize = 16;
const MIN_CHUNK_BYTES: usize = 512 << 10;
/// What a thread takes at a time. No slot is smaller.
const PIECE_BYTES: usize = 256 << 10;
/// There is a thread for each so many bytes, and a few keep up with the link.
const BYTES_PER_THREAD: usize = 1 << 20;
const MAX_THREADS: usize = 8;

pub(super) struct ShortDownload<'a> {
    context: &'a Context,
    bytes: usize,
    /// The same blocks of two slots that long copies use, so that one cache serves both.
    blocks: Vec<Arc<Allocation>>,
    block_bytes: usize,
    chunk_bytes: usize,
    /// One behind each chunk.
    events: Vec<PooledEvent>,
    /// How many bytes are in the staging memory, and how many of those a thread has taken on.
    arrived: AtomicUsize,
    taken: AtomicUsize,
}

impl<'a> ShortDownload<'a> {
    /// Takes the staging memory. `slot_bytes` is a power of two.
    pub fn new(context: &'a Context, bytes: usize, slot_bytes: usize) -> Result<Self> {
        let chunk_bytes = (bytes / CHUNKS).next_power_of_two().max(MIN_CHUNK_BYTES).min(slot_bytes);
        let block_bytes = 2 * slot_bytes;
        let block = |_| Allocation::cached(context, HeapId::Staging, block_bytes, Reuse::Clean);
        let event = |_| context.native().event(EventKind::Ordering);
        Ok(Self {
            context,
            bytes,
            blocks: (0..bytes.div_ceil(block_bytes)).map(block).collect::<Result<_>>()?,
            block_bytes,
            chunk_bytes,
            events: (0..bytes.div_ceil(chunk_bytes)).map(event).collect::<Result<_>>()?,
            arrived: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
        })
    }

    /// Where the byte at `offset` is staged.
    fn staged(&self, offset: usize) -> Address {
        let block = &self.blocks[offset / self.block_bytes];
        block.host_address(block.address) + (offset % self.block_bytes) as Address
    }

    /// Makes the copy, and returns when that is done.
    ///
    /// # Safety
    /// The stream and both ranges are live, and the target is this copy's alone.
    pub unsafe fn run(
        self,
        workers: &WorkerPool,
        stream: StreamHandle,
        target: Address,
        source: Place,
    ) -> Result<()> {
        let (mut is_queued, mut outcome) = (false, Ok(()));
        let mut drive = || {
            if !std::mem::replace(&mut is_queued, true) {
                // SAFETY: as the caller promises.
                outcome = unsafe { self.enqueue(stream, source) };
            }
            if outcome.is_ok() {
                outcome = self.note_arrivals();
            }
            if outcome.is_err() {
                self.taken.store(self.bytes, Relaxed);
            }
        };
        // SAFETY: as the caller promises.
        let job = |must_stop: &mut dyn FnMut() -> bool| unsafe { self.drain(target, must_stop) };
        workers.run((self.bytes / BYTES_PER_THREAD).clamp(1, MAX_THREADS), &job, &mut drive);
        outcome.inspect_err(|_| {
            // SAFETY: the stream is live. Its copies must not outlast the staging memory.
            self.context.native().release(|driver| unsafe { driver.synchronize_stream(stream) });
        })
    }

    /// # Safety
    /// The stream and the source are live.
    unsafe fn enqueue(&self, stream: StreamHandle, source: Place) -> Result<()> {
        for (event, offset) in self.events.iter().zip((0..).step_by(self.chunk_bytes)) {
            let (staged, bytes) = (self.staged(offset), self.chunk_bytes.min(self.bytes - offset));
            // SAFETY: a chunk lies within one block, which no thread reads before the event has fired.
            self.context.native().call(|driver| unsafe {
                driver.copy(stream, Place::Pinned(staged), source.offset(offset), bytes)?;
                driver.record_event(event.handle, stream)
            })?;
        }
        Ok(())
    }

    /// Finds out which chunks have arrived. It waits for the next if there is nothing else to do.
    fn note_arrivals(&self) -> Result<()> {
        let mut arrived = self.arrived.load(Relaxed);
        while let Some(event) = self.events.get(arrived / self.chunk_bytes) {
            let is_starved = self.taken.load(Relaxed) >= arrived;
            // SAFETY: the event is recorded, on a stream that is still live.
            let has_fired = self.context.native().call(|driver| unsafe {
                match is_starved {
                    true => driver.synchronize_event(event.handle).map(|()| true),
                    false => driver.event_is_done(event.handle),
                }
            })?;
            if !has_fired {
                break;
            }
            arrived += self.chunk_bytes;
            self.arrived.store(arrived, Release);
        }
        Ok(())
    }

    /// Copies pieces to `target` until none is left or it `must_stop`. It says which.
    ///
    /// # Safety
    /// The target is live, and is this download's alone.
    unsafe fn drain(&self, target: Address, must_stop: &mut dyn FnMut() -> bool) -> bool {
        while !must_stop() {
            let arrived = self.arrived.load(Acquire).min(self.bytes);
            let next = |taken| (taken < arrived).then_some(taken + PIECE_BYTES);
            match self.taken.fetch_update(Relaxed, Relaxed, next) {
                // SAFETY: the piece has arrived, lies within one chunk, and is this thread's.
                Ok(offset) => unsafe {
                    let bytes = PIECE_BYTES.min(self.bytes - offset);
                    cpu::stream(target + offset as Address, self.staged(offset), bytes);
                },
                Err(taken) if taken >= self.bytes => return false,
                Err(_) => std::thread::yield_now(),
            }
        }
        true
    }
}
