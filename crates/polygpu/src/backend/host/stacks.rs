//! Stacks for the threads of a block, which the whole process shares.
//!
//! A block asks for stacks in mid-run, at its first barrier, where a failure could only end the
//! process. So it must not fail:
//!
//! - A launch first [`reserve`]s a set that is large enough, and reports a failure as an error.
//! - Sets are never unmapped, so that set is there for every replay too.
//! - A thread that finds no idle set maps another. If the system has no room for that, it waits for
//!   one that is in use. Each is given back as soon as its holder has no more blocks to run.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};

use super::abi::{STACK_GUARD_BYTES, STACK_STRIDE};
use super::workspace::Guarded;
use crate::sync::{lock, wait_while};
use crate::{Error, Result};

/// The stacks of one block.
pub(super) struct Stacks {
    memory: Guarded,
    capacity: usize,
    /// How many have their guard, which each gets on first use.
    guarded: usize,
}

impl Stacks {
    /// The start of the first `count`, [`STACK_STRIDE`] apart.
    pub fn first(&mut self, count: usize) -> Option<*mut u8> {
        while self.guarded < count.min(self.capacity) {
            self.memory.guard(self.guarded * STACK_STRIDE, STACK_GUARD_BYTES);
            self.guarded += 1;
        }
        (count <= self.capacity).then(|| self.memory.start())
    }
}

struct Store {
    idle: Vec<Stacks>,
    /// Of every set, idle or not.
    capacities: Vec<usize>,
    /// Somebody has had to wait. Until then, giving back makes no system call.
    is_short: bool,
}

static STORE: Mutex<Store> =
    Mutex::new(Store { idle: Vec::new(), capacities: Vec::new(), is_short: false });
static GIVEN_BACK: Condvar = Condvar::new();
/// The largest of the capacities, which spares most launches the lock.
static LARGEST: AtomicUsize = AtomicUsize::new(0);

impl Store {
    fn map(&mut self, threads: usize) -> io::Result<Stacks> {
        // Few sizes, so that blocks of many sizes share sets.
        let capacity = threads.next_power_of_two();
        let memory = Guarded::new(capacity * STACK_STRIDE)?;
        self.capacities.push(capacity);
        LARGEST.fetch_max(capacity, Relaxed);
        Ok(Stacks { memory, capacity, guarded: 0 })
    }

    /// The smallest idle set that will do, and of those the one that was used last.
    fn take_idle(&mut self, threads: usize) -> Option<Stacks> {
        let fitting = self.idle.iter().enumerate().rev().filter(|(_, it)| it.capacity >= threads);
        let (index, _) = fitting.min_by_key(|(_, it)| it.capacity)?;
        Some(self.idle.remove(index))
    }
}

/// Makes sure that `blocks` blocks of `threads` can have stacks at the same time.
pub(super) fn reserve(threads: usize, blocks: usize) -> Result<()> {
    if threads == 1 || blocks == 1 && threads <= LARGEST.load(Relaxed) {
        return Ok(());
    }
    let mut store = lock(&STORE);
    for _ in store.capacities.iter().filter(|&&capacity| capacity >= threads).count()..blocks {
        let stacks = store.map(threads).map_err(|error| {
            let mib = (threads.next_power_of_two() * STACK_STRIDE) >> 20;
            Error::io(
                format_args!("map {mib} MiB of stacks for a block of {threads} threads"),
                error,
            )
            .with_advice("use smaller blocks, or raise the limit on address space (`ulimit -v`)")
        })?;
        store.idle.push(stacks);
        GIVEN_BACK.notify_all();
    }
    Ok(())
}

/// A set for a block of `threads`. It is `None` only if none was reserved.
pub(super) fn take(threads: usize) -> Option<Stacks> {
    let mut store = lock(&STORE);
    let mut found = store.take_idle(threads).or_else(|| store.map(threads).ok());
    if found.is_none() && threads <= LARGEST.load(Relaxed) {
        store.is_short = true;
        drop(wait_while(&GIVEN_BACK, store, |store| {
            found = store.take_idle(threads);
            found.is_none()
        }));
    }
    found
}

pub(super) fn give_back(stacks: Stacks) {
    let mut store = lock(&STORE);
    store.idle.push(stacks);
    if store.is_short {
        GIVEN_BACK.notify_all();
    }
}
