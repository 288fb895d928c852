//! Streams and events. Work runs only when something waits for it, or keeps asking.

use std::collections::VecDeque;

use super::{Args, Done, NOT_READY, Row, State, Stop, forbid, require};

/// A query of unfinished work says "not ready" this often before the work runs.
const PATIENCE: u32 = 3;
const NON_BLOCKING: i32 = 1;
const DISABLE_TIMING: i32 = 2;

type Action = Box<dyn FnOnce(&mut State) -> Done + Send>;

struct Work {
    /// The allocations and modules that must outlive it.
    uses: Vec<u64>,
    action: Action,
}

#[derive(Default)]
pub(super) struct Stream {
    queue: VecDeque<Work>,
    started: usize,
    polls: u32,
}

/// The end of a stream's first `count` operations.
#[derive(Clone, Copy)]
struct Point {
    stream: u64,
    count: usize,
}

pub(super) struct Event {
    timed: bool,
    /// Where it was last recorded, and after how many calls, which serves as the time.
    recorded: Option<(Point, usize)>,
}

pub(super) const CALLS: &[Row] = &[
    ("cuCtxGetStreamPriorityRange hipDeviceGetStreamPriorityRange", |s, a| {
        s.current()?;
        a.put(0, s.spec.by_vendor(0, 1)).and(a.put(1, s.spec.by_vendor(-5, -1)))
    }),
    ("cuStreamCreateWithPriority hipStreamCreateWithPriority", |s, a| {
        let context = s.current()?;
        forbid(a.int(1) != NON_BLOCKING, "blocking streams are not modelled")?;
        a.put(0, s.streams.add(context, Stream::default()))
    }),
    ("cuStreamDestroy_v2 hipStreamDestroy", |s, a| {
        let context = s.current_or_dead()?;
        let end = s.end_of(a.word(0), context)?;
        s.advance(end)?;
        s.streams.remove(a.word(0), context).and(s.current().map(drop))
    }),
    ("cuStreamQuery hipStreamQuery", |s, a| {
        let context = s.current()?;
        s.end_of(a.word(0), context).and_then(|end| s.poll(end))
    }),
    ("cuStreamSynchronize hipStreamSynchronize", |s, a| s.synchronize(a.word(0))),
    ("cuStreamWaitEvent hipStreamWaitEvent", |s, a| {
        let recorded = s.events.any(a.word(1))?.1.recorded;
        s.enqueue(a.word(0), vec![], move |s| recorded.map_or(Ok(()), |(at, _)| s.advance(at)))
    }),
    ("cuEventCreate hipEventCreateWithFlags", |s, a| {
        let context = s.current()?;
        let event = Event { timed: a.int(1) & DISABLE_TIMING == 0, recorded: None };
        a.put(0, s.events.add(context, event))
    }),
    ("cuEventDestroy_v2 hipEventDestroy", |s, a| {
        let context = s.current_or_dead()?;
        s.events.remove(a.word(0), context).and(s.current().map(drop))
    }),
    ("cuEventRecord hipEventRecord", |s, a| {
        let context = s.current()?;
        s.enqueue(a.word(1), vec![], |_| Ok(()))?;
        let recorded = (s.end_of(a.word(1), context)?, s.calls.len());
        s.events.get(a.word(0), context).map(|event| event.recorded = Some(recorded))
    }),
    ("cuEventQuery hipEventQuery", |s, a| {
        s.event(a.word(0))?.recorded.map_or(Ok(()), |(at, _)| s.poll(at))
    }),
    ("cuEventSynchronize hipEventSynchronize", |s, a| {
        s.event(a.word(0))?.recorded.map_or(Ok(()), |(at, _)| s.advance(at))?;
        s.current().map(drop)
    }),
    ("cuEventElapsedTime cuEventElapsedTime_v2 hipEventElapsedTime", elapsed),
];

fn elapsed(state: &mut State, args: &Args) -> Done {
    let mut time = |index| {
        let event = state.event(args.word(index))?;
        let (at, time) = event.recorded.filter(|_| event.timed).ok_or(Stop::Status(400))?;
        require(state.unreached(at).is_none(), NOT_READY).map(|()| time as f32 / 1e3)
    };
    args.put(0, time(2)? - time(1)?)
}

impl State {
    pub(super) fn enqueue(
        &mut self,
        stream: u64,
        uses: Vec<u64>,
        action: impl FnOnce(&mut State) -> Done + Send + 'static,
    ) -> Done {
        let context = self.current()?;
        self.streams.get(stream, context)?.queue.push_back(Work { uses, action: Box::new(action) });
        Ok(())
    }

    pub(super) fn synchronize(&mut self, stream: u64) -> Done {
        let context = self.current()?;
        self.end_of(stream, context).and_then(|end| self.advance(end))?;
        self.current().map(drop)
    }

    /// Forbids giving back an allocation or a module that queued work needs.
    pub(super) fn forbid_in_use(&self, object: u64) -> Done {
        let streams = self.streams.live.values();
        let mut queued = streams
            .filter(|(context, _)| !self.contexts.faults.contains_key(context))
            .flat_map(|(_, stream)| &stream.queue);
        forbid(queued.any(|work| work.uses.contains(&object)), "queued work still uses it")
    }

    fn event(&mut self, handle: u64) -> Done<&mut Event> {
        self.current().and_then(|context| self.events.get(handle, context))
    }

    fn end_of(&mut self, stream: u64, context: u64) -> Done<Point> {
        let Stream { queue, started, .. } = self.streams.get(stream, context)?;
        Ok(Point { stream, count: *started + queue.len() })
    }

    /// The stream of `point` and its context, if it has yet to get there.
    fn unreached(&mut self, point: Point) -> Option<&mut (u64, Stream)> {
        self.streams.live.get_mut(&point.stream).filter(|(_, stream)| stream.started < point.count)
    }

    fn advance(&mut self, point: Point) -> Done {
        while let Some(&mut (context, ref mut stream)) = self.unreached(point) {
            let work = stream.queue.pop_front().expect("a point is within its stream");
            (stream.started, stream.polls) = (stream.started + 1, 0);
            if !self.contexts.faults.contains_key(&context) {
                (work.action)(self)?;
            }
        }
        Ok(())
    }

    fn poll(&mut self, point: Point) -> Done {
        if let Some((_, stream)) = self.unreached(point) {
            stream.polls += 1;
            require(stream.polls > PATIENCE, NOT_READY)?;
        }
        self.advance(point).and_then(|()| self.current().map(drop))
    }
}
