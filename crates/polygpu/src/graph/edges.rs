//! Giving a capture's nodes the edges that its [`Dependencies`] ask for.
//!
//! Each branch of a capture has a native stream. The driver puts a stream's next node behind the
//! stream's *frontier*, which is its latest node unless it is set to others.

use super::dependencies::{Dependencies, Order};
use super::launches::Position;
use super::uses::{Claim, Claims, RootId};
use crate::Result;
use crate::backend::{DriverContext, EventHandle, EventKind, NodeHandle, StreamHandle};
use crate::order::{Span, Usage};

/// What an operation may touch beyond the memory that it declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hidden {
    Nothing,
    /// Something that has this name, such as a module's variables.
    Shared(RootId),
    Anything,
}

/// Stands for the workspaces of all other libraries. No allocation has this address.
pub(super) const FOREIGN: Hidden = Hidden::Shared(0);

pub(super) struct Edges {
    order: Order,
    /// The first began the capture.
    streams: Vec<NativeStream>,
    /// `None` as long as the capture is one chain, which the driver makes by itself.
    dependencies: Option<Dependencies>,
    /// They bring streams into the capture and out of it. The vendors treat them as captured, so
    /// they come from no pool.
    events: Vec<EventHandle>,
}

struct NativeStream {
    handle: StreamHandle,
    /// How many other libraries may be adding nodes to it that polygpu does not see. Its own
    /// operations then follow those too.
    borrowers: usize,
    /// Its frontier is behind its latest operation, which spares a call if the next follows that alone.
    is_behind_latest: bool,
}

impl Edges {
    pub fn new(handle: StreamHandle, order: Order) -> Self {
        Self {
            order,
            streams: vec![NativeStream { handle, borrowers: 0, is_behind_latest: false }],
            dependencies: (order == Order::Inferred).then(|| Dependencies::new(order)),
            events: Vec::new(),
        }
    }

    pub fn infers(&self) -> bool {
        self.order == Order::Inferred
    }

    /// Adds a branch that starts behind `parent`, and gives its number.
    pub fn fork(
        &mut self,
        driver: &dyn DriverContext,
        parent: usize,
        handle: StreamHandle,
    ) -> Result<usize> {
        if self.dependencies.is_none() {
            // Every branch is behind the chain so far, so one operation can stand for all of it.
            let mut dependencies = Dependencies::new(self.order);
            // SAFETY: the stream is capturing.
            let nodes = unsafe { driver.frontier(self.streams[parent].handle) }?;
            dependencies.commit(dependencies.plan(parent, Claims::new(), true), nodes);
            self.dependencies = Some(dependencies);
        }
        self.catch_up(driver, parent)?;
        self.join(driver, handle, self.streams[parent].handle)?;
        self.dependencies.iter_mut().for_each(|dependencies| dependencies.fork(parent));
        self.streams.push(NativeStream { handle, borrowers: 0, is_behind_latest: false });
        Ok(self.streams.len() - 1)
    }

    /// Has `waiter` wait for the capturing stream `other`, which brings it into that capture.
    fn join(
        &mut self,
        driver: &dyn DriverContext,
        waiter: StreamHandle,
        other: StreamHandle,
    ) -> Result<()> {
        let event = driver.create_event(EventKind::Ordering)?;
        self.events.push(event);
        // SAFETY: the capture owns all three.
        unsafe { driver.record_event(event, other).and_then(|()| driver.wait_event(waiter, event)) }
    }

    /// Puts the later work of `branch` behind all that `other` has so far. The two may be the same.
    pub fn wait_for(
        &mut self,
        driver: &dyn DriverContext,
        branch: usize,
        other: usize,
    ) -> Result<()> {
        self.catch_up(driver, other)?;
        self.dependencies.iter_mut().for_each(|dependencies| dependencies.wait_for(branch, other));
        self.catch_up(driver, branch)
    }

