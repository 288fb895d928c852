//! A CUDA context, and making it current around a call.

use polygpu_sys::cuda::*;

use super::api::Api;
use super::burst::Bursts;
use crate::Result;
use crate::backend::vendor::relaxed::Relaxed;
use crate::backend::vendor::{call, get};
use crate::backend::{DeviceInfo, Owner};
use crate::process::InCall;

pub(super) struct Context {
    pub api: &'static Api,
    pub device: CUdevice,
    /// As in [`DeviceInfo`].
    pub reads_host_in_place: bool,
    pub handle: CUcontext,
    pub ownership: Ownership,
    /// `None` if each launch goes to the driver within its own call.
    pub bursts: Option<Box<Bursts>>,
}

pub(super) enum Ownership {
    Primary,
    Created,
    Borrowed { _owner: Owner },
}

/// Puts the thread's previous context back when dropped.
pub(super) struct Current<'a> {
    api: &'a Api,
    previous: Option<CUcontext>,
    _relaxed: Option<Relaxed<CUstreamCaptureMode, CUresult>>,
    _call: Option<InCall>,
}

#[inline]
fn relax(api: &Api) -> Option<Relaxed<CUstreamCaptureMode, CUresult>> {
    Relaxed::new(api.functions.cuThreadExchangeStreamCaptureMode, CU_STREAM_CAPTURE_MODE_RELAXED)
}

impl Context {
    pub fn primary(api: &'static Api, device: CUdevice, info: &DeviceInfo) -> Result<Self> {
        let _relaxed = relax(api);
        // SAFETY: the device is the driver's.
        let handle = unsafe { get!(api, cuDevicePrimaryCtxRetain(device)) }?;
        Ok(Self {
            api,
            device,
            reads_host_in_place: info.reads_host_in_place,
            handle,
            ownership: Ownership::Primary,
            bursts: None,
        })
    }

    pub fn create(api: &'static Api, device: CUdevice, info: &DeviceInfo) -> Result<Self> {
        let _relaxed = relax(api);
        // SAFETY: the device is the driver's.
        let handle = unsafe { get!(api, cuCtxCreate(0, device)) }?;
        let context = Self {
            api,
            device,
            reads_host_in_place: info.reads_host_in_place,
            handle,
            ownership: Ownership::Created,
            bursts: None,
        };
        // SAFETY: creating it pushed it onto this thread's stack.
        unsafe { get!(api, cuCtxPopCurrent()) }.map(|_: CUcontext| context)
    }

    /// Whether somebody has retained the device's primary context.
    pub fn primary_is_active(api: &Api, device: CUdevice) -> Result<bool> {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: the outputs are locals.
        unsafe { call!(api, cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)) }?;
        Ok(active != 0)
    }

    /// The same context for one of its own parts, which is dropped before it.
    pub fn alias(&self) -> Self {
        Self { ownership: Ownership::Borrowed { _owner: Box::new(()) }, bursts: None, ..*self }
    }

    /// Makes the context current, and the thread's capture mode [relaxed](Relaxed).
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>> {
        let (call, mut current) = (InCall::begin()?, self.enter_to_queue()?);
        current._call = Some(call);
        current._relaxed = relax(self.api);
        Ok(current)
    }

    /// Makes the context current, for a call that only queues work and so harms no capture.
    ///
    /// On a thread that had none, a primary context stays current, so
    /// that the next call only has to look. Another never does, as it may be destroyed.
    #[inline]
    pub fn enter_to_queue(&self) -> Result<Current<'_>> {
        // SAFETY: the output is a local.
        let found: CUcontext = unsafe { get!(self.api, cuCtxGetCurrent()) }?;
        if found == self.handle {
            return Ok(Current { api: self.api, previous: None, _relaxed: None, _call: None });
        }
        // SAFETY: the context is live.
        unsafe { call!(self.api, cuCtxSetCurrent(self.handle)) }?;
        Ok(Current {
            api: self.api,
            previous: (found != CUcontext::NULL || !matches!(self.ownership, Ownership::Primary))
                .then_some(found),
            _relaxed: None,
            _call: None,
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
        self.bursts = None;
        let _relaxed = relax(self.api);
        // SAFETY: this gives up the one reference that was taken, after all objects are gone.
        let _ = unsafe {
            match self.ownership {
                Ownership::Primary => call!(self.api, cuDevicePrimaryCtxRelease(self.device)),
                Ownership::Created => call!(self.api, cuCtxDestroy(self.handle)),
                Ownership::Borrowed { .. } => Ok(()),
            }
        };
    }
}
