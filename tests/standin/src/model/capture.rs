//! Streams that capture, and the events between them. Only the relaxed mode is modelled, in which
//! every call that concerns no capturing stream or captured event works as usual.

use super::graph::{Graph, Kind, Node};
use super::objects::new_handle;
use super::stream::Work;
use super::{Args, Done, ILLEGAL_STATE, INVALID_VALUE, Row, State, Stop, forbid, require};

const RELAXED: i32 = 2;
const ADD: i32 = 0;
const SET: i32 = 1;
const UNSUPPORTED: i32 = 900;
const INVALIDATED: i32 = 901;
const MERGE: i32 = 902;
const UNMATCHED: i32 = 903;
const UNJOINED: i32 = 904;

/// A stream's part in a capture.
#[derive(Default)]
pub(super) struct Capturing {
    /// The graph that its work goes into.
    graph: Option<u64>,
    is_origin: bool,
    /// What its next node depends on.
    frontier: Vec<u64>,
    /// HIP's: the streams, other than an origin, that have waited for its events.
    children: Vec<u64>,
    /// HIP's: its last capture failed, and it refuses work until it begins another.
    is_spoiled: bool,
}

/// An event that was last recorded in a capture.
#[derive(Clone)]
pub(super) struct Recorded {
    graph: u64,
    stream: u64,
    frontier: Vec<u64>,
}

pub(super) const CALLS: &[Row] = &[
    ("cuStreamBeginCapture_v2 hipStreamBeginCapture", |s, a| {
        forbid(a.int(1) != RELAXED, "only the relaxed mode is modelled")?;
        require(s.capturing(a.word(0))?.graph.is_none(), ILLEGAL_STATE)?;
        let context = s.current()?;
        let graph = Some(s.graphs.graphs.add(context, Graph::default()));
        *s.capturing(a.word(0))? = Capturing { graph, is_origin: true, ..Default::default() };
        Ok(())
    }),
    ("cuStreamEndCapture hipStreamEndCapture", end),
    ("cuStreamGetCaptureInfo_v2 hipStreamGetCaptureInfo_v2", |s, a| a.put(5, info(s, a)?)),
    ("cuStreamGetCaptureInfo_v3", |s, a| {
        // No edge to a node yet to come has data here.
        static PLAIN_EDGES: [u64; 64] = [0; 64];
        let count = info(s, a)?;
        forbid(count > PLAIN_EDGES.len(), "so many dependencies are not modelled")?;
        a.put(5, PLAIN_EDGES.as_ptr()).and(a.put(6, count))
    }),
    ("cuStreamUpdateCaptureDependencies hipStreamUpdateCaptureDependencies", |s, a| {
        require([ADD, SET].contains(&a.int(3)), INVALID_VALUE)?;
        let graph = s.capturing(a.word(0))?.graph.ok_or(Stop::Status(ILLEGAL_STATE))?;
        let (nodes, known) = (a.list::<u64>(1, a.size(2))?, &s.graphs.graphs.any(graph)?.1.nodes);
        let is_known = |&handle: &u64| known.iter().any(|node| node.handle == handle);
        require(nodes.iter().all(is_known), INVALID_VALUE)?;
        let stream = s.capturing(a.word(0))?;
        stream.frontier.retain(|_| a.int(3) == ADD);
        stream.depend_on(&nodes);
        Ok(())
    }),
];

/// Stores the outputs that all versions share, and gives the number of dependencies.
fn info(state: &mut State, args: &Args) -> Done<usize> {
    let Capturing { graph, ref frontier, is_spoiled, .. } = *state.capturing(args.word(0))?;
    let (nodes, count) = (frontier.as_ptr(), frontier.len());
    let status = match graph {
        Some(graph) => 1 + i32::from(state.graphs.graphs.any(graph)?.1.is_invalidated),
        None => 2 * i32::from(is_spoiled),
    };
    args.put(1, status)?;
    let Some(graph) = graph.filter(|_| status == 1) else { return Ok(0) };
    args.put(2, graph).and(args.put(3, graph)).and(args.put(4, nodes)).map(|()| count)
}

