//! Reaching other devices.

use std::ffi::c_int;

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{Table, within};
use crate::backend::{Address, ContextHandle, Peers, StreamHandle, pointer};

fn device(context: ContextHandle) -> c_int {
    context.0.addr() as c_int
}

impl Peers for Context {
    fn handle(&self) -> ContextHandle {
        ContextHandle(std::ptr::without_provenance_mut(self.device as usize))
    }

    /// 6.4 and 7.2 try to open the loader's memory to the peer, which ROCr refuses.
    fn peers_reach_variables(&self) -> bool {
        false
    }

    unsafe fn enable_peer_access(&self, peer: ContextHandle) -> Result<()> {
        // SAFETY: the peer is a device. `hipCtxEnablePeerAccess` would succeed, and enable nothing.
        match unsafe { within!(self, status!(hipDeviceEnablePeerAccess(device(peer), 0))) }? {
            hipErrorPeerAccessAlreadyEnabled => {
                self.api.clear_last_error();
                Ok(())
            }
            status => self.api.check("hipDeviceEnablePeerAccess", status),
        }
    }

    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        (to, target): (ContextHandle, Address),
        (from, source): (ContextHandle, Address),
        bytes: usize,
    ) -> Result<()> {
        let (target, source, stream) = (pointer(target), pointer(source), hipStream_t(stream.0));
        // SAFETY: the ranges are live on those devices.
        unsafe {
            within!(
                self,
                call!(hipMemcpyPeerAsync(target, device(to), source, device(from), bytes, stream))
            )
        }
    }
}
