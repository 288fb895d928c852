//! A native stream, and the numbering of its operations.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};

use litemap::LiteMap;

use super::pending::Point;
use super::tracker::{self, Access, Obstacle};
use crate::Result;
use crate::backend::{DriverContext, EventHandle, EventKind, StreamHandle};
use crate::order::{Native, PooledEvent};
use crate::sync::{lock, try_lock};

/// An event that fires after the operations up to `sequence`.
pub(crate) struct Mark {
    pub sequence: u64,
    pub event: PooledEvent,
}

/// Operations count from 1, so "through 0" is always finished.
pub(crate) struct Timeline {
    native: Arc<Native>,
    handle: StreamHandle,
    is_borrowed: bool,
    /// Held while anything is put on the native stream.
    queue: Mutex<Queue>,
    /// Oldest first. Apart from `queue`, so that a full native queue does not hide them.
    marks: Mutex<VecDeque<Arc<Mark>>>,
    /// The last operation that the driver has been given.
    submitted: AtomicU64,
    /// The last operation known to have finished, or `CLOSED`.
    finished: AtomicU64,
    /// Whether the native stream exists. Read while the driver is given one of its events, and
    /// written only once the stream is idle or dead, so the writer never waits for the device.
    is_open: RwLock<bool>,
}

#[derive(Default)]
pub(super) struct Queue {
    /// How far this stream has waited for each other one, by an address that the `Weak` reserves.
    waited: LiteMap<usize, (Weak<Timeline>, u64)>,
    /// At this many entries, those of dead streams are dropped.
    prune_at: usize,
}

impl Queue {
    pub fn has_waited(&self, other: &Arc<Timeline>, sequence: u64) -> bool {
        self.waited.get(&Arc::as_ptr(other).addr()).is_some_and(|(_, through)| *through >= sequence)
    }

    fn note_wait(&mut self, other: &Arc<Timeline>, sequence: u64) {
        if self.waited.len() >= self.prune_at {
            self.waited.retain(|_, (known, _)| known.strong_count() > 0);
            self.prune_at = 2 * self.waited.len() + 8;
        }
        let entry = self.waited.entry(Arc::as_ptr(other).addr());
        let (_, through) = entry.or_insert_with(|| (Arc::downgrade(other), 0));
        *through = sequence.max(*through);
    }
}

const CLOSED: u64 = u64::MAX;
/// With more marks than this, recording another first looks for finished ones.
const MARKS_BEFORE_POLLING: usize = 64;

impl Timeline {
    /// The native stream lives until [`close`](Self::close), which destroys it unless it is borrowed.
    pub(super) fn new(native: &Arc<Native>, handle: StreamHandle, is_borrowed: bool) -> Arc<Self> {
        Arc::new(Self {
            is_borrowed,
            native: native.clone(),
            handle,
            queue: Mutex::default(),
            marks: Mutex::default(),
            submitted: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            is_open: RwLock::new(true),
        })
    }

    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    pub fn has_faulted(&self) -> bool {
        self.native.has_faulted()
    }

    pub fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Whether `sequence` is known to have finished, without asking the driver.
    #[inline]
    pub fn has_finished(&self, sequence: u64) -> bool {
        self.finished.load(Acquire) >= sequence
    }

    pub fn note_finished(&self, sequence: u64) {
        self.finished.fetch_max(sequence, AcqRel);
    }

