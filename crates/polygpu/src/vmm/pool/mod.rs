//! A pool whose memory can be given up and taken back, at the same addresses.

mod cycle;
mod slab;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};

use bytemuck::Pod;

pub(super) use self::slab::Slab;
use super::Location;
use super::sleeper::{Sleeper, State};
use crate::alloc::{Demand, Effort, Owners};
use crate::memory::{Access, Allocation, Buffer, byte_size};
use crate::order::{Deadline, Lease, Purpose};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// Buffers below this many pages are packed, into ranges that grow to the second number.
const MAX_PACKED_PAGES: usize = 8;
const MAX_SLAB_PAGES: usize = 64;

/// Buffers that can give their device memory back for a while, and keep their addresses.
/// Clones share the pool, and its buffers outlive it.
///
/// Each buffer has a tag. [`sleep`](Self::sleep) saves the buffers of some tags to the host, and
/// discards the contents of the rest. Using a buffer while it is asleep is
/// [`ErrorKind::InvalidState`].
///
/// Saved buffers take their own size in pinned host memory. That is freed on waking, unless
/// `set_keep_host_copies(true)` keeps it for a faster next sleep. Sleeping or waking twice is harmless.
/// A tag that the pool has never had is `NotFound`. `discard` drops the contents of some tags and
/// returns their memory, while the other buffers stay awake. It and `sleep` also return the memory of
/// dropped buffers with those tags.
///
/// While `sleep` or `discard` waits for work, other threads can use the pool. Only another of these two
/// calls for the same buffers waits its turn. A buffer that is allocated meanwhile stays awake.
///
/// From HIP 7.2.1, a sleep frees the pool's addresses and reserves them again at once, since only that
/// makes HIP return the memory. If something takes them in between, sleep and wake give `InvalidState`
/// until they are free, and no saved byte is lost.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let (stream, pool) = (context.stream()?, context.sleeping_pool()?);
/// let weights = pool.upload("weights", &[1.0f32, 2.0, 3.0])?;
/// let _cache = pool.alloc::<f32>("cache", 1 << 20)?;
/// pool.sleep(&["weights"])?;
/// assert!(stream.download(&weights).is_err());
/// pool.wake_all()?;
/// assert_eq!(stream.download(&weights)?, [1.0, 2.0, 3.0]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct SleepingPool(Arc<Shared>);

struct Shared {
    /// Held while a sleep or a wake moves memory, but never while it waits for the user's work.
    /// Nothing but the pool's own calls takes it.
    registry: Mutex<Registry>,
    /// Some members are no longer falling asleep.
    wait_ended: Condvar,
    stream: Stream,
}

#[derive(Default)]
struct Registry {
    members: Vec<Entry>,
    /// For each tag, the members that take its small buffers, the oldest first.
    packing: HashMap<Arc<str>, Vec<Entry>>,
    /// Sorted.
    tags: Vec<Arc<str>>,
    keep_host_copies: bool,
}

/// A range of the pool that has a live buffer in it.
struct Member {
    sleeper: Arc<Sleeper>,
    allocation: Arc<Allocation>,
}

/// A member, as long as something else keeps it alive.
#[derive(Clone)]
struct Entry {
    allocation: Weak<Allocation>,
    sleeper: Weak<Sleeper>,
}

impl Entry {
    fn member(&self) -> Option<Member> {
        Some(Member { allocation: self.allocation.upgrade()?, sleeper: self.sleeper.upgrade()? })
    }
}

/// What a pool holds, from [`SleepingPool::stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Buffers that are awake.
    pub awake: usize,
    /// Buffers that are asleep.
    pub asleep: usize,
    /// Device memory, in bytes.
    pub device_bytes: usize,
    /// Pinned host memory, in bytes.
    pub host_bytes: usize,
}

impl Registry {
    fn live(&self) -> Vec<Member> {
        self.members.iter().filter_map(Entry::member).collect()
    }

    fn intern(&mut self, tag: &str) -> Arc<str> {
        let found = self.tags.binary_search_by(|known| (**known).cmp(tag));
        let index = found.unwrap_or_else(|index| {
            self.tags.insert(index, tag.into());
            index
        });
        self.tags[index].clone()
    }

