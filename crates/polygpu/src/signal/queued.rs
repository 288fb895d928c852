//! The steps that streams have yet to take on one set of signals, and which of their waits can never end.
//!
//! Once the signals are dropped, the host stores nothing more. A wait can then end only by the word's
//! present value, or by a queued write that is not itself behind a wait that cannot.
//!
//! Progress is known only for whole batches. Where that leaves doubt, a wait counts as one that can
//! end. The question is asked again as batches finish.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use smallvec::SmallVec;

use crate::backend::{Address, SignalAction, SignalStep};
use crate::order::Point;

/// What one call of `Stream::signal` does to these signals.
#[derive(Clone)]
pub(super) struct Batch {
    pub point: Point,
    /// The stream's operation before it.
    pub previous: u64,
    pub steps: SmallVec<[SignalStep; 2]>,
    /// The place of each step among all of the call's.
    pub places: SmallVec<[usize; 2]>,
    /// How many waits the call has for other signals. With any, it is not known where it stands.
    pub other_waits: usize,
}

impl Batch {
    /// Takes in what the same call does to other signals.
    fn join(&mut self, other: &Self) {
        for (&place, &step) in other.places.iter().zip(&other.steps) {
            let index = self.places.partition_point(|&own| own < place);
            self.places.insert(index, place);
            self.steps.insert(index, step);
            self.other_waits -= usize::from(is_wait(&step));
        }
    }
}

/// The unfinished batches of each stream, oldest first.
#[derive(Clone, Default)]
pub(super) struct Queued(BTreeMap<usize, VecDeque<Batch>>);

pub(super) fn is_wait(step: &SignalStep) -> bool {
    step.action != SignalAction::Write
}

/// The values that each word may yet be given.
#[derive(Default)]
struct Writes(BTreeMap<Address, BTreeSet<u64>>);

impl Writes {
    fn add<'a>(&mut self, steps: impl IntoIterator<Item = &'a SignalStep>) {
        for write in steps.into_iter().filter(|step| !is_wait(step)) {
            self.0.entry(write.address).or_default().insert(write.value);
        }
    }

    fn can_end(&self, wait: &SignalStep) -> bool {
        let nearest =
            self.0.get(&wait.address).and_then(|values| values.range(wait.value..).next());
        nearest.is_some_and(|&value| wait.is_met_by(value))
    }
}

