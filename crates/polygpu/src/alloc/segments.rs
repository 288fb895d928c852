//! A heap's segments, which are single allocations of the driver's: how large to make one, and
//! which buffers may lie in it.
//!
//! A segment goes back only as a whole. So a buffer that is cut from a larger one may *strand* the
//! rest: once its neighbours are gone, that memory is in no use, and serves no larger request. A
//! large buffer therefore gets a segment of about its own size. It is cut from a larger one only
//! while all that can be stranded in this way stays within the heap's budget, whichever buffers
//! are dropped later.

use std::collections::{BTreeMap, BTreeSet};

use super::extent::{Class, Extent, Segment};
use super::{ALIGNMENT, Block, Pinned};
use crate::backend::{Address, MemoryKind};

/// Requests below this share segments of their own.
pub(super) const SMALL_BYTES: usize = 1 << 20;
/// The drivers hand out device memory in units of this.
const DRIVER_UNIT: usize = 2 << 20;

/// The memory of a segment. Dropping it gives that back at once.
pub(super) enum Memory {
    Device(Block),
    Pinned(Pinned),
}

/// How badly a request needs free memory, and so how much it may strand.
#[derive(Clone, Copy)]
pub(super) enum Urgency {
    /// The heap can grow.
    Low,
    /// Memory has run out. A wait may still free the segments that no buffer lies in.
    High,
    /// The alternative is to fail.
    LastResort,
}

struct Entry {
    memory: Memory,
    lent_bytes: usize,
    /// The most that any of its buffers could strand, since it last had none.
    strandable: usize,
}

pub(super) struct Segments {
    /// By their start.
    all: BTreeMap<Address, Entry>,
    /// The size and start of those that no buffer lies in.
    unused: BTreeSet<(usize, Address)>,
    unused_bytes: usize,
    strandable: usize,
    /// The most that may be strandable.
    pub budget: usize,
}

/// The size of a new segment for a request of `bytes`.
pub(super) fn size_for(kind: MemoryKind, bytes: usize) -> usize {
    match (bytes < SMALL_BYTES, kind) {
        (true, MemoryKind::Pinned) => SMALL_BYTES,
        (true, _) => DRIVER_UNIT,
        (false, _) => rounded(bytes),
    }
}

/// Four sizes between one power of two and the next, until the steps reach the driver's own.
fn rounded(bytes: usize) -> usize {
    bytes.next_multiple_of(((1 << bytes.ilog2()) / 4).clamp(ALIGNMENT, DRIVER_UNIT))
}

/// What a buffer of `bytes` could strand of `segment`. A close fit counts as nothing.
fn strandable(segment: &Segment, bytes: usize) -> usize {
    let is_close = || segment.bytes <= rounded(bytes).max(bytes + bytes / 16);
    if segment.class == Class::Large && !is_close() { segment.bytes - bytes } else { 0 }
}

impl Segments {
    pub fn new(budget: usize) -> Self {
        let (all, unused) = Default::default();
        Self { all, unused, unused_bytes: 0, strandable: 0, budget }
    }

    /// Adds a segment, and gives all of it.
    pub fn add(&mut self, memory: Memory, class: Class) -> Extent {
        let (start, host, bytes) = match &memory {
            Memory::Device(block) => (block.address, 0, block.bytes),
            Memory::Pinned(pinned) => (pinned.device, pinned.host, pinned.bytes),
        };
        self.all.insert(start, Entry { memory, lent_bytes: 0, strandable: 0 });
        self.unused.insert((bytes, start));
        self.unused_bytes += bytes;
        Segment { start, host, bytes, class }.whole()
    }

    /// Takes out an unused segment.
    pub fn remove(&mut self, segment: &Segment) -> Memory {
        self.unused.remove(&(segment.bytes, segment.start));
        self.unused_bytes -= segment.bytes;
        self.all.remove(&segment.start).expect("it is one of them").memory
    }

    pub fn note_lent(&mut self, Extent { bytes, segment, .. }: Extent) {
        let entry = self.all.get_mut(&segment.start).expect("it is one of them");
        if entry.lent_bytes == 0 {
            self.unused.remove(&(segment.bytes, segment.start));
            self.unused_bytes -= segment.bytes;
        }
        entry.lent_bytes += bytes;
        let added = strandable(&segment, bytes).saturating_sub(entry.strandable);
        entry.strandable += added;
        self.strandable += added;
    }

    pub fn note_returned(&mut self, Extent { bytes, segment, .. }: Extent) {
        let entry = self.all.get_mut(&segment.start).expect("it is one of them");
        entry.lent_bytes -= bytes;
        if entry.lent_bytes == 0 {
            self.strandable -= std::mem::take(&mut entry.strandable);
            self.unused.insert((segment.bytes, segment.start));
            self.unused_bytes += segment.bytes;
        }
    }

    /// Whether a buffer of `bytes` may lie in `segment`.
    pub fn admits(&self, segment: &Segment, bytes: usize, urgency: Urgency) -> bool {
        let strandable = strandable(segment, bytes);
        if strandable == 0 {
            return true;
        }
        let entry = &self.all[&segment.start];
        let is_within_budget = bytes >= segment.smallest_buffer()
            && strandable.saturating_sub(entry.strandable) <= self.budget_left();
        match urgency {
            Urgency::Low => is_within_budget,
            Urgency::High => is_within_budget || entry.lent_bytes > 0 || strandable <= bytes / 4,
            Urgency::LastResort => true,
        }
    }

    fn budget_left(&self) -> usize {
        self.budget.saturating_sub(self.strandable)
    }

    pub fn unused_bytes(&self) -> usize {
        self.unused_bytes
    }

    /// The size for a large request that has outgrown segments which cannot go back now. It is twice
    /// the largest of those, so that a request which keeps growing leaves only a few behind.
    pub fn size_with_headroom(&self, bytes: usize) -> usize {
        let outgrown = self.unused.range(..(bytes, 0)).next_back().map_or(0, |it| it.0);
        let headroom = self.budget_left().max(bytes / 16) / ALIGNMENT * ALIGNMENT;
        (2 * outgrown).min(bytes + headroom).max(rounded(bytes))
    }
}
