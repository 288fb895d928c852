//! Where the largest capture of a pool put its temporaries, for later captures to do the same.
//!
//! A capture cannot know what it will ask for next, so a small buffer may split the only range that
//! a large one would have fitted. But a pool's graphs are mostly one program at several sizes. If
//! each temporary goes where the largest graph had its own, all fit, and overlap as much.

use std::sync::Arc;

use crate::backend::Address;

/// A temporary that is smaller than its precedent by more than this factor is of another program,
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
pub(super) type Precedent = Arc<Vec<Placement>>;

/// The temporaries of a capture so far.
pub(super) struct Placements {
    own: Vec<Placement>,
    precedent: Precedent,
    /// One of them lies elsewhere than its precedent, so the later places mean nothing.
    has_strayed: bool,
}

fn total(placements: &[Placement]) -> usize {
    placements.last().map_or(0, |last| last.total)
}

impl Placements {
    pub fn after(precedent: Precedent) -> Self {
        Self { own: Vec::new(), precedent, has_strayed: false }
    }

    fn counterpart(&self) -> Option<&Placement> {
        self.precedent.get(self.own.len())
    }

    /// Where the next temporary should go.
    pub fn suggest(&self, bytes: usize) -> Option<Address> {
        let is_alike = |it: &&Placement| (it.bytes / MAX_SHRINKING..=it.bytes).contains(&bytes);
        self.counterpart().filter(is_alike).filter(|_| !self.has_strayed).map(|it| it.offset)
    }

    pub fn add(&mut self, offset: Address, bytes: usize) {
        self.has_strayed |= self.counterpart().is_none_or(|it| it.offset != offset);
        self.own.push(Placement { offset, bytes, total: total(&self.own).saturating_add(bytes) });
    }

    /// Becomes the pool's `precedent`, if it is the larger.
    pub fn replace(self, precedent: &mut Precedent) {
        if total(&self.own) > total(precedent) {
            *precedent = Arc::new(self.own);
        }
    }
}
