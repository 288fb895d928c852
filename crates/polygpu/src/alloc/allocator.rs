//! All the memory that one context holds, and when any of it goes back to the driver.
//!
//! It goes back on three occasions only:
//!
//! - when that costs no wait, at a call that has just waited anyway or that asks for more;
//! - when the user asks, with [`Allocator::trim`];
//! - when memory has [run out](super::recovery).

use std::any::Any;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::Heap;
use super::upstream::Upstream;
use crate::backend::{DeviceInfo, MemoryKind};
use crate::order::{Deadline, Native, Release, StreamSet};
use crate::sync::lock;
use crate::{Result, env};

const PINNED_CACHE_BYTES: usize = 256 << 20;
/// Kept for small copies, beyond what large ones may use.
const SMALL_STAGING_BYTES: usize = 16 << 20;
const OUT_OF_MEMORY_WAIT: Duration = Duration::from_secs(3);

/// One of a context's heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeapId {
    Device,
    Pinned,
    /// The pinned memory that polygpu's own copies pass through.
    Staging,
}

impl HeapId {
    pub fn kind(self) -> MemoryKind {
        if self == Self::Device { MemoryKind::Device } else { MemoryKind::Pinned }
    }
}

/// How much a call may spend on releasing what others have dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// A few driver calls, so that its own time stays even.
    Little,
    /// All that is ready, if the context is idle, and else a little.
    Idle,
}

/// Keeps buffers for later, above the heaps, as a pool of graphs does.
pub(crate) trait Cache: Send + Sync {
    /// Drops those that nothing uses, and says whether there were any.
    fn release_unused(&self) -> bool;
}

/// The allocators of all contexts on one device.
#[derive(Default)]
pub(crate) struct DeviceAllocators(pub(super) Mutex<Vec<Weak<Allocator>>>);

pub(crate) struct Allocator {
    pub(super) heaps: [Heap; 3],
    pub upstream: Arc<Upstream>,
    caches: Mutex<Vec<Weak<dyn Cache>>>,
    /// Names the device in errors.
    pub(super) device: String,
    pub(super) on_device: Arc<DeviceAllocators>,
    /// How long a call that has run out may wait for the device, in milliseconds.
    longest_wait_ms: AtomicU64,
    /// The host backlog at which a wait for the device last came to nothing, or 0.
    pub(super) stuck_backlog: AtomicUsize,
}

