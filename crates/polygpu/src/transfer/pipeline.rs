//! Large copies to and from ordinary memory.
//!
//! A device reaches only pinned memory, so a driver stages ordinary memory through some, on one
//! thread, and that thread's `memcpy` sets the pace. Here several threads stage chunks. Each has
//! two slots, and fills or drains one while the device works on the other.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::crew::Crew;
use super::{TransferOptions, cpu};
use crate::alloc::{Pool, Reuse};
use crate::backend::{Address, EventKind, Place, Priority, StreamHandle};
use crate::memory::Allocation;
use crate::order::{Native, PooledEvent};
use crate::sync::lock;
use crate::{Context, Result};

/// With smaller chunks, the driver's calls set the pace.
const MIN_CHUNK_BYTES: usize = 512 << 10;
/// With less staging memory than two of these a thread, fewer threads copy.
const MIN_SLOT_BYTES: usize = 256 << 10;
/// Larger ones fall out of the CPU's caches.
const MAX_CHUNK_BYTES: usize = 2 << 20;
const DEFAULT_MAX_THREADS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Upload,
    Download,
}

impl Direction {
    /// Below this, waking threads costs more than they save. The driver uploads at twice its usual
    /// rate while the source fits the CPU's caches.
    pub const fn parallel_bytes(self) -> usize {
        match self {
            Self::Upload => 12 << 20,
            Self::Download => 2 << 20,
        }
    }
}

/// One copy between ordinary memory and a device.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub direction: Direction,
    pub host: Address,
    pub device: Address,
    pub bytes: usize,
}

/// A context's threads for large copies. They start on first need.
pub(crate) struct Pipeline(Mutex<(TransferOptions, Option<Arc<Engine>>)>);

struct Engine {
    crew: Crew,
    slot_bytes: usize,
    /// One keeps the link as busy as several, and its calls contend less.
    stream: PrivateStream,
}

/// One thread's two slots, and for each an event behind its copy.
struct Slots {
    memory: Arc<Allocation>,
    bytes: usize,
    events: [PooledEvent; 2],
}

struct PrivateStream(Arc<Native>, StreamHandle);

impl Drop for PrivateStream {
    fn drop(&mut self) {
        // SAFETY: every copy drains the stream before it returns.
        self.0.release(|driver| unsafe { driver.destroy_stream(self.1) });
    }
}

impl Pipeline {
    pub fn new(options: TransferOptions) -> Self {
        Self(Mutex::new((options, None)))
    }

    /// Ends the threads, once no copy is using them.
    pub fn stop(&self) {
        let _engine = lock(&self.0).1.take();
    }

    /// Copies, and returns when that is done. Returns `false` instead if the driver's own
    /// route is better.
    ///
    /// # Safety
    /// Both ranges are live, and the host's is this copy's alone.
    pub(super) unsafe fn run(&self, context: &Context, transfer: Transfer) -> Result<bool> {
        let mut state = lock(&self.0);
        if state.1.is_none() {
            state.1 = Engine::new(context, &state.0)?.map(Arc::new);
        }
        let engine = state.1.clone();
        drop(state);
        // SAFETY: as the caller promises.
        engine.map_or(Ok(false), |engine| unsafe { engine.run(context, transfer) })
    }
}

impl Context {
    /// Sets what large uploads and downloads may use, from the next one on.
    ///
    /// The defaults come from `POLYGPU_COPY_THREADS` and `POLYGPU_STAGING_BYTES`, if they are set.
    pub fn set_transfer_options(&self, options: &TransferOptions) -> Result<()> {
        self.native().check()?;
        options.validate()?;
        let _earlier = std::mem::replace(&mut *lock(&self.pipeline().0), (options.clone(), None));
        self.stock().set_staging_bytes(options.staging_bytes);
        Ok(())
    }
}

impl Engine {
    /// `None` if the options leave it only one thread.
    fn new(context: &Context, options: &TransferOptions) -> Result<Option<Self>> {
        let usual = || match context.device().info().is_cpu {
            true => 1,
            false => std::thread::available_parallelism()
                .map_or(1, NonZero::get)
                .min(DEFAULT_MAX_THREADS),
        };
        let threads =
            options.threads.unwrap_or_else(usual).min(options.staging_bytes / (2 * MIN_SLOT_BYTES));
        if threads < 2 {
            return Ok(None);
        }
        // HIP spreads the streams of one priority over four hardware queues. At the usual priority
        // this one could land behind a stream that waits for a signal.
        let handle = context.native().call(|driver| driver.create_stream(Priority::High))?;
        Ok(Some(Self {
            crew: Crew::new(threads),
            slot_bytes: (1 << (options.staging_bytes / (2 * threads)).ilog2()).min(MAX_CHUNK_BYTES),
            stream: PrivateStream(context.native().clone(), handle),
        }))
    }

