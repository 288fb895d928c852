//! Giving dropped resources back, as the API sees it. [`Allocator`](crate::alloc::Allocator) has the policy.
//!
//! What is here also drops the user's owners, so none of it may be called under a lock or a lease.

use std::any::Any;
use std::time::Duration;

use super::Context;
use crate::alloc::Effort;
use crate::order::{Deadline, Retired};
use crate::{Result, process};

impl Context {
    /// Gives the driver back all that no live object uses: cached memory, dropped buffers and
    /// modules, and the threads and staging memory of large copies. Free memory that shares one of
    /// the driver's allocations with a live buffer stays, as
    /// [`fragment_bytes`](crate::MemoryCacheStats::fragment_bytes).
    ///
    /// It waits for their last uses, and on a GPU the driver then waits for all other work too.
    /// Beside a kernel that waits for this thread, use [`try_trim`](Self::try_trim).
    pub fn trim(&self) -> Result<()> {
        self.native().check()?;
        self.services().trim();
        // An owner may hold buffers, which go to the cache when it is dropped.
        loop {
            self.allocator().trim()?;
            if !self.allocator().drop_holders() {
                return self.native().check();
            }
        }
    }

    /// Like [`trim`](Self::trim), but gives back only what costs no wait. It says whether that was all.
    pub fn try_trim(&self) -> Result<bool> {
        self.native().check()?;
        self.services().trim();
        loop {
            self.allocator().release_ready(Deadline::Now);
            if !self.allocator().drop_holders() {
                return self.native().check().map(|()| self.allocator().is_trim());
            }
        }
    }

    /// Sets how long a call that has run out of memory may wait for the device. It is 3 s at first.
    ///
    /// Such a call waits only if memory that unfinished work holds up would be enough. Any kernel
    /// may be waiting for the calling thread, so after this time it reports `OutOfMemory` instead.
    /// It also limits the short wait in which a cache without virtual memory exchanges idle memory.
    pub fn set_out_of_memory_wait(&self, wait: Duration) {
        self.allocator().set_longest_wait(wait);
    }

    /// Drops `resource` some time after all work queued so far, for something whose uses are not
    /// tracked. That drop may wait for the whole device.
    pub(crate) fn retire_after_all(&self, bytes: usize, resource: impl Any + Send) {
        if !process::is_live() {
            return std::mem::forget(resource);
        }
        let upstream = &self.allocator().upstream;
        upstream
            .retired
            .push(upstream.freeing, Retired::new(self.streams().pending(), bytes, resource));
    }

    /// What every wait and every poll ends with, once it has seen work finish.
    #[inline]
    pub(crate) fn after_wait(&self) {
        self.streams().tidy();
        self.tidy(Effort::Idle);
    }

    /// Releases what has been dropped, as far as that costs no wait.
    #[inline]
    pub(crate) fn tidy(&self, effort: Effort) {
        self.allocator().tidy(effort);
        let retired = &self.allocator().upstream.retired;
        if !retired.is_empty() {
            retired.drop_owners(false);
        }
    }
}
