//! A heap: lending extents, growing when none is free, and giving free memory back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub(crate) use super::ledger::Reuse;
use super::ledger::{Class, Extent, Ledger};
use super::pages::Pages;
use super::segments::{self, SMALL_BYTES, Segment};
use super::supply::Supply;
use super::{ALIGNMENT, Block, Pinned};
use crate::backend::{Address, Location, MemoryKind};
use crate::order::{Patience, Pending, Retired};
use crate::sync::lock;
use crate::{ErrorKind, Result};

/// What a context's allocator holds, from [`Context::memory_cache_stats`](crate::Context::memory_cache_stats).
///
/// Every byte of [`held_bytes`](Self::held_bytes) is in exactly one of `used_bytes`, `idle_bytes`,
/// `fragment_bytes` and `releasing_bytes`.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let _buffer = context.stream()?.alloc::<u8>(1000)?;
/// let stats = context.memory_cache_stats()?;
/// assert!(stats.held_bytes() >= stats.used_bytes && stats.used_bytes >= 1000);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryCacheStats {
    /// Bytes in live buffers that came through the cache. Each is rounded up to 256.
    pub used_bytes: usize,
    /// The most that `used_bytes` has been.
    pub peak_used_bytes: usize,
    /// Free bytes that are kept for reuse, and that [`trim`](crate::Context::trim) would give back.
    pub idle_bytes: usize,
    /// The cap on `idle_bytes`.
    pub limit_bytes: usize,
    /// Allocations that reused memory as it was.
    pub hits: u64,
    /// Allocations that went to the driver.
    pub misses: u64,
    /// Free bytes beside live buffers. They are reused, but cannot go back until those are dropped.
    pub fragment_bytes: usize,
    /// Bytes that go back as soon as the driver can take them without a wait: what is free beyond
    /// the cap, which is reused meanwhile, and dropped memory that never came through the cache.
    pub releasing_bytes: usize,
}

impl MemoryCacheStats {
    /// All that it holds of the driver's memory.
    pub fn held_bytes(&self) -> usize {
        self.used_bytes + self.idle_bytes + self.fragment_bytes + self.releasing_bytes
    }
}

/// An extent that has been lent out, and the unfinished uses of its last owner.
pub(crate) struct Loan {
    pub extent: Extent,
    pub pending: Pending,
    /// It is pinned memory that nobody has used, so it holds zeros.
    pub is_zeroed: bool,
}

/// Free pages are moved only once a heap holds this much more than its recent peak of use.
/// Moving costs time, and this much slack spares most allocations that.
const SLACK_DIVISOR: usize = 24;
/// The most that is unmapped in one step, which takes a third of a millisecond.
const RELEASE_STEP_BYTES: usize = 256 << 20;

pub(crate) struct Heap {
    kind: MemoryKind,
    supply: Arc<Supply>,
    /// The size of a page, once it is known that there are pages.
    page_bytes: OnceLock<Option<usize>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The extent dropped last. A temporary in a loop never gets as far as a ledger.
    newest: Option<(Extent, Pending)>,
    /// For small and for large requests.
    ledgers: [Ledger; 2],
    /// By their start.
    segments: HashMap<Address, Segment>,
    pages: Option<Pages>,
    /// What the segments and pages add up to.
    held_bytes: usize,
    /// The most that has been in use, but no more than was still held when pages last went back.
    /// Otherwise a large load long ago would let a smaller one scatter over as much memory.
    recent_peak_bytes: usize,
    /// Memory has been freed since it was last seen that none is beyond the cap.
    may_have_surplus: bool,
    stats: MemoryCacheStats,
}

fn class_of(bytes: usize) -> Class {
    if bytes < SMALL_BYTES { Class::Small } else { Class::Large }
}

impl State {
    fn ledger(&mut self, class: Class) -> &mut Ledger {
        &mut self.ledgers[usize::from(class != Class::Small)]
    }

    /// Moves `newest` to its ledger.
    #[inline(never)]
    fn shelve(&mut self) {
        if let Some((extent, pending)) = self.newest.take() {
            self.ledger(extent.home.class).insert(extent, pending);
        }
    }

    #[inline]
    fn lend(&mut self, (extent, pending): (Extent, Pending), is_hit: bool) -> Loan {
        let stats = &mut self.stats;
        *if is_hit { &mut stats.hits } else { &mut stats.misses } += 1;
        stats.used_bytes += extent.bytes;
        stats.peak_used_bytes = stats.peak_used_bytes.max(stats.used_bytes);
        self.recent_peak_bytes = self.recent_peak_bytes.max(stats.used_bytes);
        Loan { extent, pending, is_zeroed: false }
    }

