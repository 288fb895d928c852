//! The host's access to one signal.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{Address, pointer};

/// # Safety
/// `word` is the host's address of a live signal, which has 64 bits if `wide` and else 32.
pub(crate) unsafe fn load(word: Address, wide: bool) -> u64 {
    // SAFETY: signals are aligned, and the host touches them only atomically.
    unsafe {
        match wide {
            false => AtomicU32::from_ptr(pointer(word)).load(SeqCst).into(),
            true => AtomicU64::from_ptr(pointer(word)).load(SeqCst),
        }
    }
}

/// # Safety
/// As for [`load`].
pub(crate) unsafe fn store(word: Address, wide: bool, value: u64) {
    // SAFETY: as in `load`.
    unsafe {
        match wide {
            false => AtomicU32::from_ptr(pointer(word)).store(value as u32, SeqCst),
            true => AtomicU64::from_ptr(pointer(word)).store(value, SeqCst),
        }
    }
}
