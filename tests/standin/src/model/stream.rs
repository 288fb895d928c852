//! Streams and events. Work runs only when something waits for it, or keeps asking.

use std::collections::VecDeque;
use std::sync::Arc;

use super::capture::Capturing;
use super::graph::Kind;
use super::signal::Operation;
use super::{Args, Done, NOT_READY, Row, State, Stop, forbid, require};

/// A query of unfinished work says "not ready" this often before the work runs.
const PATIENCE: u32 = 3;
/// HIP spreads the streams of one priority over this many.
const HARDWARE_QUEUES: usize = 4;
/// HIP 7 can wait for this many records of an IPC event.
const IPC_SLOTS: usize = 32;
const NON_BLOCKING: i32 = 1;
const DISABLE_TIMING: i32 = 2;
const INTERPROCESS: i32 = 4;

type Action = Arc<dyn Fn(&mut State) -> Done + Send + Sync>;

/// What work waits for, besides its own stream.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Nothing,
    Point(Point),
    Word(Operation),
    /// Another rank, until this says that it has come.
    Peer(&'static (dyn Fn() -> bool + Sync)),
}

#[derive(Clone)]
pub(super) struct Work {
    pub need: Need,
    /// The objects that must outlive it.
    pub uses: Vec<u64>,
    pub action: Action,
}

#[derive(Default)]
pub(super) struct Stream {
    /// Each with the number of calls before it, which serves as the time.
    queue: VecDeque<(usize, Work)>,
    /// HIP's: its priority, and which queue of that priority it is on.
    hardware_queue: Option<(i32, usize)>,
    started: usize,
    polls: u32,
    pub capturing: Capturing,
}

/// The end of a stream's first `count` operations.
#[derive(Clone, Copy)]
pub(super) struct Point {
    stream: u64,
    count: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    flags: i32,
    /// Where it was last recorded, and after how many calls, which serves as the time.
    recorded: Option<(Point, usize)>,
    records: usize,
}

impl Event {
    pub fn is_interprocess(&self) -> bool {
        self.flags & INTERPROCESS != 0
    }

    fn is_timed(&self) -> bool {
        self.flags & DISABLE_TIMING == 0
    }
}

pub(super) const CALLS: &[Row] = &[
    ("cuCtxGetStreamPriorityRange hipDeviceGetStreamPriorityRange", |s, a| {
        s.current()?;
        a.put(0, s.spec.by_vendor(0, 1)).and(a.put(1, s.spec.by_vendor(-5, -1)))
    }),
    ("cuStreamCreateWithPriority hipStreamCreateWithPriority", |s, a| {
        let context = s.current()?;
        forbid(a.int(1) != NON_BLOCKING, "blocking streams are not modelled")?;
        let users = |queue: &(i32, usize)| {
            let own = s.streams.live.values().filter(|(owner, _)| *owner == context);
            own.filter(|(_, stream)| stream.hardware_queue == Some(*queue)).count()
        };
        let queues = (0..HARDWARE_QUEUES).map(|index| (a.int(2), index));
        let hardware_queue = queues.min_by_key(users).filter(|_| s.spec.is_hip());
        a.put(0, s.streams.add(context, Stream { hardware_queue, ..Stream::default() }))
    }),
    ("cuStreamDestroy_v2 hipStreamDestroy", |s, a| {
        let context = s.current_or_dead()?;
        let end = s.end_of(a.word(0), context)?;
        s.advance(end)?;
        // HIP empties the hardware queue, whoever's work is in it.
        s.wait_ahead_of(a.word(0), usize::MAX).map_or(Ok(()), |wait| s.advance(wait))?;
        s.leave_capture(a.word(0))?;
        s.streams.remove(a.word(0), context).and(s.current().map(drop))
    }),
    ("cuStreamQuery hipStreamQuery", |s, a| {
        let context = s.current()?;
        s.refuse_in_capture(a.word(0))?;
        s.end_of(a.word(0), context).and_then(|end| s.poll(end))
    }),
    ("cuStreamSynchronize hipStreamSynchronize", |s, a| s.synchronize(a.word(0))),
    ("cuCtxSynchronize hipDeviceSynchronize", |s, _| {
        let context = s.current()?;
        s.refuse_beside_captures(context)?;
        let own = s.streams.live.iter().filter(|(_, (owner, _))| *owner == context);
        own.map(|(&stream, _)| stream)
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|stream| s.synchronize(stream))
    }),
    ("cuStreamGetCtx", |s, a| a.put(1, s.streams.any(a.word(0))?.0)),
    ("hipStreamGetDevice", |s, a| {
        let context = s.streams.any(a.word(0))?.0;
        a.put(1, s.contexts.device_of(context))
    }),
    ("cuStreamWaitEvent hipStreamWaitEvent", |s, a| {
        s.events.any(a.word(1))?;
        if s.wait_in_capture(a.word(0), a.word(1))? {
            return Ok(());
        }
        let event @ Event { recorded, records, .. } = s.events.any(s.sharing.origin(a.word(1)))?.1;
        if event.is_interprocess() && s.spec.is_hip_in((7, 0)..) {
            require((1..=IPC_SLOTS).contains(&records), super::INVALID_VALUE)?;
        }
        // Its records never reach another process.
        let recorded =
            recorded.filter(|_| !(event.is_interprocess() && s.spec.is_hip_in(..(7, 0))));
        let need = recorded.map_or(Need::Nothing, |(at, _)| Need::Point(at));
        s.enqueue_after(a.word(0), need, vec![], |_| Ok(()))
    }),
    ("cuEventCreate hipEventCreateWithFlags", |s, a| {
        let context = s.current()?;
        let event = Event { flags: a.int(1), recorded: None, records: 0 };
        require(!(event.is_interprocess() && event.is_timed()), super::INVALID_VALUE)?;
        a.put(0, s.events.add(context, event))
    }),
    ("cuEventDestroy_v2 hipEventDestroy", |s, a| {
        let context = s.current_or_dead()?;
        s.sharing.give_back(a.word(0))?;
        s.forget_captured(a.word(0))?;
        s.events.remove(a.word(0), context).and(s.current().map(drop))
    }),
    ("cuEventRecord hipEventRecord", |s, a| {
        let context = s.current()?;
        s.event(a.word(0))?;
        if s.record_in_capture(a.word(0), a.word(1))? {
            return Ok(());
        }
        s.enqueue(a.word(1), vec![], |_| Ok(()))?;
        let recorded = (s.end_of(a.word(1), context)?, s.calls.len());
        s.event(a.word(0))
            .map(|event| (event.recorded, event.records) = (Some(recorded), event.records + 1))
    }),
    ("cuEventQuery hipEventQuery", |s, a| {
        s.recorded_at(a.word(0))?.map_or(Ok(()), |at| s.poll(at))
    }),
    ("cuEventSynchronize hipEventSynchronize", |s, a| {
        forbid(s.spec.is_hip(), "it blocks other threads' calls on the event while it waits")?;
        s.recorded_at(a.word(0))?.map_or(Ok(()), |at| s.advance(at))?;
        s.current().map(drop)
    }),
    ("cuEventElapsedTime cuEventElapsedTime_v2 hipEventElapsedTime", elapsed),
];

