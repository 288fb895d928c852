//! Working beside other libraries: their contexts, streams and memory in, and ours out.
//!
//! Handles are plain pointers: a `CUcontext`, and a `CUstream` or `hipStream_t`. Whatever is
//! borrowed comes with an `owner`, which polygpu drops once it has finished with the handle. Pass the
//! other library's own object, or `()` if the handle outlives the polygpu context. If work is
//! still in flight when its user goes, a later wait or poll drops the owner, on whichever thread makes
//! it. No thread of polygpu's does so on a GPU, where asking about a stream at a time that the
//! program has not chosen could spoil another library's capture. So if an owner holds objects of
//! the same context, [synchronize](Context::synchronize) before the last of them is dropped.
//!
//! Ordering stays automatic if each hand-over of memory names a stream. [`borrow_memory`] takes the
//! one on which the memory was last used, and [`enqueue`] declares what foreign work touches.
//!
//! ```
//! use polygpu::{Argument, Context, interop};
//!
//! let context = Context::gpu_or_host()?;
//! let (stream, other) = (context.stream()?, context.stream()?);
//! let (input, output) = (other.upload(&[1.0f32; 4])?, other.zeros::<f32>(4)?);
//! interop::enqueue(&stream, &[Argument::reads(&input), Argument::writes(&output)], |handle| {
//!     // Call cuBLAS here, on `handle`, with `input.device_ptr()` and `output.device_ptr()`.
//! })?;
//! other.download(&output)?; // waits for that call
//! # Ok::<(), polygpu::Error>(())
//! ```

mod addresses;
#[cfg(feature = "dlpack")]
pub mod dlpack;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod library;
mod resource;
mod work;

use std::ffi::c_void;

pub use addresses::{AddressMap, BufferTail};
#[cfg(any(feature = "cuda", feature = "rocm"))]
pub use library::LibrarySearch;
pub use resource::{FailureReporter, Resource, ResourceWatch};
pub use work::{declare, enqueue, enqueue_kernels, enqueue_on_cpu, outside_captures, with_current};

use bytemuck::Pod;

use crate::backend::{ContextHandle, FoundContext, Owner, Priority, StreamHandle};
use crate::memory::{Access, Buffer, DevicePtr};
use crate::memory::{Allocation, Borrowed, byte_size};
use crate::runtime::{Context, Runtime};
use crate::stream::Stream;
use crate::{Error, Result, process};

/// Keeps the launches of `stream`, or else of all the context's streams, out of bursts while the
/// result lives, since another library sees only the work that the driver has.
fn lend(context: &Context, stream: Option<StreamHandle>) -> Result<Option<Owner>> {
    // SAFETY: each caller has a live stream of this context.
    context.native().call(|driver| unsafe { driver.lend(stream) })
}

/// [`lend`], for a handle that is never given back.
fn lend_for_good(context: &Context, stream: Option<StreamHandle>) -> Result<()> {
    lend(context, stream).map(std::mem::forget)
}

/// The context with this handle, or with null the one that is current on this thread.
///
/// Most libraries use the device's [primary context](crate::Device::primary_context), and for that
/// this gives the usual `Context`. Each call for another gives a separate one. HIP takes only null.
///
/// # Safety
/// It is a context of `runtime`, which is not destroyed before `owner` is dropped.
pub unsafe fn borrow_context(
    runtime: &Runtime,
    handle: *mut c_void,
    owner: impl Send + Sync + 'static,
) -> Result<Context> {
    process::check()?;
    // SAFETY: as the caller promises.
    let FoundContext { ordinal, context } =
        unsafe { runtime.driver().find_context(ContextHandle(handle), Box::new(owner)) }?;
    let device = runtime.device(ordinal)?;
    let context = context.map_or_else(
        || device.primary_context(),
        |context| Context::new(device.clone(), context),
    )?;
    lend_for_good(&context, None).map(|()| context)
}

/// The `CUcontext`, which is valid while `context` lives. It is null on ROCm and host, where
/// libraries go by the [device](crate::Device::ordinal).
pub fn context_handle(context: &Context) -> Result<*mut c_void> {
    lend_for_good(context, None)?;
    context.native().call(|driver| Ok(driver.native_handle()))
}

