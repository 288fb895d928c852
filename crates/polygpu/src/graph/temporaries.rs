//! The memory that captures' own allocations take, and its reuse.
//!
//! An arena is a list of chunks, which it splits and merges. It knows only which bytes the user has
//! handles on. Whether the work recorded so far lets a capture reuse the rest is for that capture to
//! say, and replays are ordered by the bytes that they use, like any other work.
//!
//! The free bytes of a chunk go back once the graphs with a temporary in it have gone: at once if no capture can
//! come any more, and else on a trim. So a result that outlives its graph keeps only its own bytes.
//!
//! Temporaries are ordinary memory, and not the drivers' allocation nodes. So they behave alike on all
//! backends, can be shared by a pool, and can be used outside their graph.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::layout::{Layout, Placements};
use super::uses::{RootId, root_id};
use crate::alloc::{ALIGNMENT, Cache, Extent, FreeList};
use crate::backend::Address;
use crate::memory::Allocation;
use crate::order::{Pending, Span};
use crate::runtime::Context;
use crate::sync::lock;
use crate::{ErrorKind, Result, process};

/// How many free extents an allocation looks at, so that a capture takes time in proportion to its nodes.
const SEARCH_DEPTH: usize = 64;

/// A temporary, and its offset in the arena.
pub(super) type Placed = (Arc<Allocation>, Address);

/// A pool has one, and so does each capture under way.
#[derive(Clone, Default)]
pub(super) struct Arena(Arc<Lender>);

/// Its drop closes the arena.
#[derive(Default)]
struct Lender(Arc<Mutex<State>>);

/// Its addresses are offsets, as if the chunks lay side by side in the order in which they came.
#[derive(Default)]
struct State {
    /// By their offset.
    chunks: BTreeMap<Address, Chunk>,
    next_offset: Address,
    free: FreeList,
    sizes: Sizes,
    largest_layout: Layout,
    /// It lends nothing more.
    is_closed: bool,
}

struct Chunk {
    /// It is no part.
    memory: Arc<Allocation>,
    whole: Extent,
    /// A smaller temporary goes elsewhere, since it might become a result that holds all of it.
    smallest: usize,
    /// Its bytes that have not gone back.
    held: usize,
    /// How many captures and graphs have had a temporary in it.
    graphs: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub held: usize,
    pub used: usize,
    pub peak_used: usize,
}

impl State {
    /// The chunk that `extent` is in, and which of its bytes that is.
    fn locate(&self, extent: Extent) -> (&Chunk, Span) {
        let start = (extent.address - extent.segment_start()) as usize;
        // A whole chunk is tracked as such, which is quicker at each replay.
        let span = match extent.is_whole_segment() {
            true => Span::WHOLE,
            false => Span { start, end: start + extent.bytes },
        };
        (&self.chunks[&extent.segment_start()], span)
    }

    fn suits(&self, extent: Extent, suit: impl Fn(RootId, Span) -> bool) -> bool {
        let (chunk, span) = self.locate(extent);
        extent.bytes >= chunk.smallest && suit(root_id(&chunk.memory), span)
    }

    /// Whether a chunk of `bytes` would have it hold over twice what it has ever had in use.
    fn is_wasteful_with(&self, bytes: usize) -> bool {
        let Sizes { held, used, peak_used } = self.sizes;
        held.saturating_add(bytes) / 2 > peak_used.max(used.saturating_add(bytes))
    }

    /// Gives back the free bytes of the chunks at `offsets` that no graph uses. The chunks of which
    /// nothing is left are for the caller to drop, after the lock.
    fn shed(&mut self, offsets: impl IntoIterator<Item = Address>) -> Vec<Chunk> {
        let mut emptied = Vec::new();
        for offset in offsets {
            let Some(chunk) = self.chunks.get_mut(&offset).filter(|it| it.graphs == 0) else {
                continue;
            };
            for extent in Vec::from_iter(self.free.within(chunk.whole)) {
                let start = (extent.address - offset) as usize;
                let span = Span { start, end: start + extent.bytes };
                if extent.bytes == chunk.held || chunk.memory.give_back(span) {
                    self.free.carve(extent);
                    chunk.held -= extent.bytes;
                    self.sizes.held -= extent.bytes;
                }
            }
            if chunk.held == 0 {
                emptied.extend(self.chunks.remove(&offset));
            }
        }
        self.sizes.peak_used = self.sizes.peak_used.min(self.sizes.held);
        emptied
    }
}

/// Makes a `change` that leaves the chunks at the offsets that it gives with less use.
fn let_go<I: IntoIterator<Item = Address>>(
    arena: &Mutex<State>,
    change: impl FnOnce(&mut State) -> I,
) {
    if process::is_live() {
        let mut state = lock(arena);
        let offsets = change(&mut state);
        let _emptied = state.is_closed.then(|| state.shed(offsets));
        drop(state);
    }
}

impl Cache for Mutex<State> {
    fn release_unused(&self) -> bool {
        let mut state = lock(self);
        let (before, offsets) = (state.sizes.held, Vec::from_iter(state.chunks.keys().copied()));
        let _emptied = state.shed(offsets);
        let has_shrunk = state.sizes.held < before;
        drop(state);
        has_shrunk
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        let_go(&self.0, |state| {
            state.is_closed = true;
            Vec::from_iter(state.chunks.keys().copied())
        });
    }
}

/// Frees an extent once its buffer and all parts of that are gone. A drop may come from any thread.
struct ExtentHold(Arc<Mutex<State>>, Extent);