fn elapsed(state: &mut State, args: &Args) -> Done {
    let mut time = |index| {
        let event = state.event(args.word(index))?;
        let (at, time) = event.recorded.filter(|_| event.is_timed()).ok_or(Stop::Status(400))?;
        require(state.unreached(at).is_none(), NOT_READY).map(|()| time as f32 / 1e3)
    };
    args.put(0, time(2)? - time(1)?)
}

impl State {
    pub(super) fn enqueue(
        &mut self,
        stream: u64,
        uses: Vec<u64>,
        action: impl Fn(&mut State) -> Done + Send + Sync + 'static,
    ) -> Done {
        self.enqueue_after(stream, Need::Nothing, uses, action)
    }

    pub(super) fn enqueue_after(
        &mut self,
        stream: u64,
        need: Need,
        uses: Vec<u64>,
        action: impl Fn(&mut State) -> Done + Send + Sync + 'static,
    ) -> Done {
        self.submit(stream, Work { need, uses, action: Arc::new(action) }, Self::capture)
    }

    /// [`enqueue_after`](Self::enqueue_after), for another library's kernel.
    pub(super) fn enqueue_foreign(
        &mut self,
        stream: u64,
        need: Need,
        uses: Vec<u64>,
        action: impl Fn(&mut State) -> Done + Send + Sync + 'static,
    ) -> Done {
        let work = Work { need, uses, action: Arc::new(action) };
        self.submit(stream, work, |state, stream, work| state.add_node(stream, Kind::Foreign, work))
    }

    /// Queues `work`, or gives it to `capture` if the stream is capturing.
    fn submit(
        &mut self,
        stream: u64,
        work: Work,
        capture: fn(&mut Self, u64, Work) -> Done,
    ) -> Done {
        if self.is_capturing(stream)? {
            capture(self, stream, work)
        } else {
            self.queue(stream, work)
        }
    }

    /// Has the stream run `work`, even if it is capturing.
    pub(super) fn queue(&mut self, stream: u64, work: Work) -> Done {
        let (context, time) = (self.current()?, self.calls.len());
        self.streams.get(stream, context).map(|stream| stream.queue.push_back((time, work)))
    }

    pub(super) fn synchronize(&mut self, stream: u64) -> Done {
        let context = self.current()?;
        self.refuse_in_capture(stream)?;
        self.end_of(stream, context).and_then(|end| self.advance(end))?;
        self.current().map(drop)
    }

