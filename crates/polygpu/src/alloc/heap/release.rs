//! Giving free memory back to the driver.

use std::sync::atomic::Ordering::Relaxed;

use super::Heap;
use super::state::{Bin, State};
use crate::alloc::Extent;
use crate::order::Deadline;
use crate::sync::lock;

/// The most that is unmapped in one step, which takes a third of a millisecond.
const RELEASE_STEP_BYTES: usize = 256 << 20;

impl State {
    /// The clean segment whose size comes nearest to `wanted`. Large ones go first.
    fn choose_segment(&mut self, wanted: usize) -> Option<Extent> {
        self.settle();
        let nearest = |bin: &Bin| {
            let enough = bin.free.clean_segments(wanted..usize::MAX).next();
            enough.or_else(|| bin.free.clean_segments(0..wanted).next_back())
        };
        nearest(&self.large).or_else(|| nearest(&self.small))
    }

    /// The same for an extent with whole pages in it.
    fn choose_pages(&mut self, wanted: usize) -> Option<Extent> {
        self.settle();
        let pages = self.pages.as_ref().filter(|pages| pages.unused_bytes() > 0)?;
        pages.nearest_unused(&self.large.free, wanted)
    }
}

impl Heap {
    /// How much it could give back, once all work has finished.
    pub(in crate::alloc) fn returnable(&self) -> usize {
        lock(&self.state).returnable()
    }

    /// How much of that is beyond the cap.
    #[inline]
    pub(in crate::alloc) fn surplus(&self) -> usize {
        if !self.may_have_surplus.load(Relaxed) {
            return 0;
        }
        let mut state = lock(&self.state);
        let limit = state.stats.limit_bytes;
        if state.held_bytes - state.stats.used_bytes <= limit {
            self.may_have_surplus.store(false, Relaxed);
            return 0;
        }
        state.returnable().saturating_sub(limit)
    }

    /// Gives back about `wanted` bytes, or as much as is clean and `deadline` allows.
    pub(in crate::alloc) fn release(&self, wanted: usize, deadline: Deadline) -> usize {
        let mut released = 0;
        while released < wanted
            && let step @ 1.. = self.release_step(wanted - released, deadline)
        {
            released += step;
        }
        released
    }

    /// Gives back a few pages or one segment, and says how many bytes that was.
    pub(in crate::alloc) fn release_step(&self, wanted: usize, deadline: Deadline) -> usize {
        let (upstream, mut released) = (&self.upstream, 0);
        if lock(&self.state).choose_pages(wanted).is_some() {
            upstream.retired.give_back(upstream.unmapping, deadline, || {
                released = self.unmap_pages(wanted);
                released > 0
            });
        }
        if released == 0 && lock(&self.state).choose_segment(wanted).is_some() {
            upstream.retired.give_back(upstream.freeing, deadline, || {
                released = self.free_segment(wanted);
                released > 0
            });
        }
        if released > 0 {
            log::debug!("gave {released} bytes of {:?} memory back", self.kind);
        }
        released
    }

    fn free_segment(&self, wanted: usize) -> usize {
        let mut state = lock(&self.state);
        let Some(whole) = state.choose_segment(wanted) else { return 0 };
        state.bin(whole.segment.class).free.carve(whole);
        let memory = state.remove_segment(whole);
        drop(state);
        drop(memory);
        whole.bytes
    }

    fn unmap_pages(&self, wanted: usize) -> usize {
        let mut state = lock(&self.state);
        let chosen = state.choose_pages(wanted);
        let State { pages, large, .. } = &mut *state;
        let Some((pages, extent)) = pages.as_mut().zip(chosen) else { return 0 };
        let withdrawn = pages.withdraw(&mut large.free, extent, wanted.min(RELEASE_STEP_BYTES));
        drop(state);
        let mut released = 0;
        for page in withdrawn {
            // SAFETY: the page was clean, and has been in no free list since.
            let is_unmapped = unsafe { page.unmap() }.is_ok();
            let mut state = lock(&self.state);
            let State { pages, large, .. } = &mut *state;
            let pages = pages.as_mut().expect("a heap never gives its range up");
            if is_unmapped {
                pages.vacate(page.address);
                state.note_released(page.physical.bytes);
                released += page.physical.bytes;
            } else {
                pages.put_back(&mut large.free, page.clone());
            }
            // The page's memory goes back to the driver with it, so that comes after the lock.
            drop(state);
        }
        released
    }
}
