//! The edges of an ordinary capture: each lane is a chain, and events order it with the others.

use std::collections::HashMap;

use super::uses::{Claim, Key};
use crate::Result;
use crate::backend::{DriverContext, EventHandle, EventKind, NodeHandle, StreamHandle};
use crate::order::{History, Span, Usage};

#[derive(Default)]
pub(super) struct Forks {
    /// Of each lane. The first began the capture.
    pub streams: Vec<StreamHandle>,
    /// Numbered from 1. They are never pooled, since the vendors treat them as captured.
    pub events: Vec<(EventHandle, Vec<NodeHandle>)>,
    /// The latest event of the second lane that the first has waited for.
    waited: HashMap<(usize, usize), u64>,
    /// The uses of each allocation, by lane and by the event behind them. What came before the first
    /// fork is left out: every lane is behind it.
    histories: HashMap<Key, History<usize>>,
}

impl Forks {
    /// The number of a new event behind all that `lane` has so far.
    fn record(&mut self, driver: &dyn DriverContext, lane: usize) -> Result<u64> {
        let (event, index) = (driver.create_event(EventKind::Ordering)?, self.events.len());
        self.events.push((event, Vec::new()));
        // SAFETY: the capture owns both.
        self.events[index].1 = unsafe { driver.record_in_capture(event, self.streams[lane]) }?;
        Ok(self.events.len() as u64)
    }

    fn is_behind(&self, lane: usize, other: usize, event: u64) -> bool {
        lane == other || self.waited.get(&(lane, other)).is_some_and(|&known| known >= event)
    }

    fn wait(
        &mut self,
        driver: &dyn DriverContext,
        lane: usize,
        (other, event): (usize, u64),
    ) -> Result<()> {
        if !self.is_behind(lane, other, event) {
            let (handle, nodes) = &self.events[event as usize - 1];
            // SAFETY: the capture owns them all.
            unsafe { driver.wait_in_capture(self.streams[lane], *handle, nodes) }?;
            self.waited.insert((lane, other), event);
        }
        Ok(())
    }

    /// Puts the later work of `lane` behind all that `other` has so far.
    pub fn join(&mut self, driver: &dyn DriverContext, lane: usize, other: usize) -> Result<()> {
        self.record(driver, other).and_then(|event| self.wait(driver, lane, (other, event)))
    }

    fn conflicts(&self, root: Key, span: Span, writes: bool) -> impl Iterator<Item = (usize, u64)> {
        let history = self.histories.get(&root).into_iter();
        history.flat_map(move |it| it.conflicts(span, writes)).map(|(&lane, event)| (lane, event))
    }

    /// Records an operation behind those of other lanes that it conflicts with.
    pub fn submit<T>(
        &mut self,
        driver: &dyn DriverContext,
        lane: usize,
        claims: &[Claim],
        enqueue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let conflicts = |it: &Claim| self.conflicts(it.root, it.span, it.usage == Usage::Write);
        for earlier in claims.iter().flat_map(conflicts).collect::<Vec<_>>() {
            self.wait(driver, lane, earlier)?;
        }
        let outcome = enqueue()?;
        if self.streams.len() > 1 {
            let event = self.record(driver, lane)?;
            for claim in claims {
                let history = self.histories.entry(claim.root).or_default();
                history
                    .enter(claim.span, claim.usage == Usage::Write, (&lane, event), |_, _| false);
            }
        }
        Ok(outcome)
    }

    /// Whether `lane` can reuse this memory without a new wait for another.
    pub fn is_past(&self, lane: usize, root: Key, span: Span) -> bool {
        self.conflicts(root, span, true).all(|(other, event)| self.is_behind(lane, other, event))
    }
}
