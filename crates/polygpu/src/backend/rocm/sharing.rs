//! IPC handles and signals.

use std::ffi::c_void;

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{call, release, within};
use crate::backend::{
    Address, EventHandle, Ipc, IpcToken, Memory, MemoryKind, SignalAction, SignalStep, Signalling,
    StreamHandle, Streams, address, pointer,
};

impl Ipc for Context {
    fn allocate_ipc(&self, bytes: usize) -> Result<(Address, IpcToken)> {
        let start = self.allocate(MemoryKind::Device, bytes)?;
        // SAFETY: the allocation is new, and is freed on failure.
        let handle: hipIpcMemHandle_t = unsafe {
            within!(self, get!(hipIpcGetMemHandle(pointer(start))))
                .inspect_err(|_| _ = self.free_ipc(start, bytes))
        }?;
        Ok((start, bytemuck::cast(handle.reserved)))
    }

    unsafe fn open_ipc(&self, token: &IpcToken, _: usize) -> Result<Address> {
        let handle = hipIpcMemHandle_t { reserved: bytemuck::cast(*token) };
        // SAFETY: the caller vouches for the token.
        unsafe { within!(self, get!(hipIpcOpenMemHandle(handle, hipIpcMemLazyEnablePeerAccess))) }
            .map(|start: *mut c_void| address(start))
    }

    unsafe fn close_ipc(&self, address: Address, _: usize) -> Result<()> {
        // SAFETY: it is open and unused.
        unsafe { release!(self, hipIpcCloseMemHandle(pointer(address))) }
    }

    fn create_ipc_event(&self) -> Result<(EventHandle, IpcToken)> {
        // SAFETY: the outputs are locals, and the event is destroyed on failure.
        unsafe {
            let event: hipEvent_t = within!(
                self,
                get!(hipEventCreateWithFlags(hipEventInterprocess | hipEventDisableTiming))
            )?;
            let handle: hipIpcEventHandle_t = within!(self, get!(hipIpcGetEventHandle(event)))
                .inspect_err(|_| _ = self.destroy_event(EventHandle(event.0)))?;
            Ok((EventHandle(event.0), bytemuck::cast(handle.reserved)))
        }
    }

    unsafe fn open_ipc_event(&self, token: &IpcToken) -> Result<EventHandle> {
        let handle = hipIpcEventHandle_t { reserved: bytemuck::cast(*token) };
        // SAFETY: the caller vouches for the token.
        unsafe { within!(self, get!(hipIpcOpenEventHandle(handle))) }
            .map(|event: hipEvent_t| EventHandle(event.0))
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
