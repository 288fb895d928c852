//! What happens when a call runs out of memory. All calls recover in the same steps:
//!
//! 1. Every context on the device gives back what it can without waiting.
//! 2. A request to a heap takes free memory that other streams are still using.
//! 3. If memory that unfinished work holds up would be enough, the call waits for it. Any kernel may
//!    be waiting for the calling thread, so that wait has a limit.
//! 4. A request to a heap is cut from any segment, however large.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::segments::Urgency;
use super::{Allocator, Effort, Heap, HeapId, Loan, Reuse};
use crate::backend::MemoryKind;
use crate::order::Deadline;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// No driver call fails when the host's memory runs low: the process is killed. So once this much
/// is waiting for an idle device, a request that would add to it counts as having run out.
const HOST_BACKLOG_BYTES: usize = 1 << 30;
/// Other threads can keep taking what one releases, so it tries only this often.
const MAX_ATTEMPTS: usize = 8;

/// The memory that a call takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    /// Seldom any, as with a launch. Nothing is done before the first attempt.
    Incidental,
    /// Device memory, of which only the driver knows the amount.
    Unknown,
    /// So many bytes of this kind.
    Bytes(MemoryKind, usize),
}

/// Whether a call may drop the owners of dropped buffers, which may hold more memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owners {
    /// That runs the user's destructors, so the caller holds no lock and no lease.
    Drop,
    Keep,
}

impl Demand {
    fn kind_and_bytes(self) -> (MemoryKind, usize) {
        match self {
            Self::Bytes(kind, bytes) => (kind, bytes),
            Self::Incidental | Self::Unknown => (MemoryKind::Device, 0),
        }
    }
}

fn is_out_of_memory(error: &Error) -> bool {
    error.kind() == ErrorKind::OutOfMemory
}

impl Allocator {
    /// Makes an `attempt` that takes memory from the driver, and repeats it after releasing what it
    /// can, if there was too little.
    #[inline(always)]
    pub fn with_memory<T>(
        &self,
        demand: Demand,
        owners: Owners,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        if demand != Demand::Incidental {
            self.prepare(demand, owners)?;
            self.limit_host_backlog(demand);
        }
        attempt().or_else(|error| self.recover(error, demand, owners, &attempt, &|_| None))
    }

    /// An extent from one of the heaps, which grows if it has none.
    #[inline(never)]
    pub fn take(
        &self,
        heap_id: HeapId,
        bytes: usize,
        reuse: Reuse<'_>,
        owners: Owners,
    ) -> Result<Loan> {
        let (heap, demand) = (self.heap(heap_id), Demand::Bytes(heap_id.kind(), bytes));
        let attempt = || heap.take(bytes, reuse, self.longest_wait());
        let scavenge = |urgency| heap.scavenge(bytes, reuse, urgency);
        self.prepare(demand, owners)?;
        attempt().or_else(|error| self.recover(error, demand, owners, &attempt, &scavenge))
    }

    /// Refuses at once a size that no amount of releasing could make room for.
    pub fn expect_fits(&self, bytes: usize) -> Result<()> {
        let total = self.upstream.total_bytes;
        if bytes <= total {
            return Ok(());
        }
        let error = Error::new(ErrorKind::OutOfMemory, format!("it has {total} in all"));
        Err(self.could_not_allocate(bytes, error))
    }

    fn could_not_allocate(&self, bytes: usize, error: Error) -> Error {
        match bytes {
            0 => error,
            _ => error.context(format_args!("could not allocate {bytes} bytes on {}", self.device)),
        }
    }

    /// Keeps what is dropped from piling up in a program that only ever asks for more.
    fn prepare(&self, demand: Demand, owners: Owners) -> Result<()> {
        self.upstream.native.check()?;
        if let Demand::Bytes(MemoryKind::Device | MemoryKind::Managed, bytes) = demand {
            self.expect_fits(bytes)?;
        }
        if !self.upstream.retired.is_empty() {
            if owners == Owners::Drop {
                self.upstream.retired.drop_owners(false);
            }
            self.release_retired(Effort::Little.steps(), Deadline::Now);
        }
        Ok(())
    }

    /// Waits for the device if too much dropped host memory does. The heaps reuse theirs, so they
    /// never call this. A wait that came to nothing is repeated only when as much again has come.
    fn limit_host_backlog(&self, demand: Demand) {
        let Demand::Bytes(kind @ (MemoryKind::Pinned | MemoryKind::Managed), _) = demand else {
            return;
        };
        let backlog = || self.upstream.retired.bytes(kind);
        if backlog() < self.stuck_backlog.load(Relaxed) {
            self.stuck_backlog.store(0, Relaxed);
        }
        if backlog() > self.stuck_backlog.load(Relaxed) + HOST_BACKLOG_BYTES {
            let deadline = self.deadline();
            while backlog() > HOST_BACKLOG_BYTES && self.release_retired(1, deadline) {}
            let is_stuck = backlog() > HOST_BACKLOG_BYTES && deadline.left().is_err();
            self.stuck_backlog.store(if is_stuck { backlog() } else { 0 }, Relaxed);
        }
    }

