//! The traits and neutral types of virtual memory, sharing between processes, and signals.
//! The contract at the top of `traits.rs` holds here too.
//!
//! Each method is called only on a device that has the capability for it.

use super::{Address, EventHandle, Memory, MemoryKind, StreamHandle, Streams};
use crate::Result;

/// Where physical memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// On the context's device.
    #[default]
    Device,
    /// In the host's RAM, for devices to reach over the bus.
    Host,
}

/// What a device may do to a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Protection {
    /// Nothing.
    NoAccess,
    /// Read it.
    ReadOnly,
    /// Read and write it.
    ReadWrite,
}

/// How physical memory reaches another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// As a file descriptor, within one machine.
    Fd,
    /// As 64 plain bytes, also across an NVLink fabric. It needs access to an IMEX channel.
    Fabric,
}

/// Physical memory on its way to another process.
#[derive(Debug)]
#[non_exhaustive]
pub enum ExportedHandle {
    /// It keeps the memory alive while it is open.
    #[cfg(unix)]
    Fd(std::os::fd::OwnedFd),
    /// It can be imported while the exporter still has the memory.
    Fabric([u8; 64]),
}

impl ExportedHandle {
    /// Which kind it is.
    pub fn transport(&self) -> Transport {
        match self {
            #[cfg(unix)]
            Self::Fd(_) => Transport::Fd,
            Self::Fabric(_) => Transport::Fabric,
        }
    }
}

/// `CUmemGenericAllocationHandle`, HIP's counterpart, or a host file descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PhysicalHandle(pub u64);

/// What one device may do, by its ordinal.
pub(crate) type Grant = (usize, Protection);

/// Addresses and physical memory, apart. Sizes and addresses are multiples of the granularity.
pub(crate) trait VirtualMemory {
    /// A power of two.
    fn granularity(&self, location: Location) -> Result<usize>;
    /// `hint` is where it should be, or 0. The result may be elsewhere. With a hint, `alignment` may be 0.
    fn reserve(&self, bytes: usize, alignment: usize, hint: Address) -> Result<Address>;
    /// Nothing is mapped in the reservation.
    unsafe fn unreserve(&self, address: Address, bytes: usize) -> Result<()>;
    /// Whether unmapped and released memory may stay taken until its reservation is freed too.
    fn holds_memory_until_unreserved(&self) -> bool {
        false
    }

    fn create_physical(
        &self,
        bytes: usize,
        location: Location,
        transport: Option<Transport>,
    ) -> Result<PhysicalHandle>;
    /// It is mapped nowhere.
    unsafe fn release_physical(&self, physical: PhysicalHandle) -> Result<()>;
    /// It was created for `transport`, or imported through it.
    unsafe fn export_physical(
        &self,
        physical: PhysicalHandle,
        transport: Transport,
    ) -> Result<ExportedHandle>;
    /// Both arguments are untrusted.
    fn import_physical(&self, exported: &ExportedHandle, bytes: usize) -> Result<PhysicalHandle>;

    /// Maps all of `physical` at a free part of a reservation. `set_access` must follow.
    unsafe fn map(&self, address: Address, bytes: usize, physical: PhysicalHandle) -> Result<()>;
    /// Sets all the grants of one whole mapping. The mappings from `alike_from()` up to `address`
    /// adjoin it and have the same grants, so they may be set again.
    unsafe fn set_access(
        &self,
        address: Address,
        bytes: usize,
        grants: &[Grant],
        alike_from: &dyn Fn() -> Address,
    ) -> Result<()>;
    /// Unmaps one whole mapping, which no queued work uses.
    unsafe fn unmap(&self, address: Address, bytes: usize) -> Result<()>;
    /// [`unmap`](Self::unmap), for a new mapping whose access could not be set.
    unsafe fn undo_map(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.unmap(address, bytes) }
    }
}

/// What names an allocation or an event to another process.
pub(crate) type IpcToken = [u8; 64];

/// The older way to share, in which the creator stays the owner.
#[cfg_attr(not(feature = "share"), allow(dead_code))]
pub(crate) trait Ipc: Memory + Streams {
    fn allocate_ipc(&self, bytes: usize) -> Result<(Address, IpcToken)>;
    unsafe fn free_ipc(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: on a GPU it is an ordinary allocation.
        unsafe { self.free(MemoryKind::Device, address, bytes) }
    }
    /// The token is that of a live allocation of that size, in another process.
    unsafe fn open_ipc(&self, token: &IpcToken, bytes: usize) -> Result<Address>;
    unsafe fn close_ipc(&self, address: Address, bytes: usize) -> Result<()>;

    fn create_ipc_event(&self) -> Result<(EventHandle, IpcToken)>;
    /// The token is that of a live event, in another process.
    unsafe fn open_ipc_event(&self, token: &IpcToken) -> Result<EventHandle>;
    unsafe fn destroy_ipc_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: on a GPU it is an ordinary event.
        unsafe { self.destroy_event(event) }
    }
    unsafe fn record_ipc_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.record_event(event, stream) }
    }
    unsafe fn wait_ipc_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.wait_event(stream, event) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SignalAction {
    Write,
    WaitEqual,
    /// The word and the value are both below half their range, where CUDA's cyclic comparison
    /// and HIP's plain one agree.
    WaitAtLeast,
}

/// A stream's write of, or wait for, one aligned word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SignalStep {
    pub action: SignalAction,
    pub address: Address,
    /// The word has 64 bits, and not 32.
    pub wide: bool,
    pub value: u64,
}

impl SignalStep {
    /// Whether this wait ends while its word has `value`.
    pub fn is_met_by(&self, value: u64) -> bool {
        match self.action {
            SignalAction::WaitAtLeast => value >= self.value,
            _ => value == self.value,
        }
    }
}

pub(crate) trait Signalling {
    /// Queues the steps. Each takes effect after the one before, and after the stream's earlier work.
    unsafe fn signal(&self, stream: StreamHandle, steps: &[SignalStep]) -> Result<()>;
}
