//! A capture under way.
//!
//! It runs on streams of its own, which nothing else knows of. So no tracking event of other work
//! gets into it, and a capture that fails spoils no stream of the user's.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};

use super::dependencies::Order;
use super::edges::{Edges, FOREIGN, Hidden};
use super::launches::{Launches, Position};
use super::layout::Placements;
use super::recording::{Graph, NativeGraph, Recording};
use super::results::GraphResults;
use super::temporaries::{Arena, ChunkHolds, Placed};
use super::uses::{Claim, RootId, Uses};
use super::{CaptureOptions, GraphPool};
use crate::alloc::space::Space;
use crate::alloc::{ALIGNMENT, HeapId};
use crate::backend::{DriverContext, LaunchShape, StreamHandle};
use crate::kernel::{Bound, Function};
use crate::memory::{Access, Allocation, Results};
use crate::order::{Busy, Usage};
use crate::runtime::{Context, OpenCapture};
use crate::stream::{Enqueue, Recorder, Stream};
use crate::sync::lock;
use crate::{Error, Result, StateReason, process};

/// With inferred edges, a capture takes new memory in place of reusing what would add an edge, until
/// it holds twice what it has had in use, or this much more.
const MIN_SLACK_BYTES: usize = 4 << 20;

/// Discards the capture when dropped, unless it has ended.
pub(super) struct Session(Arc<Shared>);

struct Shared {
    context: Context,
    pool: Option<GraphPool>,
    infers_edges: bool,
    ignores_variables: bool,
    replays_branches: bool,
    /// `None` once the capture has ended.
    state: Mutex<Option<State>>,
}

/// One stream of a capture.
#[derive(Clone)]
pub(super) struct Branch {
    shared: Arc<Shared>,
    index: usize,
}

/// Tells one capture from every other, and keeps nothing alive.
#[derive(Clone)]
pub(super) struct Identity(Weak<Shared>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

struct State {
    /// Of each branch. The first began the capture.
    streams: Vec<Stream>,
    edges: Edges,
    /// The pool's, or its own.
    arena: Arena,
    chunks: ChunkHolds,
    /// Earlier captures have used the pool, which should not have to grow again.
    follows_others: bool,
    placements: Placements,
    /// The allocations with a use that is not ordered, after which nothing can safely come.
    kept: HashSet<RootId>,
    uses: Uses,
    results: GraphResults,
    launches: Launches,
    operations: usize,
    /// A device that is being captured on must not be waited for.
    _busy: Busy,
    _open: OpenCapture,
}

impl State {
    /// Asks for the node of the latest launch, before anything but a launch comes after it.
    fn locate_last_launch(&mut self, driver: &dyn DriverContext) -> Result<()> {
        let Some(last) = self.launches.last() else { return Ok(()) };
        *last = Position::Unknown;
        // SAFETY: the stream is capturing.
        *last = Position::of(&unsafe { driver.frontier(self.streams[0].home().handle()) }?);
        Ok(())
    }

    /// [`add`](Self::add), for an operation that is no launch.
    fn submit<'a>(
        &mut self,
        (driver, branch): (&dyn DriverContext, usize),
        accesses: impl Iterator<Item = Access<'a>> + Clone,
        hidden: Hidden,
        enqueue: impl FnOnce(StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.uses.admit(accesses.clone())?;
        self.locate_last_launch(driver)?;
        self.add((driver, branch), accesses, hidden, enqueue)
    }

    /// Records an operation behind those that it conflicts with.
    #[inline]
    fn add<'a>(
        &mut self,
        (driver, branch): (&dyn DriverContext, usize),
        accesses: impl Iterator<Item = Access<'a>> + Clone,
        mut hidden: Hidden,
        enqueue: impl FnOnce(StreamHandle) -> Result<()>,
    ) -> Result<()> {
        let is_kept = |access: &Access<'_>| access.usage == Usage::Keep;
        for access in accesses.clone() {
            if is_kept(&access) {
                self.kept.insert(Claim::from(access).root);
            }
            if is_kept(&access) || access.allocation.is_variable {
                hidden = Hidden::Anything;
            }
        }
        let claims = accesses.clone().filter(move |it| !is_kept(it)).map(Claim::from);
        // Before the call, which may leave a node even if it fails.
        self.uses.add(accesses);
        self.operations += 1;
        let stream = self.streams[branch].home().handle();
        self.edges.submit(driver, branch, claims, hidden, || enqueue(stream))
    }

    /// Memory that the user has dropped, if `branch` should have it.
    fn spare(&self, branch: usize, bytes: usize) -> Option<Placed> {
        let is_free = |root| !self.kept.contains(&root);
        let is_past = |root, span| is_free(root) && self.edges.is_past(branch, root, span);
        let as_before = self.placements.suggest(bytes).and_then(|offset| {
            let suit =
                |root, span| if self.edges.infers() { is_free(root) } else { is_past(root, span) };
            self.arena.take_at(offset, bytes, suit)
        });
        as_before.or_else(|| self.arena.take(bytes, is_past)).or_else(|| {
            let sizes = self.arena.sizes();
            let needed = sizes.peak_used.max(sizes.used + bytes);
            // Forks are the user's own word on what is to overlap, so they never gain an edge.
            let is_full =
                self.follows_others || sizes.held + bytes > needed + needed.max(MIN_SLACK_BYTES);
            (self.edges.infers() && is_full)
                .then(|| self.arena.take(bytes, |root, _| is_free(root)))?
        })
    }
}

