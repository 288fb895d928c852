//! Memory as the driver holds it. Dropping any of these gives it back at once, so their owners
//! retire them instead while work may be in flight.

use std::any::Any;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use super::upstream::Upstream;
use crate::backend::{Address, MemoryKind, address};
use crate::order::Native;
use crate::sync::lock;
use crate::{Error, Result, process};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// One allocation of the driver's.
pub(crate) struct Block {
    native: Arc<Native>,
    pub kind: MemoryKind,
    pub address: Address,
    pub bytes: usize,
}

impl Block {
    pub fn new(native: &Arc<Native>, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let address = native.call(|driver| driver.allocate(kind, bytes))?;
        Ok(Self { native: native.clone(), kind, address, bytes })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: a block is dropped only after its last use has finished.
        self.native.release(|driver| unsafe { driver.free(self.kind, self.address, self.bytes) });
    }
}

/// Host memory that a device can reach.
pub(crate) struct Pinned {
    pub host: Address,
    pub device: Address,
    pub bytes: usize,
    native: Arc<Native>,
    /// The memory is the process's own, and the driver has it pinned.
    is_registered: bool,
    /// What keeps the memory alive. The mutex only makes it `Sync`.
    pub owner: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.is_registered {
            // SAFETY: it is dropped only after its last use has finished.
            self.native.release(|driver| unsafe { driver.unregister(self.host) });
        }
        // At exit a copy may still be running, and after a fault HIP's other queues run on.
        if !process::is_live() || self.native.has_faulted() {
            std::mem::forget(self.owner.get_mut().map(Option::take));
        }
    }
}

impl Pinned {
    /// Zeroed memory.
    ///
    /// Registering huge pages is over ten times as fast as CUDA's own pinned allocation.
    pub fn new(upstream: &Upstream, bytes: usize) -> Result<Self> {
        let native = &upstream.native;
        if bytes < HUGE_PAGE_BYTES || !upstream.can_register {
            let block = Block::new(native, MemoryKind::Pinned, bytes)?;
            // SAFETY: the block is new, and that long.
            unsafe { crate::backend::pointer::<u8>(block.address).write_bytes(0, bytes) };
            return Ok(Self::unpinned(native, block.address, bytes, Box::new(block)));
        }
        let mut pages = MmapMut::map_anon(bytes).map_err(|error| {
            Error::io(format_args!("allocate {bytes} bytes of host memory"), error)
        })?;
        advise_huge_pages(pages.as_mut_ptr(), bytes);
        // A fork would make the pages copy-on-write, for which AMD's driver stops every queue.
        #[cfg(target_os = "linux")]
        if !upstream.is_cpu {
            let _ = pages.advise(memmap2::Advice::DontFork);
        }
        // The driver would fault them in too, but under a lock that keeps other threads from pinning.
        // SAFETY: each byte is within the pages.
        (0..bytes)
            .step_by(4096)
            .for_each(|at| unsafe { pages.as_mut_ptr().add(at).write_volatile(0) });
        let mut pinned =
            Self::unpinned(native, address(pages.as_mut_ptr()), bytes, Box::new(pages));
        // SAFETY: the pages are the owner's.
        unsafe { pinned.pin() }.map(|()| pinned)
    }

    pub fn unpinned(
        native: &Arc<Native>,
        host: Address,
        bytes: usize,
        owner: Box<dyn Any + Send>,
    ) -> Self {
        let (native, owner) = (native.clone(), Mutex::new(Some(owner)));
        Self { host, device: host, bytes, native, is_registered: false, owner }
    }

    /// # Safety
    /// `bytes` at `host` belong to the owner, and stay there while it lives.
    pub unsafe fn pin(&mut self) -> Result<()> {
        // SAFETY: the range outlives the registration.
        let device = self.native.call(|driver| unsafe { driver.register(self.host, self.bytes) });
        self.device = device
            .map_err(|error| error.context(format_args!("could not pin {} bytes", self.bytes)))?;
        self.is_registered = true;
        Ok(())
    }

    /// Parts the user's owner from the registration, which must then be dropped first.
    pub fn take_owner(&self) -> Option<Box<dyn Any + Send>> {
        lock(&self.owner).take()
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
