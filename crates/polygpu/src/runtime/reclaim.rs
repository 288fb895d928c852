//! Giving dropped resources back, as the API sees it. [`Stock`](crate::alloc::Stock) has the policy.
//!
//! What is here also drops the user's owners, so none of it may be called under a lock or a lease.

use std::any::Any;
use std::time::Duration;

use super::Context;
use crate::alloc::Effort;
use crate::backend::{DriverContext, MemoryKind};
use crate::order::{Patience, Retired};
use crate::{Error, ErrorKind, Result, process};

/// An owner may hold a buffer with an owner of its own, but other threads can also keep adding some.
const MAX_OWNER_ROUNDS: usize = 8;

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
            self.stock().trim()?;
            if !self.stock().supply.retired.drop_owners(true) {
                return self.native().check();
            }
        }
    }

    /// Like [`trim`](Self::trim), but gives back only what costs no wait. It says whether that was all.
    pub fn try_trim(&self) -> Result<bool> {
        self.native().check()?;
        self.services().trim();
        loop {
            self.stock().release_ready(Patience::None);
            if !self.stock().supply.retired.drop_owners(true) {
                return self.native().check().map(|()| self.stock().is_trim());
            }
        }
    }

    /// Sets how long a call that has run out of memory may wait for the device. It is 3 s at first.
    ///
    /// Such a call waits only if memory that unfinished work holds up would be enough. Any kernel
    /// may be waiting for the calling thread, so after this time it reports `OutOfMemory` instead.
    pub fn set_out_of_memory_wait(&self, wait: Duration) {
        self.stock().set_patience(wait);
    }

    /// Drops `resource` some time after all work queued so far, for something whose uses are not
    /// tracked. That drop may wait for the whole device.
    pub(crate) fn retire_after_all(&self, bytes: usize, resource: impl Any + Send) {
        if !process::is_live() {
            return std::mem::forget(resource);
        }
        let supply = &self.stock().supply;
        supply
            .retired
            .push(supply.freeing, Retired::new(self.streams().pending(), bytes, resource));
    }

    /// Releases what has been dropped, as far as that costs no wait.
    #[inline]
    pub(crate) fn tidy(&self, effort: Effort) {
        self.stock().tidy(effort);
        let retired = &self.stock().supply.retired;
        if !retired.is_empty() {
            retired.drop_owners(false);
        }
    }

    /// Refuses at once a size that no amount of releasing could make room for.
    pub(crate) fn expect_fits(&self, bytes: usize) -> Result<()> {
        let total = self.device().total_memory();
        if bytes <= total {
            return Ok(());
        }
        let error = Error::new(ErrorKind::OutOfMemory, format!("it has {total} in all"));
        Err(self.could_not_allocate(bytes, error))
    }

    #[cold]
    pub(crate) fn could_not_allocate(&self, bytes: usize, error: Error) -> Error {
        error.context(format_args!("could not allocate {bytes} bytes on {}", self.device()))
    }

    /// Does something that takes `bytes` of memory of this kind. If there is too little, it
    /// releases what it can and tries again.
    pub(crate) fn allocating<T>(
        &self,
        (kind, bytes): (MemoryKind, usize),
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        self.native().check()?;
        self.stock().supply.retired.drop_owners(false);
        let outcome = self.at_owners_cost(|| self.stock().retrying((kind, bytes), &attempt));
        outcome
            .map_err(|error| if bytes > 0 { self.could_not_allocate(bytes, error) } else { error })
    }

    /// Repeats an `attempt` that has run out of memory, if it has left owners to drop on this device.
    /// They may hold buffers.
    pub(crate) fn at_owners_cost<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let drop_owners = || {
            let stocks = self.stock().on_device();
            stocks.iter().filter(|stock| stock.supply.retired.drop_owners(true)).count() > 0
        };
        for _ in 0..MAX_OWNER_ROUNDS {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && drop_owners() => {}
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// [`allocating`](Self::allocating), for an amount of device memory that only the driver knows.
    pub(crate) fn retrying<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        self.allocating((MemoryKind::Device, 0), attempt)
    }

    /// [`retrying`](Self::retrying), for one call of the driver.
    pub(crate) fn acquire<T>(&self, call: impl Fn(&dyn DriverContext) -> Result<T>) -> Result<T> {
        self.retrying(|| self.native().call(&call))
    }

    /// Makes a call that seldom needs memory, and tries it again if that has run out.
    /// It drops no owner, and costs nothing beyond the call otherwise.
    #[inline(always)]
    pub(crate) fn insisting<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt()
            .or_else(|error| self.stock().recover(error, (MemoryKind::Device, 0), attempt, || None))
    }
}
