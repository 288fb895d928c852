//! A capture under way.
//!
//! It runs on streams of its own, which nothing else knows of. So no tracking event of other work
//! gets into it, and a capture that fails spoils no stream of the user's.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use super::recording::{Graph, NativeGraph, RecordedLaunch};
use super::temporaries::Spares;
use super::uses::{Key, Uses, claims, key};
use crate::alloc::Pool;
use crate::backend::{
    DriverContext, EventHandle, EventKind, LaunchShape, NodeHandle, StreamHandle,
};
use crate::kernel::{Bound, Function};
use crate::memory::Access;
use crate::memory::Allocation;
use crate::order::{Busy, History, Span, Usage};
use crate::sync::lock;
use crate::{Context, Error, Result, StateReason, Stream, process};

/// Ends the capture when dropped.
pub(super) struct Recorder(Arc<Shared>);

struct Shared {
    context: Context,
    /// `None` once the capture has ended.
    state: Mutex<Option<State>>,
}

/// One stream of a capture.
#[derive(Clone)]
pub(crate) struct Lane {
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

#[derive(Default)]
struct State {
    /// The first began the capture.
    lanes: Vec<Stream>,
    /// In the order of recording. They are never pooled, since the vendors treat them as captured.
    events: Vec<(EventHandle, Vec<NodeHandle>)>,
    /// The latest event of the second lane that the first has waited for.
    waited: HashMap<(usize, usize), usize>,
    /// The uses of each allocation, by lane and by the number of the event behind them, plus 1.
    /// What came before the first fork is left out: every lane is behind it.
    histories: HashMap<Key, History<usize>>,
    /// The allocations with a use that is not ordered, after which nothing can safely come.
    kept: HashSet<Key>,
    spares: Spares,
    uses: Uses,
    launches: Vec<RecordedLaunch>,
    operations: usize,
    /// A device that is being captured on must not be waited for.
    _busy: Option<Busy>,
}

impl State {
    fn stream(&self, lane: usize) -> StreamHandle {
        self.lanes[lane].home().handle()
    }

    /// The number of a new event behind all that `lane` has so far.
    fn record(&mut self, driver: &dyn DriverContext, lane: usize) -> Result<usize> {
        let event = driver.create_event(EventKind::Ordering)?;
        let number = self.events.len();
        self.events.push((event, Vec::new()));
        // SAFETY: the state owns both.
        self.events[number].1 = unsafe { driver.record_in_capture(event, self.stream(lane)) }?;
        Ok(number)
    }

    fn wait(
        &mut self,
        driver: &dyn DriverContext,
        lane: usize,
        other: usize,
        event: usize,
    ) -> Result<()> {
        if !is_behind(&self.waited, lane, other, event) {
            let (handle, nodes) = &self.events[event];
            // SAFETY: the state owns them all.
            unsafe { driver.wait_in_capture(self.stream(lane), *handle, nodes) }?;
            self.waited.insert((lane, other), event);
        }
        Ok(())
    }

    fn join(&mut self, driver: &dyn DriverContext, lane: usize, other: usize) -> Result<()> {
        self.record(driver, other).and_then(|event| self.wait(driver, lane, other, event))
    }

    /// Records an operation behind those of other lanes that it conflicts with.
    fn submit<'a, T>(
        &mut self,
        driver: &dyn DriverContext,
        lane: usize,
        accesses: impl Iterator<Item = Access<'a>> + Clone,
        enqueue: impl FnOnce(StreamHandle) -> Result<T>,
    ) -> Result<T> {
        let mut claims = claims(accesses.clone());
        self.kept.extend(claims.iter().filter(|it| it.usage == Usage::Keep).map(|it| it.root));
        claims.retain(|claim| claim.usage != Usage::Keep);
        for claim in &claims {
            let Some(history) = self.histories.get(&claim.root) else { continue };
            let earlier = history.conflicts(claim.span, claim.usage == Usage::Write);
            for (other, number) in earlier.map(|(&lane, it)| (lane, it)).collect::<Vec<_>>() {
                self.wait(driver, lane, other, number as usize - 1)?;
            }
        }
        // Before the call, which may leave a node even if it fails.
        self.uses.add(accesses);
        self.operations += 1;
        let outcome = enqueue(self.stream(lane))?;
        if self.lanes.len() > 1 {
            let number = self.record(driver, lane)? as u64 + 1;
            for claim in claims {
                let history = self.histories.entry(claim.root).or_default();
                history
                    .enter(claim.span, claim.usage == Usage::Write, (&lane, number), |_, _| false);
            }
        }
        Ok(outcome)
    }

    /// A temporary of about this size that the user has dropped, and that `lane` can have without
    /// a new wait for another.
    fn spare(&mut self, lane: usize, bytes: usize) -> Option<Arc<Allocation>> {
        let suits = |root: &Arc<Allocation>| {
            let history = self.histories.get(&key(root));
            let mut earlier = history.into_iter().flat_map(|it| it.conflicts(Span::WHOLE, true));
            !self.kept.contains(&key(root))
                && earlier.all(|(&other, it)| is_behind(&self.waited, lane, other, it as usize - 1))
        };
        self.spares.take(bytes, suits).map(|temporary| self.spares.lend(temporary))
    }
}

fn is_behind(
    waited: &HashMap<(usize, usize), usize>,
    lane: usize,
    other: usize,
    event: usize,
) -> bool {
    lane == other || waited.get(&(lane, other)).is_some_and(|&known| known >= event)
}

