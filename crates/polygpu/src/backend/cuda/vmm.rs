//! Virtual memory.

use std::ffi::c_int;

use polygpu_sys::cuda::*;

use super::context::Context;
use super::device;
use crate::Result;
use crate::backend::vendor::{release, within};
use crate::backend::{
    Address, ExportedHandle, Grant, Location, PhysicalHandle, Protection, Transport, VirtualMemory,
};

fn handle_type(transport: Option<Transport>) -> CUmemAllocationHandleType {
    match transport {
        None => CU_MEM_HANDLE_TYPE_NONE,
        Some(Transport::Fd) => CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        Some(Transport::Fabric) => CU_MEM_HANDLE_TYPE_FABRIC,
    }
}

impl Context {
    fn properties(
        &self,
        location: Location,
        transport: Option<Transport>,
    ) -> Result<CUmemAllocationProp> {
        let location = match location {
            Location::Device => {
                CUmemLocation { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
            }
            // The nearest node. A machine without NUMA reports -1, which reads as 0.
            Location::Host => CUmemLocation {
                kind: CU_MEM_LOCATION_TYPE_HOST_NUMA,
                id: device::attribute(self.api, self.device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)?
                    as c_int,
            },
        };
        Ok(CUmemAllocationProp {
            kind: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: handle_type(transport),
            location,
            ..Default::default()
        })
    }
}

impl VirtualMemory for Context {
    fn granularity(&self, location: Location) -> Result<usize> {
        let properties = self.properties(location, None)?;
        // SAFETY: both pointers are to locals.
        unsafe {
            within!(
                self,
                get!(cuMemGetAllocationGranularity(&properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM))
            )
        }
    }

    fn reserve(&self, bytes: usize, alignment: usize, hint: Address) -> Result<Address> {
        // SAFETY: the output is a local, and a hint displaces nothing.
        unsafe { within!(self, get!(cuMemAddressReserve(bytes, alignment, hint, 0))) }
    }

    unsafe fn unreserve(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the reservation is live and empty.
        unsafe { release!(self, cuMemAddressFree(address, bytes)) }
    }

    fn create_physical(
        &self,
        bytes: usize,
        location: Location,
        transport: Option<Transport>,
    ) -> Result<PhysicalHandle> {
        let properties = self.properties(location, transport)?;
        // SAFETY: both pointers are to locals.
        unsafe { within!(self, get!(cuMemCreate(bytes, &properties, 0))) }.map(PhysicalHandle)
    }

    unsafe fn release_physical(&self, physical: PhysicalHandle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { release!(self, cuMemRelease(physical.0)) }
    }

    unsafe fn export_physical(
        &self,
        physical: PhysicalHandle,
        transport: Transport,
    ) -> Result<ExportedHandle> {
        // Aligned for the `int` that a descriptor is.
        let (mut output, kind) = ([0 as c_int; 16], handle_type(Some(transport)));
        // SAFETY: the handle is live, and the output holds either kind.
        unsafe {
            within!(
                self,
                call!(cuMemExportToShareableHandle(
                    output.as_mut_ptr().cast(),
                    physical.0,
                    kind,
                    0
                ))
            )
        }?;
        match transport {
            // SAFETY: the descriptor is new, and ours.
            Transport::Fd => unsafe { crate::backend::vendor::adopt_fd(output[0]) },
            Transport::Fabric => Ok(ExportedHandle::Fabric(bytemuck::cast(output))),
        }
    }

    fn import_physical(&self, exported: &ExportedHandle, _: usize) -> Result<PhysicalHandle> {
        let token = match exported {
            #[cfg(unix)]
            ExportedHandle::Fd(fd) => {
                use std::os::unix::fs::FileTypeExt;
                // The driver's own descriptors are of its device file.
                let number = crate::backend::vendor::checked_fd(fd, |file| {
                    file.metadata().is_ok_and(|about| about.file_type().is_char_device())
                })?;
                std::ptr::without_provenance_mut(number as usize)
            }
            ExportedHandle::Fabric(bytes) => bytes.as_ptr().cast_mut().cast(),
        };
        let kind = handle_type(Some(exported.transport()));
        // SAFETY: the driver checks the token. A wrong size fails when the memory is mapped.
        unsafe { within!(self, get!(cuMemImportFromShareableHandle(token, kind))) }
            .map(PhysicalHandle)
    }

    unsafe fn map(&self, address: Address, bytes: usize, physical: PhysicalHandle) -> Result<()> {
        // SAFETY: the range is reserved and free, and the handle is live.
        unsafe { within!(self, call!(cuMemMap(address, bytes, 0, physical.0, 0))) }
    }

    unsafe fn set_access(
        &self,
        address: Address,
        bytes: usize,
        grants: &[Grant],
        _: &dyn Fn() -> Address,
    ) -> Result<()> {
        let describe = |&(ordinal, protection): &Grant| CUmemAccessDesc {
            location: CUmemLocation { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal as c_int },
            flags: match protection {
                Protection::NoAccess => CU_MEM_ACCESS_FLAGS_PROT_NONE,
                Protection::ReadOnly => CU_MEM_ACCESS_FLAGS_PROT_READ,
                Protection::ReadWrite => CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            },
        };
        let access: Vec<_> = grants.iter().map(describe).collect();
        // SAFETY: the range is mapped, and the list is as long as the driver is told.
        unsafe {
            within!(self, call!(cuMemSetAccess(address, bytes, access.as_ptr(), access.len())))
        }
    }

    unsafe fn unmap(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the range is one whole, unused mapping.
        unsafe { release!(self, cuMemUnmap(address, bytes)) }
    }
}
