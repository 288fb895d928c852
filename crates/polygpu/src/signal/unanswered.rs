//! Waits for private signals that only the host can end, and that it has not ended yet.
//!
//! If the signals are dropped with such a wait left, as by an early `?` or a panic, its stream can
//! never finish, and the context must not wait for it.
//!
//! # Invariants
//!
//! 1. It may overlook such a wait, but never reports one that something could still end.
//! 2. So a wait is noted before it is queued, and the host's stores happen under the same lock.

use std::collections::HashMap;

use crate::backend::{Address, SignalAction, SignalStep};

/// The last step that matters for each word: a stream's write, after which the word's value is
/// unknown, or else a wait that the host has yet to end.
#[derive(Default)]
pub(super) struct Unanswered(HashMap<Address, SignalStep>);

fn is_ended_by(step: &SignalStep, value: u64) -> bool {
    match step.action {
        SignalAction::Write => false,
        SignalAction::WaitEqual => value == step.value,
        SignalAction::WaitAtLeast => value >= step.value,
    }
}

impl Unanswered {
    /// Notes a step that is about to be queued, for a word that is `value` now.
    pub fn queue(&mut self, step: SignalStep, value: u64) {
        let is_written =
            self.0.get(&step.address).is_some_and(|it| it.action == SignalAction::Write);
        if !is_written && !is_ended_by(&step, value) {
            self.0.insert(step.address, step);
        }
    }

    /// Notes a store of the host's.
    pub fn store(&mut self, address: Address, value: u64) {
        if self.0.get(&address).is_some_and(|step| is_ended_by(step, value)) {
            self.0.remove(&address);
        }
    }

    pub fn has_any(&self) -> bool {
        self.0.values().any(|step| step.action != SignalAction::Write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SignalAction::{WaitAtLeast, WaitEqual, Write};

    /// The steps are queued while the word is 1, and then the host stores each of `stores`.
    fn is_stuck(steps: &[(SignalAction, u64)], stores: &[u64]) -> bool {
        let mut waits = Unanswered::default();
        for &(action, value) in steps {
            waits.queue(SignalStep { action, address: 8, wide: true, value }, 1);
        }
        stores.iter().for_each(|&value| waits.store(8, value));
        waits.has_any()
    }

    #[test]
    fn only_a_wait_that_nothing_can_have_ended_counts() {
        assert!(is_stuck(&[(WaitAtLeast, 3)], &[2]));
        assert!(is_stuck(&[(WaitEqual, 3)], &[4]));
        assert!(is_stuck(&[(WaitAtLeast, 3), (WaitAtLeast, 1)], &[]));
        assert!(!is_stuck(&[(WaitEqual, 1)], &[]));
        assert!(!is_stuck(&[(WaitAtLeast, 3)], &[4, 0]));
        assert!(!is_stuck(&[(WaitEqual, 3), (Write, 3)], &[]));
        assert!(!is_stuck(&[(Write, 3), (WaitEqual, 3)], &[2]));
    }
}