impl Recorder {
    /// Starts a capture, and gives its first stream.
    pub fn begin(context: &Context) -> Result<(Self, (Stream, Lane))> {
        let (stream, busy) = (context.stream()?, context.streams().busy());
        // SAFETY: the stream is new.
        context.native().call(|driver| unsafe { driver.begin_capture(stream.home().handle()) })?;
        let state = State { lanes: vec![stream.clone()], _busy: Some(busy), ..State::default() };
        let shared = Arc::new(Shared { context: context.clone(), state: Mutex::new(Some(state)) });
        let lane = Lane { shared: shared.clone(), index: 0 };
        Ok((Self(shared), (stream.as_lane(lane.clone()), lane)))
    }

    pub fn end(&self) -> Result<Graph> {
        process::check()?;
        let (context, native) = (&self.0.context, self.0.context.native());
        let mut state = lock(&self.0.state).take().ok_or_else(ended)?;
        // Every step is tried, whatever fails, so that no stream is left capturing.
        let mut joined = Ok(());
        for lane in 1..state.lanes.len() {
            joined = joined.and(native.call(|driver| state.join(driver, 0, lane)));
        }
        // SAFETY: the first lane began the capture.
        let graph = native.call(|driver| unsafe { driver.end_capture(state.stream(0)) });
        let graph = graph.map(|handle| NativeGraph::new(native, handle));
        for &(event, _) in &state.events {
            // SAFETY: the state owns it, and is not used again.
            native.release(|driver| unsafe { driver.destroy_event(event) });
        }
        let identity = Identity(Arc::downgrade(&self.0));
        Ok(Graph::new(context, identity, joined.and(graph)?, state.launches, state.uses))
    }
}

impl Drop for Recorder {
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

impl Lane {
    pub(super) fn identity(&self) -> Identity {
        Identity(Arc::downgrade(&self.shared))
    }

    fn with<T>(&self, step: impl FnOnce(&mut State, &dyn DriverContext) -> Result<T>) -> Result<T> {
        self.shared
            .context
            .native()
            .call(|driver| step(lock(&self.shared.state).as_mut().ok_or_else(ended)?, driver))
    }

    /// How many operations the capture has been given so far.
    pub fn operations(&self) -> usize {
        self.with(|state, _| Ok(state.operations)).unwrap_or(0)
    }

    /// Another lane, which starts behind this one.
    pub(super) fn fork(&self) -> Result<(Stream, Lane)> {
        let stream = self.shared.context.stream()?;
        let index = self.with(|state, driver| {
            let index = state.lanes.len();
            state.lanes.push(stream.clone());
            state.join(driver, index, self.index).inspect_err(|_| _ = state.lanes.pop())?;
            Ok(index)
        })?;
        let lane = Lane { shared: self.shared.clone(), index };
        Ok((stream.as_lane(lane.clone()), lane))
    }

    pub(super) fn wait_for(&self, other: &Lane) -> Result<()> {
        if !Arc::ptr_eq(&self.shared, &other.shared) {
            return Err(Error::invalid("the two streams are of different captures"));
        }
        self.with(|state, driver| state.join(driver, self.index, other.index))
    }

    #[inline(never)]
    pub fn submit<'a>(
        &self,
        accesses: impl IntoIterator<Item = Access<'a>>,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        let (accesses, mut enqueue) = (Vec::from_iter(accesses), Some(enqueue));
        self.submit_erased(&accesses, &mut |driver, stream| {
            enqueue.take().map_or(Ok(()), |enqueue| enqueue(driver, stream))
        })
    }

    /// Compiled once, and not for each kind of operation.
    fn submit_erased(
        &self,
        accesses: &[Access<'_>],
        enqueue: &mut dyn FnMut(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.with(|state, driver| {
            state.submit(driver, self.index, accesses.iter().copied(), |stream| {
                enqueue(driver, stream)
            })
        })
    }

    /// Records a launch, and gives its number.
    ///
    /// # Safety
    /// The function is of this context, and the shape and the arguments are checked against it.
    #[inline(never)]
    pub unsafe fn launch(
        &self,
        function: &Arc<Function>,
        shape: &LaunchShape,
        bound: Bound<'_>,
    ) -> Result<usize> {
        let context = &self.shared.context;
        context.admit(bound.accesses())?;
        if shape.attributes.cooperative && !context.device().info().captures_cooperative {
            let (device, version) = (context.device(), context.device().driver_version());
            return Err(Error::unsupported(format!(
                "{device} with driver {version} cannot capture a cooperative launch"
            ))
            .with_advice("CUDA 12.0 and HIP 7.2 can"));
        }
        self.with(|state, driver| {
            let index = state.launches.len();
            // From here on the graph keeps the module, whatever becomes of the call.
            state.launches.push(RecordedLaunch {
                node: None,
                function: function.clone(),
                attributes: shape.attributes,
                arguments: bound
                    .arguments
                    .iter()
                    .map(|argument| argument.as_bytes().into())
                    .collect(),
                claims: claims(bound.accesses()),
            });
            // SAFETY: as the caller promises. Nothing runs until a replay.
            let node = state.submit(driver, self.index, bound.accesses(), |stream| unsafe {
                driver.launch(stream, function.handle, shape, bound.pointers)?;
                driver.latest_node(stream)
            })?;
            state.launches[index].node = node;
            Ok(index)
        })
    }

    /// Device memory for `stream`, whose lane this is. It may be one that the capture has finished with.
    #[inline(never)]
    pub fn temporary(&self, stream: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
        if let Some(spare) = self.with(|state, _| Ok(state.spare(self.index, bytes)))? {
            return Ok(spare);
        }
        let memory = stream.allocation(Pool::Device, bytes)?;
        self.with(|state, _| Ok(state.spares.lend((memory, bytes))))
    }
}
