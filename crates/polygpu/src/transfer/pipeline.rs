//! Large copies to and from ordinary memory and files.
//!
//! A device reaches only pinned memory, so a driver stages ordinary memory through some, on one
//! thread, and that thread's `memcpy` sets the pace. Here a [pool](super::workers) of threads stages
//! [chunks](super::chunks), each through [slots](super::slots) of its own.

use std::mem::MaybeUninit;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use super::chunks::{Chunks, HostSide, Piece};
use super::cpu;
use super::short_download::{self, ShortDownload};
use super::slots::{Slots, fetch};
use super::workers::WorkerPool;
use crate::Result;
use crate::backend::{Address, Place, Priority, StreamHandle, address};
use crate::order::Native;
use crate::runtime::{Context, Service, TransferOptions};
use crate::sync::lock;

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
            Self::Upload => 4 << 20,
            Self::Download => 2 << 20,
        }
    }
}

/// A context's threads for large copies. They start on first need.
#[derive(Default)]
pub(super) struct Pipeline(Mutex<Option<Arc<Engine>>>);

struct Engine {
    workers: WorkerPool,
    slot_bytes: usize,
    /// One keeps the link as busy as several, and its calls contend less.
    stream: PrivateStream,
}

struct PrivateStream(Arc<Native>, StreamHandle);

impl Drop for PrivateStream {
    fn drop(&mut self) {
        // SAFETY: every job waits for its copies before it returns.
        unsafe { self.0.close_stream(self.1, Priority::High, false) };
    }
}

impl Service for Pipeline {
    /// Ends the threads, once no copy is using them.
    fn trim(&self) {
        let _engine = lock(&self.0).take();
    }
}

impl Pipeline {
    fn engine(&self, context: &Context) -> Result<Arc<Engine>> {
        let mut engine = lock(&self.0);
        if let Some(engine) = &*engine {
            return Ok(engine.clone());
        }
        let options = lock(context.transfer_options()).clone();
        Ok(engine.insert(Arc::new(Engine::new(context, &options)?)).clone())
    }

    /// Makes one copy, and returns when that is done. Returns `false` instead if the driver's own
    /// route is better, or the only one.
    ///
    /// # Safety
    /// Both ranges are live, and the one that is written is this copy's alone.
    pub(super) unsafe fn try_run(
        &self,
        context: &Context,
        direction: Direction,
        piece: Piece<'_>,
    ) -> Result<bool> {
        let threads = lock(context.transfer_options()).threads;
        // The CPU's own copy needs no staging.
        if threads == Some(1) || threads.is_none() && context.device().info().is_cpu {
            return Ok(false);
        }
        let engine = self.engine(context)?;
        if engine.workers.threads() == 1 || !engine.workers.has_room() {
            return Ok(false);
        }
        // SAFETY: as the caller promises.
        Ok(unsafe { engine.run(context, direction, &[piece], &mut |_| {}) }?.is_ok())
    }

    /// Makes all the copies, and returns when they are done. `report` is told the bytes done so far.
    ///
    /// # Safety
    /// As for [`try_run`](Self::try_run).
    pub(super) unsafe fn run(
        &self,
        context: &Context,
        direction: Direction,
        pieces: &[Piece<'_>],
        report: &mut dyn FnMut(u64),
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.engine(context)?.run(context, direction, pieces, report) }?
    }

    /// Fills `target` from the device, by the driver's own route if there is no staging memory.
    ///
    /// # Safety
    /// As many bytes are live at `source`, and nothing writes them meanwhile.
    pub(super) unsafe fn download(
        &self,
        context: &Context,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()> {
        let (engine, _busy) = (self.engine(context)?, context.streams().busy());
        let piece =
            Piece::of_memory(address(target.as_mut_ptr()), Place::Device(source), target.len());
        // SAFETY: the target is borrowed, and the caller vouches for the source.
        unsafe {
            engine.run(context, Direction::Download, &[piece], &mut |_| {})?.or_else(|_| {
                context.native().call(|driver| driver.download(engine.stream.1, target, source))
            })
        }
    }
}

impl Context {
    pub(super) fn pipeline(&self) -> Arc<Pipeline> {
        self.services().get()
    }

