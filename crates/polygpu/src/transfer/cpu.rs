//! The CPU's half of a staged copy.

use crate::backend::{Address, pointer};

/// One of the two ways to copy.
pub(super) type Copier = unsafe fn(Address, Address, usize);

/// Copies a chunk, and leaves it in the cache.
///
/// # Safety
/// Both ranges are live, and do not overlap.
pub(super) unsafe fn copy(target: Address, source: Address, bytes: usize) {
    // SAFETY: as the caller promises.
    unsafe { pointer::<u8>(target).copy_from_nonoverlapping(pointer(source), bytes) }
}

/// Copies a chunk to memory that is not in the cache.
///
/// `memcpy` takes a chunk to be small enough to cache, and reads each line of the target before
/// it overwrites it. Streaming stores skip that, and are over twice as fast on a server.
///
/// # Safety
/// Both ranges are live, and do not overlap.
pub(super) unsafe fn stream(target: Address, source: Address, bytes: usize) {
    let (target, source) = (pointer::<u8>(target), pointer::<u8>(source).cast_const());
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the CPU has AVX, and the caller vouches for the ranges.
        return unsafe { streaming::copy(target, source, bytes) };
    }
    // SAFETY: as the caller promises.
    unsafe { target.copy_from_nonoverlapping(source, bytes) }
}

#[cfg(target_arch = "x86_64")]
mod streaming {
    use std::arch::x86_64::*;

    const LINE: usize = 64;
    const PAGE: usize = 4096;
    /// Hardware prefetching stops at a page's end, so several pages are read side by side.
    const GROUP: usize = 4 * PAGE;

    /// # Safety
    /// Both ranges are live, and do not overlap.
    #[target_feature(enable = "avx")]
    pub(super) unsafe fn copy(target: *mut u8, source: *const u8, bytes: usize) {
        let head = (target.addr().wrapping_neg() % LINE).min(bytes);
        let tail = head + (bytes - head) / GROUP * GROUP;
        // SAFETY: every access is below `bytes`, streaming stores are aligned, a prefetch cannot
        // fault, and the fence comes before anything else can touch what was streamed.
        unsafe {
            for group in (head..tail).step_by(GROUP) {
                for line in (group..group + PAGE).step_by(LINE) {
                    for at in [line, line + PAGE, line + 2 * PAGE, line + 3 * PAGE] {
                        _mm_prefetch::<_MM_HINT_T1>(source.wrapping_add(at + GROUP).cast());
                        let (from, to) =
                            (source.add(at).cast::<__m256i>(), target.add(at).cast::<__m256i>());
                        let (low, high) =
                            (_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1)));
                        _mm256_stream_si256(to, low);
                        _mm256_stream_si256(to.add(1), high);
                    }
                }
            }
            _mm_sfence();
            target.copy_from_nonoverlapping(source, head);
            target.add(tail).copy_from_nonoverlapping(source.add(tail), bytes - tail);
        }
    }
}
