//! Putting a capture's operations behind each other, as chains or by inferred edges.

use super::forks::Forks;
use super::inferred::Inferred;
use super::uses::{Claim, Key};
use crate::Result;
use crate::backend::{DriverContext, NodeHandle, StreamHandle};
use crate::order::{Span, Usage};

/// What an operation may touch beyond the memory that it declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hidden {
    Nothing,
    /// Something that has this name, such as a module's variables.
    Shared(Key),
    Anything,
}

/// Stands for the workspaces of all other libraries. No allocation has this address.
pub(super) const FOREIGN: Hidden = Hidden::Shared(0);

pub(super) struct Edges {
    /// With inferred edges, it only brings lanes into the capture and out of it.
    pub forks: Forks,
    inferred: Option<Inferred>,
    /// For each lane, how many other libraries may be adding nodes to it that polygpu does not see.
    /// Its own operations then follow those too.
    lent: Vec<usize>,
}

impl Edges {
    pub fn new(stream: StreamHandle, infers: bool) -> Self {
        let mut forks = Forks::default();
        forks.streams.push(stream);
        Self { forks, inferred: infers.then(Inferred::new), lent: vec![0] }
    }

    pub fn infers(&self) -> bool {
        self.inferred.is_some()
    }

    /// Adds a lane that starts behind `parent`, and gives its number.
    pub fn fork(
        &mut self,
        driver: &dyn DriverContext,
        parent: usize,
        stream: StreamHandle,
    ) -> Result<usize> {
        self.catch_up(driver, parent)?;
        let lane = self.forks.streams.len();
        self.forks.streams.push(stream);
        self.forks.join(driver, lane, parent).inspect_err(|_| _ = self.forks.streams.pop())?;
        self.inferred.iter_mut().for_each(|inferred| inferred.fork(parent));
        self.lent.push(0);
        Ok(lane)
    }

    /// Puts the later work of `lane` behind all that `other` has so far. The two may be the same.
    pub fn wait_for(
        &mut self,
        driver: &dyn DriverContext,
        lane: usize,
        other: usize,
    ) -> Result<()> {
        self.catch_up(driver, other)?;
        match &mut self.inferred {
            Some(inferred) => inferred.wait_for(lane, other),
            None if lane != other => self.forks.join(driver, lane, other)?,
            None => {}
        }
        self.catch_up(driver, lane)
    }

    /// Makes a step of the nodes that another library has added, and puts its next ones behind the floor.
    fn catch_up(&mut self, driver: &dyn DriverContext, lane: usize) -> Result<()> {
        if self.lent[lane] > 0 && self.infers() {
            self.submit(driver, lane, &[], Hidden::Nothing, || Ok(()))?;
        }
        Ok(())
    }

    /// From now on another library may add nodes to `lane`, behind its latest operation.
    pub fn lend(&mut self, lane: usize) {
        self.lent[lane] += 1;
    }

    pub fn take_back(&mut self, lane: usize) {
        self.lent[lane] -= 1;
    }

    pub fn is_lent(&self, lane: usize) -> bool {
        self.lent[lane] > 0
    }

    /// Has `enqueue` add an operation to `lane`, behind all that it must follow.
    pub fn submit<T>(
        &mut self,
        driver: &dyn DriverContext,
        lane: usize,
        claims: &[Claim],
        hidden: Hidden,
        enqueue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(inferred) = &mut self.inferred else {
            return self.forks.submit(driver, lane, claims, enqueue);
        };
        let (stream, mut claims) = (self.forks.streams[lane], claims.to_vec());
        match hidden {
            Hidden::Nothing => {}
            Hidden::Shared(root) => {
                claims.push(Claim { root, span: Span::WHOLE, usage: Usage::Write })
            }
            Hidden::Anything => inferred.wait_for(lane, lane),
        }
        let is_lent = self.lent[lane] > 0;
        let plan = inferred.plan(lane, &claims, is_lent);
        // SAFETY: the stream is capturing, and the nodes are of its capture.
        unsafe { follow(driver, stream, inferred.nodes_before(&plan), is_lent) }?;
        // An operation that fails may have left nodes.
        let outcome = enqueue();
        // SAFETY: as above.
        inferred.commit(plan, &claims, unsafe { driver.frontier(stream) }?);
        if hidden == Hidden::Anything {
            inferred.wait_for(lane, lane);
        }
        outcome
    }

    /// Whether `lane` can reuse this memory at no cost in overlap, as far as can be told.
    pub fn is_past(&self, lane: usize, root: Key, span: Span) -> bool {
        match &self.inferred {
            Some(inferred) => inferred.is_long_past(root, span),
            None => self.forks.is_past(lane, root, span),
        }
    }

    /// Puts the first lane behind all work, as the end of a capture needs.
    /// Every step is tried, whatever fails, so that no stream is left capturing.
    pub fn finish(&mut self, driver: &dyn DriverContext) -> Result<()> {
        let mut outcome = self.inferred.as_ref().map_or(Ok(()), |inferred| {
            // SAFETY: the stream is capturing, and the nodes are of its capture.
            unsafe { follow(driver, self.forks.streams[0], inferred.last_nodes(), true) }
        });
        for lane in 1..self.forks.streams.len() {
            outcome = outcome.and(self.forks.join(driver, 0, lane));
        }
        outcome
    }
}

/// Has the stream's next node follow `nodes`, and with `keeps`, what it would have followed anyway.
///
/// # Safety
/// The stream is capturing, and the nodes are of its capture.
unsafe fn follow(
    driver: &dyn DriverContext,
    stream: StreamHandle,
    mut nodes: Vec<NodeHandle>,
    keeps: bool,
) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        if keeps {
            nodes.extend(driver.frontier(stream)?);
        }
        nodes.sort_unstable_by_key(|node| node.0);
        nodes.dedup();
        driver.set_frontier(stream, &nodes)
    }
}
