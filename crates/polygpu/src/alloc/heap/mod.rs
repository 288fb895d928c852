//! A heap: one kind of memory, which it lends out in extents and keeps for reuse.

mod growth;
mod recent;
mod release;
mod state;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use self::state::State;
use super::extent::Class;
use super::segments::Urgency;
use super::upstream::Upstream;
use super::{ALIGNMENT, Extent, MemoryCacheStats, Reuse};
use crate::backend::{Address, MemoryKind};
use crate::order::{Pending, Retired};
use crate::sync::lock;

/// What buffers may [strand](super::segments) of a heap of pinned memory.
const PINNED_BUDGET_BYTES: usize = 64 << 20;
/// For device memory, that is the device's total divided by this.
const DEVICE_BUDGET_DIVISOR: usize = 16;

/// No piece of a segment beyond that budget is lent on that is smaller by more than this factor.
const MAX_PIECE_RATIO: usize = 256;

/// An extent that has been lent out, and the unfinished uses of its last owner.
pub(crate) struct Loan {
    pub extent: Extent,
    pub pending: Pending,
    /// It is pinned memory that nobody has used, so it holds zeros.
    pub is_zeroed: bool,
}

pub(crate) struct Heap {
    kind: MemoryKind,
    upstream: Arc<Upstream>,
    /// The size of a page, once it is known that there are pages.
    page_bytes: OnceLock<Option<usize>>,
    state: Mutex<State>,
    /// Its free memory may be beyond the cap. Every wait asks, and this spares most of them the lock.
    may_have_surplus: AtomicBool,
}

impl Heap {
    pub(super) fn new(kind: MemoryKind, upstream: &Arc<Upstream>, limit_bytes: usize) -> Self {
        let budget = match kind {
            MemoryKind::Pinned => PINNED_BUDGET_BYTES,
            _ => upstream.total_bytes / DEVICE_BUDGET_DIVISOR,
        };
        let state = Mutex::new(State::new(limit_bytes, budget));
        let may_have_surplus = AtomicBool::new(false);
        Self {
            kind,
            upstream: upstream.clone(),
            page_bytes: OnceLock::new(),
            state,
            may_have_surplus,
        }
    }

    /// An extent of `bytes` or a little more that was dropped a moment ago.
    #[inline(always)]
    pub fn take_recent(&self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.state));
        if state.stats.limit_bytes == 0 { None } else { state.take_recent(bytes, reuse) }
    }

    /// An extent of `bytes` or a little more, if that takes no call of the driver's.
    pub fn take_free(&self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.state));
        if state.stats.limit_bytes == 0 { None } else { state.take_free(bytes, reuse) }
    }

    /// Free memory of either class, once memory has run out. A stream is put behind another if need
    /// be, which holds up its work but not the thread.
    pub(super) fn scavenge(
        &self,
        bytes: usize,
        reuse: Reuse<'_>,
        urgency: Urgency,
    ) -> Option<Loan> {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.state));
        state.search(bytes, reuse, urgency).or_else(|| match reuse {
            Reuse::By(_) => state.search(bytes, Reuse::Anyhow, urgency),
            Reuse::Clean | Reuse::Anyhow => None,
        })
    }

    /// Takes back the extent of a buffer of `bytes`. It is free once `pending` have finished.
    #[inline(always)]
    pub fn put(&self, extent: Extent, bytes: usize, pending: Pending) {
        let bytes = bytes.next_multiple_of(ALIGNMENT).min(extent.bytes);
        let mut state = lock(&self.state);
        state.stats.used_bytes -= bytes;
        self.note_more_free();
        match extent.segment.class {
            Class::Exact => self.retire_exact(state, extent, pending),
            _ => state.put_recent(extent, bytes, pending),
        }
    }

    /// The smallest piece of `lent` that should get an owner of its own. Without pages, one that
    /// outlived the others would keep them all from the driver.
    pub fn smallest_piece(&self, lent: Extent) -> usize {
        let is_beyond_budget = || lent.bytes > lock(&self.state).segments.budget;
        let strands = lent.segment.class == Class::Large && is_beyond_budget();
        if strands { lent.bytes / MAX_PIECE_RATIO } else { 0 }
    }

    /// Takes back `piece` of an extent that is `lent`. The rest stays lent, as up to two extents.
    /// Of the piece, `used` bytes were a buffer's, and the others padding.
    pub fn put_piece(&self, lent: Extent, piece: Extent, used: usize, pending: Pending) {
        let mut state = lock(&self.state);
        state.stats.used_bytes -= used;
        self.note_more_free();
        state.put_piece(lent, piece, pending);
    }

    #[cold]
    fn retire_exact(&self, mut state: MutexGuard<'_, State>, extent: Extent, pending: Pending) {
        state.segments.note_returned(extent);
        let memory = state.remove_segment(extent);
        drop(state);
        let retired = Retired { kind: self.kind, ..Retired::new(pending, extent.bytes, memory) };
        self.upstream.retired.push(self.upstream.freeing, retired);
    }

    /// The uses that free memory is waiting for.
    pub(super) fn awaited(&self) -> Pending {
        let (mut state, mut pending) = (lock(&self.state), Pending::default());
        state.settle();
        for bin in [&state.small, &state.large] {
            pending.merge(bin.free.awaited());
        }
        pending
    }

    /// Asks the driver how far the streams have got that free memory is waiting for.
    pub(super) fn catch_up(&self) {
        self.awaited().catch_up();
    }

    pub fn stats(&self) -> MemoryCacheStats {
        let mut state = lock(&self.state);
        let (returnable, stats) = (state.returnable(), state.stats);
        let idle_bytes = returnable.min(stats.limit_bytes);
        MemoryCacheStats {
            idle_bytes,
            releasing_bytes: returnable - idle_bytes,
            fragment_bytes: state.held_bytes - stats.used_bytes - returnable,
            ..stats
        }
    }

    pub fn set_limit(&self, bytes: usize) {
        let mut state = lock(&self.state);
        state.stats.limit_bytes = bytes;
        self.note_more_free();
    }

    /// The caller holds the lock.
    #[inline(always)]
    fn note_more_free(&self) {
        self.may_have_surplus.store(true, Relaxed);
    }

    /// The unbroken run of this heap's pages that has `address` in it.
    pub fn pages_around(&self, address: Address) -> Option<std::ops::Range<Address>> {
        let state = lock(&self.state);
        let run = state.pages.as_ref().filter(|pages| pages.has(address))?.run_at(address);
        Some(run.address..run.end())
    }
}