    /// Forbids giving back an object that queued work needs, or a module that a graph has.
    pub(super) fn forbid_in_use(&self, object: u64) -> Done {
        let is_module = self.modules.live.contains_key(&object);
        forbid(is_module && self.graphs.uses(object), "a graph still uses it")?;
        let streams = self.streams.live.values();
        let mut queued = streams
            .filter(|(context, _)| !self.contexts.faults.contains_key(context))
            .flat_map(|(_, stream)| &stream.queue);
        forbid(queued.any(|(_, work)| work.uses.contains(&object)), "queued work still uses it")
    }

    pub(super) fn has_queued_work(&self) -> bool {
        self.streams.live.values().any(|(_, stream)| !stream.queue.is_empty())
    }

    fn event(&mut self, handle: u64) -> Done<&mut Event> {
        self.current().and_then(|context| self.events.get(handle, context))?;
        Ok(&mut self.events.any(self.sharing.origin(handle))?.1)
    }

    /// The point that a query of, or a wait for, an event is about.
    fn recorded_at(&mut self, event: u64) -> Done<Option<Point>> {
        let point = self.event(event)?.recorded.map(|(at, _)| at);
        let is_orphan = point.is_some_and(|at| !self.streams.live.contains_key(&at.stream));
        forbid(is_orphan && self.spec.is_hip(), "it reads the event's destroyed stream")?;
        self.forbid_query_of_captured(event, point.map(|at| at.stream))?;
        Ok(point)
    }

    pub(super) fn end_of(&mut self, stream: u64, context: u64) -> Done<Point> {
        let Stream { queue, started, .. } = self.streams.get(stream, context)?;
        Ok(Point { stream, count: *started + queue.len() })
    }

    /// The stream of `point` and its context, if it has yet to get there.
    fn unreached(&mut self, point: Point) -> Option<&mut (u64, Stream)> {
        self.streams.live.get_mut(&point.stream).filter(|(_, stream)| stream.started < point.count)
    }

    fn advance(&mut self, point: Point) -> Done {
        forbid(!self.try_advance(point)?, "a hang: no queued work ends the stream's wait")
    }

    /// Whether it could get there. Other streams run only as far as a wait needs them to.
    fn try_advance(&mut self, point: Point) -> Done<bool> {
        while self.unreached(point).is_some() {
            let has_moved = match self.step(point.stream)? {
                None | Some(Need::Nothing) => true,
                Some(Need::Point(earlier)) => self.try_advance(earlier)?,
                Some(Need::Word(_) | Need::Peer(_)) => self.step_any()?,
            };
            if !has_moved {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn step_any(&mut self) -> Done<bool> {
        let busy = self.streams.live.iter().filter(|(_, (_, stream))| !stream.queue.is_empty());
        for stream in busy.map(|(&handle, _)| handle).collect::<Vec<_>>() {
            if self.step(stream)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Another stream's wait for a word that is in a stream's hardware queue since before `now`.
    fn wait_ahead_of(&self, handle: u64, now: usize) -> Option<Point> {
        let (context, Stream { hardware_queue, .. }) = self.streams.live.get(&handle)?;
        let hardware_queue = (*hardware_queue)?;
        let mut sharers = (self.streams.live.iter()).filter(|(_, (owner, it))| {
            owner == context && it.hardware_queue == Some(hardware_queue)
        });
        sharers.find_map(|(&stream, (_, other))| {
            let mut earlier = other.queue.iter().take_while(|(time, _)| *time < now);
            let wait = earlier.position(|(_, work)| matches!(work.need, Need::Word(_)))?;
            Some(Point { stream, count: other.started + wait + 1 })
        })
    }

    /// Runs the next work of a busy stream, or gives what that still waits for.
    fn step(&mut self, handle: u64) -> Done<Option<Need>> {
        let (context, stream) = &self.streams.live[&handle];
        let (is_dead, need) = (self.contexts.faults.contains_key(context), stream.queue[0].1.need);
        if let Some(wait) = self.wait_ahead_of(handle, stream.queue[0].0).filter(|_| !is_dead) {
            return Ok(Some(Need::Point(wait)));
        }
        let is_met = is_dead
            || match need {
                Need::Nothing => true,
                Need::Point(point) => self.unreached(point).is_none(),
                Need::Word(wait) => wait.is_met(self)?,
                Need::Peer(has_come) => has_come(),
            };
        if !is_met {
            return Ok(Some(need));
        }
        let stream = &mut self.streams.any(handle)?.1;
        let (_, work) = stream.queue.pop_front().expect("the stream is busy");
        (stream.started, stream.polls) = (stream.started + 1, 0);
        if is_dead { Ok(None) } else { (work.action)(self).map(|()| None) }
    }

    fn poll(&mut self, point: Point) -> Done {
        if let Some((_, stream)) = self.unreached(point) {
            stream.polls += 1;
            require(stream.polls > PATIENCE, NOT_READY)?;
        }
        require(self.try_advance(point)?, NOT_READY).and_then(|()| self.current().map(drop))
    }
}