    fn add(&mut self, member: &Member) -> Entry {
        if self.members.len() == self.members.capacity() {
            self.members.retain(|entry| entry.allocation.strong_count() > 0);
            self.members.reserve(self.members.len());
        }
        let (allocation, sleeper) =
            (Arc::downgrade(&member.allocation), Arc::downgrade(&member.sleeper));
        self.members.push(Entry { allocation, sleeper });
        self.members[self.members.len() - 1].clone()
    }

    /// A misspelt tag would otherwise discard what it was meant to save.
    fn expect_known(&self, tags: &[&str]) -> Result<()> {
        match tags.iter().find(|&&tag| !self.tags.iter().any(|known| **known == *tag)) {
            None => Ok(()),
            Some(tag) => Err(Error::new(
                ErrorKind::NotFound,
                format!("the pool has never had the tag `{tag}`; its tags are {:?}", self.tags),
            )),
        }
    }
}

impl Member {
    fn is(&self, state: State) -> bool {
        *self.sleeper.state() == state
    }

    fn is_falling_asleep(&self) -> bool {
        self.sleeper.is_falling_asleep.load(Relaxed)
    }

    /// A small buffer in it, if it has room.
    fn lend(&self, bytes: usize) -> Option<Arc<Allocation>> {
        self.sleeper.packed.collect(self.allocation.tracker());
        let hold = self.sleeper.packed.take(bytes)?;
        self.allocation.tracker().forget_taints(hold.span);
        Some(self.allocation.lend(hold.span, Some(Arc::new(hold))))
    }

    /// Waits for the work on the buffer, and refuses all further work.
    fn refuse_work(&self) -> Result<()> {
        let all = Access::new(&self.allocation, true).tracked();
        *lock(&self.sleeper.lease) =
            Some(Lease::take(all, Purpose::Sleep, Deadline::Never)?.detach());
        Ok(())
    }

    fn admit_work(&self) {
        if let Some(lease) = lock(&self.sleeper.lease).take() {
            lease.return_to(self.allocation.tracker());
        }
    }

    fn has_tag_in(&self, tags: &[&str]) -> bool {
        tags.contains(&&*self.sleeper.tag)
    }
}

impl Context {
    /// An empty pool.
    pub fn sleeping_pool(&self) -> Result<SleepingPool> {
        self.granularity(Location::Device)?;
        let (registry, wait_ended) = Default::default();
        Ok(SleepingPool(Arc::new(Shared { registry, wait_ended, stream: self.stream()? })))
    }
}

