//! Taking more memory from the driver, when none that is free serves a request.
//!
//! A heap keeps what it holds near its recent peak of use. With pages it moves the free ones to
//! where they are needed. Without them it gives unused segments back in exchange for new ones.

use std::time::Duration;

use super::state::{State, class_of};
use super::{Heap, Loan};
use crate::alloc::extent::Class;
use crate::alloc::pages::Pages;
use crate::alloc::segments::{self, Memory, SMALL_BYTES};
use crate::alloc::{ALIGNMENT, Block, Pinned, Reuse};
use crate::backend::{Location, MemoryKind};
use crate::order::{Deadline, Pending};
use crate::sync::lock;
use crate::{ErrorKind, Result};

/// Free pages are moved only once a heap holds this fraction more than its recent peak of use.
/// Moving costs time, and this much slack spares most allocations that.
const PAGES_SLACK_DIVISOR: usize = 24;
/// The same for exchanging segments, which costs more.
const SEGMENTS_SLACK_DIVISOR: usize = 5;
/// The longest that a request waits for the device so as to exchange segments. It is enough for a
/// few steps of a model.
const EXCHANGE_WAIT: Duration = Duration::from_millis(100);

impl State {
    /// How much to give back before a segment is added for `bytes`. It is 0 within the slack, and
    /// otherwise enough to leave half of that for the next requests.
    fn excess_with(&self, bytes: usize) -> usize {
        let peak = self.peak_with(bytes);
        let slack = (peak / SEGMENTS_SLACK_DIVISOR).max(peak.min(self.segments.budget));
        let beyond_peak = (self.held_bytes + bytes).saturating_sub(peak);
        if beyond_peak > slack { beyond_peak - slack / 2 } else { 0 }
    }
}

