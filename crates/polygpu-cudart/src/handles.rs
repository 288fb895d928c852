//! The numbers that C++ has for streams, events and graphs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use crate::errors::{Code, Outcome};
use crate::{read, write};

/// None is used twice, so a stale one is an error and not another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Handle(pub usize);

impl Handle {
    /// Ours are odd, and a driver's are aligned pointers.
    pub fn is_ours(self) -> bool {
        self.0 % 2 == 1
    }
}

pub(crate) struct Table<T> {
    /// What it holds, for messages.
    noun: &'static str,
    entries: RwLock<BTreeMap<Handle, Arc<T>>>,
}

impl<T> Table<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, entries: RwLock::new(BTreeMap::new()) }
    }

    pub fn insert(&self, entry: Arc<T>) -> Handle {
        // The lowest numbers are the default streams.
        static NEXT: AtomicUsize = AtomicUsize::new(0x101);
        let handle = Handle(NEXT.fetch_add(2, Relaxed));
        write(&self.entries).insert(handle, entry);
        handle
    }

    pub fn get(&self, handle: Handle) -> Outcome<Arc<T>> {
        self.found(read(&self.entries).get(&handle).cloned(), handle)
    }

    pub fn remove(&self, handle: Handle) -> Outcome<Arc<T>> {
        self.found(write(&self.entries).remove(&handle), handle)
    }

    fn found(&self, entry: Option<Arc<T>>, handle: Handle) -> Outcome<Arc<T>> {
        entry.ok_or_else(|| {
            Code::INVALID_HANDLE
                .because(format!("{:#x} is no {}, or one that is destroyed", handle.0, self.noun))
        })
    }
}