    fn reuse(&mut self, class: Class, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        self.shelve();
        self.ledger(class).take(bytes, reuse).map(|found| self.lend(found, true))
    }

    fn pages_at(&self, address: Address) -> Option<&Pages> {
        self.pages.as_ref().filter(|pages| pages.has(address))
    }

    /// How much of the free `extent` the driver could have back: whole pages, or a whole segment.
    fn returnable(&self, extent: Extent) -> usize {
        match self.pages_at(extent.address) {
            Some(pages) => pages.whole_within(extent).bytes,
            None if self.segments[&extent.home.start].bytes() == extent.bytes => extent.bytes,
            None => 0,
        }
    }

    fn all_returnable(&mut self) -> usize {
        self.shelve();
        self.ledgers.iter().flat_map(Ledger::runs).map(|run| self.returnable(run)).sum()
    }

    /// The clean piece, in pages or not, whose return comes nearest to `wanted` bytes.
    fn choose(&mut self, wanted: usize, in_pages: bool) -> Option<Extent> {
        self.shelve();
        self.ledgers.iter_mut().for_each(Ledger::settle);
        self.ledgers.iter().rev().find_map(|ledger| {
            let mut nearest = ledger.clean(wanted..usize::MAX).chain(ledger.clean(0..wanted).rev());
            nearest.find(|&it| {
                self.pages_at(it.address).is_some() == in_pages && self.returnable(it) > 0
            })
        })
    }
}

/// Lending.
impl Heap {
    pub(super) fn new(kind: MemoryKind, supply: &Arc<Supply>, limit_bytes: usize) -> Self {
        let stats = MemoryCacheStats { limit_bytes, ..MemoryCacheStats::default() };
        let state = Mutex::new(State { stats, ..State::default() });
        Self { kind, supply: supply.clone(), page_bytes: OnceLock::new(), state }
    }

    /// An extent of `bytes` or a little more, if that takes no call of the driver's.
    #[inline]
    pub fn take_quickly(&self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.state));
        if state.stats.limit_bytes == 0 {
            return None;
        }
        match state.newest.take_if(|(it, pending)| it.bytes == bytes && reuse.accepts(pending)) {
            Some(found) => Some(state.lend(found, true)),
            None => state.reuse(class_of(bytes), bytes, reuse),
        }
    }

    /// The same, from the driver if need be. It waits for nothing.
    pub(super) fn take(&self, bytes: usize, reuse: Reuse<'_>) -> Result<Loan> {
        let limit = lock(&self.state).stats.limit_bytes;
        if limit == 0 {
            return self.add_segment(bytes, bytes, Class::Exact);
        }
        self.catch_up();
        if let Some(loan) = self.take_quickly(bytes, reuse) {
            return Ok(loan);
        }
        let rounded = bytes.next_multiple_of(ALIGNMENT);
        let is_full = |outcome: &Result<Loan>| {
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        };
        let grown = self.add_pages(rounded, reuse, limit).unwrap_or_else(|| {
            self.add_segment(self.segment_size(rounded, limit), rounded, class_of(rounded))
        });
        if !is_full(&grown) {
            return grown;
        }
        // Memory is short, so this is no time for the rules that keep it tidy.
        self.take_from_either(rounded, reuse)
            .map_or_else(|| self.add_segment(bytes, bytes, Class::Exact), Ok)
    }

    /// Free memory of either class, whatever the size of the request.
    pub(super) fn take_from_either(&self, bytes: usize, reuse: Reuse<'_>) -> Option<Loan> {
        let (bytes, mut state) = (bytes.next_multiple_of(ALIGNMENT), lock(&self.state));
        state.reuse(Class::Small, bytes, reuse).or_else(|| state.reuse(Class::Large, bytes, reuse))
    }

    /// Takes an extent back, which is free once `pending` have finished.
    #[inline]
    pub fn put(&self, extent: Extent, pending: Pending) {
        let mut state = lock(&self.state);
        state.stats.used_bytes -= extent.bytes;
        if extent.home.class == Class::Exact {
            return self.retire_exact(state, extent, pending);
        }
        if state.newest.is_some() {
            state.shelve();
        }
        state.newest = Some((extent, pending));
        state.may_have_surplus = true;
    }

    #[cold]
    fn retire_exact(&self, mut state: MutexGuard<'_, State>, extent: Extent, pending: Pending) {
        let segment = state.segments.remove(&extent.address);
        state.held_bytes -= extent.bytes;
        drop(state);
        let retired = Retired { kind: self.kind, ..Retired::new(pending, extent.bytes, segment) };
        self.supply.retired.push(self.supply.freeing, retired);
    }

    /// The uses that free memory is waiting for.
    pub(super) fn awaited(&self) -> Pending {
        let (mut state, mut pending) = (lock(&self.state), Pending::default());
        state.shelve();
        for ledger in &mut state.ledgers {
            ledger.settle();
            pending.merge(ledger.awaited());
        }
        pending
    }

    /// Asks the driver how far the streams have got that free memory is waiting for.
    pub(super) fn catch_up(&self) {
        self.awaited().catch_up();
    }
}

