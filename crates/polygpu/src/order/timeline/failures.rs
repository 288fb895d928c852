//! How [taints](crate::order::Taints) pass through a timeline, and reach its waits.

use std::sync::Arc;

use super::{Queue, Timeline};
use crate::Result;
use crate::order::failure::{Outcome, Taint};
use crate::order::{Cause, Effect, Point, Taints, Use};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::lock;

impl Timeline {
    fn point(&self, number: u64) -> Point {
        Point { stream: self.progress.clone(), number }
    }

    /// Whether the memory is another context's, which may outlive this one or die before it.
    pub(super) fn is_foreign(&self, usage: Use<'_>) -> bool {
        !usage.tracker.belongs_to(self.native.id())
    }

    /// Taints foreign memory that this stream will read after `earlier`, whose context may die.
    pub(super) fn note_foreign_input(&self, usage: Use<'_>, earlier: &Point) {
        if self.is_foreign(usage)
            && usage.effect != Effect::Replaces
            && let Some(other) = earlier.stream.timeline()
        {
            let mut taints = Taints::default();
            taints.add(other.fault.add(earlier.clone()));
            usage.add_taints(&taints);
        }
    }

    /// Fails its unfinished work, as other contexts see it, if its context has died. It says whether.
    pub(super) fn note_fault(&self) -> bool {
        self.native.fault().inspect(|fault| self.fault.fail_unseen(fault)).is_some()
    }

    /// Passes the taints of all that operation `number` depends on to what it writes, and to the
    /// stream. Whoever uses that memory next has to take the queue's lock first.
    pub(super) fn spread_taints(&self, queue: &mut Queue, number: u64, uses: &[Use<'_>]) {
        queue.waits.retain(|it| matches!(it.outcome(), Outcome::Unfinished | Outcome::Failed));
        let mut taints = queue.waits.clone();
        // One use may read some of the bytes that another replaces.
        let (replacing, others): (Vec<&Use<'_>>, _) =
            uses.iter().partition(|usage| usage.effect == Effect::Replaces);
        let taken = others.iter().chain(&replacing).filter_map(|it| it.take_inputs(&mut taints));
        let mut causes = Vec::from_iter(queue.findings.clone());
        for fallible in Vec::from_iter(taken) {
            fallible.add_inputs(&taints);
            causes.push(fallible.cause);
        }
        if !causes.is_empty() {
            // A failure then finds out exactly which operations had finished.
            self.want_fence(number);
        }
        if uses.iter().any(|&usage| self.is_foreign(usage) && usage.effect != Effect::None) {
            causes.push(self.fault.clone());
        }
        causes.iter().for_each(|cause| taints.add(cause.add(self.point(number))));
        let outputs = uses.iter().filter(|usage| usage.effect != Effect::None);
        outputs.for_each(|usage| usage.add_taints(&taints));
        self.add_taints(&taints);
    }

    /// Has all later work depend on operation `number`, a wait that any of `causes` may give up.
    pub(super) fn note_fallible_wait(
        &self,
        queue: &mut Queue,
        number: u64,
        causes: &[&Arc<Cause>],
    ) {
        let mut taints = Taints::default();
        for cause in causes {
            taints.add(cause.add(self.point(number)));
            self.want_fence(number);
        }
        queue.waits.merge(&taints);
        self.add_taints(&taints);
    }

    /// Has all later work depend on the work that has these taints, until a failure is reported.
    pub fn depend_on(&self, taints: &Taints) {
        if !taints.is_empty() {
            self.queue.lock().waits.merge(taints);
            self.add_taints(taints);
        }
    }

    /// Has its next wait look at `taints` too.
    fn add_taints(&self, taints: &Taints) {
        if !taints.is_empty() {
            let mut own = lock(&self.taints);
            own.merge(taints);
            self.has_taints.store(!own.is_empty(), Relaxed);
        }
    }

    /// What a wait for the work queued so far has to look at.
    #[inline]
    pub fn taints(&self) -> Taints {
        if self.has_taints.load(Relaxed) { lock(&self.taints).clone() } else { Taints::default() }
    }

    /// Ends a wait for work with these [taints](Self::taints): fails if any of that work has.
    /// The stream's later waits do not give that error again.
    #[inline]
    pub fn report(&self, taints: &Taints) -> Result<()> {
        if taints.is_empty() { Ok(()) } else { self.report_any(taints) }
    }

    #[cold]
    fn report_any(&self, taints: &Taints) -> Result<()> {
        let (outcome, mut own) = (taints.check(), lock(&self.taints));
        let is_told =
            |it: &Taint| outcome.is_err() && taints.covers(it) && !it.spoils(&self.progress);
        own.retain(|taint| match taint.outcome() {
            Outcome::Succeeded => false,
            Outcome::Unfinished | Outcome::Failed => true,
            Outcome::Reported => !is_told(taint),
        });
        self.has_taints.store(!own.is_empty(), Relaxed);
        outcome
    }
}
