//! What a heap keeps under its lock: where each of its bytes is. Nothing here calls the driver.

use super::Loan;
use super::recent::Recent;
use crate::alloc::extent::Class;
use crate::alloc::pages::Pages;
use crate::alloc::segments::{Memory, SMALL_BYTES, Segments, Urgency};
use crate::alloc::{ALIGNMENT, Extent, FreeList, MemoryCacheStats, Reuse};
use crate::order::Pending;

/// How many size classes a small request takes out of the recent extents one by one, before the rest.
const SINGLE_EVICTIONS: usize = 4;

/// The free memory for small requests, or for large ones.
#[derive(Default)]
pub(super) struct Bin {
    /// Their segments and pages still count these as lent.
    recent: Recent,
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

    /// An extent that was dropped a moment ago.
    #[inline(always)]
    pub fn take_recent(&mut self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let found = self.bin(class_of(bytes)).recent.take(bytes, reuse)?;
        self.stats.hits += 1;
        Some(self.count_as_used(found, bytes))
    }

    /// The best fit among the free memory for requests of this size.
    #[inline(never)]
    pub fn take_free(&mut self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let class = class_of(bytes);
        let roomy = self.bin(class).recent.size_with_room(bytes);
        let roomy = if class_of(roomy) == class { roomy } else { SMALL_BYTES - ALIGNMENT };
        // A small buffer that misses the best fit wastes little, so the recent ones stay if they can.
        for _ in 0..if class == Class::Small { SINGLE_EVICTIONS } else { 0 } {
            if let Some(found) = self.best_fit(class, roomy, reuse) {
                return Some(self.lend_again(found, bytes));
            }
            self.flush(class, Flush::Stalest(usize::MAX));
        }
        self.flush(class, Flush::All);
        let found = match self.best_fit(class, roomy, reuse) {
            None if roomy > bytes => self.best_fit(class, bytes, reuse),
            found => found,
        }?;
        Some(self.lend_again(found, bytes))
    }

    fn best_fit(
        &mut self,
        class: Class,
        bytes: usize,
        reuse: Reuse<'_>,
    ) -> Option<(Extent, Pending)> {
        let bin = if class == Class::Small { &mut self.small } else { &mut self.large };
        bin.free.take(bytes, reuse, |it| self.segments.admits(&it.segment, bytes, Urgency::Low))
    }

    /// Any free memory, whatever requests it is meant for.
    pub fn search(&mut self, bytes: usize, reuse: Reuse<'_>, urgency: Urgency) -> Option<Loan> {
        self.settle();
        let suit = |it: &Extent| self.segments.admits(&it.segment, bytes, urgency);
        let found = (self.small.free.search(bytes, reuse, suit))
            .or_else(|| self.large.free.search(bytes, reuse, suit))?;
        Some(self.lend_again(found, bytes))
    }

    fn lend_again(&mut self, found: (Extent, Pending), bytes: usize) -> Loan {
        self.stats.hits += 1;
        self.lend(found, bytes)
    }

    /// Lends an extent that has been taken out of a free list, to a buffer of `bytes`.
    pub fn lend(&mut self, (extent, pending): (Extent, Pending), bytes: usize) -> Loan {
        match &mut self.pages {
            Some(pages) if extent.segment.class == Class::Paged => pages.note_lent(extent),
            _ => self.segments.note_lent(extent),
        }
        self.count_as_used((extent, pending), bytes)
    }

    #[inline(always)]
    fn count_as_used(&mut self, (extent, pending): (Extent, Pending), bytes: usize) -> Loan {
        let stats = &mut self.stats;
        stats.used_bytes += bytes;
        stats.peak_used_bytes = stats.peak_used_bytes.max(stats.used_bytes);
        self.recent_peak_bytes = self.recent_peak_bytes.max(stats.used_bytes);
        Loan { extent, pending, is_zeroed: false }
    }

    /// The recent peak of use, once `bytes` more are lent.
    pub fn peak_with(&self, bytes: usize) -> usize {
        self.recent_peak_bytes.max(self.stats.used_bytes + bytes)
    }
}

/// Which of a bin's recent extents go to its free list.
#[derive(Clone, Copy)]
enum Flush {
    /// Up to so many of the size class that has not been asked for the longest.
    Stalest(usize),
    All,
}

/// Taking back.
impl State {
    /// Takes back the extent of a buffer of `bytes`.
    #[inline(always)]
    pub fn put_recent(&mut self, extent: Extent, bytes: usize, pending: Pending) {
        let class = extent.segment.class;
        self.bin(class).recent.put(extent, bytes, pending);
        if self.bin(class).recent.is_full() {
            self.flush(class, Flush::Stalest(1));
        }
    }

    pub fn put_piece(&mut self, lent: Extent, piece: Extent, pending: Pending) {
        match &mut self.pages {
            Some(pages) if piece.segment.class == Class::Paged => {
                let cuts = [piece.address, piece.end()].into_iter();
                let within = cuts.filter(|&cut| lent.address < cut && cut < lent.end());
                within.for_each(|cut| pages.note_divided(cut));
                pages.note_returned(piece);
            }
            _ => self.segments.note_returned(piece),
        }
        self.bin(piece.segment.class).free.insert(piece, pending);
    }

    #[inline(never)]
    fn flush(&mut self, class: Class, which: Flush) {
        let Bin { recent, free } =
            if class == Class::Small { &mut self.small } else { &mut self.large };
        let set_free = |(extent, pending): (Extent, Pending)| {
            match &mut self.pages {
                Some(pages) if extent.segment.class == Class::Paged => pages.note_returned(extent),
                _ => self.segments.note_returned(extent),
            }
            free.insert(extent, pending);
        };
        match which {
            Flush::Stalest(most) => recent.evict(most).for_each(set_free),
            Flush::All => recent.drain().for_each(set_free),
        }
    }

    /// Brings the free lists up to date with what has been dropped, and with what has finished.
    pub fn settle(&mut self) {
        for class in [Class::Small, Class::Large] {
            self.flush(class, Flush::All);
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
