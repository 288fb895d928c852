//! Dropped resources, on their way back to the driver and to their owners.
//!
//! A drop only puts its resource here. It is released in two steps, after its last use:
//!
//! 1. The driver's part. Most of the drivers' free calls wait for the whole device, and any kernel
//!    may be waiting for the caller. So such a call is made only while the device is idle, unless
//!    the caller has said how long it may wait.
//! 2. The owner, if there is one. That is the user's code, so it is dropped with no lock held, and
//!    only by [`RetiredList::drop_owners`].

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use super::{Deadline, Pending, Point, StreamSet};
use crate::backend::MemoryKind;
use crate::sync::atomic::AtomicUsize;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Condvar, Mutex, ThreadId, current_thread, lock, wait_timeout};
use crate::{Result, process};

/// What releasing a resource costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    /// The driver takes it back without waiting for anything.
    Prompt,
    /// The driver waits for the whole device.
    WaitsForDevice,
}

/// A dropped resource.
pub(crate) struct Retired {
    pub after: Pending,
    /// The memory that it holds, of which `kind`.
    pub bytes: usize,
    pub kind: MemoryKind,
    /// It takes up reserved addresses, which its user may want again.
    pub is_mapping: bool,
    /// Dropping this gives it back to the driver, or to another library.
    pub resource: Option<Box<dyn Any + Send>>,
    /// The user's, to be dropped after `resource`.
    pub owner: Option<Box<dyn Send>>,
}

impl Retired {
    /// A resource of the driver's that holds `bytes` of device memory.
    pub fn new(after: Pending, bytes: usize, resource: impl Any + Send) -> Self {
        let resource = Some(Box::new(resource) as _);
        Self { after, bytes, kind: MemoryKind::Device, is_mapping: false, resource, owner: None }
    }
}

pub(crate) struct RetiredList {
    streams: Arc<StreamSet>,
    state: Mutex<State>,
    /// How many entries there are, so that a synchronize can skip the lock.
    count: AtomicUsize,
    release_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// By [`Release`], and then those of which only the owner is left.
    queues: [VecDeque<Retired>; 3],
    /// What the queues hold, on the device and on the host.
    bytes: [usize; 2],
    /// The threads that are giving something back to the driver, once for each such call.
    releasing: Vec<ThreadId>,
    /// How many times that has been done.
    releases: u64,
}

const OWNERS: usize = 2;
/// A search gives up after this many entries, so that a long backlog makes no call slow.
const SEARCH_DEPTH: usize = 32;

fn side(kind: MemoryKind) -> usize {
    usize::from(kind != MemoryKind::Device)
}

impl RetiredList {
    pub fn new(streams: Arc<StreamSet>) -> Self {
        let (state, count) = (Mutex::default(), AtomicUsize::new(0));
        Self { streams, state, count, release_ended: Condvar::new() }
    }

    pub fn push(&self, release: Release, entry: Retired) {
        if !process::is_live() {
            return std::mem::forget(entry);
        }
        self.put(if entry.resource.is_some() { release as usize } else { OWNERS }, entry);
    }

    fn put(&self, queue: usize, entry: Retired) {
        let mut state = lock(&self.state);
        state.bytes[side(entry.kind)] += entry.bytes;
        state.queues[queue].push_back(entry);
        self.count.fetch_add(1, Relaxed);
    }

    /// Takes out the entry at the index that `choose` gives.
    fn take(
        &self,
        queue: usize,
        choose: impl FnOnce(&mut VecDeque<Retired>) -> Option<usize>,
    ) -> Option<Retired> {
        let mut state = lock(&self.state);
        let entry =
            choose(&mut state.queues[queue]).and_then(|it| state.queues[queue].remove(it))?;
        state.bytes[side(entry.kind)] -= entry.bytes;
        self.count.fetch_sub(1, Relaxed);
        Some(entry)
    }

