//! A native stream, and the numbering of its operations.
//!
//! # Invariants
//!
//! 1. Numbers are handed out, and the driver is given the work, under one lock: the queue's. So
//!    numbers rise in the order in which the device runs the work, and whoever finds a number in a
//!    tracker and then takes that lock knows that the driver has the operation.
//! 2. A number that has been handed out is never used again. If its operation fails or has to wait
//!    first, the number stands for an empty operation, which harms nothing.
//! 3. A fence is recorded only when somebody needs one, and before every wait. Without the latter,
//!    a fence for earlier work would sit behind the wait, order too much, and could deadlock.
//! 4. The native stream lives as long as its timeline, and so as long as any of its fences can be
//!    asked about. HIP reads a destroyed stream's memory to answer for its events.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::flights::{Label, Launches};
use super::tracker::Obstacle;
use super::{Native, Patience, Point, PooledEvent, Progress, Use};
use crate::backend::{DriverContext, EventKind, Owner, StreamHandle};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::sync::{Mutex, MutexGuard, lock, try_lock};
use crate::{Result, process};

/// An event that fires after all that was put on its stream before it. It has a number of its own.
pub(crate) struct Fence {
    pub number: u64,
    pub event: PooledEvent,
}

/// Numbers count from 1, so "through 0" has always finished.
pub(crate) struct Timeline {
    native: Arc<Native>,
    handle: StreamHandle,
    progress: Progress,
    launches: Arc<Launches>,
    /// Held while anything is put on the native stream.
    queue: Mutex<Queue>,
    /// Oldest first. Apart from `queue`, so that a full native queue does not hide them.
    fences: Mutex<VecDeque<Arc<Fence>>>,
    /// The last operation that the driver has been given.
    submitted: AtomicU64,
    /// Of another library's stream, which is then not ours to destroy.
    owner: Option<Owner>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// The last number that was handed out, to an operation or a fence.
    counter: u64,
    /// The latest operation of each other stream that this one has waited for.
    waited: HashMap<usize, Point>,
    /// At this many entries, those that have finished are dropped.
    prune_at: usize,
}

impl Queue {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn is_behind(&self, other: &Progress, number: u64) -> bool {
        self.waited.get(&other.id()).is_some_and(|waited| waited.number >= number)
    }

    fn note_wait(&mut self, other: &Progress, number: u64) {
        if self.waited.len() >= self.prune_at {
            self.waited.retain(|_, waited| !waited.has_finished());
            self.prune_at = 2 * self.waited.len() + 8;
        }
        if !self.is_behind(other, number) {
            self.waited.insert(other.id(), Point { stream: other.clone(), number });
        }
    }
}

/// With more fences than this, recording another first looks for one that has fired.
const FENCES_BEFORE_POLLING: usize = 64;

