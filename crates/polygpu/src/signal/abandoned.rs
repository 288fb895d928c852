//! Ending the waits of signals that have been dropped, as by an early `?` or a panic.
//!
//! No driver can cancel a wait. So a thread watches until all have ended, or until some
//! [cannot](super::queued). It then fails the unfinished ones, and stores the values that they wait for.
//!
//! The thread holds no context, whose drop may be waiting for it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::queued::{Batch, Queued, is_met_by, is_wait};
use super::word;
use crate::backend::{Address, SignalStep};
use crate::order::{Cause, HostWork, Pending, Point};
use crate::{Error, StateReason, process};

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// A stream that has just passed a wait looks stuck, if the word has changed since. So it has to look
/// so this many times in a row.
const LOOKS: usize = 10;
/// How long a stream gets to see each value.
const BETWEEN_STORES: Duration = Duration::from_micros(200);

pub(super) struct Abandoned {
    pub queued: Queued,
    pub cause: Arc<Cause>,
    /// What is added to a word's address on the device to give that on the host.
    pub to_host: Address,
    /// The work that was queued before the drop, if kernels have had the signals' address.
    pub kernels: Pending,
}

impl Abandoned {
    fn value(&self, step: &SignalStep) -> u64 {
        // SAFETY: the step names a word of the signals, whose memory is kept until this is done.
        unsafe { word::load(step.address.wrapping_add(self.to_host), step.wide) }
    }

    /// Whether every wait is sure to end, as after the last store of a request that went well.
    pub fn needs_no_watching(&self) -> bool {
        !self.queued.steps().any(is_wait)
            || self.kernels.points().is_empty() && self.queued.stay_met(|step| self.value(step))
    }

    /// Watches on a thread, or else here. The signals' memory is not reused before `work` is dropped.
    pub fn watch(self, work: HostWork) {
        let (sender, receiver) = std::sync::mpsc::channel::<(Self, HostWork)>();
        let thread = thread::Builder::new().name("polygpu-signals".into());
        let _ = thread.spawn(move || receiver.recv().map(|(this, _work)| this.run()));
        if let Err(std::sync::mpsc::SendError((this, _work))) = sender.send((self, work)) {
            this.run();
        }
    }

    fn has_waits(&mut self) -> bool {
        process::is_live() && {
            self.queued.forget(Point::is_over);
            self.queued.steps().any(is_wait)
        }
    }

    /// The first batch that can never finish.
    fn stuck(&self) -> Option<(usize, u64)> {
        let stuck = self.queued.stuck(|step| self.value(step));
        // A kernel behind such a batch cannot write the word either.
        let may_write = |point: &Point| {
            let holder = stuck.iter().find(|batch| batch.point.stream == point.stream);
            let number = holder.map_or(point.number, |batch| batch.previous);
            !Point { stream: point.stream.clone(), number }.is_over()
        };
        let name = |Batch { point, .. }: &Batch| (point.stream.id(), point.number);
        stuck
            .iter()
            .map(|it| name(it))
            .min()
            .filter(|_| !self.kernels.points().iter().any(may_write))
    }

    fn run(mut self) {
        let (mut seen, mut looks, mut pause) = (None, 0, BETWEEN_STORES);
        while looks < LOOKS {
            if !self.has_waits() {
                return;
            }
            let stuck = self.stuck();
            looks = if stuck.is_some() && stuck == seen { looks + 1 } else { 0 };
            seen = stuck;
            pause = if stuck.is_some() { BETWEEN_LOOKS } else { BETWEEN_LOOKS.min(2 * pause) };
            thread::sleep(pause);
        }
        let message =
            "a stream waited for a signal that was dropped, so nothing could end the wait";
        log::warn!("{message}");
        let error = Error::invalid_state(StateReason::Other, message);
        self.cause.fail(error.with_advice("store the value before the last `Signals` is dropped"));
        while self.has_waits() {
            let is_unmet = |step: &&SignalStep| is_wait(step) && !is_met_by(step, self.value(step));
            for wait in self.queued.steps().take_while(|_| process::is_live()).filter(is_unmet) {
                // SAFETY: as in `value`.
                unsafe {
                    word::store(wait.address.wrapping_add(self.to_host), wait.wide, wait.value)
                };
                thread::sleep(BETWEEN_STORES);
            }
            thread::sleep(BETWEEN_STORES);
        }
    }
}