impl Session {
    /// Starts a capture, and gives its first stream.
    pub fn begin(context: &Context, options: &CaptureOptions) -> Result<(Self, (Stream, Branch))> {
        context.native().check()?;
        let pool = options.pool.clone();
        let tracker = pool.as_ref().map(|it| it.results.clone()).unwrap_or_default();
        let results = GraphResults::new(tracker, Results::new(options.writes_before_reading));
        let mut uses = Uses::new(results.results.clone());
        if let Some(pool) = &pool {
            context.expect_own(pool.context(), "the graph pool")?;
            uses.add([pool.turn.exclusive()].into_iter());
        }
        // Busy first: any thread that then finds the stream knows not to ask whether it is idle.
        let (_busy, stream) = (context.streams().busy(), context.stream()?);
        let (handle, _open) = (stream.home().handle(), context.device().captures().open()?);
        let replays_branches = context.native().call(|driver| {
            // SAFETY: the stream is new.
            unsafe { driver.begin_capture(handle) }.map(|()| driver.replays_branches())
        })?;
        let arena = pool.as_ref().map(|pool| pool.arena.clone()).unwrap_or_default();
        let infers = options.infers_edges && replays_branches;
        let state = State {
            streams: vec![stream.clone()],
            edges: Edges::new(handle, if infers { Order::Inferred } else { Order::Chain }),
            follows_others: arena.sizes().held > 0,
            placements: arena.placements(),
            chunks: arena.chunk_holds(),
            arena,
            kept: HashSet::new(),
            uses,
            results,
            launches: Launches::default(),
            operations: 0,
            _busy,
            _open,
        };
        let shared = Arc::new(Shared {
            context: context.clone(),
            pool,
            infers_edges: infers,
            ignores_variables: options.ignores_variables,
            replays_branches,
            state: Mutex::new(Some(state)),
        });
        let branch = Branch { shared: shared.clone(), index: 0 };
        Ok((Self(shared), (stream.recorded_by(branch.clone()), branch)))
    }

