//! The host's turn at memory that a device can reach too.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::{NonNull, slice_from_raw_parts_mut};

use bytemuck::Pod;

use super::Region;
use crate::Result;
use crate::backend::pointer;
use crate::order::{Deadline, Effect, Lease, Purpose};

/// The elements of a [`HostBuffer`](crate::HostBuffer), for reading. While it is out, work that
/// would write them is refused.
pub struct HostRead<'a, T> {
    /// Not a reference, which would count as live while dropping the lease lets a writer in.
    elements: *const [T],
    _lease: Lease<'a>,
}

/// The elements of a [`HostBuffer`](crate::HostBuffer), for writing. While it is out, work that
/// would use them is refused.
pub struct HostWrite<'a, T> {
    elements: *mut [T],
    _lease: Lease<'a>,
}

impl<'a> Region<'a> {
    /// Waits for the uses that conflict with this region's, and keeps further ones off. It fails if
    /// the region is read, and holds a result of failed work.
    pub(crate) fn lease(&self, purpose: Purpose, deadline: Deadline) -> Result<Lease<'a>> {
        self.access.allocation.context.native().check()?;
        let lease = Lease::take(self.access.tracked(), purpose, deadline)?;
        self.expect_untainted().map(|()| lease)
    }

    /// Comes once the host has waited for the region's writers, as its own use of it.
    pub(crate) fn expect_untainted(&self) -> Result<()> {
        self.access.tracked().expect_untainted()
    }

    /// The lease of a host guard, which shows the contents even if it is for writing.
    fn guard(mut self, deadline: Deadline) -> Result<Lease<'a>> {
        self.access.effect = Effect::None;
        let lease = self.lease(Purpose::Guard, deadline)?;
        self.access.allocation.context.after_wait();
        Ok(lease)
    }

    /// Where the host reaches the region, which must not be device memory.
    pub(crate) fn host_start<T>(&self) -> *mut T {
        if self.bytes == 0 {
            NonNull::dangling().as_ptr()
        } else {
            pointer(self.access.allocation.host_address(self.address))
        }
    }
}

// SAFETY: it stands for a `&[T]`.
unsafe impl<T: Sync> Send for HostRead<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HostRead<'_, T> {}
// SAFETY: it stands for a `&mut [T]`.
unsafe impl<T: Send> Send for HostWrite<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HostWrite<'_, T> {}

impl<'a, T: Pod> HostRead<'a, T> {
    /// `region` is `len` elements that the host can reach.
    pub(crate) fn new(region: Region<'a>, len: usize, deadline: Deadline) -> Result<Self> {
        Ok(Self {
            elements: slice_from_raw_parts_mut(region.host_start(), len),
            _lease: region.guard(deadline)?,
        })
    }
}

impl<'a, T: Pod> HostWrite<'a, T> {
    /// `region` is `len` elements that the host can reach, and is one that writes.
    pub(crate) fn new(region: Region<'a>, len: usize, deadline: Deadline) -> Result<Self> {
        Ok(Self {
            elements: slice_from_raw_parts_mut(region.host_start(), len),
            _lease: region.guard(deadline)?,
        })
    }
}

impl<T> Deref for HostRead<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lease borrows the memory, and keeps every writer off it.
        unsafe { &*self.elements }
    }
}

impl<T> Deref for HostWrite<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lease borrows the memory, and keeps every other user off it.
        unsafe { &*self.elements }
    }
}

impl<T> DerefMut for HostWrite<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.elements }
    }
}

impl<T: fmt::Debug> fmt::Debug for HostRead<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for HostWrite<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
