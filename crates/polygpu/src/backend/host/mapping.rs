//! Anonymous memory that takes no RAM until it is touched.

use std::io;

/// Zeroed pages, unmapped on drop.
pub(super) struct Mapping {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it owns its pages, which belong to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, at an address that the system picks, disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start: start.cast(), bytes })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    /// Gives up ownership.
    pub(super) fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).start
    }

    /// # Safety
    ///
    /// `start` came from `into_raw` on a mapping of that size, and nothing else owns it.
    pub(super) unsafe fn from_raw(start: *mut u8, bytes: usize) -> Self {
        Self { start, bytes }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}