    pub fn end(&self) -> Result<Graph> {
        process::check()?;
        let (context, native) = (&self.0.context, self.0.context.native());
        let mut state = lock(&self.0.state).take().ok_or_else(ended)?;
        let joined =
            native.call(|driver| state.locate_last_launch(driver).and(state.edges.finish(driver)));
        let first = state.streams[0].home().handle();
        // SAFETY: the first branch began the capture.
        let graph = native.call(|driver| unsafe { driver.end_capture(first) });
        let graph = graph.map(|handle| NativeGraph::new(native, handle, &state.uses));
        for event in state.edges.into_events() {
            // SAFETY: the state owns it, and is not used again.
            native.release(|driver| unsafe { driver.destroy_event(event) });
        }
        state.arena.remember(state.placements);
        state.results.note_ended();
        let recording = Recording {
            native: Arc::new(joined.and(graph)?),
            launches: state.launches,
            results: state.results,
            _chunks: state.chunks,
            identity: Identity(Arc::downgrade(&self.0)),
            context: context.clone(),
        };
        Ok(Graph { recording: Arc::new(recording), uses: Arc::new(state.uses) })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if process::is_live() && lock(&self.0.state).is_some() {
            let _ = self.end();
        }
    }
}

fn ended() -> Error {
    Error::invalid_state(
        StateReason::CaptureEnded,
        "the stream belongs to a capture that has ended",
    )
}

impl Branch {
    pub(super) fn identity(&self) -> Identity {
        Identity(Arc::downgrade(&self.shared))
    }

    fn with<T>(&self, step: impl FnOnce(&mut State, &dyn DriverContext) -> Result<T>) -> Result<T> {
        self.shared
            .context
            .native()
            .call(|driver| step(lock(&self.shared.state).as_mut().ok_or_else(ended)?, driver))
    }

    /// Another branch, which starts behind this one.
    pub(super) fn fork(&self) -> Result<(Stream, Branch)> {
        if !self.shared.replays_branches {
            // On one native stream nothing can branch, not even another library's work. The order of
            // the calls is one that all the capture's edges allow, so the chain does the same.
            let stream = self.with(|state, _| Ok(state.streams[0].recorded_by(self.clone())))?;
            return Ok((stream, self.clone()));
        }
        let stream = self.shared.context.stream()?;
        let index = self.with(|state, driver| {
            state.locate_last_launch(driver)?;
            let index = state.edges.fork(driver, self.index, stream.home().handle())?;
            state.streams.push(stream.clone());
            Ok(index)
        })?;
        let branch = Branch { shared: self.shared.clone(), index };
        Ok((stream.recorded_by(branch.clone()), branch))
    }

    /// Gives the launch's number and its position, which with `needs_node` is not left for later.
    ///
    /// # Safety
    /// As for [`Recorder::launch`].
    pub(super) unsafe fn record_launch(
        &self,
        function: &Arc<Function>,
        shape: &LaunchShape,
        bound: Bound<'_>,
        needs_node: bool,
    ) -> Result<(usize, Position)> {
        let context = &self.shared.context;
        context.admit(bound.accesses())?;
        if shape.attributes.cooperative && !context.device().info().captures_cooperative {
            let (device, version) = (context.device(), context.device().driver_version());
            return Err(Error::unsupported(format!(
                "{device} with driver {version} cannot capture a cooperative launch"
            ))
            .with_advice("CUDA 12.0 and HIP 7.2 can"));
        }
        context.native().check()?;
        let has_words = || bound.undeclared_values().any(|bytes| bytes.len() >= size_of::<u64>());
        let spaces = if self.shared.infers_edges && has_words() {
            context.reachable_spaces()
        } else {
            Vec::new()
        };
        self.with(|state, driver| {
            let hidden = match state.edges.infers() {
                true if may_touch_anything(driver, &spaces, shape, bound)? => Hidden::Anything,
                true if !self.shared.ignores_variables => {
                    function.module.shared_state().map_or(Hidden::Nothing, Hidden::Shared)
                }
                _ => Hidden::Nothing,
            };
            state.uses.add(function.module.use_by_name(bound).into_iter());
            // SAFETY: as the caller promises. Nothing runs until a replay.
            let enqueue = |stream| unsafe { function.enqueue(driver, stream, shape, bound) };
            let position = state
                .add((driver, self.index), bound.accesses(), hidden, enqueue)
                .inspect_err(|_| _ = state.locate_last_launch(driver))
                .and_then(|()| state.edges.position(driver, self.index, needs_node));
            // The graph keeps the module also after a failure, which may have left a node.
            let known = position.as_ref().map_or(Position::Unknown, |position| *position);
            let index = state.launches.push(function, bound.arguments, known);
            position.map(|position| (index, position))
        })
    }

