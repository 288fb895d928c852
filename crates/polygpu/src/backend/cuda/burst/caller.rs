//! What the calling thread has been doing, which decides whether its next launch is deferred.
//!
//! Deferring pays only if more launches follow soon. So a thread gains *heat* with each launch that
//! closely follows another, loses some with each that does not, and defers while it is hot. A lone
//! launch, and launches that take turns with events or waits, go straight to the driver.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::FxHashMap;

use crate::backend::{FunctionHandle, LaunchShape};

/// A launch closely follows another within this many nanoseconds.
const CLOSE: u64 = 20_000;
/// After a gap this long, the device may have run out of work.
const PAUSE: u64 = 50_000;
/// After a gap this long, the thread is cold.
const REST: u64 = 200_000;

/// A close launch adds 2, and another takes 1 away. So a cold thread is hot at its seventh launch,
/// and runs of two launches between other calls keep it so.
const HOT: u8 = 12;
const HOTTEST: u8 = 24;
/// The next two launches go straight to the driver, to give an idle device something to do.
const AFTER_PAUSE: u8 = HOT - 3;

/// With more than this in its arguments, a launch is never deferred.
const MOST_ARGUMENT_BYTES: usize = 4 << 10;
/// A thread remembers so many pairs of a kernel and a block, and then starts again.
const MOST_ACCEPTED: usize = 4096;

struct Pace {
    heat: Cell<u8>,
    /// When its last launch returned.
    returned: Cell<u64>,
    /// It has made a call since then that ends a burst.
    is_interrupted: Cell<bool>,
    /// When it last asked for a sender.
    asked: Cell<u64>,
}

#[derive(Default)]
struct Accepted {
    epoch: u64,
    /// The most dynamic shared memory that the driver has accepted with a kernel and a block.
    shared_bytes: FxHashMap<(usize, [u32; 3]), u32>,
}

thread_local! {
    static PACE: Pace = const {
        let (returned, asked) = (Cell::new(0), Cell::new(0));
        Pace { heat: Cell::new(0), returned, is_interrupted: Cell::new(false), asked }
    };
    static ACCEPTED: RefCell<Accepted> = RefCell::default();
}

static EPOCH: AtomicU64 = AtomicU64::new(0);

/// Says that what is known of kernels no longer holds: a handle may stand for another one, or a
/// setting has changed that the driver reads at a launch.
pub(in crate::backend::cuda) fn forget_kernels() {
    EPOCH.fetch_add(1, Release);
}

/// How often [`forget_kernels`] has been called.
pub(super) fn epoch() -> u64 {
    EPOCH.load(Acquire)
}

/// Counts a launch of a cold thread that follows another call, and says whether this is one. Its time
/// would decide nothing, so launches that take turns with events or waits never read the clock.
#[inline]
pub(super) fn is_lone() -> bool {
    PACE.with(|pace| {
        let is_lone = pace.heat.get() == 0 && pace.is_interrupted.get();
        if is_lone {
            pace.is_interrupted.set(false);
            // The next launch counts as close, and from then on the gaps are measured.
            pace.returned.set(u64::MAX);
        }
        is_lone
    })
}

/// Counts any other launch, which begins `now`, and says whether the thread is hot.
#[inline]
pub(super) fn is_in_burst(now: u64) -> bool {
    PACE.with(|pace| {
        let (heat, is_interrupted) = (pace.heat.get(), pace.is_interrupted.replace(false));
        let heat = match now.saturating_sub(pace.returned.get()) {
            ..CLOSE if !is_interrupted => (heat + 2).min(HOTTEST),
            ..PAUSE => heat.saturating_sub(1),
            PAUSE..REST => heat.min(AFTER_PAUSE).saturating_sub(1),
            REST.. => 0,
        };
        pace.heat.set(heat);
        heat >= HOT
    })
}

#[inline]
pub(super) fn note_return(now: u64) {
    PACE.with(|pace| pace.returned.set(now));
}

#[inline]
pub(super) fn note_other_call() {
    PACE.with(|pace| pace.is_interrupted.set(true));
}

#[inline]
pub(super) fn note_wait() {
    PACE.with(|pace| pace.heat.set(pace.heat.get().min(AFTER_PAUSE)));
}

/// Asking takes locks, so a stream that gets no sender does not ask at each launch.
pub(super) fn may_ask_for_sender(now: u64) -> bool {
    PACE.with(|pace| {
        let is_time = now >= pace.asked.get() + CLOSE;
        if is_time {
            pace.asked.set(now);
        }
        is_time
    })
}

/// `None` while the thread is ending.
fn with_accepted<T>(work: impl FnOnce(&mut FxHashMap<(usize, [u32; 3]), u32>) -> T) -> Option<T> {
    let current = |accepted: &RefCell<Accepted>| {
        let (accepted, epoch) = (&mut *accepted.borrow_mut(), epoch());
        if accepted.epoch != epoch || accepted.shared_bytes.len() >= MOST_ACCEPTED {
            accepted.shared_bytes.clear();
            accepted.epoch = epoch;
        }
        work(&mut accepted.shared_bytes)
    };
    ACCEPTED.try_with(current).ok()
}

pub(super) fn was_accepted(function: FunctionHandle, shape: &LaunchShape) -> bool {
    let most = with_accepted(|all| all.get(&(function.0.addr(), shape.block)).copied());
    most.flatten().is_some_and(|most| shape.shared_bytes <= most)
}

/// Remembers a launch that the driver has accepted.
#[inline]
pub(super) fn note_accepted(function: FunctionHandle, shape: &LaunchShape, sizes: &[usize]) {
    if sizes.iter().sum::<usize>() <= MOST_ARGUMENT_BYTES {
        with_accepted(|all| {
            let most = all.entry((function.0.addr(), shape.block)).or_default();
            *most = shape.shared_bytes.max(*most);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 launches find the thread hot. `before` each gives the gap, in microseconds.
    fn deferred(before: fn(usize) -> u64) -> usize {
        let count = move || {
            let mut now = REST;
            let launch = |&index: &usize| {
                now += 1000 * before(index);
                if is_lone() {
                    return false;
                }
                let is_hot = is_in_burst(now);
                note_return(now);
                is_hot
            };
            (0..100).filter(launch).count()
        };
        std::thread::spawn(count).join().unwrap()
    }

    fn other_call_every<const PERIOD: usize>(index: usize) -> u64 {
        if index.is_multiple_of(PERIOD) {
            note_other_call();
        }
        1
    }

    #[test]
    fn close_launches_are_deferred_from_the_seventh_on() {
        assert_eq!(deferred(|_| 1), 94);
    }

    #[test]
    fn lone_launches_are_never_deferred() {
        assert_eq!([deferred(|_| 30), deferred(|_| 100), deferred(|_| 1000)], [0; 3]);
        assert_eq!(deferred(other_call_every::<1>), 0);
    }

    #[test]
    fn short_runs_between_other_calls_are_deferred() {
        assert!(deferred(other_call_every::<2>) > 70);
    }

    #[test]
    fn two_launches_after_a_wait_or_a_pause_are_not_deferred() {
        let waits = |index| {
            if index == 50 {
                note_other_call();
                note_wait();
            }
            1
        };
        assert_eq!([deferred(waits), deferred(|index| if index == 50 { 60 } else { 1 })], [92; 2]);
    }
}
