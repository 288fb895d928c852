//! Where the small buffers of one range lie.
//!
//! A buffer's bytes stay taken until it is dropped, with its parts and the graphs that use it, and
//! until its last use has finished. So a new buffer brings no dependency.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::alloc::{ALIGNMENT, Extent, FreeList, Reuse};
use crate::order::{Pending, Span, Tracker};
use crate::process;
use crate::sync::lock;

/// Each of its small buffers holds a clone of the `Arc` that this is in.
#[derive(Default)]
pub(in crate::vmm) struct Slab(Mutex<Layout>);

/// Its addresses are offsets in the range.
#[derive(Default)]
struct Layout {
    bytes: usize,
    free: FreeList,
    /// The end of each buffer, by its start.
    taken: BTreeMap<usize, usize>,
    /// Buffers that are gone, and whose last uses have yet to be looked up.
    dropped: Vec<(Span, Extent)>,
}

/// A small buffer's hold on its bytes.
pub(super) struct SlabHold {
    slab: Arc<Slab>,
    pub span: Span,
    /// The span with its padding.
    extent: Extent,
}

impl Drop for SlabHold {
    fn drop(&mut self) {
        if process::is_live() {
            lock(&self.slab.0).dropped.push((self.span, self.extent));
        }
    }
}

impl Slab {
    /// Makes the first `bytes` of a new range free for small buffers.
    pub(super) fn open(&self, bytes: usize) {
        let mut layout = lock(&self.0);
        layout.bytes = bytes;
        layout.free.insert(Extent::segment(0, bytes), Pending::default());
    }

    /// Frees the bytes of dropped buffers, and finds out which of their uses are over.
    pub(super) fn collect(&self, tracker: &Tracker) {
        let mut layout = lock(&self.0);
        for (span, extent) in std::mem::take(&mut layout.dropped) {
            layout.taken.remove(&span.start);
            layout.free.insert(extent, tracker.pending_within(span));
        }
        let awaited = layout.free.awaited();
        drop(layout);
        awaited.catch_up();
    }

    /// `bytes` at the start of the smallest gap that has room, and that no work is using.
    pub(super) fn take(self: &Arc<Self>, bytes: usize) -> Option<SlabHold> {
        let (padded, mut layout) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.0));
        let (extent, _) = layout.free.take(padded, Reuse::Clean, |_| true)?;
        let span = Span { start: extent.address as usize, end: extent.address as usize + bytes };
        layout.taken.insert(span.start, span.end);
        Some(SlabHold { slab: self.clone(), span, extent })
    }

    pub(super) fn taken_bytes(&self) -> usize {
        let layout = lock(&self.0);
        layout.bytes - layout.free.clean_bytes()
    }

    /// Where its last small buffer ends, if it has any.
    pub fn end(&self) -> Option<usize> {
        lock(&self.0).taken.last_key_value().map(|(_, &end)| end)
    }
}