    /// Queues one operation behind all that conflicts with `accesses`, and returns its number.
    ///
    /// `enqueue` runs under the queue's lock, so it must not wait for the device. The stream must
    /// be open, as it is while a `Stream` refers to it.
    #[inline(always)]
    pub fn submit<'a>(
        self: &Arc<Self>,
        accesses: impl IntoIterator<Item = Access<'a>> + Clone,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<u64> {
        self.native.check()?;
        let mut queue = lock(&self.queue);
        let mut sequence = self.submitted() + 1;
        for Access { allocation, writes } in accesses.clone() {
            if !allocation.tracker.claim_again(writes, self, sequence) {
                (queue, sequence) = self.claim_all(queue, accesses)?;
                break;
            }
        }
        // Trackers hold the number by now, so it is spent even on a failure. It then stands for
        // an empty operation, which harms nothing.
        let outcome = self.native.call(|driver| enqueue(driver, self.handle));
        self.submitted.store(sequence, Release);
        drop(queue);
        outcome.map(|()| sequence)
    }

    /// Enters the next operation in every tracker, after the waits that takes, and gives its number.
    #[inline(never)]
    fn claim_all<'s, 'a>(
        self: &'s Arc<Self>,
        mut queue: MutexGuard<'s, Queue>,
        accesses: impl IntoIterator<Item = Access<'a>> + Clone,
    ) -> Result<(MutexGuard<'s, Queue>, u64)> {
        loop {
            let sequence = self.submitted() + 1;
            let claim = |access: Access<'_>| {
                access.allocation.tracker.claim(access.writes, self, sequence, &queue)
            };
            let Some(obstacle) = accesses.clone().into_iter().find_map(claim) else {
                return Ok((queue, sequence));
            };
            self.submitted.store(sequence, Release);
            drop(queue);
            match obstacle {
                Obstacle::Use(point) => self.wait_for(&point)?,
                Obstacle::Refused(why) => return Err(tracker::refusal(why)),
            }
            queue = lock(&self.queue);
        }
    }

    /// Queues an operation on no tracked memory. If it `waits` for something, an event goes first.
    pub fn submit_untracked(
        &self,
        waits: bool,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.native.check()?;
        let queue = lock(&self.queue);
        if waits {
            self.mark_latest(&queue)?;
        }
        let outcome = self.native.call(|driver| enqueue(driver, self.handle));
        self.submitted.store(self.submitted() + 1, Release);
        outcome
    }

    fn wait_for(&self, Point { timeline, sequence }: &Point) -> Result<()> {
        timeline.cover(*sequence)?.map_or(Ok(()), |mark| self.wait(timeline, &mark))
    }

    /// Makes later operations wait for `mark`, which is one of `other`'s.
    pub fn wait(&self, other: &Arc<Timeline>, mark: &Mark) -> Result<()> {
        let mut queue = lock(&self.queue);
        // An event recorded after the wait would order others behind it too, which can deadlock.
        self.mark_latest(&queue)?;
        // SAFETY: the stream is open, and the mark owns its event.
        let wait =
            |event| self.native.call(|driver| unsafe { driver.wait_event(self.handle, event) });
        other.with_open_event(mark, wait).transpose()?;
        queue.note_wait(other, mark.sequence);
        Ok(())
    }

    /// Records a new event behind all that is queued, waits included.
    pub fn record(&self, kind: EventKind) -> Result<Arc<Mark>> {
        self.native.check()?;
        self.record_locked(&lock(&self.queue), kind)
    }

    fn record_locked(&self, _queue: &Queue, kind: EventKind) -> Result<Arc<Mark>> {
        let mark = Arc::new(Mark { sequence: self.submitted(), event: self.native.event(kind)? });
        self.native
            // SAFETY: callers have seen the stream open, and closing it takes the queue's lock.
            .call(|driver| unsafe { driver.record_event(mark.event.handle, self.handle) })?;
        let mut marks = lock(&self.marks);
        while let Some(oldest) = marks.front() {
            let crowded = marks.len() > MARKS_BEFORE_POLLING;
            if !(self.has_finished(oldest.sequence) || crowded && self.poll_mark(oldest)?) {
                break;
            }
            marks.pop_front();
        }
        if marks.back().is_none_or(|newest| newest.sequence < mark.sequence) {
            marks.push_back(mark.clone());
        }
        Ok(mark)
    }

    /// Sees to it that a mark covers the latest operation.
    pub fn mark(&self) -> Result<()> {
        self.native.check()?;
        self.mark_latest(&lock(&self.queue))
    }

    fn mark_latest(&self, queue: &Queue) -> Result<()> {
        self.cover_locked(queue, self.submitted()).map(drop)
    }

    fn earliest_mark(&self, sequence: u64) -> Option<Arc<Mark>> {
        let marks = lock(&self.marks);
        marks.get(marks.partition_point(|mark| mark.sequence < sequence)).cloned()
    }

    /// The earliest mark that fires after `sequence`, or `None` if that has finished.
    fn cover(&self, sequence: u64) -> Result<Option<Arc<Mark>>> {
        // Marks are dropped only once finished, so if `sequence` is still unfinished after the
        // search, the search has not skipped an earlier one.
        let mark = self.earliest_mark(sequence);
        match mark {
            _ if self.has_finished(sequence) => Ok(None),
            Some(mark) => Ok(Some(mark)),
            None => self.cover_locked(&lock(&self.queue), sequence),
        }
    }

    fn cover_locked(&self, queue: &Queue, sequence: u64) -> Result<Option<Arc<Mark>>> {
        if self.has_finished(sequence) {
            return Ok(None);
        }
        self.earliest_mark(sequence)
            .map_or_else(|| self.record_locked(queue, EventKind::Ordering), Ok)
            .map(Some)
    }

    /// `None` once the stream is closed, when all its events are done. HIP would read the
    /// destroyed stream's memory to answer, and may write to it.
    fn with_open_event<T>(&self, mark: &Mark, call: impl FnOnce(EventHandle) -> T) -> Option<T> {
        let is_open = self.is_open.read().unwrap_or_else(PoisonError::into_inner);
        is_open.then(|| call(mark.event.handle))
    }

    fn ask_about<T>(
        &self,
        mark: &Mark,
        ask: impl FnOnce(&dyn DriverContext, EventHandle) -> Result<T>,
    ) -> Result<Option<T>> {
        self.native
            .call(|driver| self.with_open_event(mark, |event| ask(driver, event)).transpose())
    }

    pub fn poll_mark(&self, mark: &Mark) -> Result<bool> {
        // SAFETY: the mark owns its event.
        let done = self.ask_about(mark, |driver, event| unsafe { driver.event_is_done(event) })?;
        let done = done.unwrap_or(true);
        if done {
            self.note_finished(mark.sequence);
        }
        Ok(done)
    }

    pub fn synchronize_mark(&self, mark: &Mark) -> Result<()> {
        // SAFETY: the mark owns its event.
        self.ask_about(mark, |driver, event| unsafe { driver.synchronize_event(event) })?;
        self.note_finished(mark.sequence);
        Ok(())
    }

    /// Whether `sequence` has finished. It never blocks, and leaves a mark for the next poll.
    pub fn poll(&self, sequence: u64) -> Result<bool> {
        let mark = self.earliest_mark(sequence);
        if self.has_finished(sequence) {
            return Ok(true);
        }
        if let Some(mark) = mark {
            return self.poll_mark(&mark);
        }
        let Some(queue) = try_lock(&self.queue) else { return Ok(false) };
        if self.has_finished(sequence) || self.is_idle()? {
            return Ok(true);
        }
        self.mark_latest(&queue).map(|()| false)
    }

    /// Blocks until `sequence` has finished.
    pub fn synchronize_through(&self, sequence: u64) -> Result<()> {
        self.cover(sequence)?.map_or(Ok(()), |mark| self.synchronize_mark(&mark))
    }

    /// Whether the native stream, which must be open, has nothing left to do.
    pub fn is_idle(&self) -> Result<bool> {
        let sequence = self.submitted();
        // SAFETY: the stream is open.
        let idle = self.native.call(|driver| unsafe { driver.stream_is_idle(self.handle) })?;
        if idle {
            self.note_finished(sequence);
        }
        Ok(idle)
    }

    /// Blocks until the native stream, which must be open, has done what is queued now.
    pub fn synchronize(&self) -> Result<()> {
        let sequence = self.submitted();
        // SAFETY: the stream is open.
        self.native.call(|driver| unsafe { driver.synchronize_stream(self.handle) })?;
        self.note_finished(sequence);
        Ok(())
    }

    /// Destroys the native stream, which must be idle or dead. Trackers may keep the rest.
    pub(super) fn close(&self) {
        let _queue = lock(&self.queue);
        if self.finished.swap(CLOSED, AcqRel) != CLOSED {
            lock(&self.marks).clear();
            *self.is_open.write().unwrap_or_else(PoisonError::into_inner) = false;
            if !self.is_borrowed {
                // SAFETY: nothing uses the handle once every operation counts as finished.
                self.native.release(|driver| unsafe { driver.destroy_stream(self.handle) });
            }
        }
    }
}
