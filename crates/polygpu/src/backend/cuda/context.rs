//! A CUDA context, and making it current around a call.

use polygpu_sys::cuda::*;

use super::api::Api;
use super::device;
use crate::Result;
use crate::backend::vendor::{call, get};

pub(super) struct Context {
    pub api: &'static Api,
    pub device: CUdevice,
    /// The device shares the host's page tables, so it may read any memory late, as if pinned.
    pub reads_host_in_place: bool,
    pub handle: CUcontext,
    primary: bool,
}

/// Puts the thread's previous context back when dropped.
pub(super) struct Current<'a> {
    api: &'a Api,
    previous: Option<CUcontext>,
}

impl Context {
    pub fn primary(api: &'static Api, device: CUdevice) -> Result<Self> {
        // SAFETY: the device is the driver's.
        Self::new(api, device, unsafe { get!(api, cuDevicePrimaryCtxRetain(device)) }?, true)
    }

    pub fn create(api: &'static Api, device: CUdevice) -> Result<Self> {
        // SAFETY: the device is the driver's.
        let context = Self::new(api, device, unsafe { get!(api, cuCtxCreate(0, device)) }?, false)?;
        // SAFETY: creating it pushed it onto this thread's stack.
        unsafe { get!(api, cuCtxPopCurrent()) }.map(|_: CUcontext| context)
    }

    fn new(api: &'static Api, device: CUdevice, handle: CUcontext, primary: bool) -> Result<Self> {
        let mut context = Self { api, device, reads_host_in_place: false, handle, primary };
        context.reads_host_in_place = device::attribute(
            api,
            device,
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
        )? != 0;
        Ok(context)
    }

    /// Makes the context current. On a thread that had none, a primary context stays current, so
    /// that the next call only has to look. A created one never does, as it may be destroyed.
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>> {
        // SAFETY: the output is a local.
        let found: CUcontext = unsafe { get!(self.api, cuCtxGetCurrent()) }?;
        if found == self.handle {
            return Ok(Current { api: self.api, previous: None });
        }
        // SAFETY: the context is live.
        unsafe { call!(self.api, cuCtxSetCurrent(self.handle)) }?;
        Ok(Current {
            api: self.api,
            previous: (found != CUcontext::NULL || !self.primary).then_some(found),
        })
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: it was current a moment ago. If its owner has destroyed it, this only fails.
            let _ = unsafe { call!(self.api, cuCtxSetCurrent(previous)) };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that was taken, after all objects are gone.
        let _ = unsafe {
            if self.primary {
                call!(self.api, cuDevicePrimaryCtxRelease(self.device))
            } else {
                call!(self.api, cuCtxDestroy(self.handle))
            }
        };
    }
}
