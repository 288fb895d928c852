//! Which bytes of new buffers nothing has written yet.
//!
//! A new buffer is filled with poison, and gets a bit for each byte. Copies and fills set the bits
//! here, and the checker sets those that a kernel writes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

use crate::backend::{Address, pointer};
use crate::sync::lock;

/// It is NaN in every float type, and −1 or the greatest value in every integer type.
const POISON: u8 = 0xff;

/// By their starts. No two overlap.
type Buffers = BTreeMap<usize, Arc<Fresh>>;

/// One serves the process, since a copy may reach the memory of any device.
static FRESH: Mutex<Buffers> = Mutex::new(BTreeMap::new());
/// It spares the ordinary mode the lock.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

pub(super) struct Fresh {
    pub range: Range<usize>,
    written: Box<[AtomicU8]>,
}

impl Fresh {
    fn new(range: Range<usize>) -> Self {
        // The checker may read one byte too many.
        let zeros = vec![0u8; range.end.div_ceil(8) - range.start / 8 + 1].into_boxed_slice();
        // SAFETY: an `AtomicU8` has the layout of a `u8`.
        let written = unsafe { Box::from_raw(Box::into_raw(zeros) as *mut [AtomicU8]) };
        Self { range, written }
    }

    /// Where its bits would start if they began with that of address 0.
    pub fn table(&self) -> usize {
        self.written.as_ptr().expose_provenance().wrapping_sub(self.range.start / 8)
    }

    fn mark(&self, range: &Range<usize>) {
        let (start, end) = (range.start.max(self.range.start), range.end.min(self.range.end));
        let groups = &self.written[start / 8 - self.range.start / 8..];
        let (first, last) = (0xff << (start % 8), 0xff >> (7 - (end - 1) % 8));
        match &groups[..end.div_ceil(8) - start / 8] {
            [] => {}
            [only] => _ = only.fetch_or(first & last, Relaxed),
            [head, whole @ .., tail] => {
                head.fetch_or(first, Relaxed);
                tail.fetch_or(last, Relaxed);
                // SAFETY: atomics may be written through a reference, and these stand only for
                // bytes that the caller has to itself.
                unsafe { whole.as_ptr().cast_mut().write_bytes(0xff, whole.len()) };
            }
        }
    }
}

fn span(address: Address, bytes: usize) -> Range<usize> {
    address as usize..address as usize + bytes
}

fn overlapping(buffers: &Buffers, range: &Range<usize>) -> Vec<Arc<Fresh>> {
    let below = buffers.range(..range.end).rev().map(|(_, fresh)| fresh);
    below.take_while(|fresh| !range.is_empty() && fresh.range.end > range.start).cloned().collect()
}

/// Fills a new buffer with poison, and notes that nothing has written it.
///
/// # Safety
///
/// The range is live, and nothing else uses it.
pub(in crate::backend::host) unsafe fn poison(address: Address, bytes: usize) {
    IS_IN_USE.store(true, Relaxed);
    forget(address, bytes);
    // SAFETY: as the caller promises.
    unsafe { pointer::<u8>(address).write_bytes(POISON, bytes) };
    lock(&FRESH).insert(address as usize, Arc::new(Fresh::new(span(address, bytes))));
}

pub(in crate::backend::host) fn note_written(address: Address, bytes: usize) {
    if !IS_IN_USE.load(Relaxed) {
        return;
    }
    let range = span(address, bytes);
    let touched = overlapping(&lock(&FRESH), &range);
    for fresh in touched {
        if range.start <= fresh.range.start && fresh.range.end <= range.end {
            lock(&FRESH).remove(&fresh.range.start);
        } else {
            fresh.mark(&range);
        }
    }
}

/// The memory goes back to the system, or to another buffer.
pub(in crate::backend::host) fn forget(address: Address, bytes: usize) {
    if IS_IN_USE.load(Relaxed) {
        let mut buffers = lock(&FRESH);
        for fresh in overlapping(&buffers, &span(address, bytes)) {
            buffers.remove(&fresh.range.start);
        }
    }
}

/// The new buffer that a launch's `range` starts in.
pub(super) fn find(range: Range<usize>) -> Option<Arc<Fresh>> {
    let mut buffers = lock(&FRESH);
    let mut found = overlapping(&buffers, &range);
    let own = found.pop_if(|first| first.range.start <= range.start);
    // Any other is of a buffer that had the memory before, and would miss the launch's writes.
    found.iter().for_each(|stale| drop(buffers.remove(&stale.range.start)));
    own
}
