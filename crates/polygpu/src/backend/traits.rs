//! What a backend implements, split by concept.
//!
//! # Safety
//!
//! Every `unsafe fn` here asks the same of its caller: handles are live and come from this
//! context, address ranges lie within live allocations, and whatever queued work uses stays alive
//! until that work is done. Sizes are never zero. A method says what more it needs.
//!
//! Every method may be called from any thread, runs in its own context, and leaves the thread's
//! current context as it found it.

use std::mem::MaybeUninit;
use std::time::Duration;

use super::types::*;
use super::{
    Foreign, FoundContext, Graphs, Ipc, KernelLimits, Kernels, Modules, Owner, Signalling,
    VirtualMemory,
};
use crate::{Error, Result, Version};

/// One loaded and initialised vendor, with at least one device.
pub(crate) trait Driver: Send + Sync {
    fn version(&self) -> Version;
    /// The devices, by ordinal.
    fn devices(&self) -> &[DeviceInfo];
    /// A reference to the context that the device shares with other libraries.
    fn primary_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>>;
    /// Called only for devices with `Capabilities::SEPARATE_CONTEXTS`.
    fn create_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>>;
    /// The context with this handle, which lives as long as `owner`. Null means the thread's.
    unsafe fn find_context(&self, handle: ContextHandle, owner: Owner) -> Result<FoundContext>;
    /// Whether kernels on `ordinal` can be let at the memory of `peer`, another device.
    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool>;
    /// Whether a wait for one whole device spoils the captures of the others too.
    fn waits_spoil_all_captures(&self) -> bool {
        false
    }
    /// A compiler whose output this driver loads.
    fn compiler(&self) -> &polygpu_compile::Compiler;
}

/// A context. Dropping it releases the vendor's; all its objects are destroyed before that.
pub(crate) trait DriverContext:
    Streams
    + Memory
    + Copies
    + Peers
    + VirtualMemory
    + Ipc
    + Signalling
    + Modules
    + Kernels
    + KernelLimits
    + Graphs
    + Foreign
    + Send
    + Sync
{
}

impl<
    T: Streams
        + Memory
        + Copies
        + Peers
        + VirtualMemory
        + Ipc
        + Signalling
        + Modules
        + Kernels
        + KernelLimits
        + Graphs
        + Foreign
        + Send
        + Sync,
> DriverContext for T
{
}

/// Streams and events.
pub(crate) trait Streams {
    /// A stream that does not synchronize with the vendor's default stream.
    fn create_stream(&self, priority: Priority) -> Result<StreamHandle>;
    /// Whether making a stream may wait for running kernels, so that it pays to keep spare ones.
    fn reuses_streams(&self) -> bool {
        false
    }
    /// Whether destroying an idle stream may wait for the work of others.
    fn destroying_streams_waits(&self) -> bool {
        false
    }
    /// Whether it has come to have work that may wait for running kernels, and that can be left undone.
    fn wants_idle_time(&self) -> bool {
        false
    }
    /// Does some of that work. Every stream is idle, and stays so meanwhile.
    fn use_idle_time(&self) {}
    /// Makes an idle stream as good as a new one.
    unsafe fn renew_stream(&self, _: StreamHandle) -> Result<()> {
        Ok(())
    }
    /// The stream is idle, unless the context has faulted.
    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;
    unsafe fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool>;
    /// Whether a graph is being captured on it. Asking harms no capture.
    unsafe fn stream_is_capturing(&self, _: StreamHandle) -> Result<bool> {
        Ok(false)
    }
    /// The context has died, perhaps of something that the backend has not seen. Its queued work
    /// need not run, and its waits must end.
    fn stop_all(&self, _fault: &Error) {}
    /// Whether none of its work can still run, once the context has faulted. A GPU's fault ends all
    /// the work that can reach a healthy context's memory.
    unsafe fn has_stopped(&self, _: StreamHandle) -> bool {
        true
    }
    /// Waits for the work queued before the call.
    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Makes later work wait for the event's latest record as of this call. The event may belong
    /// to another context of the same driver, and may be recorded again or destroyed at once.
    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;

