//! What a heap keeps under its lock: where each of its bytes is. Nothing here calls the driver.

use std::collections::VecDeque;

use super::Loan;
use crate::alloc::extent::Class;
use crate::alloc::pages::Pages;
use crate::alloc::segments::{Memory, SMALL_BYTES, Segments, Urgency};
use crate::alloc::{Extent, FreeList, MemoryCacheStats, Reuse};
use crate::order::Pending;

/// How many dropped extents a bin keeps as they are. A step of a model has about as many sizes.
const RECENT_EXTENTS: usize = 32;

/// The free memory for small requests, or for large ones.
#[derive(Default)]
pub(super) struct Bin {
    /// The extents that were dropped last, the newest at the back. The next request for one of these
    /// sizes gets it as it is, so the temporaries of a loop are never merged and split again.
    /// Their segments and pages still count them as lent.
    recent: VecDeque<(Extent, Pending)>,
    pub free: FreeList,
}

pub(super) struct State {
    pub small: Bin,
    pub large: Bin,
    pub segments: Segments,
    pub pages: Option<Pages>,
    /// What the segments and pages add up to.
    pub held_bytes: usize,
    /// The most that has been in use, but no more than was still held when memory last went back.
    /// Otherwise a large load long ago would let a smaller one scatter over as much memory.
    recent_peak_bytes: usize,
    /// What it held when a wait for the device last came to nothing, or 0.
    pub held_when_stuck: usize,
    pub stats: MemoryCacheStats,
}

pub(super) fn class_of(bytes: usize) -> Class {
    if bytes < SMALL_BYTES { Class::Small } else { Class::Large }
}

/// Lending.
impl State {
    pub fn new(limit_bytes: usize, budget: usize) -> Self {
        Self {
            small: Bin::default(),
            large: Bin::default(),
            segments: Segments::new(budget),
            pages: None,
            held_bytes: 0,
            recent_peak_bytes: 0,
            held_when_stuck: 0,
            stats: MemoryCacheStats { limit_bytes, ..MemoryCacheStats::default() },
        }
    }

    #[inline]
    pub fn bin(&mut self, class: Class) -> &mut Bin {
        if class == Class::Small { &mut self.small } else { &mut self.large }
    }

    /// An extent of exactly `bytes` that was dropped a moment ago.
    #[inline]
    pub fn take_recent(&mut self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let recent = &mut self.bin(class_of(bytes)).recent;
        let suits = |(it, pending): &(Extent, Pending)| it.bytes == bytes && reuse.accepts(pending);
        let index = recent.iter().rposition(suits)?;
        let found =
            if index + 1 == recent.len() { recent.pop_back() } else { recent.remove(index) };
        self.stats.hits += 1;
        Some(self.count_as_used(found?))
    }

    /// The best fit among the free memory for requests of this size.
    #[inline(never)]
    pub fn take_free(&mut self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let class = class_of(bytes);
        // A small buffer that misses the best fit wastes little, so the recent ones stay if they can.
        let quick = (class == Class::Small).then(|| self.small.free.take(bytes, reuse, |_| true));
        let found = quick.flatten().or_else(|| {
            self.flush_recent(class);
            let bin = if class == Class::Small { &mut self.small } else { &mut self.large };
            bin.free.take(bytes, reuse, |it| self.segments.admits(&it.segment, bytes, Urgency::Low))
        })?;
        self.stats.hits += 1;
        Some(self.lend(found))
    }

    /// Any free memory, whatever requests it is meant for.
    pub fn search(&mut self, bytes: usize, reuse: Reuse<'_>, urgency: Urgency) -> Option<Loan> {
        self.settle();
        let suit = |it: &Extent| self.segments.admits(&it.segment, bytes, urgency);
        let found = (self.small.free.search(bytes, reuse, suit))
            .or_else(|| self.large.free.search(bytes, reuse, suit))?;
        self.stats.hits += 1;
        Some(self.lend(found))
    }

    /// Lends an extent that has been taken out of a free list.
    pub fn lend(&mut self, (extent, pending): (Extent, Pending)) -> Loan {
        match &mut self.pages {
            Some(pages) if extent.segment.class == Class::Paged => pages.note_lent(extent),
            _ => self.segments.note_lent(extent),
        }
        self.count_as_used((extent, pending))
    }

    #[inline]
    fn count_as_used(&mut self, (extent, pending): (Extent, Pending)) -> Loan {
        let stats = &mut self.stats;
        stats.used_bytes += extent.bytes;
        stats.peak_used_bytes = stats.peak_used_bytes.max(stats.used_bytes);
        self.recent_peak_bytes = self.recent_peak_bytes.max(stats.used_bytes);
        Loan { extent, pending, is_zeroed: false }
    }

    /// The recent peak of use, once `bytes` more are lent.
    pub fn peak_with(&self, bytes: usize) -> usize {
        self.recent_peak_bytes.max(self.stats.used_bytes + bytes)
    }
}

/// Taking back.
impl State {
    #[inline]
    pub fn put_recent(&mut self, extent: Extent, pending: Pending) {
        let class = extent.segment.class;
        if self.bin(class).recent.len() == RECENT_EXTENTS {
            self.flush_oldest(class);
        }
        self.bin(class).recent.push_back((extent, pending));
    }

    /// Moves the oldest of a bin's recent extents to its free list, and says whether it had any.
    #[inline(never)]
    fn flush_oldest(&mut self, class: Class) -> bool {
        let Some((extent, pending)) = self.bin(class).recent.pop_front() else { return false };
        match &mut self.pages {
            Some(pages) if extent.segment.class == Class::Paged => pages.note_returned(extent),
            _ => self.segments.note_returned(extent),
        }
        self.bin(class).free.insert(extent, pending);
        true
    }

    fn flush_recent(&mut self, class: Class) {
        while self.flush_oldest(class) {}
    }

    /// Brings the free lists up to date with what has been dropped, and with what has finished.
    pub fn settle(&mut self) {
        for class in [Class::Small, Class::Large] {
            self.flush_recent(class);
            self.bin(class).free.settle();
        }
    }

    /// What the driver could have back once all work has finished: whole segments and whole pages.
    pub fn returnable(&mut self) -> usize {
        self.settle();
        self.segments.unused_bytes() + self.pages.as_ref().map_or(0, Pages::unused_bytes)
    }

    /// Takes out an unused segment that is in no free list.
    pub fn remove_segment(&mut self, whole: Extent) -> Memory {
        self.note_released(whole.bytes);
        self.segments.remove(&whole.segment)
    }

    pub fn note_released(&mut self, bytes: usize) {
        self.held_bytes -= bytes;
        self.recent_peak_bytes = self.recent_peak_bytes.min(self.held_bytes);
    }
}
