//! Device memory, which is the process's own, counted against each device's capacity.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::HostContext;
use super::mapping::Mapping;
use super::operation::{self, Operation, address, pointer};
use crate::backend::{Address, Memory, PROMPT_UPLOAD_BYTES, Pattern, StreamHandle};
use crate::{Error, ErrorKind, Result};

const ALIGNMENT: usize = 256;
/// From this size on an allocation is mapped, so that only the pages in use take RAM.
const MAPPED_BYTES: usize = 256 << 10;

/// The free bytes of one device, shared by its contexts.
pub(super) struct Budget(AtomicUsize);

impl Budget {
    pub(super) fn new(capacity: usize) -> Self {
        Self(AtomicUsize::new(capacity))
    }

    fn take(&self, bytes: usize) -> Result<()> {
        let take = |free: usize| free.checked_sub(bytes);
        let taken = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
        taken.map(drop).map_err(|free| out_of_memory(bytes, &format!("the device has {free} free")))
    }

    fn give_back(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
}

fn out_of_memory(bytes: usize, reason: &str) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("could not allocate {bytes} bytes: {reason}"))
}

/// `None` if an allocation of that size is mapped.
fn heap_layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALIGNMENT).ok().filter(|_| bytes < MAPPED_BYTES)
}

impl HostContext {
    /// Makes a small copy at once if the stream is idle, which saves two thread switches.
    ///
    /// # Safety
    ///
    /// The stream and both ranges are live, and the ranges do not overlap.
    unsafe fn copy_now(
        stream: StreamHandle,
        target: Address,
        source: Address,
        bytes: usize,
    ) -> bool {
        // SAFETY: as the caller promises.
        bytes <= PROMPT_UPLOAD_BYTES
            && unsafe { Self::queue(stream).run_if_idle(|| operation::copy(target, source, bytes)) }
    }
}

impl Memory for HostContext {
    fn free_memory(&self) -> Result<usize> {
        Ok(self.budget.0.load(Ordering::Relaxed))
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.budget.take(bytes)?;
        let start = match heap_layout(bytes) {
            // SAFETY: the layout's size is not zero.
            Some(layout) => unsafe { alloc::alloc_zeroed(layout) },
            None => Mapping::new(bytes).map_or(std::ptr::null_mut(), Mapping::into_raw),
        };
        if start.is_null() {
            self.budget.give_back(bytes);
            return Err(out_of_memory(bytes, "the system refused"));
        }
        Ok(address(start))
    }

    unsafe fn free(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: `allocate` made it with this size, so in the same way, and nothing uses it.
        unsafe {
            match heap_layout(bytes) {
                Some(layout) => alloc::dealloc(pointer(address), layout),
                None => drop(Mapping::from_raw(pointer(address), bytes)),
            }
        }
        self.budget.give_back(bytes);
        Ok(())
    }

    unsafe fn upload(&self, stream: StreamHandle, target: Address, source: &[u8]) -> Result<()> {
        let (from, bytes) = (address(source.as_ptr()), source.len());
        // SAFETY: the caller keeps the target alive. The source is copied, or waited for.
        unsafe {
            let queue = Self::queue(stream);
            if bytes > PROMPT_UPLOAD_BYTES {
                queue.submit(Operation::Copy { target, source: from, bytes }).wait();
            } else if !Self::copy_now(stream, target, from, bytes) {
                queue.submit(Operation::Write { target, bytes: source.into() });
            }
        }
        Ok(())
    }

    unsafe fn download(
        &self,
        stream: StreamHandle,
        target: &mut [MaybeUninit<u8>],
        source: Address,
    ) -> Result<()> {
        let bytes = target.len();
        let target = address(target.as_mut_ptr());
        // SAFETY: the source is live, and the target stays borrowed until the copy has finished.
        unsafe {
            if !Self::copy_now(stream, target, source, bytes) {
                Self::queue(stream).submit(Operation::Copy { target, source, bytes }).wait();
            }
        }
        Ok(())
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        target: Address,
        source: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps the stream and both ranges alive.
        unsafe { Self::queue(stream).submit(Operation::Copy { target, source, bytes }) };
        Ok(())
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        target: Address,
        pattern: Pattern,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps the stream and the range alive.
        unsafe { Self::queue(stream).submit(Operation::Fill { target, pattern, count }) };
        Ok(())
    }
}
