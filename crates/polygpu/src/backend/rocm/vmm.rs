//! Virtual memory.

use std::ffi::{c_int, c_void};

use polygpu_sys::hip::*;

use super::context::Context;
use super::ranges;
use crate::backend::vendor::{self, release, within};
use crate::backend::{
    Address, ExportedHandle, Grant, Location, PhysicalHandle, Protection, Transport, VirtualMemory,
    address, pointer,
};
use crate::{Error, Result};

/// HIP reports 4 KiB, but pages that small are slow to map and to translate.
const MIN_GRANULARITY: usize = 2 << 20;

fn native(physical: PhysicalHandle) -> hipMemGenericAllocationHandle_t {
    hipMemGenericAllocationHandle_t(pointer(physical.0))
}

fn neutral(physical: hipMemGenericAllocationHandle_t) -> PhysicalHandle {
    PhysicalHandle(address(physical.0))
}

impl Context {
    /// The location is always the device, since no other is claimed.
    fn properties(&self, transport: Option<Transport>) -> hipMemAllocationProp {
        let location = hipMemLocation { kind: hipMemLocationTypeDevice, id: self.device };
        let handle_type =
            transport.map_or(hipMemHandleTypeNone, |_| hipMemHandleTypePosixFileDescriptor);
        hipMemAllocationProp {
            kind: hipMemAllocationTypePinned,
            requestedHandleType: handle_type,
            location,
            ..Default::default()
        }
    }
}

/// HIP takes an import's size on trust. A dma-buf tells its own by seeking.
#[cfg(unix)]
fn could_hold(mut file: &std::fs::File, bytes: usize) -> bool {
    use std::io::{Seek, SeekFrom};
    use std::os::unix::fs::FileTypeExt;
    let is_other = |kind: std::fs::FileType| {
        kind.is_dir() || kind.is_fifo() || kind.is_socket() || kind.is_char_device()
    };
    let size = file.seek(SeekFrom::End(0));
    let _ = file.rewind();
    file.metadata().is_ok_and(|about| !is_other(about.file_type()))
        && size.ok().is_none_or(|size| size >= bytes as u64)
}

/// Puts back what the CPU sees in a fresh reservation: addresses with nothing behind them.
/// A failure only leaves the memory taken.
///
/// # Safety
/// The range is reserved, and nothing uses it.
#[allow(unused_variables, reason = "only on Linux does HIP leave a mapping")]
unsafe fn cover(address: Address, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: it replaces only what is in the caller's range.
        unsafe { libc::mmap(pointer(address), bytes, libc::PROT_NONE, flags, -1, 0) };
    }
}

impl VirtualMemory for Context {
    fn granularity(&self, _: Location) -> Result<usize> {
        let properties = self.properties(None);
        // SAFETY: both pointers are to locals.
        let reported: usize = unsafe {
            within!(
                self,
                get!(hipMemGetAllocationGranularity(
                    &properties,
                    hipMemAllocationGranularityMinimum
                ))
            )
        }?;
        Ok(reported.max(MIN_GRANULARITY))
    }

    fn reserve(&self, bytes: usize, alignment: usize, hint: Address) -> Result<Address> {
        let from_hip = |bytes| {
            // SAFETY: the output is a local, and a hint displaces nothing.
            unsafe { within!(self, get!(hipMemAddressReserve(bytes, alignment, pointer(hint), 0))) }
                .map(|start: *mut c_void| address(start))
        };
        if self.api.quirks.forgets_ranges_late {
            return ranges::take(bytes, alignment, from_hip);
        }
        from_hip(bytes)
    }

    unsafe fn unreserve(&self, address: Address, bytes: usize) -> Result<()> {
        if self.api.quirks.forgets_ranges_late {
            ranges::keep(address);
            return Ok(());
        }
        // SAFETY: the reservation is live and empty.
        unsafe { release!(self, hipMemAddressFree(pointer(address), bytes)) }
    }

    /// `unmap` removes the one cause that is known. But reports from hardware confirm only that
    /// freeing the range returns the memory, so that is done too wherever it is safe.
    fn holds_memory_until_unreserved(&self) -> bool {
        !self.api.quirks.forgets_ranges_late
    }

    fn create_physical(
        &self,
        bytes: usize,
        _: Location,
        transport: Option<Transport>,
    ) -> Result<PhysicalHandle> {
        let properties = self.properties(transport);
        // SAFETY: both pointers are to locals.
        unsafe { within!(self, get!(hipMemCreate(bytes, &properties, 0))) }.map(neutral)
    }

