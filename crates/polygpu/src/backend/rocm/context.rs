//! HIP's notion of a context: the thread's current device.
//!
//! Its context calls are not used. They isolate nothing, and popping does not restore the device.

use std::ffi::c_int;

use polygpu_sys::hip::*;

use super::api::Api;
use super::managed::Relays;
use super::slots::Slots;
use crate::Result;
use crate::backend::vendor::relaxed::Relaxed;
use crate::backend::vendor::{call, get};
use crate::process::InCall;

pub(super) struct Context {
    pub api: &'static Api,
    pub device: c_int,
    /// Its streams can write and wait for words in pages that are registered.
    pub signals_on_host_pages: bool,
    pub slots: Slots,
    pub relays: Relays,
}

/// Puts the thread's previous device back when dropped.
pub(super) struct Current<'a> {
    api: &'a Api,
    previous: Option<c_int>,
    _relaxed: Option<Relaxed<hipStreamCaptureMode, hipError_t>>,
    _call: InCall,
}

impl Context {
    /// Makes the device current. With another one current, a launch fails in 7.2, and looking up
    /// a function aborts the process in 6.4. It also makes the thread's capture mode [relaxed](Relaxed).
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>> {
        let _call = InCall::begin()?;
        // SAFETY: the output is a local.
        let found: c_int = unsafe { get!(self.api, hipGetDevice()) }?;
        let previous = (found != self.device).then_some(found);
        if previous.is_some() {
            // SAFETY: the runtime counted this device.
            unsafe { call!(self.api, hipSetDevice(self.device)) }?;
        }
        let exchange = self.api.functions.hipThreadExchangeStreamCaptureMode;
        let _relaxed = Relaxed::new(exchange, hipStreamCaptureModeRelaxed);
        Ok(Current { api: self.api, previous, _relaxed, _call })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever used them is destroyed before its context.
        unsafe {
            self.free_slots();
            self.free_relays();
        }
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: it was current a moment ago.
            let _ = unsafe { call!(self.api, hipSetDevice(previous)) };
        }
    }
}
