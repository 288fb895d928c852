//! Ranges of device addresses, and the segments that they lie in.

use crate::backend::Address;

/// A large segment serves no buffer that is smaller by more than this factor. It can go back to the
/// driver only as a whole, so its smallest buffer may come to hold all of it.
const MAX_SEGMENT_RATIO: usize = 8;

/// Unbroken memory that is split into extents. No extent spans two segments, even if they adjoin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// Where kernels reach its start.
    pub start: Address,
    /// Where the host does, if it is pinned.
    pub host: Address,
    pub bytes: usize,
    pub class: Class,
}

/// What a segment is for. It is a whole word, since padding would make every move of an extent stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub(super) enum Class {
    /// Any number of buffers, however small. A heap keeps its small buffers in these, so that one
    /// which lives long holds no large segment.
    Small,
    /// One large buffer, or a few.
    Large,
    /// A range of addresses for large buffers, whose pages come and go one by one.
    Paged,
    /// One buffer of exactly its size. It is never reused.
    Exact,
}

impl Segment {
    /// All of it.
    pub fn whole(self) -> Extent {
        Extent { address: self.start, bytes: self.bytes, segment: self }
    }

    /// The smallest buffer that it serves, until memory has run out.
    pub fn smallest_buffer(&self) -> usize {
        if self.class == Class::Large { self.bytes / MAX_SEGMENT_RATIO } else { 0 }
    }
}

/// A range of device addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub address: Address,
    pub bytes: usize,
    pub(super) segment: Segment,
}

impl Extent {
    /// All of a segment that belongs to no heap.
    pub fn segment(start: Address, bytes: usize) -> Self {
        Segment { start, host: 0, bytes, class: Class::Small }.whole()
    }

    pub fn end(&self) -> Address {
        self.address + self.bytes as Address
    }

    /// Where its segment starts.
    pub fn segment_start(&self) -> Address {
        self.segment.start
    }

    pub fn is_whole_segment(&self) -> bool {
        self.bytes == self.segment.bytes
    }

    /// Whether a heap can take it back in pieces.
    pub fn is_divisible(&self) -> bool {
        self.segment.class != Class::Exact
    }

    /// Whether `next` starts where this ends, in the same segment.
    pub fn adjoins(&self, next: &Self) -> bool {
        self.segment.start == next.segment.start && self.end() == next.address
    }

    /// Where the host reaches its start, if it is pinned.
    pub fn host_address(&self) -> Address {
        self.address - self.segment.start + self.segment.host
    }

    /// The addresses from `start` up to `end`, in the same segment.
    pub fn between(&self, start: Address, end: Address) -> Self {
        Self { address: start, bytes: (end - start) as usize, segment: self.segment }
    }

    /// Its first `bytes`.
    pub fn first(&self, bytes: usize) -> Self {
        Self { bytes, ..*self }
    }

    /// Its last `bytes`.
    pub fn last(&self, bytes: usize) -> Self {
        self.between(self.end() - bytes as Address, self.end())
    }
}