/// Putting work on the stream.
impl Timeline {
    /// Its last holder destroys the native stream, which must be idle or dead by then.
    pub(super) fn new(
        native: &Arc<Native>,
        handle: StreamHandle,
        owner: Option<Owner>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let progress = Progress::new(this.clone());
            Self {
                native: native.clone(),
                handle,
                launches: native.flights.add_stream(progress.clone()),
                progress,
                queue: Mutex::default(),
                fences: Mutex::default(),
                submitted: AtomicU64::new(0),
                owner,
            }
        })
    }

    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    #[inline]
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Remembers that operation `number` runs kernels of this name, in case they fault.
    #[inline(always)]
    pub fn note_launch(&self, label: Label, number: u64) {
        self.launches.note(label, number);
    }

    pub fn is_borrowed(&self) -> bool {
        self.owner.is_some()
    }

    pub fn has_faulted(&self) -> bool {
        self.native.has_faulted()
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Queues one operation behind all that conflicts with `uses`, and returns its number.
    ///
    /// `enqueue` runs under the queue's lock, so it must not wait for the device.
    #[inline(always)]
    pub fn submit<'a>(
        &self,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<u64> {
        self.submit_numbered(uses, |driver, stream, _| enqueue(driver, stream))
    }

    /// The same, with the operation's number for `enqueue`.
    #[inline(always)]
    pub(super) fn submit_numbered<'a>(
        &self,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle, u64) -> Result<()>,
    ) -> Result<u64> {
        self.native.check()?;
        let mut queue = lock(&self.queue);
        let mut number = queue.next_number();
        if !uses.clone().all(|usage| usage.enter_again(&self.progress, number)) {
            (queue, number) = self.enter_all(queue, uses)?;
        }
        let outcome = self.native.call(|driver| enqueue(driver, self.handle, number));
        self.submitted.store(number, Release);
        drop(queue);
        outcome.map(|()| number)
    }

    /// Enters an operation in every tracker, after the waits that takes, and gives its number.
    #[inline(never)]
    fn enter_all<'s, 'a>(
        &'s self,
        mut queue: MutexGuard<'s, Queue>,
        uses: impl Iterator<Item = Use<'a>> + Clone,
    ) -> Result<(MutexGuard<'s, Queue>, u64)> {
        loop {
            let number = queue.counter;
            let enter = |usage: Use<'a>| {
                let is_behind = |other: &Progress, theirs| queue.is_behind(other, theirs);
                usage.enter(&self.progress, number, is_behind).map(|obstacle| (usage, obstacle))
            };
            let Some((usage, obstacle)) = uses.clone().find_map(enter) else {
                return Ok((queue, number));
            };
            self.submitted.store(number, Release);
            drop(queue);
            match obstacle {
                Obstacle::Operation(point) => self.follow(&point)?,
                Obstacle::Lease => usage.wait_for_leases(Some(&self.progress))?,
                Obstacle::Refused(error) => return Err(error),
            }
            queue = lock(&self.queue);
            queue.next_number();
        }
    }

    /// Queues an operation on no tracked memory. If it `waits` for something, a fence goes first.
    pub fn submit_untracked(
        &self,
        waits: bool,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.native.check()?;
        let mut queue = lock(&self.queue);
        if waits {
            self.fence_after_locked(&mut queue, self.submitted())?;
        }
        let outcome = self.native.call(|driver| enqueue(driver, self.handle));
        self.submitted.store(queue.next_number(), Release);
        outcome
    }

    /// Makes later operations wait for `point`.
    fn follow(&self, point: &Point) -> Result<()> {
        let Some(other) = point.stream.timeline() else {
            point.stream.note_finished(point.number);
            return Ok(());
        };
        other.fence_after(point.number)?.map_or(Ok(()), |fence| self.follow_fence(&other, &fence))
    }

    /// Makes later operations wait for `fence`, which is one of `other`'s.
    pub fn follow_fence(&self, other: &Timeline, fence: &Fence) -> Result<()> {
        let mut queue = lock(&self.queue);
        self.fence_after_locked(&mut queue, self.submitted())?;
        // SAFETY: both streams are live, and the fence owns its event.
        self.native.call(|driver| unsafe { driver.wait_event(self.handle, fence.event.handle) })?;
        queue.note_wait(&other.progress, fence.number);
        Ok(())
    }

    /// Keeps all work off the stream while the result lives. `None` if some is being queued.
    pub(super) fn try_freeze(&self) -> Option<MutexGuard<'_, Queue>> {
        try_lock(&self.queue)
    }
}

/// Fences.
impl Timeline {
    /// Records a new fence behind all that is queued, waits and other libraries' work included.
    pub fn record(&self, kind: EventKind) -> Result<Arc<Fence>> {
        self.native.check()?;
        self.record_locked(&mut lock(&self.queue), kind)
    }

    fn record_locked(&self, queue: &mut Queue, kind: EventKind) -> Result<Arc<Fence>> {
        let fence =
            Arc::new(Fence { number: queue.next_number(), event: self.native.event(kind)? });
        let event = fence.event.handle;
        // SAFETY: the stream is live, and the fence owns its event.
        self.native.call(|driver| unsafe { driver.record_event(event, self.handle) })?;
        let mut fences = lock(&self.fences);
        // One behind each operation is enough, and the earliest is the best.
        if fences.back().is_none_or(|newest| newest.number < self.submitted()) {
            fences.push_back(fence.clone());
        }
        let is_crowded = fences.len() > FENCES_BEFORE_POLLING;
        drop(fences);
        match self.oldest_fence() {
            Some(oldest) if is_crowded => self.has_fired(&oldest).map(|_| fence),
            _ => Ok(fence),
        }
    }

    /// Forgets the fences that are known to have fired, and gives the oldest of the rest.
    fn oldest_fence(&self) -> Option<Arc<Fence>> {
        loop {
            let mut fences = lock(&self.fences);
            let oldest = fences.front()?;
            if !self.progress.has_finished(oldest.number) {
                return Some(oldest.clone());
            }
            let _fired = fences.pop_front();
            // Its event may go back to the driver, so that comes after the lock.
            drop(fences);
        }
    }

    /// Sees to it that a fence follows the latest operation.
    pub fn fence_latest(&self) -> Result<()> {
        self.native.check()?;
        self.fence_after_locked(&mut lock(&self.queue), self.submitted()).map(drop)
    }

    fn known_fence_after(&self, number: u64) -> Option<Arc<Fence>> {
        let fences = lock(&self.fences);
        fences.get(fences.partition_point(|fence| fence.number < number)).cloned()
    }