impl Drop for ExtentHold {
    fn drop(&mut self) {
        let_go(&self.0, |state| {
            state.sizes.used -= self.1.bytes;
            state.free.insert(self.1, Pending::default());
            [self.1.segment_start()]
        });
    }
}

/// Keeps whole the chunks that one graph has temporaries in.
pub(super) struct ChunkHolds {
    arena: Arc<Mutex<State>>,
    /// The end of each, by its offset.
    chunks: BTreeMap<Address, Address>,
}

impl ChunkHolds {
    /// Adds the chunk of a temporary that is still alive.
    pub fn add(&mut self, offset: Address) {
        if self.chunks.range(..=offset).next_back().is_some_and(|(_, &end)| offset < end) {
            return;
        }
        if let Some((_, chunk)) = lock(&self.arena).chunks.range_mut(..=offset).next_back() {
            chunk.graphs += 1;
            self.chunks.insert(chunk.whole.address, chunk.whole.end());
        }
    }
}

impl Drop for ChunkHolds {
    fn drop(&mut self) {
        let_go(&self.arena, |state| {
            for offset in self.chunks.keys() {
                state.chunks.entry(*offset).and_modify(|chunk| chunk.graphs -= 1);
            }
            self.chunks.keys().copied()
        });
    }
}

impl Arena {
    /// One that outlives its graphs. Their chunks go back on a trim, and when memory runs out.
    pub fn for_pool(context: &Context) -> Self {
        let arena = Self::default();
        context.allocator().add_cache(Arc::<Mutex<State>>::downgrade(arena.state()));
        arena
    }

    fn state(&self) -> &Arc<Mutex<State>> {
        &self.0.0
    }

    /// For a capture that is beginning.
    pub fn chunk_holds(&self) -> ChunkHolds {
        ChunkHolds { arena: self.state().clone(), chunks: BTreeMap::new() }
    }

    pub fn sizes(&self) -> Sizes {
        lock(self.state()).sizes
    }

    /// For a capture that is beginning.
    pub fn placements(&self) -> Placements {
        Placements::following(lock(self.state()).largest_layout.clone())
    }

    /// Takes note of a capture that has ended.
    pub fn remember(&self, placements: Placements) {
        placements.replace(&mut lock(self.state()).largest_layout);
    }

    /// Lends `extent`, which is free.
    fn lend(&self, state: &mut State, extent: Extent) -> Placed {
        state.free.carve(extent);
        state.sizes.used += extent.bytes;
        state.sizes.peak_used = state.sizes.peak_used.max(state.sizes.used);
        let (chunk, span) = state.locate(extent);
        let hold = Arc::new(ExtentHold(self.state().clone(), extent));
        (chunk.memory.lend(span, Some(hold)), extent.address)
    }

    /// `bytes` at either end of the smallest free extent where they `suit`. Here and below, they are
    /// a multiple of the alignment.
    pub fn take(&self, bytes: usize, suit: impl Fn(RootId, Span) -> bool) -> Option<Placed> {
        let mut state = lock(self.state());
        let extent = (state.free.clean(bytes..usize::MAX).take(SEARCH_DEPTH))
            .flat_map(|free| [free.first(bytes), free.last(bytes)])
            .find(|&extent| state.suits(extent, &suit))?;
        Some(self.lend(&mut state, extent))
    }

    /// `bytes` at `offset`, if they are free and `suit`.
    pub fn take_at(
        &self,
        offset: Address,
        bytes: usize,
        suit: impl Fn(RootId, Span) -> bool,
    ) -> Option<Placed> {
        let (mut state, end) = (lock(self.state()), offset + bytes as Address);
        let extent =
            state.free.around(offset).filter(|free| end <= free.end())?.between(offset, end);
        state.suits(extent, suit).then(|| self.lend(&mut state, extent))
    }

    /// `bytes` at the start of a new chunk. `allocate` makes that, and may round its size up.
    pub fn grow(
        &self,
        context: &Context,
        bytes: usize,
        allocate: impl Fn(&mut usize) -> Result<Arc<Allocation>>,
    ) -> Result<Placed> {
        let mut size = bytes + self.headroom(context, bytes)?;
        let chunk = match allocate(&mut size) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && size > bytes => {
                size = bytes;
                allocate(&mut size)
            }
            outcome => outcome,
        }?;
        let memory = chunk.into_divisible();
        let (smallest, mut state) = (memory.smallest_piece(), lock(self.state()));
        let whole = Extent::segment(state.next_offset, size);
        state.next_offset = whole.end();
        let chunk = Chunk { memory, whole, smallest, held: size, graphs: 0 };
        state.chunks.insert(whole.address, chunk);
        state.sizes.held += size;
        state.free.insert(whole, Pending::default());
        Ok(self.lend(&mut state, whole.first(bytes)))
    }

    /// How much larger than `bytes` a new chunk should be.
    ///
    /// A graph has its addresses built in, so a chunk that it has outgrown cannot go back. If such
    /// chunks pile up, each new one is twice as large, and a temporary that keeps growing leaves only
    /// a few behind. That never takes more than a quarter of what the device has left.
    fn headroom(&self, context: &Context, bytes: usize) -> Result<usize> {
        let doubled = || {
            let state = lock(self.state());
            let outgrown = state.free.clean(0..bytes).next_back();
            outgrown.filter(|_| state.is_wasteful_with(bytes)).map_or(0, |it| 2 * it.bytes)
        };
        if doubled() <= bytes || self.state().release_unused() && doubled() <= bytes {
            return Ok(0);
        }
        let spare = context.free_memory()?.saturating_sub(bytes) / 4;
        Ok(doubled().saturating_sub(bytes).min(spare / ALIGNMENT * ALIGNMENT))
    }
}
