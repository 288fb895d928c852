//! A stream's share of the driver's staging memory.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::order::Progress;

/// How much of the driver's own staging memory one stream's unfinished uploads hold.
///
/// That route is the quickest for a small upload, but CUDA has only about 4 MiB of it, and blocks
/// the caller once that is full. Threads that share a stream may miscount a little, which the
/// margin covers.
#[derive(Default)]
pub(crate) struct DriverStaging {
    bytes: AtomicUsize,
    /// The last upload that went that way.
    latest: AtomicU64,
}

impl DriverStaging {
    const BUDGET: usize = 512 << 10;

    /// Counts `bytes` in, if they fit.
    pub fn admits(&self, stream: &Progress, bytes: usize) -> bool {
        let is_drained = stream.has_finished(self.latest.load(Relaxed));
        let held = bytes + if is_drained { 0 } else { self.bytes.load(Relaxed) };
        if held <= Self::BUDGET {
            self.bytes.store(held, Relaxed);
        }
        held <= Self::BUDGET
    }

    /// Notes the number of the upload that was admitted last.
    pub fn note(&self, number: u64) {
        self.latest.store(number, Relaxed);
    }
}
