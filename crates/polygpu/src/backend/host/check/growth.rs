//! Growable buffers, whose later elements a graph may use although it was captured before them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::backend::DeclaredMemory;
use crate::sync::lock;

/// The bytes that each has, by its start.
static FOLLOWED: Mutex<BTreeMap<usize, Weak<AtomicUsize>>> = Mutex::new(BTreeMap::new());

/// Where the buffer at `start` is to keep its length in bytes.
pub(super) fn follow(start: usize) -> Arc<AtomicUsize> {
    let (bytes, mut followed) = (Arc::default(), lock(&FOLLOWED));
    followed.retain(|_, other| other.strong_count() > 0);
    followed.insert(start, Arc::downgrade(&bytes));
    bytes
}

#[derive(Clone)]
pub(super) struct Growth {
    start: usize,
    bytes: Arc<AtomicUsize>,
}

impl Growth {
    /// The growable buffer that ends where `memory` does, and has all of it.
    pub fn ending(memory: &DeclaredMemory) -> Option<Self> {
        let (address, followed) = (memory.address as usize, lock(&FOLLOWED));
        let (&start, bytes) = followed.range(..=address).next_back()?;
        Some(Self { start, bytes: bytes.upgrade()? })
            .filter(|it| it.end() == address + memory.bytes)
    }

    pub fn end(&self) -> usize {
        self.start + self.bytes.load(Relaxed)
    }
}
