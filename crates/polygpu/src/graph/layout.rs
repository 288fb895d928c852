//! Where the largest capture of a pool put its temporaries, for later captures to do the same.
//!
//! A capture cannot know what it will ask for next, so a small buffer may split the only range that
//! a large one would have fitted. But a pool's graphs are mostly one program at several sizes. If
//! each temporary goes where the largest graph had its own, all fit, and overlap as much.

use std::sync::Arc;

use crate::backend::Address;

/// A temporary that is smaller than its counterpart by more than this factor is of another program,
/// whose large buffers may need that place, or of a graph so small that it fits anyhow.
const MAX_SHRINKING: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// In the arena.
    offset: Address,
    bytes: usize,
    /// The bytes of this temporary and of all before it.
    total: usize,
}

/// The temporaries of a capture that has ended, in the order of their allocation.
pub(super) type Layout = Arc<Vec<Placement>>;

/// The temporaries of a capture so far.
pub(super) struct Placements {
    own: Vec<Placement>,
    /// That of the pool's largest capture.
    largest: Layout,
    /// One of them lies elsewhere than its counterpart, so the later offsets mean nothing.
    has_diverged: bool,
}

fn total(placements: &[Placement]) -> usize {
    placements.last().map_or(0, |last| last.total)
}

impl Placements {
    pub fn following(largest: Layout) -> Self {
        Self { own: Vec::new(), largest, has_diverged: false }
    }

    fn counterpart(&self) -> Option<&Placement> {
        self.largest.get(self.own.len())
    }

    /// Where the next temporary should go.
    pub fn suggest(&self, bytes: usize) -> Option<Address> {
        let is_alike = |it: &&Placement| (it.bytes / MAX_SHRINKING..=it.bytes).contains(&bytes);
        self.counterpart().filter(is_alike).filter(|_| !self.has_diverged).map(|it| it.offset)
    }

    pub fn add(&mut self, offset: Address, bytes: usize) {
        self.has_diverged |= self.counterpart().is_none_or(|it| it.offset != offset);
        self.own.push(Placement { offset, bytes, total: total(&self.own).saturating_add(bytes) });
    }

    /// Becomes the pool's `largest` layout, if it is the larger.
    pub fn replace(self, largest: &mut Layout) {
        if total(&self.own) > total(largest) {
            *largest = Arc::new(self.own);
        }
    }
}