    /// Sets what large uploads and downloads may use, from the next one on.
    ///
    /// The defaults come from `POLYGPU_COPY_THREADS` and `POLYGPU_STAGING_BYTES`, if they are set.
    pub fn set_transfer_options(&self, options: &TransferOptions) -> Result<()> {
        self.native().check()?;
        options.validate()?;
        *lock(self.transfer_options()) = options.clone();
        self.pipeline().trim();
        self.allocator().set_staging_bytes(options.staging_bytes);
        Ok(())
    }
}

impl Engine {
    fn new(context: &Context, options: &TransferOptions) -> Result<Self> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = options.threads.unwrap_or_else(|| cores().min(DEFAULT_MAX_THREADS));
        let threads = threads.min(options.staging_bytes / (2 * MIN_SLOT_BYTES)).max(1);
        let share = (options.staging_bytes / (2 * threads)).clamp(MIN_SLOT_BYTES, MAX_CHUNK_BYTES);
        // HIP spreads the streams of one priority over four hardware queues. At the usual priority
        // this one could land behind a stream that waits for a signal.
        let handle = context.native().open_stream(Priority::High)?;
        let stream = PrivateStream(context.native().clone(), handle);
        Ok(Self { workers: WorkerPool::new(threads), slot_bytes: 1 << share.ilog2(), stream })
    }

    /// The inner error says why no thread could get staging memory. The job is unfinished then.
    ///
    /// # Safety
    /// As for [`Pipeline::try_run`].
    unsafe fn run(
        &self,
        context: &Context,
        direction: Direction,
        pieces: &[Piece<'_>],
        report: &mut dyn FnMut(u64),
    ) -> Result<Result<()>> {
        let (stream, _busy) = (self.stream.1, context.streams().busy());
        let bytes: usize = pieces.iter().map(|piece| piece.bytes).sum();
        let staging_bytes = 2 * self.slot_bytes * self.workers.threads();
        if let (Direction::Download, &[Piece { host: HostSide::Memory(target), device, .. }]) = (direction, pieces)
            && bytes <= staging_bytes.min(short_download::MAX_BYTES)
            && !context.device().info().is_cpu
            // If not all of that staging memory is to be had, one thread's slots may be.
            && let Ok(download) = ShortDownload::new(context, bytes, self.slot_bytes)
        {
            // SAFETY: as the caller promises.
            return unsafe { download.run(&self.workers, stream, target, device) }.map(Ok);
        }
        // Two chunks a thread or more, so that staging and the device's copying overlap.
        let share = (bytes / (2 * self.workers.threads())).max(1);
        let chunk_bytes = (1 << share.ilog2()).max(MIN_CHUNK_BYTES).min(self.slot_bytes);
        let chunks = Chunks::new(pieces, chunk_bytes);
        let (failure, no_slots, mut panic) = (OnceLock::new(), OnceLock::new(), None);

        let work = |must_stop: &mut dyn FnMut() -> bool| {
            if context.device().info().is_cpu {
                // SAFETY: as the caller promises. On the CPU a device's address is an ordinary one.
                return unsafe { copy_in_place(direction, &chunks, must_stop) };
            }
            // A thread that gets no pinned memory leaves the work to the others.
            let slots = Slots::new(context, self.slot_bytes).map_err(|error| no_slots.set(error));
            let Ok(slots) = slots else { return Ok(false) };
            // SAFETY: the chunks are disjoint slices of the caller's ranges.
            unsafe { slots.work((direction, stream), &chunks, must_stop) }.inspect_err(|_| {
                // SAFETY: the stream is live. Its copies must not outlast the slots.
                context.native().release(|driver| unsafe { driver.synchronize_stream(stream) });
            })
        };
        let job = |must_stop: &mut dyn FnMut() -> bool| {
            work(must_stop).unwrap_or_else(|error| {
                chunks.cancel();
                failure.get_or_init(|| error);
                false
            })
        };
        // A panic must not unwind past copies that are in flight.
        let mut between_chunks = || {
            if panic.is_none() {
                panic = catch_unwind(AssertUnwindSafe(|| report(chunks.done_bytes()))).err();
                panic.iter().for_each(|_| chunks.cancel());
            }
        };
        self.workers.run(chunks.count(), &job, &mut between_chunks);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
        let unstarted = no_slots.into_inner().filter(|_| !chunks.are_taken());
        failure.into_inner().map_or(Ok(unstarted.map_or(Ok(()), Err)), Err)
    }
}

/// Copies chunks with no staging, until none is left or it `must_stop`. It says which.
///
/// # Safety
/// The host can reach both sides, and what is written is this job's alone.
unsafe fn copy_in_place(
    direction: Direction,
    chunks: &Chunks<'_>,
    must_stop: &mut dyn FnMut() -> bool,
) -> Result<bool> {
    while !must_stop() {
        let Some(chunk) = chunks.next() else { return Ok(false) };
        for &piece in chunk {
            let device = piece.device.address();
            // SAFETY: as the caller promises.
            unsafe {
                match (direction, piece.host) {
                    (Direction::Download, HostSide::Memory(target)) => {
                        cpu::copy(target, device, piece.bytes)
                    }
                    _ => fetch(piece, device, cpu::copy)?,
                }
            }
        }
        chunks.note_done(chunk);
    }
    Ok(true)
}
