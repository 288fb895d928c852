//! Allocating and pinning.

use std::ffi::{c_int, c_uint, c_void};

use polygpu_sys::cuda::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::{call, count, get, release, within};
use crate::backend::{Address, Memory, MemoryKind, PointerInfo, address, pointer};

impl Memory for Context {
    fn unmapping_waits(&self) -> bool {
        false
    }

    fn prefers_pages(&self) -> bool {
        true
    }

    fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the outputs are locals.
        unsafe { within!(self, call!(cuMemGetInfo(&mut free, &mut total))) }.map(|()| free)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Address> {
        self.await_bursts();
        let pinned = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the output is a local.
        unsafe {
            match kind {
                MemoryKind::Device => within!(self, get!(cuMemAlloc(bytes))),
                MemoryKind::Managed => {
                    within!(self, get!(cuMemAllocManaged(bytes, CU_MEM_ATTACH_GLOBAL)))
                }
                MemoryKind::Pinned => within!(self, get!(cuMemHostAlloc(bytes, pinned)))
                    .map(|host: *mut c_void| address(host)),
            }
        }
    }

    unsafe fn free(&self, kind: MemoryKind, address: Address, _: usize) -> Result<()> {
        self.await_bursts();
        // SAFETY: the allocation is live, unused, and of that kind.
        unsafe {
            match kind {
                MemoryKind::Device | MemoryKind::Managed => {
                    release!(self, cuMemFree(address))
                }
                MemoryKind::Pinned => release!(self, cuMemFreeHost(pointer(address))),
            }
        }
    }

    unsafe fn register(&self, host: Address, bytes: usize) -> Result<Address> {
        self.await_bursts();
        let (_current, flags) =
            (self.enter()?, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
        // SAFETY: the range is live, and is left unpinned on failure.
        unsafe {
            call!(self.api, cuMemHostRegister(pointer(host), bytes, flags))?;
            get!(self.api, cuMemHostGetDevicePointer(pointer(host), 0))
                .inspect_err(|_| _ = self.unregister(host))
        }
    }

    unsafe fn unregister(&self, host: Address) -> Result<()> {
        self.await_bursts();
        // SAFETY: the range is registered and unused.
        unsafe { release!(self, cuMemHostUnregister(pointer(host))) }
    }

    fn pointer_info(&self, address: Address) -> Result<Option<PointerInfo>> {
        let _current = self.enter()?;
        let (mut memory_type, mut managed, mut device) = (CUmemorytype(0), 0 as c_uint, 0 as c_int);
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let mut values =
            [(&raw mut memory_type).cast(), (&raw mut managed).cast(), (&raw mut device).cast()];
        // SAFETY: each output has its attribute's type. An unknown address leaves the type 0.
        unsafe {
            call!(
                self.api,
                cuPointerGetAttributes(3, attributes.as_mut_ptr(), values.as_mut_ptr(), address)
            )
        }?;
        let kind = match memory_type {
            CUmemorytype(0) => return Ok(None),
            _ if managed != 0 => MemoryKind::Managed,
            CU_MEMORYTYPE_HOST => MemoryKind::Pinned,
            _ => MemoryKind::Device,
        };
        let (mut base, mut bytes) = (0, 0);
        // SAFETY: the outputs are locals.
        unsafe { call!(self.api, cuMemGetAddressRange(&mut base, &mut bytes, address)) }?;
        Ok(Some(PointerInfo {
            kind,
            device: count(device) as usize,
            range: base..base + bytes as u64,
        }))
    }
}
