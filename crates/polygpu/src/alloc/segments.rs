//! Segments: single allocations of the driver's, which a heap splits up. How large to make one.

use super::ledger::{Class, Extent, Home};
use super::{ALIGNMENT, Block, Pinned};
use crate::backend::MemoryKind;

/// Requests below this share segments of their own.
pub(super) const SMALL_BYTES: usize = 1 << 20;
/// The drivers hand out device memory in units of this.
const DRIVER_UNIT: usize = 2 << 20;

/// Dropping it gives the memory back at once.
pub(super) enum Segment {
    Device(Block),
    Pinned(Pinned),
}

impl Segment {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Device(block) => block.bytes,
            Self::Pinned(pinned) => pinned.bytes,
        }
    }

    /// All of it.
    pub fn extent(&self, class: Class) -> Extent {
        let (start, host) = match self {
            Self::Device(block) => (block.address, 0),
            Self::Pinned(pinned) => (pinned.device, pinned.host),
        };
        Extent { address: start, bytes: self.bytes(), home: Home { start, host, class } }
    }
}

/// The size of a new segment for a request of `bytes`.
///
/// `outgrown` is the largest segment that is wholly free, too small, and cannot go back now. The
/// new one is at least twice that, so that a request which keeps growing leaves only a few behind.
pub(super) fn size_for(kind: MemoryKind, bytes: usize, outgrown: usize) -> usize {
    if bytes < SMALL_BYTES {
        return if kind == MemoryKind::Pinned { SMALL_BYTES } else { DRIVER_UNIT };
    }
    // Four sizes between one power of two and the next, until the steps reach the driver's own.
    let step = (1 << (bytes.ilog2() - 2)).clamp(ALIGNMENT, DRIVER_UNIT);
    bytes.next_multiple_of(step).max(2 * outgrown)
}