/// Growing.
impl Heap {
    /// `None` if the request is not one for pages, or they have no place for it.
    fn add_pages(&self, bytes: usize, reuse: Reuse<'_>, limit: usize) -> Option<Result<Loan>> {
        let supply = &self.supply;
        if self.kind != MemoryKind::Device || !supply.uses_pages || bytes <= SMALL_BYTES {
            return None;
        }
        // Segments serve wherever pages cannot be had, so a failure here is no error.
        let page_bytes = (*self.page_bytes.get_or_init(|| {
            let unit = supply.native.call(|driver| driver.granularity(Location::Device)).ok()?;
            let page_bytes = Pages::page_bytes(supply.total_bytes, unit.max(1));
            let pages = Pages::reserve(&supply.space, supply.total_bytes, page_bytes).ok()?;
            lock(&self.state).pages = Some(pages);
            Some(page_bytes)
        }))?;
        if page_bytes > limit {
            return None;
        }
        let mut state = lock(&self.state);
        if let Some(loan) = state.reuse(Class::Large, bytes, reuse) {
            return Some(Ok(loan));
        }
        let peak = state.recent_peak_bytes.max(state.stats.used_bytes + bytes);
        let allowance = (peak + peak / SLACK_DIVISOR).saturating_sub(state.held_bytes);
        drop(state);
        // Creating page after page until memory runs out would take it from everybody else.
        let free = match supply.native.call(|driver| driver.free_memory()) {
            Ok(free) => free,
            Err(error) => return Some(Err(error)),
        };
        let mut state = lock(&self.state);
        let State { pages, ledgers: [_, ledger], .. } = &mut *state;
        let allowance = allowance.min(free / 2);
        let mut growth = pages.as_mut()?.plan(ledger, bytes, reuse, allowance)?;
        drop(state);

        let mapped = if growth.new_bytes() <= free { growth.map() } else { Err(supply.full()) };

        let (extent, mut state) = (growth.extent, lock(&self.state));
        let State { pages, ledgers: [_, ledger], .. } = &mut *state;
        let (gained, lost) = pages.as_mut()?.finish(ledger, growth);
        let found = mapped.map(|()| (extent, ledger.carve(extent)));
        state.held_bytes = state.held_bytes + gained - lost;
        state.may_have_surplus = true;
        let (loan, held) = (found.map(|found| state.lend(found, false)), state.held_bytes);
        drop(state);
        log::debug!("mapped pages for {bytes} bytes of Device memory, and now holding {held}");
        Some(loan)
    }

    /// First gives back the free segments that a large request has outgrown, if that costs no wait.
    fn segment_size(&self, bytes: usize, limit: usize) -> usize {
        let mut outgrown = 0;
        if class_of(bytes) == Class::Large {
            self.release(bytes, Patience::None);
            let state = lock(&self.state);
            let unused = state.ledgers[1].runs().filter(|&run| {
                run.bytes < bytes
                    && state.pages_at(run.address).is_none()
                    && state.returnable(run) > 0
            });
            outgrown = unused.map(|run| run.bytes).max().unwrap_or(0);
        }
        let size = segments::size_for(self.kind, bytes, outgrown);
        // One that cannot be kept anyway need not have room to spare.
        if size > limit && outgrown == 0 { bytes } else { size }
    }

    /// Lends the first `bytes` of a new segment of `size`.
    fn add_segment(&self, size: usize, bytes: usize, class: Class) -> Result<Loan> {
        let segment = match self.kind {
            MemoryKind::Pinned => Segment::Pinned(Pinned::new(&self.supply, size)?),
            kind => Segment::Device(Block::new(&self.supply.native, kind, size)?),
        };
        let (whole, mut state) = (segment.extent(class), lock(&self.state));
        state.segments.insert(whole.address, segment);
        state.held_bytes += size;
        let lent = Extent { bytes, ..whole };
        state.ledger(class).insert(whole.between(lent.end(), whole.end()), Pending::default());
        let (loan, held) = (state.lend((lent, Pending::default()), false), state.held_bytes);
        drop(state);
        log::debug!(
            "took {size} bytes of {:?} memory for {bytes}, and now holding {held}",
            self.kind
        );
        Ok(Loan { is_zeroed: self.kind == MemoryKind::Pinned, ..loan })
    }
}

