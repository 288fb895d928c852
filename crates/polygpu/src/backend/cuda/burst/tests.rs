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

/// The last launches of a run go to the one chain of just their number. If every take did, a
/// recurring sequence would never find its chains again.
#[test]
fn a_caller_that_waits_for_room_has_a_bounded_backlog_and_does_not_count_as_finished() {
    let ((report, takes), senders) = (channel(), Senders::new(true));
    senders.install(vec![Slow(report)]);
    senders.add_stream(1);
    for _ in 0..400 {
        while !senders.defer(1, now(), || ()) {
            senders.summon(1);
            std::thread::yield_now();
        }
    }
    senders.remove_stream(1);
    senders.close();
    let takes: Vec<_> = takes.iter().collect();
    assert!(takes.iter().all(|take| take.0 <= 2 * Slow::LONGEST + 1), "{takes:?}");
    assert!(takes.iter().filter(|take| take.1).count() < takes.len() / 4, "{takes:?}");
}