    /// Takes out an entry whose uses are over, among the next `depth`. Those that it passes over go
    /// to the back. The driver is asked with no lock held, while the entries stay where they are.
    fn take_finished(&self, queue: usize, depth: usize) -> Option<Retired> {
        let mut passed = 0;
        while passed < depth.min(lock(&self.state).queues[queue].len()) {
            let asked = lock(&self.state).queues[queue].front()?.after.clone();
            let is_over = asked.is_over();
            let found = self.take(queue, |entries| {
                if is_over && entries.front()?.after.is_within(&asked) {
                    return Some(0);
                }
                entries.rotate_left(entries.len().min(1));
                None
            });
            if found.is_some() {
                return found;
            }
            passed += 1;
        }
        None
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// The device memory that waits here, or else the host memory.
    pub fn bytes(&self, kind: MemoryKind) -> usize {
        lock(&self.state).bytes[side(kind)]
    }

    /// The last uses of all entries that `matter`.
    pub fn pending(&self, matter: impl Fn(&Retired) -> bool) -> Pending {
        let (mut pending, state) = (Pending::default(), lock(&self.state));
        let entries = state.queues.iter().flatten().filter(|entry| matter(entry));
        entries.for_each(|entry| pending.merge(entry.after.clone()));
        pending
    }

    /// Takes back a recent resource that `suits`, and whose uses are over, in place of a new one.
    pub fn revive<R: Any>(&self, suits: impl Fn(&R) -> bool) -> Option<Box<R>> {
        let queue = Release::WaitsForDevice as usize;
        let suits = |entry: &Retired| {
            entry.resource.as_ref().and_then(|it| it.downcast_ref()).is_some_and(&suits)
        };
        let find = |entries: &VecDeque<Retired>| {
            (entries.len().saturating_sub(SEARCH_DEPTH)..entries.len())
                .find(|&index| suits(&entries[index]))
        };
        let state = lock(&self.state);
        let asked = state.queues[queue][find(&state.queues[queue])?].after.clone();
        drop(state);
        let is_over = asked.is_over();
        let entry = self.take(queue, |entries| {
            find(entries).filter(|&index| is_over && entries[index].after.is_within(&asked))
        });
        entry?.resource?.downcast().ok()
    }

    /// Releases the resources that `suit` and have no owner, also while the device is busy. It waits
    /// for their own uses as long as `deadline` allows, and leaves those whose uses go on.
    pub fn release_chosen<R: Any>(&self, suit: impl Fn(&R) -> bool, deadline: Deadline) {
        let suits = |entry: &Retired| {
            let resource = entry.resource.as_ref().and_then(|it| it.downcast_ref());
            entry.owner.is_none() && resource.is_some_and(&suit)
        };
        // After a failure, the uses that are not over are passed over below.
        let _ = self.pending(suits).wait_out(deadline);
        for queue in 0..OWNERS {
            self.give_back(Release::Prompt, deadline, || {
                let mut state = lock(&self.state);
                let (chosen, rest): (VecDeque<_>, _) =
                    state.queues[queue].drain(..).partition(suits);
                state.queues[queue] = rest;
                chosen.iter().for_each(|entry| state.bytes[side(entry.kind)] -= entry.bytes);
                self.count.fetch_sub(chosen.len(), Relaxed);
                drop(state);
                let (over, busy): (Vec<_>, _) =
                    chosen.into_iter().partition(|it| it.after.is_over());
                busy.into_iter().for_each(|entry| self.put(queue, entry));
                !over.is_empty()
            });
        }
    }

    /// Runs `work`, which gives something back to the driver and says whether it did, if that takes
    /// no longer than `deadline` allows.
    pub fn give_back(
        &self,
        release: Release,
        deadline: Deadline,
        work: impl FnOnce() -> bool,
    ) -> bool {
        let counted = || {
            let thread = current_thread();
            lock(&self.state).releasing.push(thread);
            let released = work();
            let mut state = lock(&self.state);
            let own = state.releasing.iter().rposition(|&it| it == thread);
            state.releasing.remove(own.expect("it was added above"));
            state.releases += u64::from(released);
            if !state.releasing.contains(&thread) {
                self.release_ended.notify_all();
            }
            released
        };
        match (release, deadline) {
            (Release::Prompt, _) | (_, Deadline::Never) => counted(),
            (_, Deadline::Now) => self.streams.while_idle(counted).unwrap_or(false),
            // A device that gets through what it has now is not waiting for this thread.
            (_, Deadline::At(_)) => self.streams.pending().wait_out(deadline).is_ok() && counted(),
        }
    }

    /// Gives one resource whose uses are over back to the driver, and says whether it did.
    /// With `thorough` it looks at every entry, and else at a few.
    pub fn release_one(&self, release: Release, deadline: Deadline, thorough: bool) -> bool {
        let queue = release as usize;
        if lock(&self.state).queues[queue].is_empty() {
            return false;
        }
        let depth = if thorough { usize::MAX } else { SEARCH_DEPTH };
        // The search counts as a release too, since the entry is in no list from then on.
        self.give_back(Release::Prompt, deadline, || {
            let Some(mut entry) = self.take_finished(queue, depth) else { return false };
            let released = self.give_back(release, deadline, || entry.resource.take().is_some());
            if !released {
                self.put(queue, entry);
            } else if entry.owner.is_some() {
                self.put(OWNERS, entry);
            }
            released
        })
    }

    /// Drops the owners whose memory is no longer in use. The caller holds no lock and no lease.
    pub fn drop_owners(&self, thorough: bool) -> bool {
        let depth = if thorough { usize::MAX } else { SEARCH_DEPTH };
        let mut dropped = false;
        while let Some(entry) = self.take_finished(OWNERS, depth) {
            dropped = true;
            self.drop_owner(entry);
        }
        dropped
    }

    /// The same for those whose uses are all among `finished`.
    pub fn drop_owners_within(&self, finished: &Pending) {
        let count = lock(&self.state).queues[OWNERS].len();
        let next = |entries: &mut VecDeque<Retired>| {
            let is_due = entries.front()?.after.is_within(finished);
            entries.rotate_left(usize::from(!is_due));
            is_due.then_some(0)
        };
        (0..count).filter_map(|_| self.take(OWNERS, next)).for_each(|it| self.drop_owner(it));
    }

    fn drop_owner(&self, entry: Retired) {
        // After a fault HIP's other queues run on, and may still write the owner's memory.
        if entry.kind == MemoryKind::Pinned && self.streams.has_faulted() {
            std::mem::forget(entry);
        }
    }

    /// How far the streams have got that the owners are waiting for.
    pub fn progress_of_owners(&self) -> Pending {
        let mut awaited = Pending::default();
        let state = lock(&self.state);
        let points = state.queues[OWNERS].iter().flat_map(|entry| entry.after.points());
        points.for_each(|point| awaited.add_even_if_finished(point.stream.clone(), point.number));
        drop(state);
        awaited.catch_up();
        let finished = |it: Point| Point { number: it.stream.finished(), ..it };
        let mut progress = Pending::default();
        for Point { stream, number } in awaited.into_points().map(finished) {
            progress.add_even_if_finished(stream, number);
        }
        progress
    }

    pub fn has_owners(&self) -> bool {
        !lock(&self.state).queues[OWNERS].is_empty()
    }

    /// Waits for the releases that other threads are making, and gives the number made so far.
    pub fn settle(&self, deadline: Deadline) -> Result<u64> {
        let mut state = lock(&self.state);
        // A release may run another library's destructor, which may get here itself.
        while !state.releasing.is_empty() && !state.releasing.contains(&current_thread()) {
            state = wait_timeout(&self.release_ended, state, deadline.left()?);
        }
        Ok(state.releases)
    }
}
