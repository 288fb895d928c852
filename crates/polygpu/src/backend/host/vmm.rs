//! Virtual memory, as memory files and `mmap`.

use std::fs::File;

use super::{HostContext, memfd};
use crate::backend::{
    Address, ExportedHandle, Grant, Location, MemoryKind, PhysicalHandle, Protection, Transport,
    VirtualMemory, address, pointer,
};
use crate::{Error, Result};

/// That of the GPUs, so that what passes here passes there.
const GRANULARITY: usize = 2 << 20;

struct Physical {
    pages: Pages,
    /// What it took of the device's capacity.
    charged: usize,
}

enum Pages {
    Shareable(File),
    /// A mapping that only serves to be duplicated. Unlike a file it takes no descriptor, of which
    /// a process may have only a thousand.
    Private(Address, usize),
}

/// # Safety
/// The handle is live.
unsafe fn physical<'a>(handle: PhysicalHandle) -> &'a Physical {
    // SAFETY: a live handle is a box that `boxed` made.
    unsafe { &*pointer(handle.0) }
}

fn boxed(pages: Pages, charged: usize) -> PhysicalHandle {
    PhysicalHandle(address(Box::into_raw(Box::new(Physical { pages, charged }))))
}

impl VirtualMemory for HostContext {
    fn granularity(&self, _: Location) -> Result<usize> {
        Ok(GRANULARITY)
    }

    fn reserve(&self, bytes: usize, alignment: usize, _: Address) -> Result<Address> {
        // SAFETY: the mapping is new, and only its surplus ends are unmapped.
        unsafe {
            let start = memfd::map(None, bytes + alignment, libc::PROT_NONE, None)?;
            let aligned = start.next_multiple_of(alignment as Address);
            let before = (aligned - start) as usize;
            if before > 0 {
                memfd::unmap(start, before)?;
            }
            memfd::unmap(aligned + bytes as Address, alignment - before).map(|()| aligned)
        }
    }

    unsafe fn unreserve(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the reservation is live and empty.
        unsafe { memfd::unmap(address, bytes) }
    }

    fn create_physical(
        &self,
        bytes: usize,
        location: Location,
        transport: Option<Transport>,
    ) -> Result<PhysicalHandle> {
        let charged = if location == Location::Device { bytes } else { 0 };
        self.budget.take(charged)?;
        let pages = memfd::create(bytes).and_then(|file| match transport {
            Some(_) => Ok(Pages::Shareable(file)),
            // SAFETY: it maps at a new address.
            None => unsafe { memfd::map(None, bytes, libc::PROT_NONE, Some(&file)) }
                .map(|start| Pages::Private(start, bytes)),
        });
        pages.map(|pages| boxed(pages, charged)).inspect_err(|_| self.budget.give_back(charged))
    }

    unsafe fn release_physical(&self, handle: PhysicalHandle) -> Result<()> {
        // SAFETY: the handle is a box that `boxed` made, and is not used again.
        let physical = unsafe { Box::from_raw(pointer::<Physical>(handle.0)) };
        self.budget.give_back(physical.charged);
        match physical.pages {
            Pages::Shareable(_) => Ok(()),
            // SAFETY: the mapping is this handle's own.
            Pages::Private(start, bytes) => unsafe { memfd::unmap(start, bytes) },
        }
    }

    unsafe fn export_physical(
        &self,
        handle: PhysicalHandle,
        _: Transport,
    ) -> Result<ExportedHandle> {
        // SAFETY: the handle is live.
        let Pages::Shareable(file) = &unsafe { physical(handle) }.pages else {
            return Err(Error::invalid("the memory was not created for sharing"));
        };
        Ok(ExportedHandle::Fd(
            file.try_clone().map_err(|error| Error::io("export the memory", error))?.into(),
        ))
    }

    fn import_physical(&self, exported: &ExportedHandle, bytes: usize) -> Result<PhysicalHandle> {
        let ExportedHandle::Fd(fd) = exported else {
            return Err(Error::unsupported("the host backend has no fabric handles"));
        };
        let file =
            fd.try_clone().map_err(|error| Error::io("use the file descriptor", error))?.into();
        memfd::verify(&file, bytes).map(|()| boxed(Pages::Shareable(file), 0))
    }

    unsafe fn map(&self, at: Address, bytes: usize, handle: PhysicalHandle) -> Result<()> {
        // SAFETY: the handle is live, and the range is a free part of our reservation. An old size
        // of 0 makes `mremap` map the same shared pages again.
        unsafe {
            match physical(handle).pages {
                Pages::Shareable(ref file) => {
                    memfd::map(Some(at), bytes, libc::PROT_NONE, Some(file))?;
                }
                Pages::Private(start, _) => {
                    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                    if libc::mremap(pointer(start), 0, bytes, flags, pointer::<u8>(at))
                        == libc::MAP_FAILED
                    {
                        return Err(Error::io(
                            format_args!("map {bytes} bytes"),
                            std::io::Error::last_os_error(),
                        ));
                    }
                }
            }
        }
        self.ranges.insert(MemoryKind::Device, self.ordinal, at, bytes)
    }

    /// All devices are one process, so each gets the most that any is granted.
    unsafe fn set_access(
        &self,
        address: Address,
        bytes: usize,
        grants: &[Grant],
        _: &dyn Fn() -> Address,
    ) -> Result<()> {
        let protection = match grants.iter().map(|&(_, protection)| protection).max() {
            Some(Protection::ReadWrite) => libc::PROT_READ | libc::PROT_WRITE,
            Some(Protection::ReadOnly) => libc::PROT_READ,
            _ => libc::PROT_NONE,
        };
        // SAFETY: the range is a mapping of ours.
        memfd::checked(unsafe { libc::mprotect(pointer(address), bytes, protection) }, "set access")
            .map(drop)
    }

    unsafe fn unmap(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the range is an unused mapping of ours, which becomes bare reservation again.
        unsafe { memfd::map(Some(address), bytes, libc::PROT_NONE, None) }?;
        self.ranges.remove(address);
        Ok(())
    }
}
