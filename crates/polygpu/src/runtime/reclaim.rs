//! When a context gives dropped resources back to the driver.

use std::sync::atomic::Ordering::Relaxed;

use super::Context;
use crate::backend::{DriverContext, MemoryKind};
use crate::order::Pending;
use crate::{Error, ErrorKind, Result, process};

impl Context {
    /// Gives the driver back all that no live object uses: cached blocks, dropped buffers and
    /// modules, and the threads and staging memory of large copies. It waits for their last uses.
    pub fn trim(&self) -> Result<()> {
        self.native().check()?;
        self.pipeline().stop();
        self.release_idle()
    }

    fn release_idle(&self) -> Result<()> {
        self.cache(MemoryKind::Device).shrink_to(self, 0);
        self.cache(MemoryKind::Pinned).shrink_to(self, 0);
        self.release_retired()
    }

    /// Waits for the last uses of all that was dropped, and releases it.
    pub(crate) fn release_retired(&self) -> Result<()> {
        self.0.retired.release_all().and_then(|()| self.native().check())
    }

    /// Drops `resource`, which holds `bytes` of memory, some time after `uses` have finished.
    pub(crate) fn retire(&self, uses: Pending, bytes: usize, resource: impl Send + 'static) {
        if process::is_live() {
            self.0.retired.push(uses, bytes, resource);
        }
    }

    /// The same for something whose uses are not tracked: it waits for all work queued so far.
    pub(crate) fn retire_after_all(&self, bytes: usize, resource: impl Send + 'static) {
        if process::is_live() {
            self.retire(self.streams().pending(), bytes, resource);
        }
    }

    /// From now on, a stream may be waiting for something that the program has yet to do.
    pub(crate) fn note_open_ended_wait(&self) {
        self.0.has_open_ended_waits.store(true, Relaxed);
    }

    /// Whether polygpu may wait for a stream merely to save memory, with no risk of deadlock.
    pub(crate) fn may_wait_unasked(&self) -> bool {
        !self.0.has_open_ended_waits.load(Relaxed)
    }

    /// Counts a capture in or out. While one is under way, the streams do not count as idle.
    pub(crate) fn note_capture(&self, begins: bool) {
        if begins {
            self.0.captures.fetch_add(1, Relaxed)
        } else {
            self.0.captures.fetch_sub(1, Relaxed)
        };
    }

    /// Releases retired resources, if the streams are idle or too many have piled up.
    #[inline]
    pub(crate) fn tidy(&self) {
        let retired = &self.0.retired;
        if !retired.is_empty()
            && (self.may_wait_unasked() && retired.is_crowded()
                || self.0.captures.load(Relaxed) == 0
                    && self.streams().pending().poll().unwrap_or(false))
        {
            retired.release_finished();
        }
    }

    /// Refuses at once a size that no amount of releasing could make room for.
    pub(crate) fn expect_fits(&self, bytes: usize) -> Result<()> {
        let (device, total) = (self.device(), self.device().total_memory());
        if bytes <= total {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::OutOfMemory,
            format!("could not allocate {bytes} bytes on {device}: it has {total} in all"),
        ))
    }

    /// Does something that takes memory. If there is none, releases what it can and tries again.
    pub(crate) fn retrying<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        self.native().check()?;
        self.tidy();
        match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.release_idle().and_then(|()| attempt())
            }
            outcome => outcome,
        }
    }

    /// [`retrying`](Self::retrying), for one call of the driver.
    pub(crate) fn acquire<T>(&self, call: impl Fn(&dyn DriverContext) -> Result<T>) -> Result<T> {
        self.retrying(|| self.native().call(&call))
    }
}
