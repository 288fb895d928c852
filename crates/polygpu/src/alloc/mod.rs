//! The allocator and the address space. It knows no `Context` and no `Buffer`.
//!
//! A [`Heap`] takes memory from the driver in **segments**, or in **pages** of virtual memory, and
//! lends out **extents** of it. It lends dropped extents again as they are, by size class, and a
//! [`FreeList`] splits and merges the rest. An [`Allocator`] is all that one context holds, and
//! decides when any of it goes back.
//!
//! # Invariants
//!
//! 1. Every byte that a heap holds is in exactly one place: a lent extent, free memory, or the hands
//!    of the one thread that is mapping or releasing it.
//! 2. A free extent keeps the unfinished uses of its last owner, and whoever gets it inherits them.
//!    So reuse is always safe, and only a matter of speed.
//! 3. A stream gets an extent that another stream may still be using only if it would otherwise
//!    get `OutOfMemory`.
//! 4. The driver is never called under a heap's lock.
//! 5. Until memory has run out, no request takes longer because more memory is free.

mod allocator;
mod block;
mod extent;
mod free_list;
mod heap;
#[cfg(test)]
mod model;
mod pages;
mod recovery;
mod segments;
pub(crate) mod space;
mod stats;
mod upstream;

pub(crate) use allocator::{Allocator, Cache, DeviceAllocators, Effort, HeapId};
pub(crate) use block::{Block, Pinned, advise_huge_pages};
pub(crate) use extent::Extent;
pub(crate) use free_list::{FreeList, Reuse};
pub(crate) use heap::{Heap, Loan};
pub(crate) use recovery::{Demand, Owners};
pub use stats::MemoryCacheStats;
pub(crate) use upstream::{Deferred, Upstream};

/// Every extent is aligned to this, and is a multiple of it.
pub(crate) const ALIGNMENT: usize = 256;
