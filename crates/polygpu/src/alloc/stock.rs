//! All the memory that one context holds, and when any of it goes back to the driver.
//!
//! It goes back on three occasions only:
//!
//! - when that costs no wait, at a call that has just waited anyway or that asks for more;
//! - when the user asks, with [`Stock::trim`];
//! - when memory has run out. Then every context on the device gives up what it can, first without
//!   waiting, and then, if that could help, with a wait that has a limit. Any kernel may be waiting
//!   for the thread that has run out, so a wait without one could last for ever.

use std::any::Any;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::supply::Supply;
use super::{Heap, Loan, Reuse};
use crate::backend::{DeviceInfo, MemoryKind};
use crate::order::{Native, Patience, Release, StreamSet};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, env};

const PINNED_CACHE_BYTES: usize = 256 << 20;
/// Kept for small copies, beyond what large ones may use.
const SMALL_STAGING_BYTES: usize = 16 << 20;
const OUT_OF_MEMORY_WAIT: Duration = Duration::from_secs(3);
/// No driver call fails when the host's memory runs low: the process is killed. So once this much
/// is waiting for an idle device, a request that would add to it counts as having run out.
const HOST_BACKLOG_BYTES: usize = 1 << 30;
/// Other threads can keep taking what one releases, so it tries only this often.
const MAX_ATTEMPTS: usize = 8;

/// One of a context's heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    Device,
    Pinned,
    /// The pinned memory that polygpu's own copies pass through.
    Staging,
}

impl Pool {
    pub fn kind(self) -> MemoryKind {
        if self == Self::Device { MemoryKind::Device } else { MemoryKind::Pinned }
    }
}

/// How much a call may spend on releasing what others have dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// A few driver calls, so that its own time stays even.
    Little,
    /// All that is ready, if the context is idle, and else a little.
    Idle,
}

/// The stocks of all contexts on one device.
#[derive(Default)]
pub(crate) struct Neighbours(Mutex<Vec<Weak<Stock>>>);

pub(crate) struct Stock {
    heaps: [Heap; 3],
    pub supply: Arc<Supply>,
    pub streams: Arc<StreamSet>,
    neighbours: Arc<Neighbours>,
    /// How long a call that has run out may wait for the device, in milliseconds.
    patience_ms: AtomicU64,
    /// The host backlog at which a wait for the device last came to nothing, or 0.
    stuck_backlog: AtomicUsize,
}

