//! Finding the buffer that holds a raw address.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use bytemuck::Pod;

use crate::backend::Address;
use crate::memory::{Allocation, AsView, Buffer, View};

/// Leads from a raw address back to its buffer, for an interface that passes only addresses, as
/// the CUDA runtime's does. With that, work on the address can be ordered.
///
/// It keeps no buffer alive, and forgets one that is dropped. Only the buffers that are entered
/// pay for it, so a context has no such map of its own.
///
/// ```
/// use polygpu::interop::AddressMap;
///
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let (buffer, mut addresses) = (stream.upload(&[1u8, 2, 3, 4])?, AddressMap::new());
/// addresses.insert(&buffer);
/// let rest = addresses.find(buffer.device_ptr().address() + 2).unwrap();
/// assert_eq!(stream.download(&rest)?, [3, 4]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Default)]
pub struct AddressMap {
    /// By their start. No two overlap.
    entries: BTreeMap<Address, Entry>,
    /// With this many entries, those of dropped buffers are removed.
    prune_at: usize,
}

struct Entry {
    allocation: Weak<Allocation>,
    end: Address,
}

/// The bytes of a buffer from some address to its end, from [`AddressMap::find`]. It keeps them
/// alive. To write them, use [`View::assume_mut`].
pub struct BufferTail {
    allocation: Arc<Allocation>,
    address: Address,
    bytes: usize,
}

impl AddressMap {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Enters `buffer`, in place of any that had some of its addresses, such as the one that it is
    /// a part of.
    pub fn insert<T: Pod>(&mut self, buffer: &Buffer<T>) {
        let start = buffer.device_ptr().address();
        let end = start + (buffer.len() * size_of::<T>()) as Address;
        if start == end {
            return;
        }
        while let Some((&other, entry)) = self.entries.range(..end).next_back()
            && entry.end > start
        {
            self.entries.remove(&other);
        }
        if self.entries.len() >= self.prune_at {
            self.entries.retain(|_, entry| entry.allocation.strong_count() > 0);
            self.prune_at = 2 * self.entries.len() + 8;
        }
        self.entries.insert(start, Entry { allocation: Arc::downgrade(&buffer.allocation), end });
    }

    /// Whether `buffer` has been entered.
    pub fn contains<T: Pod>(&self, buffer: &Buffer<T>) -> bool {
        let entry = self.entries.get(&buffer.device_ptr().address());
        entry.is_some_and(|it| it.allocation.as_ptr() == Arc::as_ptr(&buffer.allocation))
    }

    /// All of each live buffer.
    pub fn iter(&self) -> impl Iterator<Item = BufferTail> {
        self.entries.keys().filter_map(|&start| self.find(start))
    }

    /// The rest of the live buffer that holds the byte at `address`.
    pub fn find(&self, address: u64) -> Option<BufferTail> {
        let (_, entry) = self.entries.range(..=address).next_back()?;
        let bytes = entry.end.checked_sub(address).filter(|&bytes| bytes > 0)? as usize;
        Some(BufferTail { allocation: entry.allocation.upgrade()?, address, bytes })
    }
}

impl AsView for BufferTail {
    type Element = u8;

    #[inline]
    fn as_view(&self) -> View<'_, u8> {
        View::new(&self.allocation, self.address, self.bytes)
    }
}

impl fmt::Debug for AddressMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddressMap").finish_non_exhaustive()
    }
}

impl fmt::Debug for BufferTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_view().describe("BufferTail", f)
    }
}
