//! The library's own senders of bursts, between the ordering core and the model of a device.

#[path = "../../../../crates/polygpu/src/backend/cuda/burst/sender.rs"]
mod sender;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use shuttle::rand::Rng;
use shuttle::thread;

use self::sender::{Outlet, Senders};
use crate::backend::{Device, DriverContext, EventHandle, Priority, StreamHandle};
use crate::order::*;
use crate::{ALL, Result, Touch, X, Y};

mod system {
    use std::cell::Cell;

    use shuttle::rand::Rng;
    pub use shuttle::thread::JoinHandle;

    /// Each look at the clock takes up to 20 µs, as the schedule chooses.
    pub fn now() -> u64 {
        thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });
        NOW.set(NOW.get() + shuttle::rand::thread_rng().gen_range(0..20_000));
        NOW.get()
    }

    pub fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
        Some(shuttle::thread::spawn(work))
    }

    pub fn pause(_: u64) {
        shuttle::thread::yield_now();
    }
}

/// A launch's place among those of its stream, and what it does.
type Launch = (usize, Vec<Touch>);

/// The device, with the number of launches that it has of each stream.
#[derive(Clone, Default)]
struct Driver {
    device: Device,
    arrived: Arc<[AtomicUsize; 2]>,
}

impl Driver {
    fn launch(&self, stream: StreamHandle, (place, touches): &Launch) {
        assert_eq!(self.arrived[stream].fetch_add(1, Relaxed), *place, "a launch is out of order");
        self.device.queue(stream, touches);
    }
}

struct Chains {
    driver: Driver,
    taken: Vec<Launch>,
    /// The stream that it last sent to, until it is seen to have finished.
    busy_on: Mutex<Option<StreamHandle>>,
}

impl Outlet for Chains {
    type Launch = Launch;
    const LONGEST: usize = 2;

    fn take(&mut self, queue: &mut VecDeque<(u64, Launch)>, _: bool) {
        let count = shuttle::rand::thread_rng().gen_range(1..=queue.len().min(Self::LONGEST));
        self.taken = queue.drain(..count).map(|(_, launch)| launch).collect();
    }

    fn send(&mut self, stream: StreamHandle) -> Result<()> {
        let earlier = self.busy_on.lock().unwrap().replace(stream);
        assert!(earlier.is_none_or(|earlier| earlier == stream), "a chain would order two streams");
        thread::yield_now();
        self.taken.iter().for_each(|launch| self.driver.launch(stream, launch));
        Ok(())
    }

    fn has_finished(&self) -> bool {
        let mut busy_on = self.busy_on.lock().unwrap();
        busy_on.take_if(|_| shuttle::rand::thread_rng().gen_bool(0.7));
        busy_on.is_none()
    }
}

/// A backend that flushes as the CUDA backend does.
struct Bursting {
    driver: Driver,
    senders: Arc<Senders<Chains>>,
    flushes_before_events: bool,
}

impl DriverContext for Bursting {
    fn device(&self) -> &Device {
        &self.driver.device
    }

    unsafe fn stream_is_idle(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the model's calls are all safe.
        Ok(self.senders.is_flushed(stream)? && unsafe { self.device().stream_is_idle(stream) }?)
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        self.senders.flush(stream)?;
        // SAFETY: as above.
        unsafe { self.device().synchronize_stream(stream) }
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        self.senders.flush(stream)?;
        // SAFETY: as above.
        unsafe { self.device().wait_event(stream, event) }
    }

    unsafe fn record_event(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        if self.flushes_before_events {
            self.senders.flush(stream)?;
        }
        // SAFETY: as above.
        unsafe { self.device().record_event(event, stream) }
    }
}

/// Two streams, which share one sender.
struct Rig {
    driver: Driver,
    senders: Arc<Senders<Chains>>,
    timelines: [Arc<Timeline>; 2],
    trackers: [Tracker; 2],
    called: [AtomicUsize; 2],
    _streams: Arc<StreamSet>,
}

fn check(flushes_before_events: bool, jobs: &'static [fn(&Rig)]) {
    crate::explore(move || {
        let rig = Arc::new(Rig::new(flushes_before_events));
        let spawn = |&job: &fn(&Rig)| {
            let rig = rig.clone();
            thread::spawn(move || job(&rig))
        };
        jobs.iter().map(spawn).collect::<Vec<_>>().into_iter().for_each(|it| it.join().unwrap());
        // Every launch arrives with no further call. A schedule in which one does not never ends.
        while !(0..2).all(|stream| rig.has_arrived(stream, rig.called[stream].load(Relaxed))) {
            thread::yield_now();
        }
        (0..2).for_each(|stream| rig.senders.remove_stream(stream));
        rig.senders.close();
    });
}

