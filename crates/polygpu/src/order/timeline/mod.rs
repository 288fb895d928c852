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
//! 5. Adding to a full stream blocks in the driver, and so does any question about the stream
//!    meanwhile. So a call that must not block asks only while nobody is adding, and adds nothing
//!    itself: the fence that it wants is recorded by whoever adds next.

mod failures;
mod fences;
mod waiting;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use self::fences::Fence;
use super::fair_lock::FairLock;
use super::launch_log::{Label, Launches};
use super::tracker::Obstacle;
use super::turns::Turn;
use super::{Cause, CauseKind, Deadline, Native, Point, Progress, Taints, Use};
use crate::backend::{DriverContext, Owner, Priority, StreamHandle};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::{Result, process};

/// Numbers count from 1, so "through 0" has always finished.
pub(crate) struct Timeline {
    native: Arc<Native>,
    handle: StreamHandle,
    progress: Progress,
    launches: Arc<Launches>,
    /// Held while anything is put on the native stream.
    queue: FairLock<Queue>,
    /// Held around `queue` by those who only ask, so that they do not take each other for work.
    /// It counts the [blocking calls](Self::call_blocking) that are under way.
    asking: Mutex<usize>,
    /// Oldest first. Apart from `queue`, so that a full native queue does not hide them.
    fences: Mutex<VecDeque<Arc<Fence>>>,
    /// The last number that was handed out. It changes only under the queue's lock.
    counter: AtomicU64,
    /// The last operation that the driver has been given.
    submitted: AtomicU64,
    /// Somebody wants a fence with this number or a higher one, before anything more is queued.
    wanted_fence: AtomicU64,
    /// Another library has had the handle, and may add work that has no number.
    is_exposed: AtomicBool,
    /// The death of its context, as other contexts see it.
    fault: Arc<Cause>,
    /// What its next wait has to look at.
    taints: Mutex<Taints>,
    /// Spares most waits that lock.
    has_taints: AtomicBool,
    /// Of another library's stream, which is then not ours to destroy.
    owner: Option<Owner>,
    priority: Priority,
}

#[derive(Default)]
struct Queue {
    /// The number of the latest of the timeline's `fences`.
    fenced: u64,
    /// How many fences have been recorded since the driver was asked about one.
    unasked_fences: usize,
    /// The latest operation of each other stream that this one has waited for.
    waited: BTreeMap<usize, Point>,
    /// At this many entries, those that have finished are dropped.
    prune_at: usize,
    /// Of the signals and events that it has waited for. All later work depends on those.
    waits: Taints,
    /// In checked mode, any operation may fail by this.
    findings: Option<Arc<Cause>>,
}

impl Queue {
    fn is_behind(&self, other: &Progress, number: u64) -> bool {
        self.waited.get(&other.id()).is_some_and(|waited| waited.number >= number)
    }

    fn note_wait(&mut self, other: &Progress, number: u64) {
        if let Some(waited) = self.waited.get_mut(&other.id()) {
            return waited.number = waited.number.max(number);
        }
        if self.waited.len() >= self.prune_at {
            self.waited.retain(|_, waited| !waited.has_finished());
            self.prune_at = 2 * self.waited.len() + 8;
        }
        self.waited.insert(other.id(), Point { stream: other.clone(), number });
    }

    /// Whether its next operation is tainted, whatever memory that uses.
    #[inline(always)]
    fn taints_all(&self) -> bool {
        self.findings.is_some() || !self.waits.is_empty()
    }
}

