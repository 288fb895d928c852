//! IPC handles and signals.

use std::ffi::c_uint;

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{release, within};
use crate::backend::{
    Address, EventHandle, Ipc, IpcToken, Memory, MemoryKind, SignalAction, SignalStep, Signalling,
    StreamHandle, Streams,
};

/// A batch must have fewer than 256 operations.
const MAX_BATCH: usize = 255;

impl Ipc for Context {
    fn allocate_ipc(&self, bytes: usize) -> Result<(Address, IpcToken)> {
        let address = self.allocate(MemoryKind::Device, bytes)?;
        // SAFETY: the allocation is new, and is freed on failure.
        let handle: CUipcMemHandle = unsafe {
            within!(self, get!(cuIpcGetMemHandle(address)))
                .inspect_err(|_| _ = self.free_ipc(address, bytes))
        }?;
        Ok((address, bytemuck::cast(handle.reserved)))
    }

    unsafe fn open_ipc(&self, token: &IpcToken, _: usize) -> Result<Address> {
        let handle = CUipcMemHandle { reserved: bytemuck::cast(*token) };
        // SAFETY: the caller vouches for the token.
        unsafe {
            within!(self, get!(cuIpcOpenMemHandle(handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)))
        }
    }

    unsafe fn close_ipc(&self, address: Address, _: usize) -> Result<()> {
        // SAFETY: it is open and unused.
        unsafe { release!(self, cuIpcCloseMemHandle(address)) }
    }

    fn create_ipc_event(&self) -> Result<(EventHandle, IpcToken)> {
        // SAFETY: the outputs are locals, and the event is destroyed on failure.
        unsafe {
            let event: CUevent = within!(
                self,
                get!(cuEventCreate(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING))
            )?;
            let handle: CUipcEventHandle = within!(self, get!(cuIpcGetEventHandle(event)))
                .inspect_err(|_| _ = self.destroy_event(EventHandle(event.0)))?;
            Ok((EventHandle(event.0), bytemuck::cast(handle.reserved)))
        }
    }

    unsafe fn open_ipc_event(&self, token: &IpcToken) -> Result<EventHandle> {
        let handle = CUipcEventHandle { reserved: bytemuck::cast(*token) };
        // SAFETY: the caller vouches for the token.
        unsafe { within!(self, get!(cuIpcOpenEventHandle(handle))) }
            .map(|event: CUevent| EventHandle(event.0))
    }
}

/// Writes and waits share one layout, and a 32-bit value is the low half of a 64-bit one.
fn operation(step: &SignalStep) -> CUstreamBatchMemOpParams {
    let operation = match (step.action, step.wide) {
        (SignalAction::Write, false) => CU_STREAM_MEM_OP_WRITE_VALUE_32,
        (SignalAction::Write, true) => CU_STREAM_MEM_OP_WRITE_VALUE_64,
        (_, false) => CU_STREAM_MEM_OP_WAIT_VALUE_32,
        (_, true) => CU_STREAM_MEM_OP_WAIT_VALUE_64,
    };
    let flags = match step.action {
        SignalAction::Write => 0,
        SignalAction::WaitEqual => CU_STREAM_WAIT_VALUE_EQ,
        SignalAction::WaitAtLeast => CU_STREAM_WAIT_VALUE_GEQ,
    };
    CUstreamBatchMemOpParams {
        operation,
        address: step.address,
        value: step.value,
        flags,
        ..Default::default()
    }
}

impl Signalling for Context {
    unsafe fn signal(&self, stream: StreamHandle, steps: &[SignalStep]) -> Result<()> {
        let stream = self.flushed(stream)?;
        steps.chunks(MAX_BATCH).try_for_each(|steps| {
            let mut batch: smallvec::SmallVec<[_; 4]> = steps.iter().map(operation).collect();
            // SAFETY: the words are live, and the batch is as long as the driver is told.
            unsafe {
                within!(
                    self,
                    call!(cuStreamBatchMemOp(stream, batch.len() as c_uint, batch.as_mut_ptr(), 0))
                )
            }
        })
    }
}
