//! Putting a pool's buffers to sleep, and waking them.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::{Member, Registry, SleepingPool};
use crate::Result;
use crate::alloc::{Demand, Owners};
use crate::order::Deadline;
use crate::sync::{lock, wait_timeout};
use crate::vmm::sleeper::{Sleeper, State};

/// Threads that fault in and pin host memory for a first sleep.
const MAX_PINNING_THREADS: usize = 16;

/// What becomes of the contents of buffers that go to sleep.
#[derive(Clone, Copy)]
enum Contents<'a> {
    /// Those with these tags are saved, and what is saved already stays so.
    Save(&'a [&'a str]),
    Forget,
}

impl SleepingPool {
    /// Waits for the work on every buffer, saves those with a tag in `save`, and gives all their
    /// device memory back. Buffers that are asleep already stay as they are.
    ///
    /// If saving fails, all stay awake and whole. If giving memory back fails, all are asleep and
    /// whole, and calling this again finishes the job.
    pub fn sleep(&self, save: &[&str]) -> Result<()> {
        let tags = {
            let registry = self.registry()?;
            registry.expect_known(save).map(|()| registry.tags.clone())?
        };
        self.put_to_sleep(&tags, Contents::Save(save))
    }

    /// Waits for the work on the buffers with these tags, forgets their contents, and gives their
    /// memory back, also any that they are saved in. They are asleep from then on, and the rest stay
    /// as they are.
    pub fn discard(&self, tags: &[&str]) -> Result<()> {
        let mut tags: Vec<_> = {
            let mut registry = self.registry()?;
            registry.expect_known(tags)?;
            tags.iter().map(|tag| registry.intern(tag)).collect()
        };
        tags.sort();
        self.put_to_sleep(&tags, Contents::Forget)
    }

    /// `tags` are the registry's own, and sorted.
    fn put_to_sleep(&self, tags: &[Arc<str>], contents: Contents<'_>) -> Result<()> {
        let is_chosen = |sleeper: &Sleeper| {
            tags.binary_search(&sleeper.tag).is_ok_and(|it| Arc::ptr_eq(&tags[it], &sleeper.tag))
        };
        let awake = self.begin_sleep(is_chosen)?;
        // This work may be waiting for a thread that calls the pool, so no lock is held.
        let refused = awake.iter().try_for_each(Member::refuse_work);
        let registry = lock(&self.0.registry);
        awake.iter().for_each(|member| member.sleeper.is_falling_asleep.store(false, Relaxed));
        self.0.wait_ended.notify_all();

        let is_saved =
            |member: &Member| matches!(contents, Contents::Save(save) if member.has_tag_in(save));
        let saved = refused.and_then(|()| {
            let saved: Vec<_> = awake.iter().filter(|member| is_saved(member)).collect();
            saved.iter().for_each(|it| it.sleeper.packed.collect(it.allocation.tracker()));
            self.save(&saved.iter().map(|member| &*member.sleeper).collect::<Vec<_>>())
        });
        if saved.is_err() {
            awake.iter().for_each(Member::admit_work);
            self.drop_spare_copies(&registry);
            return saved;
        }
        for member in &awake {
            *member.sleeper.state() =
                if is_saved(member) { State::Saved } else { State::Discarded };
        }
        let mut asleep = registry.live();
        asleep.retain(|member| is_chosen(&member.sleeper) && !member.is(State::Awake));
        if matches!(contents, Contents::Forget) {
            for member in &asleep {
                *member.sleeper.state() = State::Discarded;
                member.sleeper.drop_copies();
            }
        }
        // SAFETY: every member refuses work, and its earlier uses and its saving have finished.
        let unmapped: Vec<_> =
            asleep.iter().map(|member| unsafe { member.sleeper.unmap() }).collect();
        // One failure does not keep the others' memory.
        unmapped.into_iter().collect::<Result<()>>()?;
        // Dropped buffers hold memory too.
        drop((awake, asleep, registry));
        self.context().allocator().release_dropped(|dropped: &Arc<Sleeper>| is_chosen(dropped))
    }