    /// # Safety
    /// As for [`Pipeline::run`].
    unsafe fn run(&self, context: &Context, transfer: Transfer) -> Result<bool> {
        let (stream, _busy) = (self.stream.1, context.streams().busy());
        // Two chunks a thread or more, so that staging and the device's copying overlap.
        let share = (transfer.bytes / (2 * self.crew.seats())).max(1);
        let chunks =
            Chunks::new(transfer, (1 << share.ilog2()).max(MIN_CHUNK_BYTES).min(self.slot_bytes));
        let failure = OnceLock::new();
        self.crew.run(transfer.bytes / chunks.size, &|must_stop| {
            // A thread that gets no pinned memory leaves the work to the others.
            let Ok(slots) = Slots::new(context, self.slot_bytes) else { return false };
            // SAFETY: the chunks are disjoint parts of the caller's ranges, and the slots are ours.
            unsafe { slots.work(context.native(), stream, &chunks, must_stop) }.unwrap_or_else(
                |error| {
                    chunks.cancel();
                    failure.get_or_init(|| error);
                    // SAFETY: the stream is live. Its copies must not outlast the call.
                    context.native().release(|driver| unsafe { driver.synchronize_stream(stream) });
                    false
                },
            )
        });
        failure.into_inner().map_or(Ok(chunks.next().is_none()), Err)
    }
}

/// Hands out a transfer in pieces, to any thread.
struct Chunks {
    whole: Transfer,
    size: usize,
    /// How far the host's range starts past a multiple of `size`. Pieces end on such multiples,
    /// so that no two threads fault in the same huge page.
    skew: usize,
    taken: AtomicUsize,
}

impl Chunks {
    fn new(whole: Transfer, size: usize) -> Self {
        Self { whole, size, skew: whole.host as usize % size, taken: AtomicUsize::new(0) }
    }

    fn next(&self) -> Option<Transfer> {
        let from = self.taken.fetch_add(self.size, Relaxed);
        let (start, end) =
            (from.saturating_sub(self.skew), (from + self.size - self.skew).min(self.whole.bytes));
        let (host, device) =
            (self.whole.host + start as Address, self.whole.device + start as Address);
        (start < end).then(|| Transfer { host, device, bytes: end - start, ..self.whole })
    }

    fn cancel(&self) {
        self.taken.fetch_max(self.whole.bytes + self.size, Relaxed);
    }
}

impl Slots {
    fn new(context: &Context, bytes: usize) -> Result<Self> {
        let event = || context.native().event(EventKind::Ordering);
        let memory = Allocation::cached(context, Pool::Staging, 2 * bytes, Reuse::Clean)?;
        Ok(Self { memory, bytes, events: [event()?, event()?] })
    }

    /// Copies chunks until none is left or it `must_stop`, and waits for its own. It says which.
    ///
    /// # Safety
    /// The stream and the chunks' ranges are live.
    unsafe fn work(
        &self,
        native: &Native,
        stream: StreamHandle,
        chunks: &Chunks,
        must_stop: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let mut is_stopped = false;
        let mut in_flight = [None::<Transfer>; 2];
        for index in [0, 1].into_iter().cycle() {
            let (slot, event) = (
                self.memory.host_address(self.memory.address) + (index * self.bytes) as Address,
                self.events[index].handle,
            );
            // SAFETY: a chunk fits in a slot, and the CPU touches a slot only while no copy does.
            unsafe {
                if let Some(chunk) = in_flight[index].take() {
                    native.call(|driver| driver.synchronize_event(event))?;
                    if chunk.direction == Direction::Download {
                        cpu::drain(chunk.host, slot, chunk.bytes);
                    }
                }
                is_stopped = is_stopped || must_stop();
                in_flight[index] = if is_stopped { None } else { chunks.next() };
                let Some(chunk) = in_flight[index] else {
                    if in_flight[1 - index].is_none() { break } else { continue }
                };
                let (target, source) = match chunk.direction {
                    Direction::Download => (Place::Pinned(slot), Place::Device(chunk.device)),
                    Direction::Upload => {
                        cpu::stage(slot, chunk.host, chunk.bytes);
                        (Place::Device(chunk.device), Place::Pinned(slot))
                    }
                };
                native.call(|driver| {
                    driver
                        .copy(stream, target, source, chunk.bytes)
                        .and_then(|()| driver.record_event(event, stream))
                })?;
            }
        }
        Ok(is_stopped)
    }
}