impl Timeline {
    /// Its last holder closes the native stream, which must be idle or dead by then.
    pub(super) fn new(
        native: &Arc<Native>,
        (handle, priority): (StreamHandle, Priority),
        owner: Option<Owner>,
    ) -> Arc<Self> {
        let timeline = Arc::new_cyclic(|this| {
            let progress = Progress::new(this.clone());
            Self {
                native: native.clone(),
                handle,
                launches: native.launch_log.add_stream(progress.clone()),
                progress,
                queue: FairLock::default(),
                asking: Mutex::default(),
                fences: Mutex::default(),
                counter: AtomicU64::new(0),
                submitted: AtomicU64::new(0),
                wanted_fence: AtomicU64::new(0),
                is_exposed: AtomicBool::new(owner.is_some()),
                fault: Cause::new(CauseKind::Fault),
                taints: Mutex::default(),
                has_taints: AtomicBool::new(false),
                owner,
                priority,
            }
        });
        timeline.queue.lock().findings = native.findings_of(handle);
        timeline
    }

    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    /// Comes before another library gets the handle. It may queue a wait, and a fence recorded after
    /// that would order too much.
    pub fn expose(&self) -> Result<()> {
        self.is_exposed.store(true, Relaxed);
        self.fence_latest()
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

    #[inline(always)]
    fn next_number(&self, _: &mut Queue) -> u64 {
        let number = self.counter.load(Relaxed) + 1;
        self.counter.store(number, Relaxed);
        number
    }

    /// The queue, once no other thread has paused the context.
    fn lock_unpaused(&self) -> MutexGuard<'_, Queue> {
        loop {
            let queue = self.queue.lock();
            if !self.native.pause.holds_this_thread() {
                return queue;
            }
            drop(queue);
            self.native.pause.wait();
        }
    }