impl Queued {
    /// The steps on several sets, as if those were one.
    pub fn joined<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let mut calls = BTreeMap::<_, Batch>::new();
        for batch in sets.flat_map(|set| set.0.values().flatten()) {
            let call = calls.entry((batch.point.stream.id(), batch.point.number));
            call.and_modify(|known| known.join(batch)).or_insert_with(|| batch.clone());
        }
        let mut joined = Self::default();
        for ((stream, _), batch) in calls {
            joined.0.entry(stream).or_default().push_back(batch);
        }
        joined
    }

    /// Adds `offset` to the address of each step.
    pub fn shift(&mut self, offset: Address) {
        for step in self.0.values_mut().flatten().flat_map(|batch| &mut batch.steps) {
            step.address = step.address.wrapping_add(offset);
        }
    }

    /// It says how many unfinished batches the stream has now.
    pub fn add(&mut self, batch: Batch) -> usize {
        let stream = batch.point.stream.id();
        if !self.0.contains_key(&stream) {
            self.forget(Point::has_finished);
        }
        let batches = self.0.entry(stream).or_default();
        while batches.front().is_some_and(|oldest| oldest.point.has_finished()) {
            batches.pop_front();
        }
        batches.push_back(batch);
        batches.len()
    }

    /// Forgets the oldest batches of each stream, as long as they are `over`.
    pub fn forget(&mut self, is_over: impl Fn(&Point) -> bool) {
        self.0.retain(|_, batches| {
            // A batch of writes has no fence of its own, so a later one may be seen to end first.
            let first_wait = batches.iter().find(|batch| batch.steps.iter().any(is_wait));
            first_wait.inspect(|batch| _ = is_over(&batch.point));
            while batches.front().is_some_and(|oldest| is_over(&oldest.point)) {
                batches.pop_front();
            }
            !batches.is_empty()
        });
    }

    pub fn steps(&self) -> impl Iterator<Item = &SignalStep> {
        self.0.values().flatten().flat_map(|batch| &batch.steps)
    }

    /// Whether each wait is met by its word's `value`, and by all that will be written there.
    pub fn stay_met(&self, value: impl Fn(&SignalStep) -> u64) -> bool {
        let mut writes = Writes::default();
        writes.add(self.steps());
        self.steps().filter(|step| is_wait(step)).all(|wait| {
            let written = writes.0.get(&wait.address).into_iter();
            let extremes = written.flat_map(|values| [values.first(), values.last()]).flatten();
            extremes.copied().chain([value(wait)]).all(|value| wait.is_met_by(value))
        })
    }

    /// For each stream that can never go on, the batch that holds it. `value` reads a word.
    pub fn stuck(&self, value: impl Fn(&SignalStep) -> u64) -> Vec<&Batch> {
        let (mut writes, mut held) = (Writes::default(), Vec::new());
        for batches in self.0.values() {
            let (mut own, mut unmet) = (Writes::default(), Vec::new());
            let holding = batches.iter().find(|batch| {
                for step in &batch.steps {
                    own.add([step]);
                    if is_wait(step) && !step.is_met_by(value(step)) && !own.can_end(step) {
                        unmet.push(step);
                    } else if unmet.is_empty() || batch.other_waits > 0 {
                        writes.add([step]);
                    }
                }
                !unmet.is_empty()
            });
            held.extend(holding.map(|batch| (batch, unmet, batches)));
        }
        let goes_on = |unmet: &[&SignalStep], writes: &Writes| {
            // The others may have been passed before their words changed.
            unmet.iter().any(|wait| writes.can_end(wait))
        };
        while let Some(index) = held.iter().position(|(_, unmet, _)| goes_on(unmet, &writes)) {
            writes.add(held.swap_remove(index).2.iter().flat_map(|batch| &batch.steps));
        }
        held.into_iter().map(|(batch, ..)| batch).collect()
    }
}

#[cfg(test)]
mod tests {
    use SignalAction::{WaitAtLeast, WaitEqual, Write};

    use super::*;
    use crate::order::Progress;

    /// Each stream has one batch of these actions, words and values. Every word is 1.
    fn stuck_streams(streams: &[&[(SignalAction, Address, u64)]]) -> usize {
        let mut queued = Queued::default();
        for steps in streams {
            let step =
                |&(action, address, value)| SignalStep { action, address, wide: true, value };
            let point = Point { stream: Progress::new(std::sync::Weak::new()), number: 1 };
            let steps = steps.iter().map(step).collect();
            queued.add(Batch {
                point,
                previous: 0,
                steps,
                places: SmallVec::new(),
                other_waits: 0,
            });
        }
        queued.stuck(|_| 1).len()
    }

    #[test]
    fn a_wait_is_stuck_unless_a_value_or_a_write_that_can_run_ends_it() {
        assert_eq!(stuck_streams(&[&[(WaitAtLeast, 0, 2)], &[(WaitAtLeast, 0, 1)]]), 1);
        assert_eq!(stuck_streams(&[&[(WaitEqual, 0, 3)], &[(Write, 0, 4)]]), 1);
        assert_eq!(stuck_streams(&[&[(WaitAtLeast, 0, 3)], &[(Write, 0, 4)]]), 0);
        assert_eq!(stuck_streams(&[&[(WaitEqual, 0, 3), (Write, 0, 3)]]), 1);
        assert_eq!(stuck_streams(&[&[(Write, 0, 3), (WaitEqual, 0, 3)]]), 0);
    }

    #[test]
    fn streams_that_wait_for_each_other_are_stuck_unless_one_writes_first() {
        let (first, second) =
            ([(WaitEqual, 0, 2), (Write, 8, 2)], [(WaitEqual, 8, 2), (Write, 0, 2)]);
        assert_eq!(stuck_streams(&[&first, &second]), 2);
        assert_eq!(stuck_streams(&[&first, &[second[1], second[0]]]), 0);
        assert_eq!(stuck_streams(&[&first, &second, &[(Write, 0, 2)]]), 0);
    }
}
