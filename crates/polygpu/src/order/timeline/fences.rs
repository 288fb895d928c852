//! Recording a timeline's fences, and finding the right one.

use std::sync::Arc;

use super::{Queue, Timeline};
use crate::Result;
use crate::backend::EventKind;
use crate::order::PooledEvent;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::lock;

/// An event that fires after all that was put on its stream before it. It has a number of its own.
pub(crate) struct Fence {
    pub number: u64,
    pub event: PooledEvent,
}

/// A stream that nobody waits for asks about one of its fences after recording this many, so that
/// the events of those that have fired serve again. A question costs more than a record.
const FENCES_BETWEEN_QUESTIONS: usize = 32;

impl Timeline {
    /// Records a new fence behind all that is queued, waits and other libraries' work included.
    pub fn record(&self, kind: EventKind) -> Result<Arc<Fence>> {
        self.native.check()?;
        self.record_locked(&mut self.lock_unpaused(), kind)
    }

    pub(super) fn record_locked(&self, queue: &mut Queue, kind: EventKind) -> Result<Arc<Fence>> {
        let event = self.native.event(kind)?;
        // SAFETY: the stream is live, and the fence will own the event.
        self.native.call(|driver| unsafe { driver.record_event(event.handle, self.handle) })?;
        let fence = Arc::new(Fence { number: self.next_number(queue), event });
        // One behind each operation is enough, and the earliest is the best.
        if queue.fenced < self.submitted().max(self.wanted_fence.load(Relaxed)) {
            queue.fenced = fence.number;
            self.keep_fence(queue, fence.clone())?;
        }
        Ok(fence)
    }

    fn keep_fence(&self, queue: &mut Queue, fence: Arc<Fence>) -> Result<()> {
        let mut fences = lock(&self.fences);
        fences.push_back(fence);
        queue.unasked_fences += 1;
        let is_due = queue.unasked_fences >= FENCES_BETWEEN_QUESTIONS;
        // If that one has fired, twice as many go as have come since the last question.
        let asked = fences.get(2 * FENCES_BETWEEN_QUESTIONS).filter(|_| is_due).cloned();
        let has_fired_ones = self.progress.has_finished(fences[0].number);
        drop(fences);
        if let Some(asked) = asked {
            queue.unasked_fences = 0;
            self.has_fired(&asked)?;
        }
        if has_fired_ones {
            self.oldest_fence();
        }
        Ok(())
    }

    /// Forgets the fences that are known to have fired, and gives the oldest of the rest.
    pub(super) fn oldest_fence(&self) -> Option<Arc<Fence>> {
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
        self.fence_latest_locked(&mut *self.lock_queue()?)
    }

    pub(super) fn fence_latest_locked(&self, queue: &mut Queue) -> Result<()> {
        let latest = self.submitted();
        if queue.fenced < latest && !self.progress.has_finished(latest) {
            self.record_locked(queue, EventKind::Ordering)?;
        }
        Ok(())
    }

    /// Sees to it that a fence follows `number` before anything more is queued. It never blocks.
    pub fn want_fence(&self, number: u64) {
        self.wanted_fence.fetch_max(number, Relaxed);
    }

    pub(super) fn known_fence_after(&self, number: u64) -> Option<Arc<Fence>> {
        let fences = lock(&self.fences);
        // Mostly there is none yet, which needs no search.
        fences.back().filter(|newest| newest.number >= number)?;
        fences.get(fences.partition_point(|fence| fence.number < number)).cloned()
    }

    /// The earliest fence behind operation `number`, or `None` if that has finished.
    pub(super) fn fence_after(&self, number: u64) -> Result<Option<Arc<Fence>>> {
        // Fences are forgotten only once they have fired, so if the operation is still unfinished
        // after the search, the search has not skipped an earlier one.
        match self.known_fence_after(number) {
            _ if self.progress.has_finished(number) => Ok(None),
            Some(fence) => Ok(Some(fence)),
            None => self.fence_after_locked(&mut self.lock_unpaused(), number),
        }
    }

    pub(super) fn fence_after_locked(
        &self,
        queue: &mut Queue,
        number: u64,
    ) -> Result<Option<Arc<Fence>>> {
        match (queue.fenced >= number).then(|| self.known_fence_after(number)).flatten() {
            _ if self.progress.has_finished(number) => Ok(None),
            Some(fence) => Ok(Some(fence)),
            None => self.record_locked(queue, EventKind::Ordering).map(Some),
        }
    }
}
