//! Putting a pool's buffers to sleep, and waking them.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{MutexGuard, OnceLock};

use super::{Member, Roster, SleepingPool};
use crate::Result;
use crate::order::Patience;
use crate::vmm::sleeper::{Sleeper, State};

/// Threads that fault in and pin host memory for a first sleep.
const MAX_PINNING_THREADS: usize = 16;

impl SleepingPool {
    /// Waits for the work on every buffer, saves those with a tag in `save`, and gives all their
    /// device memory back. Buffers that are asleep already stay as they are.
    ///
    /// If saving fails, all stay awake and whole. If giving memory back fails, all are asleep and
    /// whole, and calling this again finishes the job.
    pub fn sleep(&self, save: &[&str]) -> Result<()> {
        let roster = self.roster()?;
        roster.expect_known(save)?;
        let members = roster.live();
        self.put_to_sleep(roster, members, save)
    }

    /// Waits for the work on the buffers with these tags, forgets their contents, and gives their
    /// memory back, also any that they are saved in. They are asleep from then on, and the rest stay
    /// as they are.
    pub fn discard(&self, tags: &[&str]) -> Result<()> {
        let roster = self.roster()?;
        roster.expect_known(tags)?;
        let mut members = roster.live();
        members.retain(|member| member.has_tag_in(tags));
        for member in &members {
            if member.is(State::Saved) {
                *member.sleeper.state() = State::Discarded;
            }
            member.sleeper.drop_copies();
        }
        self.put_to_sleep(roster, members, &[])
    }

    fn put_to_sleep(
        &self,
        roster: MutexGuard<'_, Roster>,
        members: Vec<Member>,
        save: &[&str],
    ) -> Result<()> {
        let awake: Vec<_> = members.iter().filter(|member| member.is(State::Awake)).collect();
        let saved = awake.iter().try_for_each(|member| member.bar()).and_then(|()| {
            self.save(
                &awake
                    .iter()
                    .filter(|member| member.has_tag_in(save))
                    .map(|member| &*member.sleeper)
                    .collect::<Vec<_>>(),
            )
        });
        if saved.is_err() {
            awake.iter().for_each(|member| member.unbar());
            self.drop_spare_copies(&roster);
            return saved;
        }
        for member in awake {
            *member.sleeper.state() =
                if member.has_tag_in(save) { State::Saved } else { State::Discarded };
        }
        // SAFETY: every member is barred, and its earlier uses and its saving have finished.
        let unmapped: Vec<_> =
            members.iter().map(|member| unsafe { member.sleeper.unmap() }).collect();
        // One failure does not keep the others' memory.
        unmapped.into_iter().collect::<Result<()>>()?;
        // Dropped buffers hold memory too.
        drop((members, roster));
        self.context().stock().release_dropped()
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
                // SAFETY: the buffers are barred and idle, and the stream is drained below.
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
                .synchronize(Patience::Endless)
                .inspect_err(|_| _ = timeline.synchronize(Patience::Endless)),
        )
    }

    /// Maps memory for the buffers with these tags, at their old addresses, and restores what was
    /// saved. Discarded buffers get arbitrary contents.
    ///
    /// If it fails, they all stay asleep with nothing lost, and it can be called again.
    pub fn wake(&self, tags: &[&str]) -> Result<()> {
        let roster = self.roster()?;
        roster.expect_known(tags)?;
        self.wake_where(&roster, |member| member.has_tag_in(tags))
    }

    /// [`wake`](Self::wake), for every tag.
    pub fn wake_all(&self) -> Result<()> {
        self.wake_where(&*self.roster()?, |_| true)
    }

    fn wake_where(&self, roster: &Roster, is_chosen: impl Fn(&Member) -> bool) -> Result<()> {
        let mut members = roster.live();
        members.retain(|member| !member.is(State::Awake) && is_chosen(member));
        // Saved ones first, so that their copies overlap the mapping of the rest.
        members.sort_by_key(|member| !member.is(State::Saved));
        let restored = self.drain(members.iter().try_for_each(|member| {
            member.sleeper.pieces.iter().try_for_each(|piece| {
                member.sleeper.map(self.context(), piece)?;
                if member.is(State::Saved) {
                    // SAFETY: the buffer is still barred, and the stream is drained around this.
                    unsafe { member.sleeper.restore(&self.0.stream, piece) }
                } else {
                    Ok(())
                }
            })
        }));
        for member in &members {
            if restored.is_ok() {
                *member.sleeper.state() = State::Awake;
                member.unbar();
            } else {
                // SAFETY: it is still barred, and the copies are drained. The first error is the one to tell.
                let _ = unsafe { member.sleeper.unmap() };
            }
        }
        self.drop_spare_copies(roster);
        restored
    }
}
