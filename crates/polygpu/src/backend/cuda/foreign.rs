//! Working beside other libraries.

use polygpu_sys::cuda::*;

use super::Cuda;
use super::context::{Context, Ownership};
use crate::backend::vendor::{get, within};
use crate::backend::{Address, ContextHandle, Foreign, FoundContext, Owner, StreamHandle, pointer};
use crate::{Error, ErrorKind, Result};

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

impl Cuda {
    /// # Safety
    /// The handle is null, or that of a context which lives as long as `owner`.
    pub(super) unsafe fn borrow(
        &self,
        handle: ContextHandle,
        owner: Owner,
    ) -> Result<FoundContext> {
        let (api, mut handle) = (self.api, CUcontext(handle.0));
        if handle == CUcontext::NULL {
            // SAFETY: the output is a local.
            handle = unsafe { get!(api, cuCtxGetCurrent()) }?;
        }
        if handle == CUcontext::NULL {
            return Err(Error::new(
                ErrorKind::InvalidState,
                "this thread has no current CUDA context",
            ));
        }
        let mut context = Context {
            api,
            device: Default::default(),
            reads_host_in_place: false,
            handle,
            ownership: Ownership::Borrowed { _owner: owner },
            bursts: None,
        };
        // SAFETY: the output is a local.
        let device = unsafe { within!(context, get!(cuCtxGetDevice())) }?;
        let ordinal = (self.handles.iter().position(|&known| known == device))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "the context's device is unknown"))?;
        let info = &self.devices[ordinal];
        (context.device, context.reads_host_in_place) = (device, info.reads_host_in_place);
        // Retaining one that is not active would create it.
        let is_primary = Context::primary_is_active(api, device)?
            && Context::primary(api, device, info)?.handle == handle;
        Ok(FoundContext { ordinal, context: (!is_primary).then(|| Box::new(context) as _) })
    }
}

impl Foreign for Context {
    fn native_handle(&self) -> *mut std::ffi::c_void {
        self.handle.0
    }

    fn while_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.enter().map(|_current| work())
    }

    fn queue_kernels(&self, stream: StreamHandle, work: &mut dyn FnMut()) -> Result<()> {
        self.flushed(stream).and_then(|_| self.while_current(work))
    }

    unsafe fn lend(&self, stream: Option<StreamHandle>) -> Result<Option<Owner>> {
        self.suspend_bursts(stream)
    }

    unsafe fn check_stream(&self, stream: StreamHandle) -> Result<()> {
        if stream.0.addr() == PER_THREAD {
            return Err(Error::invalid(
                "the per-thread default stream is another one on each thread",
            ));
        }
        let mut owner = CUcontext::NULL;
        // SAFETY: the stream is live, and the output is a local.
        unsafe { within!(self, call!(cuStreamGetCtx(CUstream(stream.0), &mut owner))) }?;
        (owner == self.handle).then_some(()).ok_or_else(|| {
            Error::new(ErrorKind::WrongContext, "the stream belongs to another context")
        })
    }

    fn pinned_on_device(&self, host: Address) -> Result<Address> {
        // SAFETY: the driver only looks the address up, and the output is a local.
        unsafe { within!(self, get!(cuMemHostGetDevicePointer(pointer(host), 0))) }
    }

    fn synchronize_foreign(&self) -> Result<()> {
        // SAFETY: it takes nothing.
        unsafe { within!(self, call!(cuCtxSynchronize())) }
    }
}