/// Giving back.
impl Heap {
    /// How much it could give back, once all work has finished.
    pub(super) fn returnable(&self) -> usize {
        lock(&self.state).all_returnable()
    }

    /// How much of that is beyond the cap.
    pub(super) fn surplus(&self) -> usize {
        let mut state = lock(&self.state);
        let limit = state.stats.limit_bytes;
        if !state.may_have_surplus || state.held_bytes - state.stats.used_bytes <= limit {
            return 0;
        }
        let surplus = state.all_returnable().saturating_sub(limit);
        state.may_have_surplus = surplus > 0;
        surplus
    }

    /// Gives back about `wanted` bytes, or as much as is clean and `patience` allows.
    pub(super) fn release(&self, wanted: usize, patience: Patience) -> usize {
        let mut released = 0;
        while released < wanted
            && let step @ 1.. = self.release_step(wanted - released, patience)
        {
            released += step;
        }
        released
    }

    /// Gives back one segment or a few pages, and says how many bytes that was.
    pub(super) fn release_step(&self, wanted: usize, patience: Patience) -> usize {
        let mut released = 0;
        for (in_pages, cost) in [(true, self.supply.unmapping), (false, self.supply.freeing)] {
            if released == 0 && lock(&self.state).choose(wanted, in_pages).is_some() {
                self.supply.retired.give_back(cost, patience, || {
                    released = if in_pages { self.unmap(wanted) } else { self.free(wanted) };
                    released > 0
                });
            }
        }
        if released > 0 {
            log::debug!("gave {released} bytes of {:?} memory back", self.kind);
        }
        released
    }

    fn free(&self, wanted: usize) -> usize {
        let mut state = lock(&self.state);
        let Some(extent) = state.choose(wanted, false) else { return 0 };
        state.ledger(extent.home.class).carve(extent);
        state.held_bytes -= extent.bytes;
        let segment = state.segments.remove(&extent.address);
        drop(state);
        drop(segment);
        extent.bytes
    }

    fn unmap(&self, wanted: usize) -> usize {
        let mut state = lock(&self.state);
        let chosen = state.choose(wanted, true);
        let State { pages, ledgers: [_, ledger], .. } = &mut *state;
        let Some((pages, extent)) = pages.as_mut().zip(chosen) else { return 0 };
        let withdrawn = pages.withdraw(ledger, extent, wanted.min(RELEASE_STEP_BYTES));
        drop(state);
        let mut released = 0;
        for page in withdrawn {
            // SAFETY: the page was clean, and has been in no ledger since.
            let is_unmapped = unsafe { page.unmap() }.is_ok();
            let mut state = lock(&self.state);
            let State { pages, ledgers: [_, ledger], held_bytes, recent_peak_bytes, .. } =
                &mut *state;
            let pages = pages.as_mut().expect("a heap never gives its range up");
            if is_unmapped {
                pages.vacate(page.address);
                *held_bytes -= page.physical.bytes;
                *recent_peak_bytes = (*recent_peak_bytes).min(*held_bytes);
                released += page.physical.bytes;
            } else {
                pages.put_back(ledger, page.clone());
            }
            // The page's memory goes back to the driver with it, so that comes after the lock.
            drop(state);
        }
        released
    }
}

/// Looking in.
impl Heap {
    pub fn stats(&self) -> MemoryCacheStats {
        let mut state = lock(&self.state);
        let (returnable, stats) = (state.all_returnable(), state.stats);
        let idle_bytes = returnable.min(stats.limit_bytes);
        MemoryCacheStats {
            idle_bytes,
            releasing_bytes: returnable - idle_bytes,
            fragment_bytes: state.held_bytes - stats.used_bytes - returnable,
            ..stats
        }
    }

    pub fn set_limit(&self, bytes: usize) {
        let mut state = lock(&self.state);
        (state.stats.limit_bytes, state.may_have_surplus) = (bytes, true);
    }

    /// The unbroken run of this heap's pages that has `address` in it.
    pub fn pages_around(&self, address: Address) -> Option<std::ops::Range<Address>> {
        let run = lock(&self.state).pages_at(address)?.run_at(address);
        Some(run.address..run.end())
    }
}
