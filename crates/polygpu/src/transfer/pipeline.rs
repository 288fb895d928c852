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
use crate::backend::{Address, EventKind, Place, Priority, StreamHandle};
use crate::memory::Pinned;
use crate::order::{Native, PooledEvent};
use crate::sync::{lock, try_lock};
use crate::{Context, Result};

/// From this on, waiting for another thread's copy beats leaving this one to the driver.
const WORTH_WAITING_BYTES: usize = 32 << 20;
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

/// A context's threads and staging memory. They start on first need.
pub(crate) struct Pipeline(Mutex<(TransferOptions, Option<Engine>)>);

struct Engine {
    crew: Crew,
    slot_bytes: usize,
    /// One for each seat, made by its first occupant.
    lanes: Vec<Mutex<Option<Lane>>>,
    /// One keeps the link as busy as several, and its calls contend less.
    stream: Option<PrivateStream>,
}

struct Lane {
    slots: Pinned,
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

    /// Ends the threads and frees the staging memory, unless a copy is using them.
    pub fn stop(&self) {
        drop(try_lock(&self.0).and_then(|mut state| state.1.take()));
    }

    /// Copies, and returns when that is done. Returns `false` instead if the driver's own
    /// route is better.
    ///
    /// # Safety
    /// Both ranges are live, and the host's is this copy's alone.
    pub(super) unsafe fn run(&self, context: &Context, transfer: Transfer) -> Result<bool> {
        let mut state = if transfer.bytes < WORTH_WAITING_BYTES {
            try_lock(&self.0)
        } else {
            Some(lock(&self.0))
        };
        let Some((options, engine)) = state.as_deref_mut() else { return Ok(false) };
        let engine = match engine {
            Some(engine) => engine,
            None => engine.insert(Engine::new(context, options)?),
        };
        // SAFETY: as the caller promises.
        unsafe { engine.run(context, transfer) }
    }
}

impl Context {
    /// Sets what large uploads and downloads may use, from the next one on.
    ///
    /// The defaults come from `POLYGPU_COPY_THREADS` and `POLYGPU_STAGING_BYTES`, if they are set.
    pub fn set_transfer_options(&self, options: &TransferOptions) -> Result<()> {
        self.native().check()?;
        options.validate()?;
        *lock(&self.pipeline().0) = (options.clone(), None);
        Ok(())
    }
}

impl Engine {
    fn new(context: &Context, options: &TransferOptions) -> Result<Self> {
        let cores = || {
            std::thread::available_parallelism().map_or(1, NonZero::get).min(DEFAULT_MAX_THREADS)
        };
        let threads = options
            .threads
            .unwrap_or_else(|| if context.device().info().is_cpu { 1 } else { cores() });
        let threads = Some(threads.min(options.staging_bytes / (2 * MIN_SLOT_BYTES)))
            .filter(|&threads| threads > 1);
        let mut engine =
            Self { crew: Crew::default(), slot_bytes: 0, lanes: Vec::new(), stream: None };
        if let Some(threads) = threads {
            engine.slot_bytes =
                (1 << (options.staging_bytes / (2 * threads)).ilog2()).min(MAX_CHUNK_BYTES);
            engine.lanes.resize_with(threads, Mutex::default);
            let handle = context.native().call(|driver| driver.create_stream(Priority::Normal))?;
            engine.stream = Some(PrivateStream(context.native().clone(), handle));
        }
        Ok(engine)
    }

    /// # Safety
    /// As for [`Pipeline::run`].
    unsafe fn run(&mut self, context: &Context, transfer: Transfer) -> Result<bool> {
        let Some(PrivateStream(_, stream)) = self.stream else { return Ok(false) };
        // Two chunks a thread or more, so that staging and the device's copying overlap.
        let share = (transfer.bytes / (2 * self.lanes.len())).max(1);
        let chunks =
            Chunks::new(transfer, (1 << share.ilog2()).max(MIN_CHUNK_BYTES).min(self.slot_bytes));
        let failure = OnceLock::new();
        self.crew.run(self.lanes.len().min(transfer.bytes / chunks.size), &|seat| {
            let mut lane = lock(&self.lanes[seat]);
            if lane.is_none() {
                // A thread that gets no pinned memory leaves the work to the others.
                *lane = Lane::new(context, self.slot_bytes).ok();
            }
            let Some(lane) = &*lane else { return };
            // SAFETY: the chunks are disjoint parts of the caller's ranges, and the lane is ours.
            if let Err(error) = unsafe { lane.work(context.native(), stream, &chunks) } {
                chunks.cancel();
                failure.get_or_init(|| error);
                // SAFETY: the stream is live. Its copies must not outlast the call.
                context.native().release(|driver| unsafe { driver.synchronize_stream(stream) });
            }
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

impl Lane {
    fn new(context: &Context, slot_bytes: usize) -> Result<Self> {
        let event = || context.native().event(EventKind::Ordering);
        Ok(Self { events: [event()?, event()?], slots: Pinned::new(context, 2 * slot_bytes)? })
    }

    /// Copies chunks until none is left, and waits for its own.
    ///
    /// # Safety
    /// The stream and the chunks' ranges are live, and nothing else uses the lane.
    unsafe fn work(&self, native: &Native, stream: StreamHandle, chunks: &Chunks) -> Result<()> {
        let mut in_flight = [None::<Transfer>; 2];
        for index in [0, 1].into_iter().cycle() {
            let (slot, event) = (
                self.slots.host + (index * self.slots.bytes / 2) as Address,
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
                in_flight[index] = chunks.next();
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
        Ok(())
    }
}
