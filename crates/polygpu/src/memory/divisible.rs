//! Cached memory that can go back to its heap piece by piece.

use std::sync::{Arc, Mutex};

use super::allocation::{Allocation, Backing};
use crate::alloc::{ALIGNMENT, Extent, FreeList, Heap, HeapId};
use crate::backend::Address;
use crate::order::{Pending, Span};
use crate::sync::lock;

pub(crate) struct Divisible {
    extent: Extent,
    /// Where the bytes that were asked for end, and the padding begins.
    used_end: Address,
    /// The pieces that have not gone back.
    held: Mutex<FreeList>,
}

impl Divisible {
    fn put(&self, heap: &Heap, piece: Extent, after: Pending) {
        let mut held = lock(&self.held);
        let around = held.around(piece.address).expect("a piece goes back only once");
        held.carve(piece);
        let used = piece.end().min(self.used_end).saturating_sub(piece.address);
        heap.put_piece(around, piece, used as usize, after);
    }

    /// Gives back all that is left.
    pub(super) fn put_rest(&self, heap: &Heap, after: &Pending) {
        let pieces = Vec::from_iter(lock(&self.held).within(self.extent));
        pieces.into_iter().for_each(|piece| self.put(heap, piece, after.clone()));
    }
}

impl Allocation {
    /// Prepares new device memory for [`give_back`](Self::give_back), if its heap allows that.
    pub fn into_divisible(mut self: Arc<Self>) -> Arc<Self> {
        if let Some(this) = Arc::get_mut(&mut self)
            && let Backing::Cached(HeapId::Device, extent, bytes) = this.backing
            && extent.is_divisible()
        {
            let used_end = extent.address + bytes.next_multiple_of(ALIGNMENT) as Address;
            let mut held = FreeList::default();
            held.insert(extent, Pending::default());
            this.backing =
                Backing::Divisible(Box::new(Divisible { extent, used_end, held: held.into() }));
        }
        self
    }

    /// See [`Heap::smallest_piece`].
    pub fn smallest_piece(&self) -> usize {
        let Backing::Divisible(divisible) = &self.backing else { return 0 };
        self.context.allocator().heap(HeapId::Device).smallest_piece(divisible.extent)
    }

    /// Gives `span` back to the heap, behind its uses so far, and says whether it could.
    /// No other use of those bytes may come.
    pub fn give_back(&self, span: Span) -> bool {
        let Backing::Divisible(divisible) = &self.backing else { return false };
        let [start, end] = [span.start, span.end].map(|offset| self.address + offset as Address);
        let heap = self.context.allocator().heap(HeapId::Device);
        divisible.put(
            heap,
            divisible.extent.between(start, end),
            self.tracker.pending_within(span),
        );
        true
    }
}
