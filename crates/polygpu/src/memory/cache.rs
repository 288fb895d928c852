//! Dropped blocks, kept for the next allocation of about their size.
//!
//! A block is one allocation of the driver's, and is never split. It keeps its pending uses, so
//! whoever takes it is ordered behind them like any later use of the same buffer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use litemap::LiteMap;

use super::block::Block;
use crate::backend::MemoryKind;
use crate::order::{Pending, Timeline};
use crate::sync::lock;
use crate::{Context, Result};

/// The state of a context's memory cache, from [`Context::memory_cache_stats`].
/// Sizes count whole blocks, which are rounded up by at most a quarter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryCacheStats {
    /// Bytes in live buffers that came through the cache.
    pub used_bytes: usize,
    /// The most that `used_bytes` has been.
    pub peak_used_bytes: usize,
    /// Bytes of dropped buffers, kept for reuse.
    pub idle_bytes: usize,
    /// The cap on `idle_bytes`.
    pub limit_bytes: usize,
    /// Allocations that reused a block.
    pub hits: u64,
    /// Allocations that went to the driver.
    pub misses: u64,
}

pub(crate) struct Cache {
    kind: MemoryKind,
    state: Mutex<State>,
}

struct State {
    /// The block dropped last. A temporary in a loop never gets as far as the bins.
    newest: Option<Box<Entry>>,
    /// By size. The most recently dropped is last.
    bins: LiteMap<usize, Bin>,
    drops: u64,
    stats: MemoryCacheStats,
}

/// Boxed, so that passing a block in and out moves only a pointer.
type Bin = VecDeque<Box<Entry>>;

/// A block that the cache has, or has lent out.
pub(crate) struct Entry {
    pub(super) block: Block,
    /// While it is lent out, its allocation has these.
    pub(super) pending: Pending,
    dropped_at: u64,
}

/// With this many blocks of one size busy on other streams, waiting for one beats making another.
const BUSY_BEFORE_WAITING: usize = 8;
/// How many of a bin's newest blocks are looked at.
const SEARCH_DEPTH: usize = 64;

/// Four sizes between one power of two and the next, until the steps reach the driver's own 2 MiB.
#[inline]
fn round_up(bytes: usize) -> usize {
    let step = (1 << (bytes.max(8).ilog2() - 2)).clamp(256, 2 << 20);
    (bytes + step - 1) & !(step - 1)
}

impl State {
    #[inline]
    fn lend(&mut self, bytes: usize) {
        self.stats.used_bytes += bytes;
        self.stats.peak_used_bytes = self.stats.peak_used_bytes.max(self.stats.used_bytes);
    }

    #[inline]
    fn count_hit(&mut self, bytes: usize) {
        self.stats.idle_bytes -= bytes;
        self.stats.hits += 1;
        self.lend(bytes);
    }

    /// Moves `newest` to its bin.
    #[inline(never)]
    fn shelve(&mut self) {
        if let Some(idle) = self.newest.take() {
            self.bins.entry(idle.block.bytes).or_default().push_back(idle);
        }
    }

    /// Takes the block that `choose` picks from the smallest bin where it picks one.
    fn reuse(
        &mut self,
        bytes: usize,
        choose: impl Fn(&Bin) -> Option<usize>,
    ) -> Option<Box<Entry>> {
        self.shelve();
        let size = round_up(bytes);
        let (Ok(first) | Err(first)) = self.bins.find_index(&size);
        let idle = (self.bins.iter_mut().skip(first))
            .take_while(|(held, _)| **held <= size + bytes / 8)
            .find_map(|(_, bin)| choose(bin).and_then(|index| bin.remove(index)))?;
        self.count_hit(idle.block.bytes);
        Some(idle)
    }

    /// Takes out the longest idle blocks, until at most `bytes` are left.
    fn shrink_to(&mut self, bytes: usize) -> Bin {
        let mut evicted = Bin::new();
        self.shelve();
        self.bins.retain(|_, bin| !bin.is_empty());
        while self.stats.idle_bytes > bytes {
            let oldest = self
                .bins
                .iter_mut()
                .map(|(_, bin)| bin)
                .min_by_key(|bin| bin.front().map_or(u64::MAX, |idle| idle.dropped_at));
            let Some(idle) = oldest.and_then(VecDeque::pop_front) else { break };
            self.stats.idle_bytes -= idle.block.bytes;
            evicted.push_back(idle);
        }
        evicted
    }
}

impl Cache {
    pub fn new(kind: MemoryKind, limit_bytes: usize) -> Self {
        let stats = MemoryCacheStats { limit_bytes, ..MemoryCacheStats::default() };
        Self {
            kind,
            state: Mutex::new(State { newest: None, bins: LiteMap::new(), drops: 0, stats }),
        }
    }