impl Heap {
    /// Like [`take_free`](Self::take_free), but from the driver if need be. It waits for the
    /// device only to [exchange segments](Self::make_room), and no longer than `longest_wait`.
    pub(in crate::alloc) fn take(
        &self,
        bytes: usize,
        reuse: Reuse<'_>,
        longest_wait: Duration,
    ) -> Result<Loan> {
        let limit = lock(&self.state).stats.limit_bytes;
        if limit == 0 {
            return self.add_segment(bytes, bytes, Class::Exact);
        }
        self.catch_up();
        if let Some(loan) = self.take_free(bytes, reuse) {
            return Ok(loan);
        }
        let rounded = bytes.next_multiple_of(ALIGNMENT);
        let grown = self.add_pages(rounded, reuse, limit).unwrap_or_else(|| {
            let size = self.make_room(rounded, limit, longest_wait);
            self.add_segment(size, rounded, class_of(rounded))
        });
        match grown {
            // It may still fit without the rounding.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.add_segment(bytes, bytes, Class::Exact)
            }
            grown => grown,
        }
    }

    /// `None` if the request is not one for pages, or they have no place for it.
    fn add_pages(&self, bytes: usize, reuse: Reuse<'_>, limit: usize) -> Option<Result<Loan>> {
        let upstream = &self.upstream;
        if self.kind != MemoryKind::Device || !upstream.uses_pages || bytes <= SMALL_BYTES {
            return None;
        }
        // Segments serve wherever pages cannot be had, so a failure here is no error.
        let page_bytes = (*self.page_bytes.get_or_init(|| {
            let unit = upstream.native.call(|driver| driver.granularity(Location::Device)).ok()?;
            let page_bytes = Pages::page_bytes(upstream.total_bytes, unit.max(1));
            let pages = Pages::reserve(&upstream.space, upstream.total_bytes, page_bytes).ok()?;
            lock(&self.state).pages = Some(pages);
            Some(page_bytes)
        }))?;
        if page_bytes > limit {
            return None;
        }
        let mut state = lock(&self.state);
        if let Some(loan) = state.take_free(bytes, reuse) {
            return Some(Ok(loan));
        }
        let peak = state.peak_with(bytes);
        let allowance = (peak + peak / PAGES_SLACK_DIVISOR).saturating_sub(state.held_bytes);
        drop(state);
        // Creating page after page until memory runs out would take it from everybody else.
        let free = match upstream.native.call(|driver| driver.free_memory()) {
            Ok(free) => free,
            Err(error) => return Some(Err(error)),
        };
        let mut state = lock(&self.state);
        let State { pages, large, .. } = &mut *state;
        let allowance = allowance.min(free / 2);
        let mut growth = pages.as_mut()?.plan(&mut large.free, bytes, reuse, allowance)?;
        drop(state);

        let mapped = if growth.new_bytes() <= free { growth.map() } else { Err(upstream.full()) };

        let (extent, mut state) = (growth.extent, lock(&self.state));
        let State { pages, large, .. } = &mut *state;
        let (gained, lost) = pages.as_mut()?.finish(&mut large.free, growth);
        let found = mapped.map(|()| (extent, large.free.carve(extent)));
        state.held_bytes = state.held_bytes + gained - lost;
        self.note_more_free();
        state.stats.misses += u64::from(found.is_ok());
        let (loan, held) = (found.map(|found| state.lend(found, bytes)), state.held_bytes);
        drop(state);
        log::debug!("mapped pages for {bytes} bytes of Device memory, and now holding {held}");
        Some(loan)
    }

    /// Gives back unused segments if a new one for `bytes` would exceed the slack, and says how
    /// large that should be.
    fn make_room(&self, bytes: usize, limit: usize, longest_wait: Duration) -> usize {
        if class_of(bytes) == Class::Large {
            let excess = || lock(&self.state).excess_with(bytes);
            self.release(excess(), Deadline::Now);
            if self.kind == MemoryKind::Device && excess() > 0 {
                self.release_after_wait(bytes, longest_wait.min(EXCHANGE_WAIT));
            }
            if excess() > 0 {
                return lock(&self.state).segments.size_with_headroom(bytes);
            }
        }
        // One that cannot be kept anyway need not have room to spare.
        Some(segments::size_for(self.kind, bytes)).filter(|&size| size <= limit).unwrap_or(bytes)
    }

    /// A GPU takes segments back only while it is idle, which a server's never is by itself. So once
    /// the unused ones exceed the budget, this waits for the work that is queued. A wait that comes
    /// to nothing is repeated only when the heap has grown by as much again.
    fn release_after_wait(&self, bytes: usize, wait: Duration) {
        let state = lock(&self.state);
        let budget = state.segments.budget;
        let is_due = state.segments.unused_bytes() > budget
            && state.held_bytes.abs_diff(state.held_when_stuck) > budget;
        drop(state);
        if !is_due {
            return;
        }
        // If the time runs out, what has finished by then may still go back.
        let _ = self.upstream.streams.pending().wait_out(Deadline::after(wait));
        self.catch_up();
        let excess = lock(&self.state).excess_with(bytes);
        let is_stuck = self.release(excess, Deadline::Now) == 0;
        let mut state = lock(&self.state);
        state.held_when_stuck = if is_stuck { state.held_bytes } else { 0 };
    }

    /// Lends the first `bytes` of a new segment of `size`.
    fn add_segment(&self, size: usize, bytes: usize, class: Class) -> Result<Loan> {
        let memory = match self.kind {
            MemoryKind::Pinned => Memory::Pinned(Pinned::new(&self.upstream, size)?),
            kind => Memory::Device(Block::new(&self.upstream.native, kind, size)?),
        };
        let mut state = lock(&self.state);
        let whole = state.segments.add(memory, class);
        state.held_bytes += size;
        self.note_more_free();
        state.stats.misses += 1;
        state.bin(class).free.insert(whole.last(size - bytes), Pending::default());
        let (loan, held) =
            (state.lend((whole.first(bytes), Pending::default()), bytes), state.held_bytes);
        drop(state);
        log::debug!(
            "took {size} bytes of {:?} memory for {bytes}, and now holding {held}",
            self.kind
        );
        Ok(Loan { is_zeroed: self.kind == MemoryKind::Pinned, ..loan })
    }
}