    /// The earliest fence behind operation `number`, or `None` if that has finished.
    fn fence_after(&self, number: u64) -> Result<Option<Arc<Fence>>> {
        // Fences are forgotten only once they have fired, so if the operation is still unfinished
        // after the search, the search has not skipped an earlier one.
        match self.known_fence_after(number) {
            _ if self.progress.has_finished(number) => Ok(None),
            Some(fence) => Ok(Some(fence)),
            None => self.fence_after_locked(&mut lock(&self.queue), number),
        }
    }

    fn fence_after_locked(&self, queue: &mut Queue, number: u64) -> Result<Option<Arc<Fence>>> {
        match self.known_fence_after(number) {
            _ if self.progress.has_finished(number) => Ok(None),
            Some(fence) => Ok(Some(fence)),
            None => self.record_locked(queue, EventKind::Ordering).map(Some),
        }
    }
}

/// Asking and waiting.
impl Timeline {
    /// Whether `fence`, which is one of this stream's, has fired. It never blocks.
    pub fn has_fired(&self, fence: &Fence) -> Result<bool> {
        self.native.check()?;
        let has_fired = self.progress.has_finished(fence.number)
            // SAFETY: the stream is live, and the fence owns its event.
            || self.native.call(|driver| unsafe { driver.event_is_done(fence.event.handle) })?;
        if has_fired {
            self.progress.note_finished(fence.number);
        }
        Ok(has_fired)
    }

    /// Whether another library is capturing a graph on the stream. Any question would spoil that.
    pub(super) fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        self.native.call(|driver| unsafe { driver.stream_is_capturing(self.handle) })
    }

    /// Whether operation `number` has finished. It never blocks, and leaves a fence for next time.
    pub fn poll(&self, number: u64) -> Result<bool> {
        let fence = self.known_fence_after(number);
        if self.progress.has_finished(number) {
            return Ok(true);
        }
        if self.is_capturing()? {
            return Ok(false);
        }
        if let Some(fence) = fence {
            return self.has_fired(&fence);
        }
        let Some(mut queue) = try_lock(&self.queue) else { return Ok(false) };
        Ok(self.is_idle()? || self.fence_after_locked(&mut queue, number)?.is_none())
    }

    /// Finds out how far the stream has got with its operations up to `number`. It never blocks.
    pub fn catch_up(&self, number: u64) -> Result<()> {
        if !self.poll(number)? && !self.is_capturing()? {
            while self.oldest_fence().map_or(Ok(false), |oldest| self.has_fired(&oldest))? {}
        }
        Ok(())
    }

    /// Whether the native stream has nothing left to do.
    pub fn is_idle(&self) -> Result<bool> {
        let number = self.submitted();
        // SAFETY: the stream is live.
        let is_idle = self.native.call(|driver| unsafe { driver.stream_is_idle(self.handle) })?;
        if is_idle {
            self.progress.note_finished(number);
        }
        Ok(is_idle)
    }

    /// Whether the driver's own wait will do. It spins, and has no time limit.
    fn driver_may_wait(&self, patience: Patience) -> bool {
        patience == Patience::Endless && !self.native.waits_asleep()
    }

    /// Blocks until `fence`, which is one of this stream's, has fired.
    pub fn wait_for(&self, fence: &Fence, patience: Patience) -> Result<()> {
        if !self.driver_may_wait(patience) {
            return patience.poll(|| self.has_fired(fence));
        }
        // SAFETY: the stream is live, and the fence owns its event.
        self.native.call(|driver| unsafe { driver.synchronize_event(fence.event.handle) })?;
        self.progress.note_finished(fence.number);
        self.native.check()
    }

    /// Blocks until operation `number` has finished.
    pub fn wait_through(&self, number: u64, patience: Patience) -> Result<()> {
        if patience != Patience::Endless {
            // A fence needs the queue's lock, which a thread may hold while the driver's queue is full.
            return patience.poll(|| self.poll(number));
        }
        self.fence_after(number)?.map_or(Ok(()), |fence| self.wait_for(&fence, patience))
    }

    /// Blocks until the native stream has done all that is queued now.
    pub fn synchronize(&self, patience: Patience) -> Result<()> {
        if !self.driver_may_wait(patience) {
            self.wait_through(self.submitted(), patience)?;
            // Waits and other libraries' work have no number.
            if self.is_idle()? {
                return Ok(());
            }
            return self.wait_for(&*self.record(EventKind::Ordering)?, patience);
        }
        let number = self.submitted();
        // SAFETY: the stream is live.
        self.native.call(|driver| unsafe { driver.synchronize_stream(self.handle) })?;
        self.progress.note_finished(number);
        self.native.check()
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if !process::is_live() {
            return std::mem::forget(self.owner.take());
        }
        self.progress.note_finished(u64::MAX);
        lock(&self.fences).clear();
        if self.owner.is_none() {
            // SAFETY: the set of streams let go of it only once it was idle or dead.
            self.native.release(|driver| unsafe { driver.destroy_stream(self.handle) });
        }
    }
}
