//! Dropped memory and modules, waiting to go back to the driver.
//!
//! Freeing or unloading makes the vendors' drivers wait for the whole device. So `Drop` only
//! queues it here, and the queue is emptied where that wait is short or expected.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Pending;
use crate::Result;
use crate::sync::{lock, try_lock};

struct Retired {
    after: Pending,
    bytes: usize,
    /// Dropping this gives the resource back.
    _resource: Box<dyn Send>,
}

const CROWDED_ENTRIES: usize = 256;

pub(crate) struct RetiredList {
    crowded_bytes: usize,
    /// Held while entries are out of the list, so that `release_all` covers those too.
    releasing: Mutex<()>,
    entries: Mutex<Vec<Retired>>,
    /// Lets a synchronize skip the lock.
    occupied: AtomicBool,
}

impl RetiredList {
    pub fn new(crowded_bytes: usize) -> Self {
        Self {
            crowded_bytes,
            releasing: Mutex::default(),
            entries: Mutex::default(),
            occupied: AtomicBool::new(false),
        }
    }

    pub fn push(&self, after: Pending, bytes: usize, resource: impl Send + 'static) {
        self.put_back([Retired { after, bytes, _resource: Box::new(resource) }]);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.occupied.load(Relaxed)
    }

    /// Whether so much has piled up that releasing it is worth a wait for a busy device.
    pub fn is_crowded(&self) -> bool {
        let entries = lock(&self.entries);
        entries.len() >= CROWDED_ENTRIES
            || entries.iter().map(|entry| entry.bytes).sum::<usize>() > self.crowded_bytes
    }

    /// Releases the entries whose uses have finished.
    pub fn release_finished(&self) {
        let Some(_releasing) = try_lock(&self.releasing) else { return };
        let mut entries = self.take();
        entries.retain(|entry| !entry.after.poll().unwrap_or(false));
        self.put_back(entries);
    }

    /// Waits for every entry's uses, and releases it.
    pub fn release_all(&self) -> Result<()> {
        let _releasing = lock(&self.releasing);
        let entries = self.take();
        let waited = entries.iter().try_for_each(|entry| entry.after.wait_out());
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
