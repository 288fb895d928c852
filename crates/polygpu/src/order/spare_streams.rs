//! Native streams that no timeline has at the moment.
//!
//! NVIDIA's driver takes resources for a few dozen streams at a time, and waits for all running
//! kernels when it needs more. Any of those may be waiting for the caller. So streams are kept for
//! reuse, and a program that has many, or has signals, gets a reserve while the device is idle.
//!
//! HIP waits for other streams when it destroys one. So there a dropped stream serves again while the
//! device is busy, and is destroyed once that is idle.

use std::collections::VecDeque;

use super::Native;
use crate::Result;
use crate::backend::{DriverContext, Priority, StreamHandle};
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::{Mutex, lock};

/// How many streams of normal priority a reserve has at least, and how many of each other.
const RESERVE: usize = 128;
const RESERVE_OF_OTHER_PRIORITIES: usize = 4;
/// A dropped stream is destroyed if there are this many spares.
const MOST_KEPT: usize = 2 * RESERVE;

pub(super) struct SpareStreams {
    /// By priority, and oldest first, which spreads them over the hardware's queues as new ones would
    /// be. `None` if streams are not reused.
    spares: Mutex<Option<[VecDeque<StreamHandle>; 3]>>,
    /// They are kept only because destroying them would wait.
    are_unwanted: bool,
    has_unwanted: AtomicBool,
}

impl SpareStreams {
    pub fn new(driver: &dyn DriverContext) -> Self {
        let are_unwanted = driver.destroying_streams_waits();
        let spares = Mutex::new((are_unwanted || driver.reuses_streams()).then(Default::default));
        Self { spares, are_unwanted, has_unwanted: AtomicBool::new(false) }
    }

    fn with<T>(
        &self,
        priority: Priority,
        visit: impl FnOnce(&mut VecDeque<StreamHandle>) -> T,
    ) -> Option<T> {
        lock(&self.spares).as_mut().map(|spares| visit(&mut spares[priority as usize]))
    }
}

impl Native {
    /// A stream that has no work.
    pub fn open_stream(&self, priority: Priority) -> Result<StreamHandle> {
        self.check()?;
        let spare = self.spare_streams.with(priority, VecDeque::pop_front).flatten();
        spare.map_or_else(|| self.call(|driver| driver.create_stream(priority)), Ok)
    }

    /// Takes back a stream of this priority. Another library may have set up one that `was_exposed` in
    /// some way, or remember it.
    ///
    /// # Safety
    /// It is idle or has stopped, and is not used again.
    pub unsafe fn close_stream(&self, stream: StreamHandle, priority: Priority, was_exposed: bool) {
        let SpareStreams { are_unwanted, has_unwanted, .. } = &self.spare_streams;
        let keeps =
            |spares: &mut VecDeque<_>| *are_unwanted || !was_exposed && spares.len() < MOST_KEPT;
        if self.spare_streams.with(priority, keeps) == Some(true)
            // SAFETY: as the caller promises.
            && self.call(|driver| unsafe { driver.renew_stream(stream) }).is_ok()
            && self.spare_streams.with(priority, |spares| spares.push_back(stream)).is_some()
        {
            return has_unwanted.store(*are_unwanted, Relaxed);
        }
        // SAFETY: as the caller promises.
        self.release(|driver| unsafe { driver.destroy_stream(stream) });
    }

    pub(super) fn is_short_of_streams(&self) -> bool {
        let are_few = |spares: &mut VecDeque<_>| spares.len() < RESERVE / 2;
        !self.spare_streams.are_unwanted
            && self.spare_streams.with(Priority::Normal, are_few) == Some(true)
    }

    #[inline]
    pub(super) fn has_unwanted_streams(&self) -> bool {
        self.spare_streams.has_unwanted.load(Relaxed)
    }

    /// The device is idle.
    pub(super) fn destroy_unwanted_streams(&self) {
        self.spare_streams.has_unwanted.store(false, Relaxed);
        let spares = lock(&self.spare_streams.spares).as_mut().map(std::mem::take);
        self.destroy_spares(spares);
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
        let spares = lock(&self.spare_streams.spares).take();
        self.destroy_spares(spares);
    }

    fn destroy_spares(&self, spares: Option<[VecDeque<StreamHandle>; 3]>) {
        for stream in spares.into_iter().flatten().flatten() {
            // SAFETY: a spare stream has no work and no other owner.
            self.release(|driver| unsafe { driver.destroy_stream(stream) });
        }
    }
}