fn end(state: &mut State, args: &Args) -> Done {
    let stream = state.capturing(args.word(0))?;
    let handle = stream.graph.ok_or(Stop::Status(ILLEGAL_STATE))?;
    require(stream.is_origin, UNMATCHED)?;
    let frontier = stream.frontier.clone();
    let Graph { nodes, is_invalidated } = &state.graphs.graphs.any(handle)?.1;
    let is_joined = |node: &Node| {
        frontier.contains(&node.handle)
            || nodes.iter().any(|later| later.dependencies.contains(&node.handle))
    };
    let outcome =
        require(!is_invalidated, INVALIDATED).and(require(nodes.iter().all(is_joined), UNJOINED));
    state.release_streams(args.word(0), handle)?;
    if outcome.is_err() {
        state.graphs.graphs.live.remove(&handle);
        state.capturing(args.word(0))?.is_spoiled = state.spec.is_hip();
    }
    args.put(1, if outcome.is_ok() { handle } else { 0 }).and(outcome)
}

impl Capturing {
    fn depend_on(&mut self, nodes: &[u64]) {
        self.frontier.extend(nodes);
        self.frontier.sort_unstable();
        self.frontier.dedup();
    }
}

impl State {
    fn capturing(&mut self, stream: u64) -> Done<&mut Capturing> {
        let context = self.current()?;
        Ok(&mut self.streams.get(stream, context)?.capturing)
    }

    /// The graph that the stream's work goes into. It fails once that capture has.
    fn capture_of(&mut self, stream: u64) -> Done<Option<u64>> {
        let Capturing { graph, is_spoiled, .. } = *self.capturing(stream)?;
        require(!is_spoiled, INVALIDATED)?;
        let Some(graph) = graph else { return Ok(None) };
        require(!self.graphs.graphs.any(graph)?.1.is_invalidated, INVALIDATED).map(|()| Some(graph))
    }

    pub(super) fn has_open_capture(&self) -> bool {
        self.streams.live.values().any(|(_, stream)| stream.capturing.graph.is_some())
    }

    pub(super) fn is_capturing(&mut self, stream: u64) -> Done<bool> {
        self.capture_of(stream).map(|graph| graph.is_some())
    }

    /// Fails a call that cannot be captured, and the capture with it.
    pub(super) fn refuse_in_capture(&mut self, stream: u64) -> Done {
        let Some(graph) = self.capturing(stream)?.graph else { return Ok(()) };
        self.graphs.graphs.any(graph)?.1.is_invalidated = true;
        Err(Stop::Status(UNSUPPORTED))
    }

    /// Fails a wait for all of `context`, and the captures with it: on HIP, those of every device.
    pub(super) fn refuse_beside_captures(&mut self, context: u64) -> Done {
        let streams = self.streams.live.iter();
        let spoiled = streams.filter(|(_, (owner, _))| *owner == context || self.spec.is_hip());
        let spoiled: Vec<_> = spoiled.filter_map(|(_, (_, it))| it.capturing.graph).collect();
        for &graph in &spoiled {
            self.graphs.graphs.any(graph)?.1.is_invalidated = true;
        }
        require(spoiled.is_empty(), UNSUPPORTED)
    }

    /// Takes work other than a launch, from the call that is under way.
    pub(super) fn capture(&mut self, stream: u64, work: Work) -> Done {
        let kind = match self.calls.last().expect("a call is under way") {
            call if call.contains("Memset") => Kind::Fill,
            call if call.contains("Memcpy") && !call.contains("Peer") => Kind::Copy,
            // HIP runs a write of a value without looking for a capture.
            call if call.starts_with("hipStreamWriteValue") => {
                return (work.action)(self);
            }
            _ => return forbid(true, "its capture is not modelled"),
        };
        self.add_node(stream, kind, work)
    }