/// A [`Stream`] that queues its work on another library's. Null is the vendor's default stream.
///
/// # Safety
/// The stream is not destroyed before `owner` is dropped. While its library captures a graph on
/// it, neither it nor a buffer with unfinished work on it is used or dropped.
pub unsafe fn borrow_stream(
    context: &Context,
    handle: *mut c_void,
    owner: impl Send + Sync + 'static,
) -> Result<Stream> {
    let handle = StreamHandle(handle);
    // SAFETY: the stream is live.
    context.native().call(|driver| unsafe { driver.check_stream(handle) })?;
    // It may be one of polygpu's own.
    lend_for_good(context, Some(handle))?;
    Ok(Stream::new(context, context.streams().borrow(handle, Box::new(owner)), Priority::Normal))
}

/// The stream's handle, which is valid while `stream` and its capture, if any, live. Work that is queued through it is in
/// order with the stream's own, but only [`enqueue`] orders it with other streams. A capture's stream
/// [infers](crate::graph::CaptureOptions::infer_edges) no edges from here on.
pub fn stream_handle(stream: &Stream) -> Result<*mut c_void> {
    stream.context().native().check()?;
    lend_for_good(stream.context(), Some(stream.home().handle()))?;
    match stream.recorder() {
        None => stream.home().expose()?,
        Some(recorder) => recorder.expose()?,
    }
    Ok(stream.home().handle().0)
}

/// A number that no other live stream has, under which a library can keep a workspace for this one.
/// A capture's stream has none: its work runs later, on any stream.
#[inline]
pub fn stream_id(stream: &Stream) -> Result<Option<usize>> {
    stream.context().native().check()?;
    Ok(stream.recorder().is_none().then(|| stream.home().progress().id()))
}

/// A [`Buffer`] over another library's device memory, which is ready once `stream` has done the work
/// queued so far. To hand it back, [`enqueue`] a write of it on that library's stream.
///
/// After a failure, `owner` has been dropped.
///
/// # Safety
/// The stream's context can read and write `len` elements at `start` until `owner` is dropped.
/// Meanwhile, whatever else uses them is ordered with this buffer's uses.
pub unsafe fn borrow_memory<T: Pod>(
    stream: &Stream,
    start: DevicePtr<T>,
    len: usize,
    owner: impl Send + Sync + 'static,
) -> Result<Buffer<T>> {
    // SAFETY: as the caller promises.
    unsafe { borrow(stream, Borrowed::on_device(start.address()), len, Box::new(owner)) }
}

/// [`borrow_memory`], for any kind of memory.
///
/// # Safety
/// As for that.
unsafe fn borrow<T: Pod>(
    stream: &Stream,
    memory: Borrowed,
    len: usize,
    owner: Owner,
) -> Result<Buffer<T>> {
    let (address, bytes) = (memory.address, byte_size::<T>(len)?);
    let is_range = address.checked_add(bytes as u64).is_some() && (address != 0 || bytes == 0);
    if !is_range || !address.is_multiple_of(align_of::<T>() as u64) {
        let name = std::any::type_name::<T>();
        return Err(Error::invalid(format!(
            "{len} elements of `{name}` cannot be at {address:#x}"
        )));
    }
    let owner = Box::new((owner, lend(stream.context(), None)?));
    let allocation = Allocation::borrowed(stream.context(), memory, owner);
    stream.submit([Access::new(&allocation, true)], |_, _| Ok(()))?;
    Ok(Buffer::new(allocation, len))
}

/// [`Context::synchronize`], and also waits for all that other libraries have queued in the context.
///
/// Call it before freeing memory that they use, or putting it to sleep. Beside a capture, which the
/// driver's wait would spoil, it is refused as [`outside_captures`] is.
pub fn synchronize(context: &Context) -> Result<()> {
    outside_captures(context, || context.native().call(|driver| driver.synchronize_foreign()))??;
    context.synchronize()
}