    /// A block of at least `bytes`, for first use on `stream`, with the uses that it still has.
    #[inline]
    pub(super) fn take(
        &self,
        context: &Context,
        stream: &Arc<Timeline>,
        bytes: usize,
    ) -> Result<Box<Entry>> {
        let (size, mut state) = (round_up(bytes), lock(&self.state));
        match state
            .newest
            .take_if(|idle| idle.block.bytes == size && idle.pending.is_only_on(stream))
        {
            Some(idle) => {
                state.count_hit(size);
                Ok(idle)
            }
            None => self.search(state, context, stream, bytes),
        }
    }

    #[inline(never)]
    fn search(
        &self,
        mut state: MutexGuard<'_, State>,
        context: &Context,
        stream: &Arc<Timeline>,
        bytes: usize,
    ) -> Result<Box<Entry>> {
        let needs_no_wait = |bin: &Bin| {
            (0..bin.len())
                .rev()
                .take(SEARCH_DEPTH)
                .find(|&index| bin[index].pending.is_only_on(stream))
        };
        let oldest_if_worthwhile = |bin: &Bin| {
            let finished = bin.front()?.pending.poll().ok()?;
            (finished || bin.len() >= BUSY_BEFORE_WAITING && context.may_wait_unasked())
                .then_some(0)
        };
        if let Some(reused) =
            state.reuse(bytes, needs_no_wait).or_else(|| state.reuse(bytes, oldest_if_worthwhile))
        {
            return Ok(reused);
        }
        // What will not be kept gets its exact size, so that a sanitizer sees every overrun.
        let size =
            Some(round_up(bytes)).filter(|&size| size <= state.stats.limit_bytes).unwrap_or(bytes);
        drop(state);
        let block = match Block::new(context, self.kind, size) {
            Err(error) if size > bytes && error.kind() == crate::ErrorKind::OutOfMemory => {
                Block::new(context, self.kind, bytes)
            }
            outcome => outcome,
        }?;
        let mut state = lock(&self.state);
        state.stats.misses += 1;
        state.lend(block.bytes);
        Ok(Box::new(Entry { block, pending: Pending::default(), dropped_at: 0 }))
    }

    #[inline]
    pub(super) fn put(&self, context: &Context, mut entry: Box<Entry>) {
        let mut state = lock(&self.state);
        let (bytes, limit) = (entry.block.bytes, state.stats.limit_bytes);
        state.stats.used_bytes -= bytes;
        if bytes > limit {
            drop(state);
            return context.retire(entry.pending, bytes, entry.block);
        }
        state.drops += 1;
        state.stats.idle_bytes += bytes;
        if state.newest.is_some() {
            state.shelve();
        }
        entry.dropped_at = state.drops;
        state.newest = Some(entry);
        if state.stats.idle_bytes > limit {
            drop(state);
            self.shrink_to(context, limit);
        }
    }

    /// Retires idle blocks, until at most `bytes` of them are left.
    pub fn shrink_to(&self, context: &Context, bytes: usize) {
        let evicted = lock(&self.state).shrink_to(bytes);
        evicted
            .into_iter()
            .for_each(|idle| context.retire(idle.pending, idle.block.bytes, idle.block));
    }

    /// Waits for the idle blocks' uses. Those of peers are not over when the context's own are.
    pub fn wait_out(&self) {
        let state = lock(&self.state);
        state
            .bins
            .values()
            .flatten()
            .chain(&state.newest)
            .for_each(|idle| _ = idle.pending.wait_out());
    }
}

impl Context {
    /// How much memory the cache holds, and how well it has served.
    pub fn memory_cache_stats(&self) -> Result<MemoryCacheStats> {
        crate::process::check()?;
        Ok(lock(&self.cache(MemoryKind::Device).state).stats)
    }

    /// Caps the memory that dropped buffers keep for reuse. Past it, the longest idle go first.
    ///
    /// The default is a quarter of the device's memory, or `POLYGPU_MEMORY_CACHE_BYTES`.
    /// 0 turns the cache off, so that every buffer is an allocation of its exact size.
    pub fn set_memory_cache_limit(&self, bytes: usize) -> Result<()> {
        self.native().check()?;
        let cache = self.cache(MemoryKind::Device);
        lock(&cache.state).stats.limit_bytes = bytes;
        cache.shrink_to(self, bytes);
        self.tidy();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::round_up;

    #[test]
    fn sizes_are_rounded_up_by_at_most_a_quarter_and_stay_put() {
        for bytes in (0..40).flat_map(|shift| [1usize << shift, (1 << shift) + 1, (3 << shift) - 1])
        {
            let size = round_up(bytes);
            assert!(size >= bytes && size - bytes <= (bytes / 4).max(255), "{bytes} became {size}");
            assert_eq!(round_up(size), size);
        }
    }
}
