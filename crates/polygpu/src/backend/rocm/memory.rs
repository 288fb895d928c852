//! Allocating and pinning.

use std::ffi::c_void;
use std::ptr::null_mut;

use polygpu_sys::hip::*;

use super::context::Context;
use super::managed;
use crate::Result;
use crate::backend::vendor::{call, count, get, release, within};
use crate::backend::{Address, Memory, MemoryKind, PointerInfo, address, pointer};

impl Memory for Context {
    fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the outputs are locals.
        unsafe { within!(self, call!(hipMemGetInfo(&mut free, &mut total))) }.map(|()| free)
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Address> {
        let pinned = hipHostMallocPortable | hipHostMallocMapped;
        // SAFETY: the output is a local.
        let start: *mut c_void = unsafe {
            match kind {
                MemoryKind::Device => within!(self, get!(hipMalloc(bytes))),
                MemoryKind::Managed => {
                    within!(self, get!(hipMallocManaged(bytes, hipMemAttachGlobal)))
                }
                MemoryKind::Pinned => within!(self, get!(hipHostMalloc(bytes, pinned))),
            }
        }?;
        if kind == MemoryKind::Managed {
            managed::note_allocated(address(start), bytes);
        }
        Ok(address(start))
    }

    /// After a fault HIP's waits return at once, while its other queues may still write the memory.
    /// Entering fails then, so this frees nothing and gives the fault.
    unsafe fn free(&self, kind: MemoryKind, address: Address, _: usize) -> Result<()> {
        if kind == MemoryKind::Managed {
            managed::note_freed(address);
        }
        // SAFETY: the allocation is live, unused, and of that kind.
        unsafe {
            match kind {
                MemoryKind::Device | MemoryKind::Managed => {
                    release!(self, hipFree(pointer(address)))
                }
                MemoryKind::Pinned => release!(self, hipHostFree(pointer(address))),
            }
        }
    }

    unsafe fn register(&self, host: Address, bytes: usize) -> Result<Address> {
        let (_current, flags) = (self.enter()?, hipHostRegisterPortable | hipHostRegisterMapped);
        // SAFETY: the range is live, and is left unpinned on failure.
        let mapped: *mut c_void = unsafe {
            call!(self.api, hipHostRegister(pointer(host), bytes, flags))?;
            get!(self.api, hipHostGetDevicePointer(pointer(host), 0))
                .inspect_err(|_| _ = self.unregister(host))?
        };
        Ok(address(mapped))
    }

    /// After a fault the range stays pinned, as in `free`, and its owner must not be freed.
    unsafe fn unregister(&self, host: Address) -> Result<()> {
        // SAFETY: the range is registered and unused.
        unsafe { release!(self, hipHostUnregister(pointer(host))) }
    }

    fn pointer_info(&self, at: Address) -> Result<Option<PointerInfo>> {
        // Null is the one address that HIP refuses to be asked about.
        if at == 0 {
            return Ok(None);
        }
        let _current = self.enter()?;
        // SAFETY: it takes any other address, and the output is a local.
        let found: hipPointerAttribute_t =
            unsafe { get!(self.api, hipPointerGetAttributes(pointer(at))) }?;
        let kind = match found.kind {
            hipMemoryTypeUnregistered => return Ok(None),
            _ if found.isManaged != 0 => MemoryKind::Managed,
            hipMemoryTypeManaged => MemoryKind::Managed,
            hipMemoryTypeHost => MemoryKind::Pinned,
            _ => MemoryKind::Device,
        };
        let (mut base, mut bytes) = (null_mut(), 0);
        // SAFETY: both outputs are locals. Before 7.13 a null one is written through.
        unsafe { call!(self.api, hipMemGetAddressRange(&mut base, &mut bytes, pointer(at))) }?;
        // Only what HIP allocated has a range. By AMD's source registered memory gives null, and 6.4
        // and 7.2 give the largest size for device addresses that are in no allocation of theirs.
        let end = address(base).checked_add(bytes as u64).filter(|_| !base.is_null());
        let range = end.map_or(at..at + 1, |end| address(base)..end);
        Ok(Some(PointerInfo { kind, device: count(found.device) as usize, range }))
    }
}
