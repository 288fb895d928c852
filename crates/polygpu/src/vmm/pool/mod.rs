//! A pool whose memory can be given up and taken back, at the same addresses.

mod cycle;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytemuck::Pod;

use super::Location;
use super::sleeper::{Sleeper, State};
use crate::alloc::{ALIGNMENT, Effort};
use crate::memory::{Access, Allocation, byte_size};
use crate::order::{Lease, Patience, Purpose, Span};
use crate::sync::lock;
use crate::{Buffer, Context, Error, ErrorKind, MemoryKind, Result, Stream};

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
    /// Held throughout a sleep or a wake. Nothing but the pool's own calls takes it.
    roster: Mutex<Roster>,
    stream: Stream,
}

#[derive(Default)]
struct Roster {
    members: Vec<Entry>,
    /// For each tag, the member that takes its next small buffer.
    packing: HashMap<Arc<str>, Entry>,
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

impl Roster {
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
        self.intern(&member.sleeper.tag);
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

    /// Waits for the work on the buffer, and refuses all further work.
    fn bar(&self) -> Result<()> {
        let all = Access::new(&self.allocation, true).tracked();
        *lock(&self.sleeper.lease) =
            Some(Lease::take(all, Purpose::Sleep, Patience::Endless)?.detach());
        Ok(())
    }

    fn unbar(&self) {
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
        Ok(SleepingPool(Arc::new(Shared { roster: Mutex::default(), stream: self.stream()? })))
    }
}

impl SleepingPool {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.0.stream.context()
    }

    fn roster(&self) -> Result<MutexGuard<'_, Roster>> {
        self.context().native().check()?;
        Ok(lock(&self.0.roster))
    }

    /// A buffer of `len` elements with arbitrary contents. It is awake, whatever the others are.
    ///
    /// Small buffers of one tag are packed together, and their memory goes back when all that share
    /// it are gone. A large one has a multiple of the [granularity](Context::granularity) to itself.
    pub fn alloc<T: Pod>(&self, tag: &str, len: usize) -> Result<Buffer<T>> {
        let (bytes, page) = (byte_size::<T>(len)?, self.context().granularity(Location::Device)?);
        let is_small = bytes < MAX_PACKED_PAGES * page && !bytes.is_multiple_of(page);
        let allocation = if is_small {
            self.pack(tag, bytes, page)?
        } else {
            self.range_of_its_own(tag, bytes)?
        };
        Ok(Buffer::new(allocation, len))
    }

    fn range_of_its_own(&self, tag: &str, bytes: usize) -> Result<Arc<Allocation>> {
        let member = self.new_member(tag, bytes)?;
        self.roster()?.add(&member);
        Ok(member.allocation)
    }

    fn new_member(&self, tag: &str, bytes: usize) -> Result<Member> {
        let context = self.context();
        context.expect_fits(bytes)?;
        let page = context.granularity(Location::Device)?;
        let range = context.stock().retrying((MemoryKind::Device, 0), || {
            context.space().reserve(bytes.max(1).next_multiple_of(page), page)
        })?;
        let sleeper = Arc::new(Sleeper::new(tag.into(), bytes, range));
        sleeper.pieces.iter().try_for_each(|piece| sleeper.map(context, piece))?;
        let allocation = Allocation::mapped(context, sleeper.range.address, bytes, sleeper.clone());
        Ok(Member { sleeper, allocation })
    }

    /// Puts a small buffer at the end of its tag's newest range, or starts a larger range.
    fn pack(&self, tag: &str, bytes: usize, page: usize) -> Result<Arc<Allocation>> {
        let mut roster = self.roster()?;
        let newest = roster.packing.get(tag).and_then(Entry::member);
        let end = |member: &Member| member.sleeper.used.load(Relaxed).next_multiple_of(ALIGNMENT);
        let member = match newest {
            Some(it) if it.is(State::Awake) && end(&it) + bytes <= it.sleeper.range.bytes => it,
            newest => {
                let doubled = newest.map_or(0, |it| 2 * it.sleeper.range.bytes);
                let least = bytes.next_multiple_of(page);
                let member = (self.new_member(tag, doubled.min(MAX_SLAB_PAGES * page).max(least)))
                    .or_else(|error| {
                        if doubled > least { self.new_member(tag, least) } else { Err(error) }
                    })?;
                member.sleeper.used.store(0, Relaxed);
                let entry = roster.add(&member);
                roster.packing.insert(member.sleeper.tag.clone(), entry);
                member
            }
        };
        let start = end(&member);
        member.sleeper.used.store(start + bytes, Relaxed);
        Ok(member
            .allocation
            .lend(Span { start, end: start + bytes }, Some(member.sleeper.packed.clone())))
    }

    /// Memory for a graph pool, which is no part. It rounds `bytes` up to what that takes anyway.
    pub(crate) fn slab(&self, tag: &str, bytes: &mut usize) -> Result<Arc<Allocation>> {
        *bytes = bytes.next_multiple_of(self.context().granularity(Location::Device)?);
        self.range_of_its_own(tag, *bytes)
    }

    /// Makes `tag` one that the pool knows.
    pub(crate) fn intern(&self, tag: &str) -> Result<Arc<str>> {
        Ok(self.roster()?.intern(tag))
    }

    /// [`alloc`](Self::alloc), with a copy of `source`, which is finished with on return.
    pub fn upload<T: Pod>(&self, tag: &str, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(tag, source.len())?;
        self.0.stream.upload_into(source, &mut buffer).map(|()| buffer)
    }

    /// Whether host copies are kept after a wake. That makes the next sleep as fast as the link,
    /// and holds the host memory meanwhile. It is off at first, and turning it off frees them.
    pub fn set_keep_host_copies(&self, keep: bool) -> Result<()> {
        let mut roster = self.roster()?;
        roster.keep_host_copies = keep;
        self.drop_spare_copies(&roster);
        Ok(())
    }

    fn drop_spare_copies(&self, roster: &Roster) {
        if !roster.keep_host_copies {
            roster
                .live()
                .iter()
                .filter(|member| !member.is(State::Saved))
                .for_each(|member| member.sleeper.drop_copies());
            self.context().stock().tidy(Effort::Idle);
        }
    }

    /// What it holds. This waits for a sleep or a wake that is under way.
    pub fn stats(&self) -> Result<PoolStats> {
        let mut stats = PoolStats::default();
        for member in self.roster()?.live() {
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
