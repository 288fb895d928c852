//! Asking how far a timeline has got, and waiting for it.

use std::time::Duration;

use super::{Fence, Queue, Timeline};
use crate::Result;
use crate::order::Deadline;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::lock;

/// Asking. None of this blocks.
impl Timeline {
    /// Runs `ask`, unless something is being added to the stream, which may be full.
    fn while_unchanged<T>(&self, ask: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let blocking_calls = lock(&self.asking);
        let mut queue = self.queue.try_lock().filter(|_| *blocking_calls == 0)?;
        Some(ask(&mut queue))
    }

    /// Whether another thread seems blocked in adding to the stream, as the next one would be. It
    /// takes a moment to tell that from an ordinary launch.
    pub fn is_full(&self) -> bool {
        let is_free = || Ok(self.while_unchanged(|_| ()).is_some());
        Deadline::after(Duration::from_micros(200)).poll(is_free).is_err()
    }

    /// Whether `fence`, which is one of this stream's, has fired.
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
    fn is_capturing(&self) -> Result<bool> {
        if !self.is_exposed.load(Relaxed) {
            return Ok(false);
        }
        // SAFETY: the stream is live.
        let ask = || self.native.call(|driver| unsafe { driver.stream_is_capturing(self.handle) });
        // Nobody adds to a stream through polygpu during another library's capture.
        self.while_unchanged(|_| ask()).unwrap_or(Ok(false))
    }

    fn is_idle_locked(&self, queue: &mut Queue) -> Result<bool> {
        // SAFETY: the stream is live.
        let is_idle = self.native.call(|driver| unsafe { driver.stream_is_idle(self.handle) })?;
        if is_idle {
            // A new number, so that it covers what `end` has given out too.
            self.progress.note_finished(self.next_number(queue));
        }
        Ok(is_idle)
    }

    /// Whether the native stream has nothing left to do.
    pub fn is_idle(&self) -> Result<bool> {
        self.native.check()?;
        self.while_unchanged(|queue| self.is_idle_locked(queue)).unwrap_or(Ok(false))
    }

    /// Whether nothing can run on it. It is asked so that another library's capture survives.
    pub(in crate::order) fn is_at_rest(&self) -> bool {
        let is_idle = || Ok(!self.is_capturing()? && self.is_idle()?);
        is_idle().unwrap_or_else(|_: crate::Error| self.has_stopped())
    }

    /// Whether all its operations are known to have finished, and none is being added.
    pub(in crate::order) fn is_drained(&self) -> bool {
        self.while_unchanged(|_| self.progress.has_finished(self.submitted())).unwrap_or(false)
    }

    /// A number that finishes after all that is queued now, waits and other libraries' work included.
    pub fn end(&self) -> Result<u64> {
        self.native.check()?;
        let end = self.counter.load(Relaxed) + 1;
        self.want_fence(end);
        self.fence_if_exposed(end).map(|()| end)
    }

    /// Another library would add its work without recording the fence that is wanted.
    fn fence_if_exposed(&self, number: u64) -> Result<()> {
        let record = |queue: &mut Queue| self.fence_after_locked(queue, number).map(drop);
        let recorded = self.is_exposed.load(Relaxed).then(|| self.while_unchanged(record));
        recorded.flatten().unwrap_or(Ok(()))
    }

    /// Whether operation `number` has finished. If not, work that is queued later will not hide
    /// its end.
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
        if self.is_idle()? {
            return Ok(true);
        }
        self.want_fence(number);
        self.fence_if_exposed(number).map(|()| false)
    }

    /// Finds out how far the stream has got with its operations up to `number`.
    pub fn catch_up(&self, number: u64) -> Result<()> {
        if !self.poll(number)? && !self.is_capturing()? {
            while self.oldest_fence().map_or(Ok(false), |oldest| self.has_fired(&oldest))? {}
        }
        Ok(())
    }

    /// Whether its context has died, and none of its work can still run. That work then counts as
    /// finished.
    pub fn has_stopped(&self) -> bool {
        let has_stopped = |queue: &mut Queue| {
            // SAFETY: the stream is live.
            let has_stopped = self.native.ask_dead(|it| unsafe { it.has_stopped(self.handle) });
            if has_stopped {
                self.progress.note_finished(self.next_number(queue));
            }
            has_stopped
        };
        self.note_fault() && self.while_unchanged(has_stopped).unwrap_or(false)
    }
}

/// Waiting.
impl Timeline {
    /// Whether the driver's own wait will do. It spins, and has no time limit.
    fn driver_may_wait(&self, deadline: Deadline) -> bool {
        deadline == Deadline::Never && !self.native.waits_asleep()
    }

    /// Blocks until `fence`, which is one of this stream's, has fired.
    pub fn wait_for(&self, fence: &Fence, deadline: Deadline) -> Result<()> {
        if !self.driver_may_wait(deadline) {
            return deadline.poll(|| self.has_fired(fence));
        }
        // SAFETY: the stream is live, and the fence owns its event.
        self.native.call(|driver| unsafe { driver.synchronize_event(fence.event.handle) })?;
        self.native.check().map(|()| self.progress.note_finished(fence.number))
    }

    /// Blocks until operation `number` has finished.
    pub fn wait_through(&self, number: u64, deadline: Deadline) -> Result<()> {
        if deadline != Deadline::Never {
            deadline.poll(|| self.poll(number))?;
        } else if let Some(fence) = self.fence_after(number)? {
            self.wait_for(&fence, deadline)?;
        }
        self.native.check()
    }

    /// Blocks until the native stream has done all that is queued now.
    pub fn synchronize(&self, deadline: Deadline) -> Result<()> {
        if !self.driver_may_wait(deadline) {
            if !self.is_idle()? {
                let end = self.end()?;
                deadline.poll(|| self.poll(end))?;
            }
            return self.native.check();
        }
        let number = self.submitted();
        // SAFETY: the stream is live.
        self.native.call(|driver| unsafe { driver.synchronize_stream(self.handle) })?;
        self.native.check().map(|()| self.progress.note_finished(number))
    }
}
