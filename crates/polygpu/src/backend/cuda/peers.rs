//! Reaching other contexts.

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{Table, within};
use crate::backend::{Address, ContextHandle, Peers, StreamHandle};

impl Peers for Context {
    fn handle(&self) -> ContextHandle {
        ContextHandle(self.handle.0)
    }

    unsafe fn enable_peer_access(&self, peer: ContextHandle) -> Result<()> {
        self.await_bursts();
        // SAFETY: the peer is live.
        match unsafe { within!(self, status!(cuCtxEnablePeerAccess(CUcontext(peer.0), 0))) }? {
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => self.api.check("cuCtxEnablePeerAccess", status),
        }
    }

    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        (to, target): (ContextHandle, Address),
        (from, source): (ContextHandle, Address),
        bytes: usize,
    ) -> Result<()> {
        let (to, from, stream) = (CUcontext(to.0), CUcontext(from.0), self.flushed(stream)?);
        // SAFETY: the contexts and their ranges are live.
        unsafe { within!(self, call!(cuMemcpyPeerAsync(target, to, source, from, bytes, stream))) }
    }
}
