//! What a backend implements to work beside other libraries. The rules of `traits` hold here too.

use super::{Address, DriverContext, StreamHandle};
use crate::{Error, Result};

/// Keeps something of another library's alive until it is dropped.
pub(crate) type Owner = Box<dyn Send + Sync>;

/// A function that a host stream calls.
pub(crate) type CpuWork = std::sync::Weak<dyn Fn() + Send + Sync>;

/// What a handle of another library's stands for.
pub(crate) struct FoundContext {
    pub ordinal: usize,
    /// `None` if it is the device's primary context.
    pub context: Option<Box<dyn DriverContext>>,
}

pub(crate) trait Foreign {
    /// The handle by which other libraries know the context, or null if they go by its device.
    fn native_handle(&self) -> *mut std::ffi::c_void {
        std::ptr::null_mut()
    }
    /// Runs `work` with the context current.
    fn while_current(&self, work: &mut dyn FnMut()) -> Result<()>;
    /// [`while_current`](Self::while_current), for `work` that only puts kernels and copies on the
    /// stream, and makes no call of polygpu's.
    #[inline]
    fn queue_kernels(&self, _: StreamHandle, work: &mut dyn FnMut()) -> Result<()> {
        self.while_current(work)
    }
    /// Gives the driver the [deferred](super::Kernels::launch_or_defer) launches of the stream, or
    /// else of every stream, and defers none there while the result lives.
    unsafe fn lend(&self, _: Option<StreamHandle>) -> Result<Option<Owner>> {
        Ok(None)
    }
    /// Fails unless the stream, which may be null, is one of this context's.
    unsafe fn check_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Queues a call of `work` on the stream's own thread, where the device is the CPU. It does not
    /// panic, and its caller keeps it alive while it can be called.
    unsafe fn call_on_cpu(&self, _: StreamHandle, _: CpuWork) -> Result<()> {
        Err(Error::unsupported("only a stream of the host backend runs Rust code")
            .with_advice("`interop::enqueue` queues another library's work on a GPU"))
    }
    /// Where kernels reach the byte at `host`, which somebody has pinned.
    #[cfg_attr(not(feature = "dlpack"), allow(dead_code))]
    fn pinned_on_device(&self, host: Address) -> Result<Address> {
        Ok(host)
    }
    /// Waits for the work that other libraries have queued in the context.
    fn synchronize_foreign(&self) -> Result<()>;
}
