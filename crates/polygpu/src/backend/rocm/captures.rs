//! The captures under way, and the two things that a call on one of their streams needs.
//!
//! - **One node at a time.** Where node numbers race, every call that makes a node holds
//!   [`NODES`]. Calls on other streams never take it, and while nothing is captured they pay one load.
//! - **No branches.** Where a branching graph may crash or replay wrongly, each node of a capture that
//!   has forked is put behind the node before it, whichever stream that was on. The order of the calls
//!   is one that all the capture's edges allow, so the chain does the same work.
//!
//! Another library's calls on a capturing stream get neither. Their nodes keep their edges.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::{EventHandle, Graphs, NodeHandle, StreamHandle};
use crate::sync::lock;

/// Also held to read or instantiate a graph, on every release: a replay may do that on any thread.
pub(super) static NODES: Mutex<()> = Mutex::new(());

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
/// Whether that has any. A stream's own calls follow the start of its capture, and so see this set.
static ANY_CAPTURE: AtomicBool = AtomicBool::new(false);

struct Capture {
    /// The first began it.
    streams: Vec<StreamHandle>,
    /// The addresses of those recorded in it. A stream joins by waiting for one.
    events: HashSet<usize>,
    chain: Arc<Mutex<Chain>>,
}

#[derive(Default)]
struct Chain {
    has_forked: bool,
    /// The latest node.
    tail: Vec<NodeHandle>,
    /// The addresses of the nodes that it is known to follow.
    earlier: HashSet<usize>,
}

pub(super) fn note_begun(origin: StreamHandle) {
    let mut captures = lock(&CAPTURES);
    captures.push(Capture { streams: vec![origin], events: HashSet::new(), chain: Arc::default() });
    ANY_CAPTURE.store(true, Relaxed);
}

pub(super) fn note_recorded(event: EventHandle, stream: StreamHandle) {
    if let Some(capture) = lock(&CAPTURES).iter_mut().find(|it| it.streams.contains(&stream)) {
        capture.events.insert(event.0.addr());
    }
}

pub(super) fn note_joined(stream: StreamHandle, event: EventHandle) {
    let mut captures = lock(&CAPTURES);
    if let Some(capture) = captures.iter_mut().find(|it| it.events.contains(&event.0.addr())) {
        capture.streams.push(stream);
        let chain = capture.chain.clone();
        drop(captures);
        lock(&chain).has_forked = true;
    }
}

pub(super) fn note_ended(origin: StreamHandle) {
    let mut captures = lock(&CAPTURES);
    captures.retain(|capture| capture.streams[0] != origin);
    ANY_CAPTURE.store(!captures.is_empty(), Relaxed);
}

#[inline]
fn chain_of(stream: StreamHandle) -> Option<Arc<Mutex<Chain>>> {
    if !ANY_CAPTURE.load(Relaxed) {
        return None;
    }
    let captures = lock(&CAPTURES);
    captures.iter().find(|it| it.streams.contains(&stream)).map(|it| it.chain.clone())
}

pub(super) fn is_capturing(stream: StreamHandle) -> bool {
    chain_of(stream).is_some()
}

impl Context {
    /// What a call holds while HIP may make a node.
    pub(super) fn numbering(&self) -> Option<MutexGuard<'static, ()>> {
        self.api.quirks.node_ids_race.then(|| lock(&NODES))
    }

    /// Runs `work`, which puts launches, copies or fills on `stream`. It must not call this again.
    ///
    /// # Safety
    /// The stream is live.
    #[inline]
    pub(super) unsafe fn queue(
        &self,
        stream: StreamHandle,
        mut work: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        match chain_of(stream) {
            None => work(),
            // SAFETY: the stream is live.
            Some(chain) => unsafe { self.capture(stream, &mut lock(&chain), &mut work) },
        }
    }

    /// # Safety
    /// The stream is live, and in the capture of `chain`.
    #[cold]
    unsafe fn capture(
        &self,
        stream: StreamHandle,
        chain: &mut Chain,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let _numbering = self.numbering();
        if !chain.has_forked || self.replays_branches() {
            return work();
        }
        // SAFETY: the stream is live.
        let frontier = || unsafe { self.capture_frontier(stream) }.map(Option::unwrap_or_default);
        // What the tail does not follow is another library's, or from before the first fork.
        let found = frontier()?;
        let is_aside = |node: &&NodeHandle| {
            !chain.earlier.contains(&node.0.addr()) && !chain.tail.contains(node)
        };
        let wanted: Vec<_> =
            chain.tail.iter().chain(found.iter().filter(is_aside)).copied().collect();
        if wanted != found {
            // SAFETY: the stream is live, and the nodes are of its capture.
            unsafe { self.depend_on(stream, &wanted, hipStreamSetCaptureDependencies) }?;
        }
        // Work that fails part of the way may have left nodes.
        let outcome = work();
        let tail = frontier()?;
        chain.earlier.extend(wanted.iter().map(|node| node.0.addr()));
        chain.tail = tail;
        outcome
    }
}