impl SleepingPool {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.0.stream.context()
    }

    fn registry(&self) -> Result<MutexGuard<'_, Registry>> {
        self.context().native().check()?;
        Ok(lock(&self.0.registry))
    }

    /// A buffer of `len` elements with arbitrary contents. It is awake, whatever the others are.
    ///
    /// Small buffers of one tag are packed together. A dropped one makes room for another, and their
    /// memory goes back when all that share it are gone. A large one has a multiple of the
    /// [granularity](Context::granularity) to itself.
    ///
    /// If the others of its tag are asleep, it starts a new range.
    pub fn alloc<T: Pod>(&self, tag: &str, len: usize) -> Result<Buffer<T>> {
        let (bytes, page) = (byte_size::<T>(len)?, self.context().granularity(Location::Device)?);
        let is_small = bytes < MAX_PACKED_PAGES * page && !bytes.is_multiple_of(page);
        let allocation = if is_small {
            // No owner can be dropped under the pool's lock.
            let pack = || self.pack(tag, bytes, page);
            self.context().allocator().with_memory(Demand::Incidental, Owners::Drop, pack)?
        } else {
            self.range_of_its_own(tag, bytes)?
        };
        Ok(Buffer::new(allocation, len))
    }

    fn range_of_its_own(&self, tag: &str, bytes: usize) -> Result<Arc<Allocation>> {
        let tag = self.intern(tag)?;
        let member = self.new_member(&tag, bytes, Owners::Drop)?;
        self.registry()?.add(&member);
        Ok(member.allocation)
    }

    /// `tag` is the registry's own, by which a dropped member is known as this pool's.
    fn new_member(&self, tag: &Arc<str>, bytes: usize, owners: Owners) -> Result<Member> {
        let (context, allocator) = (self.context(), self.context().allocator());
        allocator.expect_fits(bytes)?;
        let page = context.granularity(Location::Device)?;
        // Where nothing can go back while the device is busy, what is waiting to serves again.
        let suits = |it: &Arc<Sleeper>| it.can_serve(bytes.next_multiple_of(page)) && bytes > 0;
        let sleeper =
            match allocator.upstream.retired.revive(suits).and_then(|it| Arc::into_inner(*it)) {
                Some(dropped) => dropped.reuse(tag.clone(), bytes),
                None => {
                    let reserve =
                        || context.space().reserve(bytes.max(1).next_multiple_of(page), page);
                    let range = allocator.with_memory(Demand::Unknown, owners, reserve)?;
                    Sleeper::new(tag.clone(), bytes, range)
                }
            };
        let sleeper = Arc::new(sleeper);
        sleeper.pieces.iter().try_for_each(|piece| sleeper.map(allocator, piece, owners))?;
        let allocation = Allocation::mapped(context, sleeper.range.address, bytes, sleeper.clone());
        Ok(Member { sleeper, allocation })
    }

    /// Puts a small buffer in the first of its tag's ranges that is awake and has room. Otherwise
    /// it starts a range as large as what those have in them, so that there are few.
    fn pack(&self, tag: &str, bytes: usize, page: usize) -> Result<Arc<Allocation>> {
        let mut registry = self.registry()?;
        let (tag, mut taken) = (registry.intern(tag), 0);
        let slabs = registry.packing.get(&tag).into_iter().flatten().filter_map(Entry::member);
        for member in slabs.filter(|it| it.is(State::Awake) && !it.is_falling_asleep()) {
            if let Some(allocation) = member.lend(bytes) {
                return Ok(allocation);
            }
            taken += member.sleeper.packed.taken_bytes();
        }
        let [least, ample] =
            [bytes, taken.clamp(bytes, MAX_SLAB_PAGES * page)].map(|it| it.next_multiple_of(page));
        let member = (self.new_member(&tag, ample, Owners::Keep)).or_else(|error| {
            if ample > least { self.new_member(&tag, least, Owners::Keep) } else { Err(error) }
        })?;
        member.sleeper.packed.open(member.sleeper.range.bytes);
        let entry = registry.add(&member);
        let slabs = registry.packing.entry(tag).or_default();
        slabs.retain(|entry| entry.allocation.strong_count() > 0);
        slabs.push(entry);
        Ok(member.lend(bytes).expect("the range is new, and large enough"))
    }

    /// Memory for a graph pool, which is no part. It rounds `bytes` up to what that takes anyway.
    pub(crate) fn slab(&self, tag: &str, bytes: &mut usize) -> Result<Arc<Allocation>> {
        *bytes = bytes.next_multiple_of(self.context().granularity(Location::Device)?);
        self.range_of_its_own(tag, *bytes)
    }

    /// Makes `tag` one that the pool knows.
    pub(crate) fn intern(&self, tag: &str) -> Result<Arc<str>> {
        Ok(self.registry()?.intern(tag))
    }

    /// [`alloc`](Self::alloc), with a copy of `source`, which is finished with on return.
    pub fn upload<T: Pod>(&self, tag: &str, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(tag, source.len())?;
        self.0.stream.upload_into(source, &mut buffer).map(|()| buffer)
    }

    /// Whether host copies are kept after a wake. That makes the next sleep as fast as the link,
    /// and holds the host memory meanwhile. It is off at first, and turning it off frees them.
    pub fn set_keep_host_copies(&self, keep: bool) -> Result<()> {
        let mut registry = self.registry()?;
        registry.keep_host_copies = keep;
        self.drop_spare_copies(&registry);
        Ok(())
    }

    fn drop_spare_copies(&self, registry: &Registry) {
        if !registry.keep_host_copies {
            registry
                .live()
                .iter()
                .filter(|member| !member.is(State::Saved))
                .for_each(|member| member.sleeper.drop_copies());
            self.context().allocator().tidy(Effort::Idle);
        }
    }

    /// What it holds. This waits for a sleep or a wake that is moving memory.
    pub fn stats(&self) -> Result<PoolStats> {
        let mut stats = PoolStats::default();
        for member in self.registry()?.live() {
            *if member.is(State::Awake) { &mut stats.awake } else { &mut stats.asleep } +=
                (Arc::strong_count(&member.sleeper.packed) - 1).max(1);
            stats.device_bytes += member.sleeper.mapped_bytes();
            stats.host_bytes += member.sleeper.host_bytes();
        }
        Ok(stats)
    }
}

impl fmt::Debug for SleepingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SleepingPool({})", self.context().device())
    }
}
