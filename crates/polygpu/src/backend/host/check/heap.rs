//! Memory that any checked kernel may use undeclared: what kernels have from `malloc`, and signals.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use crate::sync::lock;

/// The size of each allocation, by its start. Any kernel may free what another has allocated.
static ALLOCATED: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

static EXEMPT: Mutex<Vec<Weak<Range<usize>>>> = Mutex::new(Vec::new());

/// Lets kernels use `range` for as long as the result lives.
pub(super) fn exempt(range: Range<usize>) -> Arc<Range<usize>> {
    let (range, mut exempt) = (Arc::new(range), lock(&EXEMPT));
    exempt.retain(|other| other.strong_count() > 0);
    exempt.push(Arc::downgrade(&range));
    range
}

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
        || (lock(&EXEMPT).iter().filter_map(Weak::upgrade))
            .any(|range| range.contains(&start) && bytes <= range.end - start)
}