impl Allocator {
    pub fn new(
        native: &Arc<Native>,
        (device, ordinal, info): (String, usize, &DeviceInfo),
        on_device: &Arc<DeviceAllocators>,
        staging_bytes: usize,
    ) -> Result<Arc<Self>> {
        let limit = env::MEMORY_CACHE_BYTES.parse()?.unwrap_or(info.total_memory / 4);
        // Turning the cache off is for sanitizers, which want pinned buffers exact too.
        let pinned_limit = env::PINNED_CACHE_BYTES.parse()?.unwrap_or(if limit == 0 {
            0
        } else {
            PINNED_CACHE_BYTES
        });
        let streams = StreamSet::new(native.clone());
        let upstream = Upstream::new(native, &streams, ordinal, info)?;
        let heaps = [(HeapId::Device, limit), (HeapId::Pinned, pinned_limit), (HeapId::Staging, 0)]
            .map(|(heap_id, limit)| Heap::new(heap_id.kind(), &upstream, limit));
        let allocator = Arc::new(Self {
            heaps,
            upstream,
            caches: Mutex::default(),
            device,
            on_device: on_device.clone(),
            longest_wait_ms: AtomicU64::new(OUT_OF_MEMORY_WAIT.as_millis() as u64),
            stuck_backlog: AtomicUsize::new(0),
        });
        allocator.set_staging_bytes(staging_bytes);
        let mut all = lock(&allocator.on_device.0);
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&allocator));
        drop(all);
        Ok(allocator)
    }

    #[inline]
    pub fn heap(&self, heap_id: HeapId) -> &Heap {
        &self.heaps[heap_id as usize]
    }

    pub fn set_staging_bytes(&self, bytes: usize) {
        self.heap(HeapId::Staging).set_limit(bytes.saturating_add(SMALL_STAGING_BYTES));
    }

    pub fn set_longest_wait(&self, wait: Duration) {
        self.longest_wait_ms.store(wait.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub(super) fn longest_wait(&self) -> Duration {
        Duration::from_millis(self.longest_wait_ms.load(Relaxed))
    }

    pub(super) fn deadline(&self) -> Deadline {
        Deadline::after(self.longest_wait())
    }

    /// Has `cache` give up what it does not use, on a trim and when memory runs out.
    pub fn add_cache(&self, cache: Weak<dyn Cache>) {
        let mut caches = lock(&self.caches);
        caches.retain(|known| known.strong_count() > 0);
        caches.push(cache);
    }

    /// Drops what may hold buffers that nothing uses: the owners of dropped buffers, and what the
    /// caches can spare. It says whether there was any. The caller holds no lock and no lease.
    pub fn drop_holders(&self) -> bool {
        let caches: Vec<_> = lock(&self.caches).iter().filter_map(Weak::upgrade).collect();
        let shrunk = caches.iter().filter(|cache| cache.release_unused()).count();
        self.upstream.retired.drop_owners(true) || shrunk > 0
    }

    /// Releases up to `most` retired resources whose uses are over, and says whether there were any.
    pub(super) fn release_retired(&self, most: usize, deadline: Deadline) -> bool {
        let (retired, thorough) = (&self.upstream.retired, most == usize::MAX);
        let released = [Release::Prompt, Release::WaitsForDevice].into_iter().flat_map(|cost| {
            std::iter::from_fn(move || retired.release_one(cost, deadline, thorough).then_some(()))
        });
        released.take(most).count() > 0
    }

    /// Releases all whose uses are over, cached memory included.
    pub fn release_ready(&self, deadline: Deadline) {
        self.release_retired(usize::MAX, deadline);
        for heap in &self.heaps {
            heap.catch_up();
            heap.release(usize::MAX, deadline);
        }
    }

    /// Releases what has been dropped and what is beyond the caps, as far as that costs no wait.
    #[inline]
    pub fn tidy(&self, effort: Effort) {
        let surplus = self.heaps.each_ref().map(Heap::surplus);
        if !self.upstream.retired.is_empty() || surplus != [0; 3] {
            self.release_some(effort, surplus);
        }
    }

    #[inline(never)]
    fn release_some(&self, effort: Effort, surplus: [usize; 3]) {
        let is_idle = effort == Effort::Idle && self.upstream.streams.is_idle();
        let steps = if is_idle { effort } else { Effort::Little }.steps();
        self.release_retired(steps, Deadline::Now);
        for (heap, surplus) in self.heaps.iter().zip(surplus).filter(|it| it.1 > 0) {
            heap.catch_up();
            match is_idle {
                true => heap.release(surplus, Deadline::Now),
                false => heap.release_step(surplus, Deadline::Now),
            };
        }
    }

    /// Waits for the last uses of all that is dropped or cached, and gives it to the driver.
    pub fn trim(&self) -> Result<()> {
        self.upstream.retired.pending(|_| true).wait_out(Deadline::Never)?;
        for heap in &self.heaps {
            heap.awaited().wait_out(Deadline::Never)?;
        }
        self.release_ready(Deadline::Never);
        self.upstream.retired.settle(Deadline::Never)?;
        // What another thread had in hand may have come back, and a release may have retired more.
        self.release_retired(usize::MAX, Deadline::Never);
        Ok(())
    }

    /// Whether it holds nothing that [`trim`](Self::trim) would give back.
    pub fn is_trim(&self) -> bool {
        self.upstream.retired.is_empty() && self.heaps.iter().all(|heap| heap.returnable() == 0)
    }

    /// Releases the dropped resources that `suit`, for a call that unmaps memory anyway. It waits only
    /// for their own uses, and no longer than a call that has run out of memory would. Whatever else
    /// has been dropped goes too, as far as that costs no wait.
    pub fn release_dropped<R: Any>(&self, suit: impl Fn(&R) -> bool) -> Result<()> {
        let (retired, deadline) = (&self.upstream.retired, self.deadline());
        retired.release_chosen(suit, deadline);
        // Another thread may have one in hand. If that takes too long, it is left to that thread.
        let _ = retired.settle(deadline);
        self.release_retired(usize::MAX, Deadline::Now);
        self.upstream.native.check()
    }

    /// Waits for the last uses of dropped mappings, and unmaps them.
    pub fn release_mappings(&self, deadline: Deadline) -> Result<()> {
        let retired = &self.upstream.retired;
        retired.pending(|entry| entry.is_mapping).wait_out(deadline)?;
        for _ in 0..2 {
            while retired.release_one(self.upstream.unmapping, deadline, true) {}
            retired.settle(deadline)?;
        }
        self.upstream.native.check()
    }
}

impl Effort {
    pub(super) fn steps(self) -> usize {
        if self == Self::Little { 4 } else { usize::MAX }
    }
}