    unsafe fn release_physical(&self, physical: PhysicalHandle) -> Result<()> {
        // SAFETY: the handle is live, and was never retained, so this is its one release.
        unsafe { release!(self, hipMemRelease(native(physical))) }
    }

    unsafe fn export_physical(
        &self,
        physical: PhysicalHandle,
        _: Transport,
    ) -> Result<ExportedHandle> {
        let (mut number, kind) = (-1 as c_int, hipMemHandleTypePosixFileDescriptor);
        // SAFETY: the handle is live, and the output is a new descriptor of ours.
        unsafe {
            within!(
                self,
                call!(hipMemExportToShareableHandle(
                    (&raw mut number).cast(),
                    native(physical),
                    kind,
                    0
                ))
            )?;
            vendor::adopt_fd(number)
        }
    }

    #[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix has descriptors"))]
    fn import_physical(&self, exported: &ExportedHandle, bytes: usize) -> Result<PhysicalHandle> {
        let mut number: c_int = match exported {
            #[cfg(unix)]
            ExportedHandle::Fd(fd) => vendor::checked_fd(fd, |file| could_hold(file, bytes)),
            ExportedHandle::Fabric(_) => {
                Err(Error::unsupported("polygpu has no fabric handles on HIP"))
            }
        }?;
        let token = if self.api.quirks.imports_fd_by_pointer {
            (&raw mut number).cast()
        } else {
            std::ptr::without_provenance_mut(number as usize)
        };
        // SAFETY: the token has the form that this version takes.
        unsafe {
            within!(
                self,
                get!(hipMemImportFromShareableHandle(token, hipMemHandleTypePosixFileDescriptor))
            )
        }
        .map(neutral)
    }

    unsafe fn map(&self, address: Address, bytes: usize, physical: PhysicalHandle) -> Result<()> {
        // SAFETY: the range is reserved and free, and the handle is live. A failure may show only
        // when access is set.
        unsafe { within!(self, call!(hipMemMap(pointer(address), bytes, 0, native(physical), 0))) }
    }

    unsafe fn set_access(
        &self,
        address: Address,
        bytes: usize,
        grants: &[Grant],
        alike_from: &dyn Fn() -> Address,
    ) -> Result<()> {
        let describe = |&(ordinal, protection): &Grant| hipMemAccessDesc {
            location: hipMemLocation { kind: hipMemLocationTypeDevice, id: ordinal as c_int },
            flags: match protection {
                Protection::NoAccess => hipMemAccessFlagsProtNone,
                Protection::ReadOnly => hipMemAccessFlagsProtRead,
                Protection::ReadWrite => hipMemAccessFlagsProtReadWrite,
            },
        };
        let access: Vec<_> = grants.iter().map(describe).collect();
        let set_from = |start: Address| {
            let bytes = (address - start) as usize + bytes;
            // SAFETY: the range is whole mappings, and the list is as long as the runtime is told.
            unsafe {
                within!(
                    self,
                    call!(hipMemSetAccess(pointer(start), bytes, access.as_ptr(), access.len()))
                )
            }
        };
        // A release that refuses a later mapping of another size takes the range from the start.
        match set_from(address) {
            Err(error)
                if self.api.quirks.refuses_access_to_unequal_tail
                    && error.native_code() == Some(hipErrorInvalidValue.0)
                    && alike_from() < address =>
            {
                set_from(alike_from())
            }
            outcome => outcome,
        }
    }

    /// The map may have done nothing, as with an imported file that is no GPU's memory. Unmapping then
    /// crashes. Seen in 6.4.
    unsafe fn undo_map(&self, address: Address, bytes: usize) -> Result<()> {
        let (at, mut base, mut size) = (pointer(address), std::ptr::null_mut(), 0);
        // SAFETY: the outputs are locals, and the range is unmapped only if it is one mapping.
        unsafe {
            within!(self, call!(hipMemGetAddressRange(&mut base, &mut size, at)))?;
            if (base, size) == (at, bytes) { self.unmap(address, bytes) } else { Ok(()) }
        }
    }

    unsafe fn unmap(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the range is exactly one unused mapping. Across two, 6.4 unmaps only part.
        let outcome = unsafe { release!(self, hipMemUnmap(pointer(address), bytes)) };
        if self.api.quirks.forgets_ranges_late {
            ranges::note_unmap(address, outcome.is_ok());
        }
        outcome?;
        if self.api.quirks.unmap_leaves_cpu_mapping {
            // SAFETY: the range is still reserved for us, and no longer mapped.
            unsafe { cover(address, bytes) };
        }
        Ok(())
    }
}