impl Stock {
    pub fn new(
        native: &Arc<Native>,
        (ordinal, info): (usize, &DeviceInfo),
        neighbours: &Arc<Neighbours>,
        staging_bytes: usize,
    ) -> Result<Arc<Self>> {
        let limit = env::MEMORY_CACHE_BYTES.parse()?.unwrap_or(info.total_memory / 4);
        // Turning the cache off is for sanitizers, which want pinned buffers exact too.
        let pinned_limit = env::PINNED_CACHE_BYTES.parse()?.unwrap_or(if limit == 0 {
            0
        } else {
            PINNED_CACHE_BYTES
        });
        let streams = StreamSet::new(native.clone());
        let supply = Supply::new(native, &streams, ordinal, info)?;
        let heaps = [(Pool::Device, limit), (Pool::Pinned, pinned_limit), (Pool::Staging, 0)]
            .map(|(pool, limit)| Heap::new(pool.kind(), &supply, limit));
        let patience_ms = AtomicU64::new(OUT_OF_MEMORY_WAIT.as_millis() as u64);
        let neighbours = neighbours.clone();
        let stuck_backlog = AtomicUsize::new(0);
        let stock =
            Arc::new(Self { heaps, supply, streams, neighbours, patience_ms, stuck_backlog });
        stock.set_staging_bytes(staging_bytes);
        let mut all = lock(&stock.neighbours.0);
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&stock));
        drop(all);
        Ok(stock)
    }

    #[inline]
    pub fn heap(&self, pool: Pool) -> &Heap {
        &self.heaps[pool as usize]
    }

    pub fn set_staging_bytes(&self, bytes: usize) {
        self.heap(Pool::Staging).set_limit(bytes.saturating_add(SMALL_STAGING_BYTES));
    }

    pub fn set_patience(&self, wait: Duration) {
        self.patience_ms.store(wait.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    fn patience(&self) -> Patience {
        Patience::of(Duration::from_millis(self.patience_ms.load(Relaxed)))
    }

    /// An extent from `pool`, by every means short of dropping the user's owners.
    pub fn take(&self, pool: Pool, bytes: usize, reuse: Reuse<'_>) -> Result<Loan> {
        let (heap, kind) = (self.heap(pool), pool.kind());
        let attempt = || heap.take(bytes, reuse);
        // Being put behind another stream holds up the work, but not the thread.
        let last_resort = || match reuse {
            Reuse::By(_) => heap.take_from_either(bytes, Reuse::Anyhow),
            Reuse::Clean | Reuse::Anyhow => None,
        };
        self.prepare();
        attempt().or_else(|error| self.recover(error, (kind, bytes), attempt, last_resort))
    }

    /// Does something that takes `bytes` of memory of this kind, or 0 if that is not known.
    /// If there is too little, it releases what it can and tries again.
    pub fn retrying<T>(
        &self,
        need: (MemoryKind, usize),
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        self.supply.native.check()?;
        self.prepare();
        if need.0 != MemoryKind::Device {
            self.limit_backlog(need.0);
        }
        attempt().or_else(|error| self.recover(error, need, attempt, || None))
    }

    /// Keeps what is dropped from piling up in a program that only ever asks for more.
    fn prepare(&self) {
        if !self.supply.retired.is_empty() {
            self.release_retired(Effort::Little.steps(), Patience::None);
        }
    }

    /// Waits for the device if too much dropped host memory does. The heaps reuse theirs, so they
    /// never call this. A wait that came to nothing is repeated only when as much again has come.
    fn limit_backlog(&self, kind: MemoryKind) {
        let backlog = || self.supply.retired.bytes(kind);
        if backlog() < self.stuck_backlog.load(Relaxed) {
            self.stuck_backlog.store(0, Relaxed);
        }
        if backlog() > self.stuck_backlog.load(Relaxed) + HOST_BACKLOG_BYTES {
            let patience = self.patience();
            while backlog() > HOST_BACKLOG_BYTES && self.release_retired(1, patience) {}
            let is_stuck = backlog() > HOST_BACKLOG_BYTES && patience.left().is_err();
            self.stuck_backlog.store(if is_stuck { backlog() } else { 0 }, Relaxed);
        }
    }

    /// The stocks of all contexts on its device, itself included.
    pub fn on_device(&self) -> Vec<Arc<Self>> {
        lock(&self.neighbours.0).iter().filter_map(Weak::upgrade).collect()
    }

    /// What follows an `attempt` that failed with `error`.
    #[cold]
    pub fn recover<T>(
        &self,
        mut error: Error,
        (kind, bytes): (MemoryKind, usize),
        attempt: impl Fn() -> Result<T>,
        last_resort: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        if error.kind() != ErrorKind::OutOfMemory {
            return Err(error);
        }
        log::info!("{kind:?} memory has run out, so what is cached or dropped goes back");
        let stocks = self.on_device();
        let (patience, mut seen) = (self.patience(), None);
        let retry = |error: &mut Error| match attempt() {
            Err(again) if again.kind() == ErrorKind::OutOfMemory => {
                *error = again;
                None
            }
            outcome => Some(outcome),
        };
        for _ in 0..MAX_ATTEMPTS {
            stocks.iter().for_each(|stock| stock.release_ready(Patience::None));
            // Another thread may be releasing just what this one needs.
            let settled = stocks.iter().map(|stock| stock.supply.retired.settle(patience));
            let releases = Some(settled.map(Result::unwrap_or_default).sum::<u64>());
            if std::mem::replace(&mut seen, releases) == releases {
                break;
            }
            if let Some(outcome) = retry(&mut error) {
                return outcome;
            }
        }
        if let Some(found) = last_resort() {
            return Ok(found);
        }
        let spare = || stocks.iter().map(|stock| stock.spare(kind)).sum::<usize>();
        let free = || self.supply.native.call(|driver| driver.free_memory()).unwrap_or(0);
        let could_help =
            || spare() > 0 && (kind != MemoryKind::Device || free() + spare() >= bytes);
        while could_help() && patience.left().is_ok() {
            let released = stocks.iter().any(|stock| stock.release_waiting(kind, patience));
            if let Some(outcome) = retry(&mut error) {
                return outcome;
            }
            if !released {
                break;
            }
        }
        self.supply.native.check()?;
        Err(self.explain(error, kind, &stocks, could_help()))
    }

    /// The memory of this kind that it could give back, once all work has finished.
    fn spare(&self, kind: MemoryKind) -> usize {
        self.heaps_of(kind).iter().map(Heap::returnable).sum::<usize>()
            + self.supply.retired.bytes(kind)
    }

    fn heaps_of(&self, kind: MemoryKind) -> &[Heap] {
        let (device, host) = self.heaps.split_at(1);
        if kind == MemoryKind::Device { device } else { host }
    }

    /// Adds the figures to an error.
    fn explain(&self, error: Error, kind: MemoryKind, all: &[Arc<Self>], is_busy: bool) -> Error {
        let (mut used, mut fragments, mut waiting) = (0, 0, 0);
        for stock in all {
            waiting += stock.spare(kind);
            for stats in stock.heaps_of(kind).iter().map(Heap::stats) {
                used += stats.used_bytes;
                fragments += stats.fragment_bytes;
            }
        }
        let device = match (kind, self.supply.native.call(|driver| driver.free_memory())) {
            (MemoryKind::Device, Ok(free)) => {
                format!("the device has {free} of {} bytes free; ", self.supply.total_bytes)
            }
            _ => String::new(),
        };
        let error = error.with_log(format!(
            "{device}this process's contexts on it have {used} bytes in live buffers from their \
             caches, {fragments} free between those, and {waiting} that wait for the device"
        ));
        if !is_busy {
            return error;
        }
        error.with_advice(
            "the device stayed busy, so that memory could not go back; `Context::trim` waits for it, \
             and `Context::set_out_of_memory_wait` makes this call wait longer",
        )
    }

    /// Releases up to `most` retired resources whose uses are over, and says whether there were any.
    fn release_retired(&self, most: usize, patience: Patience) -> bool {
        let (retired, thorough) = (&self.supply.retired, most == usize::MAX);
        let released = [Release::Prompt, Release::WaitsForDevice].into_iter().flat_map(|cost| {
            std::iter::from_fn(move || retired.release_one(cost, patience, thorough).then_some(()))
        });
        released.take(most).count() > 0
    }

    /// Releases all whose uses are over, cached memory included.
    pub fn release_ready(&self, patience: Patience) {
        self.release_retired(usize::MAX, patience);
        for heap in &self.heaps {
            heap.catch_up();
            heap.release(usize::MAX, patience);
        }
    }

    /// Waits until some memory of this kind can go back, and says whether any did.
    fn release_waiting(&self, kind: MemoryKind, patience: Patience) -> bool {
        let (heaps, before) = (self.heaps_of(kind), self.spare(kind));
        let mut awaited = self.supply.retired.pending(|it| it.bytes > 0 && it.kind == kind);
        heaps.iter().for_each(|heap| awaited.merge(heap.awaited()));
        // The first stream to get on may be enough, and another may never do so.
        let _ = patience.poll(|| {
            self.release_ready(Patience::None);
            Ok(awaited.is_over() || self.spare(kind) < before)
        });
        self.spare(kind) < before
            || heaps.iter().any(|heap| heap.release_step(usize::MAX, patience) > 0)
            || self.release_retired(1, patience)
    }

    /// Releases what has been dropped and what is beyond the caps, as far as that costs no wait.
    #[inline]
    pub fn tidy(&self, effort: Effort) {
        let surplus = self.heaps.each_ref().map(Heap::surplus);
        if !self.supply.retired.is_empty() || surplus != [0; 3] {
            self.release_some(effort, surplus);
        }
    }

    #[inline(never)]
    fn release_some(&self, effort: Effort, surplus: [usize; 3]) {
        let is_idle = effort == Effort::Idle && self.streams.while_idle(|| ()).is_some();
        let steps = if is_idle { effort } else { Effort::Little }.steps();
        self.release_retired(steps, Patience::None);
        for (heap, surplus) in self.heaps.iter().zip(surplus).filter(|it| it.1 > 0) {
            heap.catch_up();
            match is_idle {
                true => heap.release(surplus, Patience::None),
                false => heap.release_step(surplus, Patience::None),
            };
        }
    }

    /// Waits for the last uses of all that is dropped or cached, and gives it to the driver.
    pub fn trim(&self) -> Result<()> {
        self.supply.retired.pending(|_| true).wait_out(Patience::Endless)?;
        for heap in &self.heaps {
            heap.awaited().wait_out(Patience::Endless)?;
        }
        self.release_ready(Patience::Endless);
        self.supply.retired.settle(Patience::Endless)?;
        // What another thread had in hand may have come back, and a release may have retired more.
        self.release_retired(usize::MAX, Patience::Endless);
        Ok(())
    }

    /// Whether it holds nothing that [`trim`](Self::trim) would give back.
    pub fn is_trim(&self) -> bool {
        self.supply.retired.is_empty() && self.heaps.iter().all(|heap| heap.returnable() == 0)
    }

    /// Releases the dropped resources that `suit`, for a call that unmaps memory anyway. It waits only
    /// for their own uses, and no longer than a call that has run out of memory would. Whatever else
    /// has been dropped goes too, as far as that costs no wait.
    pub fn release_dropped<R: Any>(&self, suit: impl Fn(&R) -> bool) -> Result<()> {
        let (retired, patience) = (&self.supply.retired, self.patience());
        retired.release_chosen(suit, patience);
        // Another thread may have one in hand. If that takes too long, it is left to that thread.
        let _ = retired.settle(patience);
        self.release_retired(usize::MAX, Patience::None);
        self.supply.native.check()
    }

    /// Waits for the last uses of dropped mappings, and unmaps them.
    pub fn release_mappings(&self, patience: Patience) -> Result<()> {
        let retired = &self.supply.retired;
        retired.pending(|entry| entry.is_mapping).wait_out(patience)?;
        for _ in 0..2 {
            while retired.release_one(self.supply.unmapping, patience, true) {}
            retired.settle(patience)?;
        }
        self.supply.native.check()
    }
}

impl Effort {
    fn steps(self) -> usize {
        if self == Self::Little { 4 } else { usize::MAX }
    }
}
