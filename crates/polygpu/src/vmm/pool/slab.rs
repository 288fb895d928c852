//! Where the small buffers of one range lie.
//!
//! A buffer's bytes stay taken until it is dropped, with its parts and the graphs that use it, and
//! until its last use has finished. So a new buffer brings no dependency.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use crate::alloc::ALIGNMENT;
use crate::order::{Span, Tracker};
use crate::process;
use crate::sync::lock;

/// An allocation looks at only this many dropped buffers that are still in use.
const SEARCH_DEPTH: usize = 8;

/// Each of its small buffers holds a clone of the `Arc` that this is in.
#[derive(Default)]
pub(in crate::vmm) struct Slab {
    layout: Mutex<Layout>,
    /// Apart from the layout, so that a drop waits for no call of the driver.
    dropped: Mutex<VecDeque<Span>>,
}

#[derive(Default)]
struct Layout {
    bytes: usize,
    /// The end of each buffer, by its start.
    taken: BTreeMap<usize, usize>,
    taken_bytes: usize,
    /// The length and the start of each gap between them.
    gaps: BTreeSet<(usize, usize)>,
}

/// A small buffer's hold on its bytes.
pub(super) struct Tenant {
    slab: Arc<Slab>,
    pub span: Span,
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if process::is_live() {
            lock(&self.slab.dropped).push_back(self.span);
        }
    }
}

impl Layout {
    fn add_gap(&mut self, start: usize, end: usize) {
        if start < end {
            self.gaps.insert((end - start, start));
        }
    }

    fn free(&mut self, Span { start, end }: Span) {
        self.taken.remove(&start);
        self.taken_bytes -= end - start;
        let before = self.taken.range(..start).next_back().map_or(0, |(_, &end)| end);
        let after = self.taken.range(start..).next().map_or(self.bytes, |(&start, _)| start);
        let [before, end] = [before, end].map(|it| it.next_multiple_of(ALIGNMENT));
        self.gaps.remove(&(start - before, before));
        self.gaps.remove(&(after - end, end));
        self.add_gap(before, after);
    }
}

impl Slab {
    /// Makes the first `bytes` of a new range free for small buffers.
    pub(super) fn open(&self, bytes: usize) {
        let mut layout = lock(&self.layout);
        layout.bytes = bytes;
        layout.add_gap(0, bytes);
    }

    /// Frees the bytes of dropped buffers whose uses are over.
    pub(super) fn collect(&self, tracker: &Tracker) {
        let (count, mut busy) = (lock(&self.dropped).len(), 0);
        for _ in 0..count {
            let Some(span) = lock(&self.dropped).pop_front() else { break };
            if tracker.pending_within(span).is_over() {
                lock(&self.layout).free(span);
                continue;
            }
            lock(&self.dropped).push_back(span);
            busy += 1;
            if busy == SEARCH_DEPTH {
                break;
            }
        }
    }

    /// `bytes` at the start of the smallest gap that has room.
    pub(super) fn take(self: &Arc<Self>, bytes: usize) -> Option<Tenant> {
        let (padded, mut layout) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.layout));
        let (length, start) = *layout.gaps.range((padded, 0)..).next()?;
        layout.gaps.remove(&(length, start));
        layout.add_gap(start + padded, start + length);
        layout.taken.insert(start, start + bytes);
        layout.taken_bytes += bytes;
        Some(Tenant { slab: self.clone(), span: Span { start, end: start + bytes } })
    }

    pub(super) fn taken_bytes(&self) -> usize {
        lock(&self.layout).taken_bytes
    }

    /// Where its last small buffer ends, if it has any.
    pub fn end(&self) -> Option<usize> {
        lock(&self.layout).taken.last_key_value().map(|(_, &end)| end)
    }
}