    fn create_event(&self, kind: EventKind) -> Result<EventHandle>;
    /// The event may still be pending. This does not wait for it.
    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()>;
    /// Replaces the event's earlier record, even a pending one.
    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()>;
    /// The stream that recorded it is still live.
    unsafe fn event_is_done(&self, event: EventHandle) -> Result<bool>;
    /// The stream that recorded it is still live.
    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()>;
    /// Both are finished timing events. `None` if `end` came before `start`.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;
}

/// Allocating and pinning.
pub(crate) trait Memory {
    /// Whether freeing, unpinning and unloading wait for all work on the device.
    fn freeing_waits(&self) -> bool {
        true
    }
    /// Whether unmapping and releasing virtual memory, or destroying a graph, may wait so.
    fn unmapping_waits(&self) -> bool {
        true
    }
    /// Whether ordinary buffers should be made of virtual memory, where the device has it.
    fn prefers_pages(&self) -> bool {
        false
    }
    /// The device's free memory, in bytes.
    fn free_memory(&self) -> Result<usize>;
    /// Aligned to 256 bytes. The contents are arbitrary, but initialised as Rust sees it. The host
    /// reaches pinned and managed memory at the same address.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Address>;
    /// No queued work uses the allocation. This may wait for the whole device.
    unsafe fn free(&self, kind: MemoryKind, address: Address, bytes: usize) -> Result<()>;
    /// Pins the process's own memory, and gives the address at which kernels reach it.
    unsafe fn register(&self, host: Address, bytes: usize) -> Result<Address>;
    /// No queued work uses the range. This may wait for the whole device.
    unsafe fn unregister(&self, host: Address) -> Result<()>;
    /// Takes any address. `None` if the driver does not know it.
    fn pointer_info(&self, address: Address) -> Result<Option<PointerInfo>>;
}

/// Reaching other contexts of the same driver.
pub(crate) trait Peers {
    fn handle(&self) -> ContextHandle;
    /// Whether either side of a peer copy may be a module's variable.
    fn peers_reach_variables(&self) -> bool {
        true
    }
    /// Lets this context's kernels use the memory of `peer`. It may be enabled already.
    unsafe fn enable_peer_access(&self, peer: ContextHandle) -> Result<()>;
    /// Queues a copy of device memory between two contexts, with or without peer access.
    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        target: (ContextHandle, Address),
        source: (ContextHandle, Address),
        bytes: usize,
    ) -> Result<()>;
}

/// Copies and fills.
pub(crate) trait Copies {
    /// Whether a fill of pinned memory makes the caller wait for the stream.
    fn pinned_fill_waits(&self) -> bool {
        false
    }
    /// An image with the kernel `repeat_row(uint4* start, u64 count, u32 width, u32 rows)`, if the
    /// backend has one. It copies the first `width` of `count` vectors over all the others. A thread on
    /// the grid's x axis has one column, and a block on its y axis has so many `rows`.
    fn repeat_row_image(&self) -> Option<&'static [u8]> {
        None
    }
    /// Copies in stream order, and is finished with `source` on return. Up to 64 KiB of ordinary
    /// memory it does not wait for the stream, unless the device reads the host in place.
    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()>;
    /// Copies in stream order, and returns when `target` is filled.
    unsafe fn download(
        &self,
        stream: StreamHandle,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()>;
    /// Queues a copy between ranges that do not overlap, and are not both pinned.
    unsafe fn copy(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        bytes: usize,
    ) -> Result<()>;
    /// The same, row by row.
    unsafe fn copy_2d(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        shape: Rectangle,
    ) -> Result<()>;
    /// Queues `count` repeats of `pattern`, to whose size `target` is aligned.
    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()>;
}
