//! Device memory, which is the process's own, counted against each device's capacity.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use super::check::unwritten;
use super::{HostContext, memfd};
use crate::backend::{Address, Memory, MemoryKind, PointerInfo, address, pointer};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

const ALIGNMENT: usize = 256;
/// From this size on an allocation is mapped, so that only the pages in use take RAM.
const MAPPED_BYTES: usize = 256 << 10;

/// After a mapped allocation, so that what is just past its end is not the start of another.
const GAP_BYTES: usize = 1;

/// Every allocation and registration of one runtime, by its start.
#[derive(Default)]
pub(super) struct Ranges(Mutex<BTreeMap<Address, PointerInfo>>);

impl Ranges {
    /// Fails if the range overlaps a known one.
    pub(super) fn insert(
        &self,
        kind: MemoryKind,
        device: usize,
        start: Address,
        bytes: usize,
    ) -> Result<()> {
        let (mut ranges, end) = (lock(&self.0), start + bytes as Address);
        if ranges.range(..end).next_back().is_some_and(|(_, known)| known.range.end > start) {
            return Err(Error::invalid("the memory is pinned already"));
        }
        ranges.insert(start, PointerInfo { kind, device, range: start..end });
        Ok(())
    }

    pub(super) fn remove(&self, start: Address) {
        if let Some(PointerInfo { range, .. }) = lock(&self.0).remove(&start) {
            unwritten::forget(start, (range.end - start) as usize);
        }
    }
}

/// The free bytes of one device, shared by its contexts.
pub(super) struct Budget(AtomicUsize);

impl Budget {
    pub(super) fn new(capacity: usize) -> Self {
        Self(AtomicUsize::new(capacity))
    }

    pub(super) fn take(&self, bytes: usize) -> Result<()> {
        let take = |free: usize| free.checked_sub(bytes);
        let taken = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
        taken.map(drop).map_err(|free| out_of_memory(bytes, &format!("the device has {free} free")))
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Zeroed pages that take no RAM until they are touched.
pub(super) fn anonymous(bytes: usize) -> io::Result<MmapRaw> {
    MmapOptions::new().len(bytes).no_reserve_swap().map_anon().map(MmapRaw::from)
}

fn out_of_memory(bytes: usize, reason: &str) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("could not allocate {bytes} bytes: {reason}"))
}

/// `None` if an allocation of that size is mapped.
fn heap_layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALIGNMENT).ok().filter(|_| bytes < MAPPED_BYTES)
}

/// What an allocation takes of its device's capacity.
fn charge(kind: MemoryKind, bytes: usize) -> usize {
    if kind == MemoryKind::Pinned { 0 } else { bytes }
}

impl Memory for HostContext {
    fn freeing_waits(&self) -> bool {
        false
    }

    fn unmapping_waits(&self) -> bool {
        false
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(self.budget.0.load(Ordering::Relaxed))
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Address> {
        self.budget.take(charge(kind, bytes))?;
        let start = match heap_layout(bytes) {
            // SAFETY: the layout's size is not zero.
            Some(layout) => unsafe { alloc::alloc_zeroed(layout) },
            // `free` unmaps it.
            None => anonymous(bytes.saturating_add(GAP_BYTES))
                .map_or(std::ptr::null_mut(), |pages| ManuallyDrop::new(pages).as_mut_ptr()),
        };
        if start.is_null() {
            self.budget.give_back(charge(kind, bytes));
            return Err(out_of_memory(bytes, "the system refused"));
        }
        self.ranges.insert(kind, self.ordinal, address(start), bytes)?;
        Ok(address(start))
    }

    unsafe fn free(&self, kind: MemoryKind, address: Address, bytes: usize) -> Result<()> {
        self.ranges.remove(address);
        // SAFETY: `allocate` made it with this size, so in the same way, and nothing uses it.
        unsafe {
            match heap_layout(bytes) {
                Some(layout) => alloc::dealloc(pointer(address), layout),
                None => memfd::unmap(address, bytes + GAP_BYTES)?,
            }
        }
        self.budget.give_back(charge(kind, bytes));
        Ok(())
    }

    unsafe fn register(&self, host: Address, bytes: usize) -> Result<Address> {
        self.ranges.insert(MemoryKind::Pinned, self.ordinal, host, bytes).map(|()| host)
    }

    unsafe fn unregister(&self, host: Address) -> Result<()> {
        self.ranges.remove(host);
        Ok(())
    }

    fn pointer_info(&self, address: Address) -> Result<Option<PointerInfo>> {
        let ranges = lock(&self.ranges.0);
        let below = ranges.range(..=address).next_back().map(|(_, known)| known);
        Ok(below.filter(|known| known.range.contains(&address)).cloned())
    }
}
