//! Native streams that no timeline has at the moment.
//!
//! NVIDIA's driver takes resources for a few dozen streams at a time, and waits for all running
//! kernels when it needs more. Any of those may be waiting for the caller. So streams are kept for
//! reuse, and a program that has many, or has signals, gets a reserve while the device is idle.

use std::collections::VecDeque;

use super::Native;
use crate::Result;
use crate::backend::{Priority, StreamHandle};
use crate::sync::{Mutex, lock};

/// How many streams of normal priority a reserve has at least, and how many of each other.
const RESERVE: usize = 128;
const RESERVE_OF_OTHER_PRIORITIES: usize = 4;
/// A dropped stream is destroyed if there are this many spares.
const MOST_KEPT: usize = 2 * RESERVE;

/// By priority, and oldest first, which spreads them over the hardware's queues as new ones would be.
/// `None` if streams are not reused.
pub(super) struct SpareStreams(Mutex<Option<[VecDeque<StreamHandle>; 3]>>);

impl SpareStreams {
    pub fn new(are_reused: bool) -> Self {
        Self(Mutex::new(are_reused.then(Default::default)))
    }

    fn with<T>(
        &self,
        priority: Priority,
        visit: impl FnOnce(&mut VecDeque<StreamHandle>) -> T,
    ) -> Option<T> {
        lock(&self.0).as_mut().map(|spares| visit(&mut spares[priority as usize]))
    }
}

impl Native {
    /// A stream that has no work.
    pub fn open_stream(&self, priority: Priority) -> Result<StreamHandle> {
        self.check()?;
        let spare = self.spare_streams.with(priority, VecDeque::pop_front).flatten();
        spare.map_or_else(|| self.call(|driver| driver.create_stream(priority)), Ok)
    }

    /// Takes back a stream, which serves again if it has the `priority` that it was opened with.
    ///
    /// # Safety
    /// It is idle or has stopped, and is not used again.
    pub unsafe fn close_stream(&self, stream: StreamHandle, priority: Option<Priority>) {
        let has_room = |it| self.spare_streams.with(it, |spares| spares.len() < MOST_KEPT);
        if let Some(priority) = priority.filter(|&it| has_room(it) == Some(true))
            // SAFETY: as the caller promises.
            && self.call(|driver| unsafe { driver.renew_stream(stream) }).is_ok()
            && self.spare_streams.with(priority, |spares| spares.push_back(stream)).is_some()
        {
            return;
        }
        // SAFETY: as the caller promises.
        self.release(|driver| unsafe { driver.destroy_stream(stream) });
    }

    pub(super) fn is_short_of_streams(&self) -> bool {
        self.spare_streams.with(Priority::Normal, |spares| spares.len() < RESERVE / 2) == Some(true)
    }

    /// Makes spares until there are as many as are `in_use`, or a reserve. The device is idle.
    pub(super) fn reserve_streams(&self, in_use: usize) -> Result<()> {
        let few = RESERVE_OF_OTHER_PRIORITIES;
        for (priority, goal) in
            [(Priority::Normal, RESERVE.max(in_use)), (Priority::High, few), (Priority::Low, few)]
        {
            for _ in self.spare_streams.with(priority, |spares| spares.len()).unwrap_or(goal)..goal
            {
                let stream = self.call(|driver| driver.create_stream(priority))?;
                self.spare_streams.with(priority, |spares| spares.push_back(stream));
            }
        }
        Ok(())
    }

    /// Destroys the spares, and keeps none from now on.
    pub(super) fn stop_reusing_streams(&self) {
        let spares = lock(&self.spare_streams.0).take();
        for stream in spares.into_iter().flatten().flatten() {
            // SAFETY: a spare stream has no work and no other owner.
            self.release(|driver| unsafe { driver.destroy_stream(stream) });
        }
    }
}