    /// Takes the chosen members that are awake for this call alone, once no other sleep has any of
    /// them. They get no new buffer from then on.
    fn begin_sleep(&self, is_chosen: impl Fn(&Sleeper) -> bool) -> Result<Vec<Member>> {
        let mut registry = self.registry()?;
        loop {
            let mut awake = registry.live();
            awake.retain(|member| is_chosen(&member.sleeper) && member.is(State::Awake));
            if !awake.iter().any(Member::is_falling_asleep) {
                awake
                    .iter()
                    .for_each(|member| member.sleeper.is_falling_asleep.store(true, Relaxed));
                return Ok(awake);
            }
            drop(awake);
            registry = wait_timeout(&self.0.wait_ended, registry, None);
        }
    }

    fn save(&self, sleepers: &[&Sleeper]) -> Result<()> {
        let pieces: Vec<_> = sleepers
            .iter()
            .flat_map(|&sleeper| sleeper.pieces.iter().map(move |piece| (sleeper, piece)))
            .collect();
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let work = || {
            while let Some((sleeper, piece)) =
                pieces.get(next.fetch_add(1, Relaxed)).filter(|_| failure.get().is_none())
            {
                // SAFETY: the buffers are idle and refuse work, and the stream is drained below.
                let _ = unsafe { sleeper.save(&self.0.stream, piece) }
                    .map_err(|error| failure.set(error));
            }
        };
        // Faulting new pages in is the slow part, and several threads can do it side by side.
        let unpinned = pieces.iter().filter(|(sleeper, piece)| !sleeper.has_copy(piece)).count();
        let threads = std::thread::available_parallelism()
            .map_or(1, NonZero::get)
            .min(MAX_PINNING_THREADS)
            .min(unpinned);
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // With fewer threads it is only slower.
                let _ = std::thread::Builder::new()
                    .name("polygpu-sleep".into())
                    .spawn_scoped(scope, work);
            }
            work();
        });
        self.drain(failure.into_inner().map_or(Ok(()), Err))
    }

    /// Waits for the pool's copies, which must end before their memory goes, whatever the `outcome`.
    fn drain(&self, outcome: Result<()>) -> Result<()> {
        let timeline = self.0.stream.timeline()?;
        outcome.and(
            timeline
                .synchronize(Deadline::Never)
                .inspect_err(|_| _ = timeline.synchronize(Deadline::Never)),
        )
    }

    /// Maps memory for the buffers with these tags, at their old addresses, and restores what was
    /// saved. Discarded buffers get arbitrary contents.
    ///
    /// If it fails, they all stay asleep with nothing lost, and it can be called again.
    pub fn wake(&self, tags: &[&str]) -> Result<()> {
        self.registry()?.expect_known(tags)?;
        self.wake_where(|member| member.has_tag_in(tags))
    }

    /// [`wake`](Self::wake), for every tag.
    pub fn wake_all(&self) -> Result<()> {
        self.wake_where(|_| true)
    }

    fn wake_where(&self, is_chosen: impl Fn(&Member) -> bool) -> Result<()> {
        let wake = || self.try_wake(&*self.registry()?, &is_chosen);
        // No owner can be dropped under the pool's lock.
        self.context().allocator().with_memory(Demand::Incidental, Owners::Drop, wake)
    }

    fn try_wake(&self, registry: &Registry, is_chosen: impl Fn(&Member) -> bool) -> Result<()> {
        let mut members = registry.live();
        members.retain(|member| !member.is(State::Awake) && is_chosen(member));
        // Saved ones first, so that their copies overlap the mapping of the rest.
        members.sort_by_key(|member| !member.is(State::Saved));
        let restored = self.drain(members.iter().try_for_each(|member| {
            member.sleeper.pieces.iter().try_for_each(|piece| {
                member.sleeper.map(self.context().allocator(), piece, Owners::Keep)?;
                if member.is(State::Saved) {
                    // SAFETY: the buffer still refuses work, and the stream is drained around this.
                    unsafe { member.sleeper.restore(&self.0.stream, piece) }
                } else {
                    Ok(())
                }
            })
        }));
        for member in &members {
            if restored.is_ok() {
                *member.sleeper.state() = State::Awake;
                member.admit_work();
            } else {
                // SAFETY: it still refuses work, and the copies are drained. The first error is the one to tell.
                let _ = unsafe { member.sleeper.unmap() };
            }
        }
        self.drop_spare_copies(registry);
        restored
    }
}
