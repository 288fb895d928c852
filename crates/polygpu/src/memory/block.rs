//! Memory as the driver holds it. Dropping any of these gives it back at once, so their owners
//! retire them instead while work may be in flight.

use std::any::Any;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use crate::backend::{Address, MemoryKind, address};
use crate::order::Native;
use crate::{Capabilities, Context, Error, Result};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// One allocation of the driver's.
pub(crate) struct Block {
    native: Arc<Native>,
    pub kind: MemoryKind,
    pub address: Address,
    pub bytes: usize,
}

impl Block {
    pub fn new(context: &Context, kind: MemoryKind, bytes: usize) -> Result<Self> {
        if kind != MemoryKind::Pinned {
            context.expect_fits(bytes)?;
        }
        let address = context.acquire(|driver| driver.allocate(kind, bytes)).map_err(|error| {
            error.context(format_args!("could not allocate {bytes} bytes on {}", context.device()))
        })?;
        Ok(Self { native: context.native().clone(), kind, address, bytes })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: a block is dropped only after its last use has finished.
        self.native.release(|driver| unsafe { driver.free(self.kind, self.address, self.bytes) });
    }
}

/// The process's own memory, while the driver has it pinned.
pub(crate) struct Registration {
    native: Arc<Native>,
    host: Address,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: a registration is dropped only after its last use has finished.
        self.native.release(|driver| unsafe { driver.unregister(self.host) });
    }
}

/// What keeps registered memory alive. The mutex only makes it `Sync`.
pub(crate) type Owner = Mutex<Box<dyn Any + Send>>;

/// Host memory that a device can reach.
pub(crate) struct Pinned {
    pub host: Address,
    pub device: Address,
    pub bytes: usize,
    /// Before `owner`, so that the pages are unpinned before they are freed.
    registration: Option<Registration>,
    pub owner: Owner,
}

impl Pinned {
    /// Zeroed memory.
    ///
    /// Registering huge pages is over ten times as fast as CUDA's own pinned allocation.
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        if bytes < HUGE_PAGE_BYTES
            || !context.device().capabilities().contains(Capabilities::HOST_REGISTRATION)
        {
            let block = Block::new(context, MemoryKind::Pinned, bytes)?;
            // SAFETY: the block is new, and that long.
            unsafe { crate::backend::pointer::<u8>(block.address).write_bytes(0, bytes) };
            return Ok(Self {
                host: block.address,
                device: block.address,
                bytes,
                registration: None,
                owner: Mutex::new(Box::new(block)),
            });
        }
        let mut pages = MmapMut::map_anon(bytes).map_err(|error| {
            Error::io(format_args!("allocate {bytes} bytes of host memory"), error)
        })?;
        advise_huge_pages(pages.as_mut_ptr(), bytes);
        // The driver would fault them in too, but under a lock that keeps other threads from pinning.
        // SAFETY: each byte is within the pages.
        (0..bytes)
            .step_by(4096)
            .for_each(|at| unsafe { pages.as_mut_ptr().add(at).write_volatile(0) });
        let mut pinned = Self::unpinned(address(pages.as_mut_ptr()), bytes, Box::new(pages));
        // SAFETY: the pages are the owner's.
        unsafe { pinned.pin(context) }.map(|()| pinned)
    }

    pub fn unpinned(host: Address, bytes: usize, owner: Box<dyn Any + Send>) -> Self {
        Self { host, device: host, bytes, registration: None, owner: Mutex::new(owner) }
    }

    /// # Safety
    /// `bytes` at `host` belong to the owner, and stay there while it lives.
    pub unsafe fn pin(&mut self, context: &Context) -> Result<()> {
        let (host, bytes) = (self.host, self.bytes);
        // SAFETY: the range outlives the registration.
        let device = context.acquire(|driver| unsafe { driver.register(host, bytes) });
        self.device =
            device.map_err(|error| error.context(format_args!("could not pin {bytes} bytes")))?;
        self.registration = Some(Registration { native: context.native().clone(), host });
        Ok(())
    }
}

/// Asks for huge pages in a range that is still untouched, which spares 511 page faults in 512.
#[allow(unused_variables, reason = "only Linux takes the advice")]
pub(crate) fn advise_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        let skipped = start.addr().wrapping_neg() % HUGE_PAGE_BYTES;
        let whole = bytes.saturating_sub(skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        if whole > 0 {
            // SAFETY: the advice changes no contents, and a refusal costs only speed.
            unsafe {
                libc::madvise(start.wrapping_add(skipped).cast(), whole, libc::MADV_HUGEPAGE)
            };
        }
    }
}
