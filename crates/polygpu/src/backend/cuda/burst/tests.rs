//! What a sender asks of its outlet, with real threads and a real clock.

use std::collections::VecDeque;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use super::sender::{Outlet, Senders};
use super::system::now;
use crate::Result;

/// It is slower than any caller, and reports how many launches each take found, and `is_last`.
struct Slow(Sender<(usize, bool)>);

impl Outlet for Slow {
    type Launch = ();
    const LONGEST: usize = 4;

    fn take(&mut self, queue: &mut VecDeque<(u64, ())>, is_last: bool) {
        self.0.send((queue.len(), is_last)).unwrap();
        queue.drain(..queue.len().min(Self::LONGEST));
    }

    fn send(&mut self, _: usize) -> Result<()> {
        std::thread::sleep(Duration::from_micros(500));
        Ok(())
    }

    fn has_finished(&self) -> bool {
        true
    }
}

/// What each take finds, when a caller defers runs of so many launches with no call in between.
fn takes(runs: usize, launches: usize) -> Vec<(usize, bool)> {
    let ((report, takes), senders) = (channel(), Senders::new(true));
    senders.install(vec![Slow(report)]);
    senders.add_stream(1);
    for _ in 0..runs {
        for _ in 0..launches {
            while !senders.defer(1, now(), || ()) {
                senders.summon(1);
                std::thread::yield_now();
            }
        }
        while !senders.is_flushed(1).unwrap() {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    senders.remove_stream(1);
    senders.close();
    takes.try_iter().collect()
}

#[test]
fn a_caller_that_outruns_the_driver_has_a_bounded_backlog() {
    let takes = takes(1, 200);
    assert!(takes.iter().all(|take| take.0 <= 2 * Slow::LONGEST + 1), "{takes:?}");
}

/// The last launches of a run go to the one chain of just their number. If those of a caller that
/// waits for room did, a recurring sequence would never find its chains again.
#[test]
fn the_time_of_a_send_does_not_make_the_next_launches_the_last() {
    let takes = takes(20, 2 * Slow::LONGEST);
    // A run ends with a take of the few that are left, straight after a send.
    let after_a_send =
        takes.iter().filter(|&&(waiting, is_last)| waiting <= Slow::LONGEST && is_last);
    assert!(after_a_send.count() < 10, "{takes:?}");
}
