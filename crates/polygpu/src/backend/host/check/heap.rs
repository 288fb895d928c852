//! `malloc` and `free` for checked kernels, which may use what they have allocated and no more.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::PoisonError;
use std::sync::RwLock;

/// The size of each allocation, by its start. Any kernel may free what another has allocated.
static ALLOCATED: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

/// The memory is poisoned.
pub(super) extern "C" fn allocate(bytes: usize) -> *mut c_void {
    // SAFETY: `malloc` takes any size.
    let start = unsafe { libc::malloc(bytes) };
    if !start.is_null() {
        // SAFETY: the allocation is that long.
        unsafe { start.write_bytes(0xff, bytes) };
        ALLOCATED.write().unwrap_or_else(PoisonError::into_inner).insert(start.addr(), bytes);
    }
    start
}

/// False if no allocation starts there.
pub(super) extern "C" fn release(start: *mut c_void) -> bool {
    let known = ALLOCATED.write().unwrap_or_else(PoisonError::into_inner).remove(&start.addr());
    if known.is_some() {
        // SAFETY: `allocate` had it from `malloc`, and it has not been freed since.
        unsafe { libc::free(start) };
    }
    known.is_some()
}

pub(super) extern "C" fn is_allocated(start: usize, bytes: usize) -> bool {
    let allocated = ALLOCATED.read().unwrap_or_else(PoisonError::into_inner);
    let below = allocated.range(..=start).next_back();
    below.is_some_and(|(first, len)| (start - first).saturating_add(bytes) <= *len)
}