    /// The queue, ready for more work.
    #[inline(always)]
    fn lock_queue(&self) -> Result<MutexGuard<'_, Queue>> {
        let queue = self.queue.lock();
        if self.native.pause.is_on() || self.wanted_fence.load(Relaxed) > queue.fenced {
            return self.make_ready(queue);
        }
        Ok(queue)
    }

    #[cold]
    fn make_ready<'s>(&'s self, mut queue: MutexGuard<'s, Queue>) -> Result<MutexGuard<'s, Queue>> {
        if self.native.pause.is_on() {
            drop(queue);
            queue = self.lock_unpaused();
        }
        let wanted = self.wanted_fence.load(Relaxed);
        self.fence_after_locked(&mut queue, wanted)?;
        queue.fenced = queue.fenced.max(wanted);
        Ok(queue)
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
        self.submit_numbered(uses, |driver, stream, _, _| enqueue(driver, stream))
    }

    /// The same, but `enqueue` also learns the operation's number, and whether it has met any taints.
    #[inline(always)]
    pub(super) fn submit_numbered<'a>(
        &self,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle, u64, bool) -> Result<()>,
    ) -> Result<u64> {
        self.native.check()?;
        let mut queue = self.lock_queue()?;
        let (mut number, mut is_tainted) = (self.next_number(&mut queue), false);
        let context = self.native.id();
        let mut is_entered = !queue.taints_all();
        for usage in uses.clone() {
            is_entered = is_entered && usage.enter_again(context, &self.progress, number);
        }
        if !is_entered {
            (queue, number, is_tainted) = self.enter_all(queue, uses)?;
        }
        let outcome = self.native.call(|driver| enqueue(driver, self.handle, number, is_tainted));
        self.submitted.store(number, Release);
        drop(queue);
        outcome.map(|()| number)
    }

    /// Enters an operation in every tracker, after the waits that takes. It gives its number, and
    /// whether it has met any taints.
    #[inline(never)]
    fn enter_all<'s, 'a>(
        &'s self,
        mut queue: MutexGuard<'s, Queue>,
        uses: impl Iterator<Item = Use<'a>> + Clone,
    ) -> Result<(MutexGuard<'s, Queue>, u64, bool)> {
        let mut turn = Turn::of_operation();
        'again: loop {
            let (number, mut is_tainted) = (self.counter.load(Relaxed), queue.taints_all());
            for usage in uses.clone() {
                let is_behind = |other: &Progress, theirs| queue.is_behind(other, theirs);
                match usage.enter(&self.progress, number, is_behind) {
                    Ok(has_taints) => is_tainted |= has_taints || self.is_foreign(usage),
                    Err(obstacle) => {
                        drop(queue);
                        queue = self.get_past(obstacle, usage, &mut turn)?;
                        self.next_number(&mut queue);
                        continue 'again;
                    }
                }
            }
            if is_tainted {
                self.spread_taints(&mut queue, number, &Vec::from_iter(uses));
            }
            return Ok((queue, number, is_tainted));
        }
    }

    /// Waits, or has the stream wait, for what is in the way of `usage`. It gives the queue.
    fn get_past<'a>(
        &self,
        obstacle: Obstacle,
        usage: Use<'a>,
        turn: &mut Turn<'a>,
    ) -> Result<MutexGuard<'_, Queue>> {
        let mut queue = None;
        match obstacle {
            Obstacle::Operations(earlier) => {
                for point in earlier.points() {
                    drop(queue.take());
                    self.note_foreign_input(usage, point);
                    queue = self.follow(point)?;
                }
            }
            Obstacle::Lease => usage.wait_for_leases(Some(&self.progress), turn)?,
            Obstacle::Refused(error) => return Err(error),
        }
        queue.map_or_else(|| self.lock_queue(), Ok)
    }

    /// Queues an operation on no tracked memory, and tells `enqueue` its number. If it waits for
    /// something, a fence goes first, and `waits` has the causes for which that may be given up.
    pub fn submit_untracked(
        &self,
        waits: Option<&[&Arc<Cause>]>,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle, u64) -> Result<()>,
    ) -> Result<()> {
        self.native.check()?;
        let mut queue = self.lock_queue()?;
        if waits.is_some() {
            self.fence_latest_locked(&mut queue)?;
        }
        let number = self.next_number(&mut queue);
        waits.inspect(|causes| self.note_fallible_wait(&mut queue, number, causes));
        let outcome = self.native.call(|driver| enqueue(driver, self.handle, number));
        self.submitted.store(number, Release);
        outcome
    }

    /// Makes a call that adds to the stream and may wait for it, and so runs under no lock.
    pub fn call_blocking(
        &self,
        call: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.native.check()?;
        *lock(&self.asking) += 1;
        let outcome = self.native.call(|driver| call(driver, self.handle));
        *lock(&self.asking) -= 1;
        outcome
    }

    /// Makes later operations wait for `point`. It gives the queue, if that took its lock.
    fn follow(&self, point: &Point) -> Result<Option<MutexGuard<'_, Queue>>> {
        match point.stream.timeline() {
            Some(other) if !other.has_faulted() => {
                let Some(fence) = other.fence_after(point.number)? else { return Ok(None) };
                let mut queue = self.lock_queue()?;
                self.follow_fence_locked(&mut queue, &other, &fence).map(|()| Some(queue))
            }
            // No stream can wait for the work of a dead context, or for the host's.
            _ => self.native.check().and_then(|()| point.wait_out(Deadline::Never)).map(|()| None),
        }
    }

    /// Makes later operations wait for `fence`, which is one of `other`'s.
    pub fn follow_fence(&self, other: &Timeline, fence: &Fence) -> Result<()> {
        self.follow_fence_locked(&mut *self.lock_queue()?, other, fence)
    }

    fn follow_fence_locked(&self, queue: &mut Queue, other: &Self, fence: &Fence) -> Result<()> {
        self.fence_latest_locked(queue)?;
        // SAFETY: both streams are live, and the fence owns its event.
        self.native.call(|driver| unsafe { driver.wait_event(self.handle, fence.event.handle) })?;
        queue.note_wait(&other.progress, fence.number);
        Ok(())
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if !process::is_live() {
            return std::mem::forget(self.owner.take());
        }
        self.note_fault();
        self.progress.note_finished(u64::MAX);
        lock(&self.fences).clear();
        if self.owner.is_none() {
            let was_exposed = self.is_exposed.load(Relaxed);
            // SAFETY: the set of streams let go of it only once it was idle or had stopped.
            unsafe { self.native.close_stream(self.handle, self.priority, was_exposed) };
        }
    }
}
