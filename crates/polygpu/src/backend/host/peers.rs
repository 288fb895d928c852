//! Reaching other contexts, which all share the process's memory.

use super::HostContext;
use crate::Result;
use crate::backend::{Address, ContextHandle, Copies, Peers, Place, StreamHandle};

impl Peers for HostContext {
    fn handle(&self) -> ContextHandle {
        ContextHandle(std::ptr::without_provenance_mut(self.ordinal))
    }

    unsafe fn enable_peer_access(&self, _: ContextHandle) -> Result<()> {
        Ok(())
    }

    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        (_, target): (ContextHandle, Address),
        (_, source): (ContextHandle, Address),
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps the stream and both ranges alive.
        unsafe { self.copy(stream, Place::Device(target), Place::Device(source), bytes) }
    }
}
