//! Dropped memory and modules, waiting to go back to the driver.
//!
//! Freeing or unloading makes the vendors' drivers wait for the whole device. So `Drop` only
//! queues it here, and the queue is emptied where that wait is short or expected.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Pending;
use crate::Result;
use crate::sync::lock;

struct Retired {
    after: Pending,
    /// Dropping this gives the resource back.
    _resource: Box<dyn Send>,
}

#[derive(Default)]
pub(crate) struct RetiredList {
    entries: Mutex<Vec<Retired>>,
    /// Lets a synchronize skip the lock.
    occupied: AtomicBool,
}

impl RetiredList {
    pub fn push(&self, after: Pending, resource: impl Send + 'static) {
        self.put_back([Retired { after, _resource: Box::new(resource) }]);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.occupied.load(Relaxed)
    }

    pub fn len(&self) -> usize {
        lock(&self.entries).len()
    }

    /// Releases the entries whose uses have finished.
    pub fn release_finished(&self) {
        let mut entries = self.take();
        entries.retain(|entry| !entry.after.poll().unwrap_or(false));
        self.put_back(entries);
    }

    /// Waits for every entry's uses, and releases it.
    pub fn release_all(&self) -> Result<()> {
        let entries = self.take();
        let waited = entries.iter().try_for_each(|entry| entry.after.synchronize());
        if waited.is_err() {
            self.put_back(entries);
        }
        waited
    }

    fn take(&self) -> Vec<Retired> {
        let mut entries = lock(&self.entries);
        self.occupied.store(false, Relaxed);
        std::mem::take(&mut entries)
    }

    fn put_back(&self, more: impl IntoIterator<Item = Retired>) {
        let mut entries = lock(&self.entries);
        entries.extend(more);
        self.occupied.store(!entries.is_empty(), Relaxed);
    }
}
