//! The memory that captures' own allocations take, and its reuse.
//!
//! An arena is a list of chunks, which it splits and merges. It knows only which bytes the user has
//! handles on. Whether the work recorded so far lets a capture reuse the rest is for that capture to
//! say, and replays are ordered by the bytes that they use, like any other work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};

use super::precedent::{Placements, Precedent};
use super::uses::{Key, key};
use crate::alloc::ALIGNMENT;
use crate::memory::Allocation;
use crate::order::Span;
use crate::process;
use crate::sync::lock;

/// How many free ranges an allocation looks at, so that a capture takes time in proportion to its nodes.
const SEARCH_DEPTH: usize = 64;

/// A chunk's number, and an offset in it.
pub(super) type Place = (usize, usize);

/// A temporary, and where it lies.
pub(super) type Lent = (Arc<Allocation>, Place);

#[derive(Clone, Default)]
pub(super) struct Arena(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// None is a part.
    chunks: Vec<(Arc<Allocation>, usize)>,
    /// The length of each free range. Adjoining ones are merged.
    free: BTreeMap<Place, usize>,
    by_length: BTreeSet<(usize, Place)>,
    sizes: Sizes,
    precedent: Precedent,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub held: usize,
    pub lent: usize,
    pub most_lent: usize,
}

impl State {
    fn remove(&mut self, place: Place) -> usize {
        let length = self.free.remove(&place).unwrap_or(0);
        self.by_length.remove(&(length, place));
        length
    }

    fn insert(&mut self, (chunk, mut start): Place, mut length: usize) {
        if length == 0 {
            return;
        }
        length += self.remove((chunk, start + length));
        if let Some((&before, &its)) = self.free.range((chunk, 0)..(chunk, start)).next_back()
            && before.1 + its == start
        {
            (start, length) = (before.1, length + self.remove(before));
        }
        self.free.insert((chunk, start), length);
        self.by_length.insert((length, (chunk, start)));
    }

    /// A whole chunk is tracked as such, which is quicker at each replay.
    fn span(&self, (chunk, start): Place, bytes: usize) -> Span {
        if bytes == self.chunks[chunk].1 { Span::WHOLE } else { Span { start, end: start + bytes } }
    }
}

/// Frees a range once its buffer and all parts of that are gone. A drop may come from any thread.
pub(super) struct Lender(Weak<Mutex<State>>, Place, usize);

impl Drop for Lender {
    fn drop(&mut self) {
        if let Some(arena) = self.0.upgrade().filter(|_| process::is_live()) {
            let mut state = lock(&arena);
            state.sizes.lent -= self.2;
            state.insert(self.1, self.2);
        }
    }
}

impl Arena {
    pub fn sizes(&self) -> Sizes {
        lock(&self.0).sizes
    }

    /// For a capture that is beginning.
    pub fn placements(&self) -> Placements {
        Placements::after(lock(&self.0).precedent.clone())
    }

    /// Takes note of a capture that has ended.
    pub fn remember(&self, placements: Placements) {
        placements.replace(&mut lock(&self.0).precedent);
    }

    fn lend(&self, state: &mut State, place: Place, bytes: usize) -> Lent {
        state.sizes.lent += bytes;
        state.sizes.most_lent = state.sizes.most_lent.max(state.sizes.lent);
        let lender = Arc::new(Lender(Arc::downgrade(&self.0), place, bytes));
        (state.chunks[place.0].0.lend(state.span(place, bytes), Some(lender)), place)
    }

    /// `bytes` at either end of the smallest free range where they `suit`.
    pub fn take(&self, bytes: usize, suit: impl Fn(Key, Span) -> bool) -> Option<Lent> {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.0));
        let ranges = state.by_length.range((bytes, (0, 0))..).take(SEARCH_DEPTH);
        let (range, start) = ranges
            .flat_map(|&(length, range)| [(range, range.1), (range, range.1 + length - bytes)])
            .find(|&((chunk, _), start)| {
                suit(key(&state.chunks[chunk].0), state.span((chunk, start), bytes))
            })?;
        Some(self.carve(&mut state, range, start, bytes))
    }

    /// `bytes` at `place`, if they are free and `suit`. They are a multiple of the alignment.
    pub fn take_at(
        &self,
        place: Place,
        bytes: usize,
        suit: impl Fn(Key, Span) -> bool,
    ) -> Option<Lent> {
        let mut state = lock(&self.0);
        let (&range, &length) = state.free.range((place.0, 0)..=place).next_back()?;
        let (root, span) = (key(&state.chunks[place.0].0), state.span(place, bytes));
        (place.1 + bytes <= range.1 + length && suit(root, span))
            .then(|| self.carve(&mut state, range, place.1, bytes))
    }

    /// Lends `bytes` from `start` on, which lie in the free `range`.
    fn carve(&self, state: &mut State, range: Place, start: usize, bytes: usize) -> Lent {
        let end = range.1 + state.remove(range);
        state.insert(range, start - range.1);
        state.insert((range.0, start + bytes), end - start - bytes);
        self.lend(state, (range.0, start), bytes)
    }

    /// Adds a chunk of `size`, and lends its first `bytes`. The size is a multiple of the alignment.
    pub fn grow(&self, chunk: Arc<Allocation>, size: usize, bytes: usize) -> Lent {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.0));
        let number = state.chunks.len();
        state.chunks.push((chunk, size));
        state.sizes.held += size;
        state.insert((number, bytes), size - bytes);
        self.lend(&mut state, (number, 0), bytes)
    }

    /// The largest free range that is shorter than `bytes`.
    pub fn outgrown(&self, bytes: usize) -> usize {
        lock(&self.0).by_length.range(..(bytes, (0, 0))).next_back().map_or(0, |range| range.0)
    }
}
