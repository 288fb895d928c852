//! Physical memory at an address.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Location, PhysicalMemory, Protection};
use crate::alloc::HeapId;
use crate::alloc::space::{Mapped, Physical};
use crate::memory::Allocation;
use crate::order::Deadline;
use crate::runtime::{Context, Device};
use crate::{Error, ErrorKind, Rejected, Result, process};

/// Physical memory at an address, from [`Reservation::map`](super::Reservation::map).
///
/// Dropped, it is unmapped some time after the work queued so far, and after the buffers over it
/// are gone. [`unmap`](Self::unmap) does it at once.
pub struct Mapping {
    mapped: Arc<Mapped>,
    context: Context,
}

/// What is behind an address, from [`Context::mapping_at`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MappingInfo {
    /// The addresses of the mapping.
    pub range: Range<u64>,
    /// Those of its reservation.
    pub reservation: Range<u64>,
    /// The memory, which this keeps alive.
    pub memory: PhysicalMemory,
}

impl Context {
    /// The mapping of this context that has `address` in it, be it yours or a tool's.
    pub fn mapping_at(&self, address: u64) -> Result<Option<MappingInfo>> {
        self.native().check()?;
        // The pages of ordinary buffers move, and are the allocator's own business.
        let is_cached = self.allocator().heap(HeapId::Device).pages_around(address).is_some();
        Ok(self.space().find(address).filter(|_| !is_cached).map(|mapped| MappingInfo {
            range: mapped.address..mapped.address + mapped.physical.bytes as u64,
            reservation: mapped.range.address..mapped.range.address + mapped.range.bytes as u64,
            memory: PhysicalMemory { physical: mapped.physical.clone(), context: self.clone() },
        }))
    }
}

impl Physical {
    /// `device` is of the same runtime.
    pub(super) fn expect_reachable_by(&self, device: &Device) -> Result<()> {
        let home = device.runtime().device(self.ordinal)?;
        if self.location == Location::Host || home == *device || device.can_access(&home)? {
            return Ok(());
        }
        Err(Error::unsupported(format!("{device} cannot access the memory of {home}")))
    }
}

impl Mapping {
    pub(super) fn new(context: &Context, mapped: Arc<Mapped>) -> Self {
        Self { mapped, context: context.clone() }
    }

    /// Its first address.
    pub fn address(&self) -> u64 {
        self.mapped.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.mapped.physical.bytes
    }

    fn ordinal_of(&self, device: &Device) -> Result<usize> {
        self.context.native().check()?;
        let ours = self.context.device();
        if device.runtime() != ours.runtime() {
            return Err(Error::new(
                ErrorKind::WrongContext,
                format!("{device} is not of the same runtime as {ours}"),
            ));
        }
        Ok(device.ordinal())
    }

    /// What `device` may do to it.
    pub fn protection(&self, device: &Device) -> Result<Protection> {
        Ok(self.mapped.protection(self.ordinal_of(device)?))
    }

    /// Sets what `device` may do to it: the context's own, or a peer. It takes effect at once.
    ///
    /// # Safety
    /// No work, queued already or later, may exceed the new protection.
    pub unsafe fn set_protection(&self, device: &Device, protection: Protection) -> Result<()> {
        let ordinal = self.ordinal_of(device)?;
        self.mapped.physical.expect_reachable_by(device)?;
        self.mapped.grant((ordinal, protection))
    }

    /// Waits for the work queued on the context's streams, and unmaps it.
    /// It is refused while a buffer over it is alive.
    pub fn unmap(self) -> Result<(), Rejected<Self>> {
        let attempt = || {
            self.context.native().check()?;
            self.context.streams().pending().wait(Deadline::Never)?;
            if Arc::strong_count(&self.mapped) > 1 {
                self.context.allocator().release_mappings(Deadline::Never)?;
            }
            // SAFETY: the untracked work has finished, and a buffer's work holds the mapping.
            unsafe { self.mapped.unmap_if_sole() }
        };
        attempt().map_err(|error| Rejected::new(error, self))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if process::is_live() && self.mapped.is_mapped() {
            let last = Allocation::mapped(
                &self.context,
                self.address(),
                self.bytes(),
                self.mapped.clone(),
            );
            last.tracker().keep_until(self.context.streams().pending());
        }
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mapping({} bytes at {:#x})", self.bytes(), self.address())
    }
}