impl Rig {
    fn new(flushes_before_events: bool) -> Self {
        let is_forced = shuttle::rand::thread_rng().gen_bool(0.7);
        let (driver, senders) = (Driver::default(), Arc::new(Senders::new(is_forced)));
        let (taken, busy_on) = Default::default();
        senders.install(vec![Chains { driver: driver.clone(), taken, busy_on }]);
        let backend =
            Bursting { driver: driver.clone(), senders: senders.clone(), flushes_before_events };
        let native = Native::new(Box::new(backend));
        let _streams = StreamSet::new(native.clone());
        let timelines = std::array::from_fn(|_| _streams.open(Priority::Normal).unwrap());
        (0..2).for_each(|stream| senders.add_stream(stream));
        senders.summon(0);
        let trackers = std::array::from_fn(|_| Tracker::new(native.id()));
        let called = Default::default();
        Self { driver, senders, timelines, trackers, called, _streams }
    }

    /// Gives how many launches the stream has had with this one.
    fn launch(&self, stream: usize, buffer: usize, usage: Usage) -> usize {
        let (mut place, tracker) = (0, &self.trackers[buffer]);
        let enqueue = |_: &dyn DriverContext, _| {
            place = self.called[stream].fetch_add(1, Relaxed);
            let launch = (place, vec![(buffer, ALL, usage)]);
            if !self.senders.defer(stream, system::now(), || launch.clone()) {
                self.senders.summon(stream);
                self.senders.flush(stream)?;
                self.driver.launch(stream, &launch);
            }
            Ok(())
        };
        self.timelines[stream]
            .submit([Use::new(tracker, ALL, usage)].into_iter(), enqueue)
            .unwrap();
        place + 1
    }

    fn launch_some(&self, stream: usize, buffer: usize) -> usize {
        (0..4).map(|_| self.launch(stream, buffer, Usage::Write)).max().unwrap()
    }

    fn has_arrived(&self, stream: usize, count: usize) -> bool {
        self.driver.arrived[stream].load(Relaxed) >= count
    }
}

const CONFLICTING: &[fn(&Rig)] = &[
    |rig| _ = rig.launch_some(0, X),
    |rig| _ = [rig.launch(1, X, Usage::Read), rig.launch_some(1, Y)],
    |rig| _ = rig.launch(0, Y, Usage::Read),
];

#[test]
fn deferred_launches_arrive_in_order_and_behind_their_conflicts() {
    check(true, CONFLICTING);
}

#[test]
#[should_panic(expected = "may run beside")]
fn a_flush_that_is_left_out_is_noticed() {
    check(false, CONFLICTING);
}

#[test]
fn a_wait_or_an_idle_answer_covers_deferred_launches() {
    check(
        true,
        &[
            |rig| {
                let count = rig.launch_some(0, X);
                rig.timelines[0].synchronize(Deadline::Never).unwrap();
                assert!(rig.has_arrived(0, count));
            },
            |rig| {
                let count = rig.launch_some(0, Y);
                assert!(!rig.timelines[0].is_idle().unwrap() || rig.has_arrived(0, count));
            },
        ],
    );
}

#[test]
fn a_sender_changes_streams_only_when_its_work_has_finished() {
    fn with_pauses(rig: &Rig, stream: usize) {
        for _ in 0..2 {
            rig.launch_some(stream, stream);
            (0..30).for_each(|_| thread::yield_now());
        }
    }
    check(true, &[|rig| with_pauses(rig, 0), |rig| with_pauses(rig, 1)]);
}

#[test]
fn a_library_with_a_loan_finds_every_launch_that_has_returned() {
    fn lend_and_look<Loan>(rig: &Rig, lend: impl FnOnce() -> Loan) {
        let count = rig.launch_some(0, Y);
        let _loan = lend();
        assert!(rig.has_arrived(0, count));
        assert!(rig.has_arrived(0, rig.launch(0, Y, Usage::Write)));
    }
    check(
        true,
        &[
            |rig| _ = rig.launch_some(0, X),
            |rig| {
                lend_and_look(rig, || rig.senders.lend_stream(0).unwrap());
                lend_and_look(rig, || rig.senders.lend_all());
            },
        ],
    );
}