    /// Records an empty operation on a branch that another library has. It stands for the nodes
    /// which that library has added, and leaves the frontier where its next ones belong.
    fn catch_up(&mut self, driver: &dyn DriverContext, branch: usize) -> Result<()> {
        if self.is_lent(branch) {
            self.submit(driver, branch, [], Hidden::Nothing, || Ok(()))?;
        }
        Ok(())
    }

    /// From now on another library may add nodes to `branch`, behind its latest operation.
    pub fn lend(&mut self, branch: usize) {
        self.streams[branch].borrowers += 1;
    }

    pub fn take_back(&mut self, branch: usize) {
        self.streams[branch].borrowers -= 1;
    }

    pub fn is_lent(&self, branch: usize) -> bool {
        self.streams[branch].borrowers > 0
    }

    /// Has `enqueue` add an operation to `branch`, behind all that it must follow.
    #[inline]
    pub fn submit(
        &mut self,
        driver: &dyn DriverContext,
        branch: usize,
        claims: impl IntoIterator<Item = Claim>,
        hidden: Hidden,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // In a chain, the user has ordered what is hidden.
        let hidden = if self.infers() { hidden } else { Hidden::Nothing };
        let (stream, continues) =
            (self.streams[branch].handle, !self.infers() || self.is_lent(branch));
        let Some(dependencies) = &mut self.dependencies else { return enqueue() };
        let mut claims = Claims::from_iter(claims);
        match hidden {
            Hidden::Nothing => {}
            Hidden::Shared(root) => {
                claims.push(Claim { root, span: Span::WHOLE, usage: Usage::Write })
            }
            Hidden::Anything => dependencies.wait_for(branch, branch),
        }
        let plan = dependencies.plan(branch, claims, continues);
        let is_in_place = std::mem::take(&mut self.streams[branch].is_behind_latest);
        if !(is_in_place && dependencies.follows_only_latest(&plan)) {
            // SAFETY: the stream is capturing, and the nodes are of its capture.
            unsafe { follow(driver, stream, dependencies.nodes_before(&plan), continues) }?;
        }
        // An operation that fails may have left nodes.
        let outcome = enqueue();
        // SAFETY: as above.
        dependencies.commit(plan, unsafe { driver.frontier(stream) }?);
        self.streams[branch].is_behind_latest = true;
        if hidden == Hidden::Anything {
            dependencies.wait_for(branch, branch);
        }
        outcome
    }

    /// Where the operation is that has just been added to `branch`.
    pub fn position(
        &self,
        driver: &dyn DriverContext,
        branch: usize,
        needs_node: bool,
    ) -> Result<Position> {
        match &self.dependencies {
            Some(dependencies) => Ok(Position::of(dependencies.latest_nodes())),
            None if !needs_node && !self.is_lent(branch) => Ok(Position::Last),
            None => {
                // SAFETY: the stream is capturing.
                unsafe { driver.frontier(self.streams[branch].handle) }.map(|it| Position::of(&it))
            }
        }
    }

    /// Whether `branch` can reuse this memory at no cost in overlap, as far as can be told.
    pub fn is_past(&self, branch: usize, root: RootId, span: Span) -> bool {
        self.dependencies.as_ref().is_none_or(|it| it.is_past(branch, root, span))
    }

    /// Puts the first stream behind all work, as the end of a capture needs.
    /// Every call is tried, whatever fails, so that no stream is left capturing.
    pub fn finish(&mut self, driver: &dyn DriverContext) -> Result<()> {
        let first = self.streams[0].handle;
        let mut outcome = self.dependencies.as_ref().map_or(Ok(()), |dependencies| {
            // SAFETY: the stream is capturing, and the nodes are of its capture.
            unsafe { follow(driver, first, dependencies.last_nodes(), true) }
        });
        for branch in 1..self.streams.len() {
            outcome = outcome.and(self.join(driver, first, self.streams[branch].handle));
        }
        outcome
    }

    /// The events to destroy once the capture has ended.
    pub fn into_events(self) -> Vec<EventHandle> {
        self.events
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
    if keeps && nodes.is_empty() {
        return Ok(());
    }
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