    pub(super) fn wait_for(&self, other: &Branch) -> Result<()> {
        if !Arc::ptr_eq(&self.shared, &other.shared) {
            return Err(Error::invalid("the two streams are of different captures"));
        }
        self.with(|state, driver| state.edges.wait_for(driver, self.index, other.index))
    }
}

impl Recorder for Branch {
    fn expect_open(&self) -> Result<()> {
        self.with(|_, _| Ok(()))
    }

    fn submit(&self, accesses: &[Access<'_>], enqueue: Enqueue<'_>) -> Result<()> {
        self.with(|state, driver| {
            let accesses = accesses.iter().copied();
            state.submit((driver, self.index), accesses, Hidden::Nothing, |it| enqueue(driver, it))
        })
    }

    fn foreign(
        &self,
        accesses: &[Access<'_>],
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<bool> {
        // Foreign code runs under no lock: between an empty operation that orders it, and one that
        // stands for it.
        let hidden = if accesses.is_empty() { Hidden::Anything } else { FOREIGN };
        let mark = |state: &mut State, driver: &dyn DriverContext| {
            state.submit((driver, self.index), accesses.iter().copied(), hidden, |_| Ok(()))
        };
        let before = self.with(|state, driver| {
            mark(state, driver)?;
            state.edges.lend(self.index);
            Ok(state.operations)
        })?;
        let worked = work();
        self.with(|state, driver| {
            let (has_recorded, marked) = (state.operations > before, mark(state, driver));
            state.edges.take_back(self.index);
            worked.and(marked).map(|()| has_recorded)
        })
    }

    /// The branch stays a chain from here on.
    fn expose(&self) -> Result<()> {
        self.with(|state, driver| {
            if !state.edges.is_lent(self.index) {
                state.submit((driver, self.index), std::iter::empty(), Hidden::Anything, |_| {
                    Ok(())
                })?;
                state.edges.lend(self.index);
            }
            Ok(())
        })
    }

    unsafe fn launch(
        &self,
        function: &Arc<Function>,
        shape: &LaunchShape,
        bound: Bound<'_>,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.record_launch(function, shape, bound, false) }.map(drop)
    }

    fn temporary(&self, stream: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
        if bytes == 0 {
            return self.with(|_, _| Ok(())).and_then(|()| stream.allocation(HeapId::Device, 0));
        }
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        let (spare, arena) =
            self.with(|state, _| Ok((state.spare(self.index, bytes), state.arena.clone())))?;
        let sleeping = self.shared.pool.as_ref().and_then(|pool| pool.sleeping.as_ref());
        let allocate = |size: &mut usize| match sleeping {
            Some((sleeping, tag)) => sleeping.slab(tag, size),
            None => stream.allocation(HeapId::Device, *size),
        };
        let (allocation, offset) =
            spare.map_or_else(|| arena.grow(stream.context(), bytes, allocate), Ok)?;
        self.with(|state, _| {
            state.chunks.add(offset);
            state.placements.add(offset, bytes);
            Ok(state.results.adopt(allocation, bytes, state.launches.count()))
        })
    }
}

/// Whether a launch is given memory that it does not declare, or relies on what runs beside it.
fn may_touch_anything(
    driver: &dyn DriverContext,
    spaces: &[Arc<Space>],
    shape: &LaunchShape,
    bound: Bound<'_>,
) -> Result<bool> {
    let words = bound.undeclared_values().flat_map(|bytes| bytes.chunks_exact(size_of::<u64>()));
    // No system maps its first pages, which rules out most plain numbers without a call.
    for word in words.map(bytemuck::pod_read_unaligned::<u64>).filter(|&word| word >= 1 << 16) {
        if spaces.iter().any(|it| it.is_reserved(word)) || driver.pointer_info(word)?.is_some() {
            return Ok(true);
        }
    }
    Ok(shape.attributes.cooperative || shape.attributes.early_start)
}
