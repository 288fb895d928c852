//! One range of a sleeping pool, with one large buffer or many small ones, and the steps of its sleep.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use super::pool::Slab;
use crate::Result;
use crate::alloc::space::{Mapped, Range};
use crate::alloc::{Allocator, Deferred, Demand, Owners, Pinned};
use crate::backend::{Address, MemoryKind, Place};
use crate::order::DetachedLease;
use crate::stream::Stream;
use crate::sync::lock;

/// Mapped, saved and restored in pieces of at most this, so that the steps overlap.
const PIECE_BYTES: usize = 256 << 20;

pub(super) struct Sleeper {
    pub tag: Arc<str>,
    /// What was asked for. With small buffers, only the bytes up to the last of those are used.
    bytes: usize,
    /// Each of its small buffers holds a clone.
    pub packed: Arc<Slab>,
    /// A sleep is waiting for the work on it. This changes only under the pool's lock.
    pub is_falling_asleep: AtomicBool,
    pub range: Arc<Range>,
    pub pieces: Vec<Piece>,
    state: Mutex<State>,
    /// Keeps all work off the buffer, from the start of a sleep to the end of its wake.
    pub lease: Mutex<Option<DetachedLease>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Awake,
    /// Its contents are in its pieces' host copies.
    Saved,
    Discarded,
}

pub(super) struct Piece {
    offset: usize,
    mapped: Mutex<Option<Arc<Mapped>>>,
    copy: Mutex<Option<Deferred<Pinned>>>,
}

impl Sleeper {
    /// With nothing mapped yet.
    pub fn new(tag: Arc<str>, bytes: usize, range: Arc<Range>) -> Self {
        let piece = |offset| Piece { offset, mapped: Mutex::default(), copy: Mutex::default() };
        Self {
            tag,
            bytes,
            packed: Arc::default(),
            is_falling_asleep: AtomicBool::new(false),
            pieces: (0..bytes).step_by(PIECE_BYTES).map(piece).collect(),
            range,
            state: Mutex::new(State::Awake),
            lease: Mutex::default(),
        }
    }

    /// Whether, once dropped, it can be [reused](Self::reuse) for `bytes`, a multiple of the page.
    pub fn can_serve(&self, bytes: usize) -> bool {
        self.range.bytes == bytes && self.mapped_bytes() == bytes && *self.state() == State::Awake
    }

    /// A new one with its memory.
    pub fn reuse(self, tag: Arc<str>, bytes: usize) -> Self {
        self.drop_copies();
        Self { pieces: self.pieces, ..Self::new(tag, bytes, self.range) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn mapped_bytes(&self) -> usize {
        self.pieces
            .iter()
            .filter_map(|piece| Some(lock(&piece.mapped).as_ref()?.physical.bytes))
            .sum()
    }

    pub fn host_bytes(&self) -> usize {
        self.pieces.iter().filter_map(|piece| Some(lock(&piece.copy).as_ref()?.bytes)).sum()
    }

    pub fn map(&self, allocator: &Allocator, piece: &Piece, owners: Owners) -> Result<()> {
        if lock(&piece.mapped).is_none() {
            let bytes = PIECE_BYTES.min(self.range.bytes - piece.offset);
            let map = || self.range.map_new(piece.offset, bytes);
            let mapped =
                allocator.with_memory(Demand::Bytes(MemoryKind::Device, bytes), owners, map)?;
            *lock(&piece.mapped) = Some(mapped);
        }
        Ok(())
    }

    /// Gives the device memory back.
    ///
    /// # Safety
    /// No queued work uses it, and none will.
    pub unsafe fn unmap(&self) -> Result<()> {
        for piece in &self.pieces {
            let mut mapped = lock(&piece.mapped);
            // SAFETY: as the caller promises.
            mapped.iter().try_for_each(|mapped| unsafe { mapped.unmap() })?;
            *mapped = None;
        }
        self.range.flush()
    }

    fn used_of(&self, piece: &Piece) -> usize {
        PIECE_BYTES.min(self.packed.end().unwrap_or(self.bytes).saturating_sub(piece.offset))
    }

    /// Whether it has host memory for all that is used of the piece.
    pub fn has_copy(&self, piece: &Piece) -> bool {
        lock(&piece.copy).as_ref().map_or(0, |copy| copy.bytes) == self.used_of(piece)
    }

    /// Queues the copy of a mapped piece to the host, first pinning memory for it if need be.
    ///
    /// # Safety
    /// Nothing else uses the piece, and the stream is drained before it changes.
    pub unsafe fn save(&self, stream: &Stream, piece: &Piece) -> Result<()> {
        if !self.has_copy(piece) {
            let (allocator, bytes) = (stream.context().allocator(), self.used_of(piece));
            let pin = || Pinned::new(&allocator.upstream, bytes);
            let copy = allocator.with_memory(
                Demand::Bytes(MemoryKind::Pinned, bytes),
                Owners::Keep,
                pin,
            )?;
            *lock(&piece.copy) = Some(allocator.upstream.defer((MemoryKind::Pinned, bytes), copy));
        }
        // SAFETY: as the caller promises.
        unsafe { self.transfer(stream, piece, |device, host| (host, device)) }
    }

    /// Queues the copy of a mapped piece from the host.
    ///
    /// # Safety
    /// As for [`save`](Self::save).
    pub unsafe fn restore(&self, stream: &Stream, piece: &Piece) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.transfer(stream, piece, |device, host| (device, host)) }
    }

    unsafe fn transfer(
        &self,
        stream: &Stream,
        piece: &Piece,
        target_and_source: fn(Place, Place) -> (Place, Place),
    ) -> Result<()> {
        let Some((host, bytes)) = lock(&piece.copy).as_ref().map(|copy| (copy.host, copy.bytes))
        else {
            return Ok(());
        };
        let (target, source) = target_and_source(
            Place::Device(self.range.address + piece.offset as Address),
            Place::Pinned(host),
        );
        // SAFETY: both sides have that many bytes, and the caller keeps them.
        stream
            .submit([], |driver, stream| unsafe { driver.copy(stream, target, source, bytes) })
            .map(drop)
    }

    /// No copy may be in flight.
    pub fn drop_copies(&self) {
        for piece in &self.pieces {
            let _copy = lock(&piece.copy).take();
        }
    }
}