    /// What follows an `attempt` that failed with `error`.
    #[cold]
    fn recover<T>(
        &self,
        mut error: Error,
        demand: Demand,
        owners: Owners,
        attempt: &dyn Fn() -> Result<T>,
        scavenge: &dyn Fn(Urgency) -> Option<T>,
    ) -> Result<T> {
        let (kind, bytes) = demand.kind_and_bytes();
        if !is_out_of_memory(&error) {
            return Err(self.could_not_allocate(bytes, error));
        }
        log::info!("{kind:?} memory has run out, so what is cached or dropped goes back");
        let all: Vec<_> = lock(&self.on_device.0).iter().filter_map(Weak::upgrade).collect();
        let deadline = self.deadline();
        let drop_holders =
            || owners == Owners::Drop && all.iter().filter(|it| it.drop_holders()).count() > 0;
        let mut retry = || match attempt() {
            Err(again) if is_out_of_memory(&again) => {
                error = again;
                None
            }
            outcome => Some(outcome.map_err(|other| self.could_not_allocate(bytes, other))),
        };

        let mut releases_seen = None;
        for _ in 0..MAX_ATTEMPTS {
            all.iter().for_each(|it| it.release_ready(Deadline::Now));
            // Another thread may be releasing just what this one needs.
            let settled = all.iter().map(|it| it.upstream.retired.settle(deadline));
            let releases = settled.map(Result::unwrap_or_default).sum::<u64>();
            let has_released = releases_seen.replace(releases) != Some(releases);
            if !drop_holders() && !has_released {
                break;
            }
            if let Some(outcome) = retry() {
                return outcome;
            }
        }
        if let Some(found) = scavenge(Urgency::High) {
            return Ok(found);
        }

        let spare = || all.iter().map(|it| it.spare(kind)).sum::<usize>();
        let free = || self.upstream.native.call(|driver| driver.free_memory()).unwrap_or(0);
        let could_help =
            || spare() > 0 && (kind != MemoryKind::Device || free() + spare() >= bytes);
        while could_help() && deadline.left().is_ok() {
            let has_released = all.iter().any(|it| it.release_waiting(kind, deadline));
            let has_dropped = drop_holders();
            if let Some(outcome) = retry() {
                return outcome;
            }
            if !has_released && !has_dropped {
                break;
            }
        }
        self.upstream.native.check()?;
        scavenge(Urgency::LastResort).ok_or_else(|| {
            self.could_not_allocate(bytes, self.explain(error, kind, &all, could_help()))
        })
    }

    /// Waits until some memory of this kind can go back, and says whether any did.
    fn release_waiting(&self, kind: MemoryKind, deadline: Deadline) -> bool {
        let (heaps, before) = (self.heaps_of(kind), self.spare(kind));
        let mut awaited = self.upstream.retired.pending(|it| it.bytes > 0 && it.kind == kind);
        heaps.iter().for_each(|heap| awaited.merge(heap.awaited()));
        // The first stream to get on may be enough, and another may never do so.
        let _ = deadline.poll(|| {
            self.release_ready(Deadline::Now);
            Ok(awaited.is_over() || self.spare(kind) < before)
        });
        self.spare(kind) < before
            || heaps.iter().any(|heap| heap.release_step(usize::MAX, deadline) > 0)
            || self.release_retired(1, deadline)
    }

    /// The memory of this kind that it could give back, once all work has finished.
    fn spare(&self, kind: MemoryKind) -> usize {
        self.heaps_of(kind).iter().map(Heap::returnable).sum::<usize>()
            + self.upstream.retired.bytes(kind)
    }

    fn heaps_of(&self, kind: MemoryKind) -> &[Heap] {
        let (device, host) = self.heaps.split_at(1);
        if kind == MemoryKind::Device { device } else { host }
    }

    /// Adds the figures to an error.
    fn explain(&self, error: Error, kind: MemoryKind, all: &[Arc<Self>], is_busy: bool) -> Error {
        let (mut used, mut fragments, mut waiting) = (0, 0, 0);
        for allocator in all {
            waiting += allocator.spare(kind);
            for stats in allocator.heaps_of(kind).iter().map(Heap::stats) {
                used += stats.used_bytes;
                fragments += stats.fragment_bytes;
            }
        }
        let device = match (kind, self.upstream.native.call(|driver| driver.free_memory())) {
            (MemoryKind::Device, Ok(free)) => {
                format!("the device has {free} of {} bytes free; ", self.upstream.total_bytes)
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
}
