//! IPC handles and signals.

use std::ffi::c_void;

use polygpu_sys::hip::*;

use super::context::Context;
use super::shared_event::SharedEvent;
use crate::backend::vendor::{call, release, within};
use crate::backend::{
    Address, EventHandle, Ipc, IpcToken, Memory, MemoryKind, SignalAction, SignalStep, Signalling,
    StreamHandle, address, pointer,
};
use crate::{Error, Result};

fn into_handle(event: SharedEvent) -> EventHandle {
    EventHandle(Box::into_raw(Box::new(event)).cast())
}

/// # Safety
/// The handle is from `into_handle`, and is not destroyed while the result is used.
unsafe fn event_at<'a>(handle: EventHandle) -> &'a SharedEvent {
    // SAFETY: as the caller promises.
    unsafe { &*handle.0.cast() }
}

/// ROCr has two ways to share memory. Some kernel drivers have only one, and it does not say so.
fn advise_on_mode(error: Error) -> Error {
    if error.kind() != crate::ErrorKind::Driver {
        return error;
    }
    error.with_advice("try HSA_ENABLE_IPC_MODE_LEGACY=0, or 1, the same in every process")
}

#[cfg_attr(not(feature = "share"), allow(dead_code, reason = "only `share` makes IPC handles"))]
impl Ipc for Context {
    fn allocate_ipc(&self, bytes: usize) -> Result<(Address, IpcToken)> {
        let start = self.allocate(MemoryKind::Device, bytes)?;
        // SAFETY: the allocation is new, and is freed on failure.
        let handle: hipIpcMemHandle_t = unsafe {
            within!(self, get!(hipIpcGetMemHandle(pointer(start))))
                .inspect_err(|_| _ = self.free_ipc(start, bytes))
        }
        .map_err(advise_on_mode)?;
        Ok((start, bytemuck::cast(handle.reserved)))
    }

    unsafe fn open_ipc(&self, token: &IpcToken, _: usize) -> Result<Address> {
        let handle = hipIpcMemHandle_t { reserved: bytemuck::cast(*token) };
        // SAFETY: the caller vouches for the token.
        unsafe { within!(self, get!(hipIpcOpenMemHandle(handle, hipIpcMemLazyEnablePeerAccess))) }
            .map(|start: *mut c_void| address(start))
            .map_err(advise_on_mode)
    }

    unsafe fn close_ipc(&self, address: Address, _: usize) -> Result<()> {
        // SAFETY: it is open and unused.
        unsafe { release!(self, hipIpcCloseMemHandle(pointer(address))) }
    }

    fn create_ipc_event(&self) -> Result<(EventHandle, IpcToken)> {
        SharedEvent::create(self).map(|(event, token)| (into_handle(event), token))
    }

    unsafe fn open_ipc_event(&self, token: &IpcToken) -> Result<EventHandle> {
        SharedEvent::open(self, token).map(into_handle)
    }

    unsafe fn destroy_ipc_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: the handle is a box that `into_handle` made, and nothing uses it any more.
        unsafe { Box::from_raw(event.0.cast::<SharedEvent>()).close(self) }
    }

    unsafe fn record_ipc_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { event_at(event).record(self, stream) }
    }

    unsafe fn wait_ipc_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { event_at(event).wait(self, stream) }
    }
}

impl Signalling for Context {
    /// One call a step. In a batch, 6.4 lets a write overtake a wait, and 7.2 refuses every batch.
    unsafe fn signal(&self, stream: StreamHandle, steps: &[SignalStep]) -> Result<()> {
        let (_current, stream) = (self.enter()?, hipStream_t(stream.0));
        steps.iter().try_for_each(|&SignalStep { action, address, wide, value }| {
            let (word, test) = (
                pointer(address),
                if action == SignalAction::WaitEqual {
                    hipStreamWaitValueEq
                } else {
                    hipStreamWaitValueGte
                },
            );
            // SAFETY: the word is live and aligned.
            unsafe {
                match (action, wide) {
                    (SignalAction::Write, false) => {
                        call!(self.api, hipStreamWriteValue32(stream, word, value as u32, 0))
                    }
                    (SignalAction::Write, true) => {
                        call!(self.api, hipStreamWriteValue64(stream, word, value, 0))
                    }
                    (_, false) => call!(
                        self.api,
                        hipStreamWaitValue32(stream, word, value as u32, test, u32::MAX)
                    ),
                    (_, true) => {
                        call!(self.api, hipStreamWaitValue64(stream, word, value, test, u64::MAX))
                    }
                }
            }
        })
    }
}
