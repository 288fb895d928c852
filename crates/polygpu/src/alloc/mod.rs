//! The allocator and the address space. It knows no `Context` and no `Buffer`.
//!
//! A [`Heap`] takes memory from the driver in **segments**, or in **pages** of virtual memory, and
//! lends out **extents** of it. Its [ledger](ledger) splits and merges what is free. A [`Stock`] is
//! all that one context holds, and decides when any of it goes back.
//!
//! # Invariants
//!
//! 1. Every byte that a heap holds is in exactly one place: a lent extent, the ledger, or the hands
//!    of the one thread that is mapping or releasing it.
//! 2. A free extent keeps the unfinished uses of its last owner, and whoever gets it inherits them.
//!    So reuse is always safe, and only a matter of speed.
//! 3. A stream gets an extent that another stream may still be using only if it would otherwise
//!    get `OutOfMemory`.
//! 4. The driver is never called under a heap's lock.

mod block;
mod heap;
mod ledger;
#[cfg(test)]
mod model;
mod pages;
mod segments;
pub(crate) mod space;
mod stock;
mod supply;

pub(crate) use block::{Block, Pinned, advise_huge_pages};
pub use heap::MemoryCacheStats;
pub(crate) use heap::{Heap, Loan, Reuse};
pub(crate) use ledger::Extent;
pub(crate) use stock::{Effort, Neighbours, Pool, Stock};
pub(crate) use supply::Deferred;

/// Every extent is aligned to this, and is a multiple of it.
pub(crate) const ALIGNMENT: usize = 256;
