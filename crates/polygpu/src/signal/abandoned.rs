//! Ending the waits of signals that have been dropped, as by an early `?` or a panic.
//!
//! No driver can cancel a wait. So a thread watches until all have ended, or until some
//! [cannot](super::queued). It then fails the unfinished ones, and stores the values that they wait for.
//!
//! The thread holds no context, whose drop may be waiting for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::queued::{Batch, Queued, is_wait};
use crate::backend::{SignalStep, word};
use crate::order::{Cause, HostWork, Pending, Point};
use crate::sync::lock;
use crate::{Error, StateReason, process};

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// A stream that has just passed a wait looks stuck, if the word has changed since. So it has to look
/// so this many times in a row.
const LOOKS: usize = 10;
/// How long a stream gets to see each value.
const BETWEEN_STORES: Duration = Duration::from_micros(200);

/// The sets that are being watched, as they were at their drop. A wait for one may hold up the
/// write that another waits for. A set's memory is kept while it is here.
static WATCHED: Mutex<Vec<Abandoned>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(super) struct Abandoned {
    /// With the host's addresses.
    pub queued: Queued,
    pub cause: Arc<Cause>,
    /// The work that was queued before the drop, if kernels have had the signals' address.
    pub kernels: Pending,
}

impl Abandoned {
    fn value(&self, step: &SignalStep) -> u64 {
        // SAFETY: the step names a word of these signals, whose memory is kept until this is done,
        // or of a set in `WATCHED`, whose lock is held.
        unsafe { word::load(step.address, step.wide) }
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
        stuck.iter().map(|it| name(it)).min().filter(|_| !may_write(&self.kernels, &stuck))
    }

    /// The same, in view of the other sets that have been dropped.
    fn stuck_with_others(&self) -> Option<(usize, u64)> {
        let watched = lock(&WATCHED);
        if watched.len() < 2 {
            return None;
        }
        let mut all = Queued::joined(watched.iter().map(|it| &it.queued));
        let values = BTreeMap::from_iter(all.steps().map(|it| (it.address, self.value(it))));
        let kernels = Vec::from_iter(watched.iter().map(|it| it.kernels.clone()));
        drop(watched);
        all.forget(Point::is_over);
        let stuck = all.stuck(|step| values[&step.address]);
        let is_own_and_unmet = |step: &SignalStep| {
            is_wait(step)
                && !step.is_met_by(values[&step.address])
                && self.queued.steps().any(|own| own.address == step.address)
        };
        let own = stuck.iter().filter(|batch| batch.steps.iter().any(is_own_and_unmet));
        own.map(|it| name(it)).min().filter(|_| !kernels.iter().any(|it| may_write(it, &stuck)))
    }

    fn run(mut self) {
        lock(&WATCHED).push(self.clone());
        let is_stuck = self.becomes_stuck();
        let mut watched = lock(&WATCHED);
        let _own = watched.iter().position(|it| self.is(it)).map(|it| watched.swap_remove(it));
        drop(watched);
        if is_stuck {
            self.end_waits();
        }
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.cause, &other.cause)
    }

    /// Says no once all its waits have ended.
    fn becomes_stuck(&mut self) -> bool {
        let (mut seen, mut looks, mut pause) = (None, 0, BETWEEN_STORES);
        while looks < LOOKS {
            if !self.has_waits() {
                return false;
            }
            let stuck = self.stuck().or_else(|| self.stuck_with_others());
            looks = if stuck.is_some() && stuck == seen { looks + 1 } else { 0 };
            seen = stuck;
            pause = if stuck.is_some() { BETWEEN_LOOKS } else { BETWEEN_LOOKS.min(2 * pause) };
            thread::sleep(pause);
        }
        true
    }

    fn end_waits(mut self) {
        let message =
            "a stream waited for a signal that was dropped, so nothing could end the wait";
        log::warn!("{message}");
        let error = Error::invalid_state(StateReason::Other, message);
        self.cause.fail(error.with_advice("store the value before the last `Signals` is dropped"));
        while self.has_waits() {
            let is_unmet = |step: &&SignalStep| is_wait(step) && !step.is_met_by(self.value(step));
            for wait in self.queued.steps().take_while(|_| process::is_live()).filter(is_unmet) {
                // SAFETY: as in `value`.
                unsafe { word::store(wait.address, wait.wide, wait.value) };
                thread::sleep(BETWEEN_STORES);
            }
            thread::sleep(BETWEEN_STORES);
        }
    }
}

fn name(Batch { point, .. }: &Batch) -> (usize, u64) {
    (point.stream.id(), point.number)
}

/// Whether one of `kernels` can still run. One that is behind a `stuck` batch cannot.
fn may_write(kernels: &Pending, stuck: &[&Batch]) -> bool {
    kernels.points().iter().any(|point| {
        let holder = stuck.iter().find(|batch| batch.point.stream == point.stream);
        let number = holder.map_or(point.number, |batch| batch.previous);
        !Point { stream: point.stream.clone(), number }.is_over()
    })
}