    pub(super) fn add_node(&mut self, stream: u64, kind: Kind, mut work: Work) -> Done {
        self.number([&mut work]);
        let (graph, handle) = (self.capture_of(stream)?.expect("it is capturing"), new_handle());
        let dependencies = std::mem::replace(&mut self.capturing(stream)?.frontier, vec![handle]);
        self.graphs.graphs.any(graph)?.1.nodes.push(Node { handle, kind, dependencies, work });
        Ok(())
    }

    /// Whether the stream is capturing, and so has taken the event.
    pub(super) fn record_in_capture(&mut self, event: u64, stream: u64) -> Done<bool> {
        self.graphs.events.remove(&event);
        let Some(graph) = self.capture_of(stream)? else { return Ok(false) };
        let frontier = self.capturing(stream)?.frontier.clone();
        self.graphs.events.insert(event, Recorded { graph, stream, frontier });
        Ok(true)
    }

    /// Whether the wait concerns a capture, and so is dealt with.
    pub(super) fn wait_in_capture(&mut self, stream: u64, event: u64) -> Done<bool> {
        let own = self.capture_of(stream)?;
        let Some(recorded) = self.graphs.events.get(&event).cloned() else {
            // CUDA fails the capture, and HIP leaves the dependency out of the graph.
            return forbid(own.is_some(), "a capture waits for work outside it").map(|()| false);
        };
        let source = self.streams.live.get(&recorded.stream).and_then(|it| it.1.capturing.graph);
        forbid(source != Some(recorded.graph), "the event's capture has ended")?;
        require(own.is_none_or(|own| own == recorded.graph), MERGE)?;
        let waiter = self.capturing(stream)?;
        waiter.graph = Some(recorded.graph);
        waiter.depend_on(&recorded.frontier);
        if !waiter.is_origin && self.spec.is_hip() {
            self.capturing(recorded.stream)?.children.push(stream);
        }
        Ok(true)
    }

    /// `stream` is where the event was last recorded outside a capture.
    pub(super) fn forbid_query_of_captured(&mut self, event: u64, stream: Option<u64>) -> Done {
        forbid(self.graphs.events.contains_key(&event), "the event was recorded in a capture")?;
        let stream = stream.and_then(|stream| self.streams.live.get(&stream));
        let is_capturing = stream.is_some_and(|(_, stream)| stream.capturing.graph.is_some());
        forbid(is_capturing && self.spec.is_hip(), "it fails the capture on the event's stream")
    }

    pub(super) fn forget_captured(&mut self, event: u64) -> Done {
        let recorded = self.graphs.events.remove(&event);
        let is_orphan = recorded.is_some_and(|it| !self.streams.live.contains_key(&it.stream));
        forbid(is_orphan && self.spec.is_hip(), "it reads the event's destroyed stream")
    }

    /// Before a stream is destroyed. An origin takes its capture with it.
    pub(super) fn leave_capture(&mut self, stream: u64) -> Done {
        let Capturing { graph, is_origin, .. } = self.streams.any(stream)?.1.capturing;
        if let Some(graph) = graph.filter(|_| is_origin) {
            self.release_streams(stream, graph)?;
            self.graphs.graphs.live.remove(&graph);
        }
        Ok(())
    }

    fn release_streams(&mut self, origin: u64, graph: u64) -> Done {
        let outcome = self.forbid_cycle(&mut vec![origin]);
        let streams = self.streams.live.values_mut().map(|(_, stream)| &mut stream.capturing);
        streams.filter(|it| it.graph == Some(graph)).for_each(|it| *it = Capturing::default());
        outcome
    }

    /// HIP ends the capture of a stream's children by recursion.
    fn forbid_cycle(&self, path: &mut Vec<u64>) -> Done {
        let stream = path.last().and_then(|stream| self.streams.live.get(stream));
        for &child in stream.iter().flat_map(|(_, stream)| &stream.capturing.children) {
            forbid(path.contains(&child), "endless recursion: forks have waited for each other")?;
            path.push(child);
            self.forbid_cycle(path)?;
            path.pop();
        }
        Ok(())
    }
}
