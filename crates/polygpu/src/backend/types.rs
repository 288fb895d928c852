//! The vendor-neutral values that cross the backend traits.

use std::ffi::c_void;

use crate::{Capabilities, Limits, Uuid};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct $name(pub *mut c_void);

        // SAFETY: an opaque token; every backend accepts its handles from any thread.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}
    )*};
}

handles! {
    /// `CUcontext`, or the ordinal of a HIP or host device.
    ContextHandle;
    /// `CUstream`, `hipStream_t`, or a host queue.
    StreamHandle;
    /// `CUevent`, `hipEvent_t`, or a host event.
    EventHandle;
    /// `CUmodule`, `hipModule_t`, or a host shared object.
    ModuleHandle;
    /// A kernel of a module. It lives as long as the module.
    FunctionHandle;
    /// `CUgraph`, `hipGraph_t`, or a host recording.
    GraphHandle;
    /// A node of a graph. It lives as long as the graph.
    NodeHandle;
    /// `CUgraphExec`, `hipGraphExec_t`, or a host sequence.
    ExecutableHandle;
}

/// An address that kernels can use.
pub(crate) type Address = u64;

pub(crate) fn address<T>(pointer: *const T) -> Address {
    pointer.expose_provenance() as Address
}

pub(crate) fn pointer<T>(address: Address) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

/// Backends take an upload of this size without waiting for the stream.
pub(crate) const PROMPT_UPLOAD_BYTES: usize = 64 << 10;

/// All that is fixed about a device.
#[derive(Clone, Debug)]
pub(crate) struct DeviceInfo {
    pub name: String,
    /// What the compiler targets: `sm_90`, `gfx942:sramecc+:xnack-`, `x86_64`.
    pub architecture: String,
    pub pci_address: Option<crate::PciAddress>,
    pub uuid: Option<Uuid>,
    pub total_memory: usize,
    /// Its memory is the process's own, so staging a copy gains nothing.
    pub is_cpu: bool,
    /// It shares the host's page tables, so it may read any memory late, as if it were pinned.
    /// Then even a small upload waits for the stream.
    pub reads_host_in_place: bool,
    /// A cooperative launch on a capturing stream becomes a node, and does not run at once.
    pub captures_cooperative: bool,
    pub warp_size: u32,
    pub limits: Limits,
    pub capabilities: Capabilities,
}

/// How urgently the device schedules a stream's work beside that of others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The lowest that the device has. On NVIDIA that is the same as `Normal`.
    Low,
    /// The driver's default.
    #[default]
    Normal,
    /// The highest that the device has.
    High,
}

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// Ordering only, which is cheapest.
    Ordering,
    /// It also takes a time stamp.
    Timing,
}

/// Where memory lives, and who can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On a device, out of the host's reach.
    Device,
    /// On the host, locked in place so that devices can reach it.
    Pinned,
    /// Moved by the driver to whichever side uses it.
    Managed,
}

/// What a driver knows of an address, from [`Context::pointer_info`](crate::Context::pointer_info).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PointerInfo {
    /// The kind of memory.
    pub kind: MemoryKind,
    /// The ordinal of the device that it was allocated on, or for.
    pub device: usize,
    /// The addresses of the driver's allocation, which may be more than a buffer asked for.
    /// For registered memory ROCm gives no start, and this is only the byte that was asked about.
    pub range: std::ops::Range<u64>,
}

/// One side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Device or managed memory.
    Device(Address),
    /// Pinned memory, by the address that the host uses.
    Pinned(Address),
}

impl Place {
    pub fn address(self) -> Address {
        let (Self::Device(address) | Self::Pinned(address)) = self;
        address
    }

    pub fn offset(self, bytes: usize) -> Self {
        match self {
            Self::Device(address) => Self::Device(address + bytes as Address),
            Self::Pinned(address) => Self::Pinned(address + bytes as Address),
        }
    }
}

/// The shape of a 2D copy, in bytes. Each pitch is at least the width, and below 2 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rectangle {
    pub width: usize,
    pub rows: usize,
    pub source_pitch: usize,
    pub target_pitch: usize,
}

/// The element that a fill repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    U8(u8),
    U16(u16),
    U32(u32),
}
