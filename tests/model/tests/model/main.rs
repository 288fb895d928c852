//! The library's own `order` folder, built against shuttle's locks and a model of a device.
//!
//! Shuttle runs each scenario under thousands of seeded schedules of its threads. The device never
//! runs anything: it keeps, for each operation, the set of those that it is sure to follow.

// The scenarios use only part of the folder, and it gets its few neighbours from here.
#![allow(dead_code, unused_imports)]

mod backend;
mod bursts;
mod neighbours;
#[path = "../../../../crates/polygpu/src/order/mod.rs"]
mod order;

use std::sync::Arc;

use backend::{Device, Priority};
use neighbours::*;
use order::*;
use shuttle::thread;

const SCHEDULES: usize = 2000;

fn check(scenario: impl Fn(Rig) + Clone + Send + Sync + 'static) {
    explore(move || scenario(Rig::new()));
}

fn explore(run: impl Fn() + Clone + Send + Sync + 'static) {
    let config = || shuttle::Config::new();
    let random = shuttle::scheduler::RandomScheduler::new_from_seed(13, SCHEDULES);
    shuttle::Runner::new(random, config()).run(run.clone());
    // This one favours schedules with few switches, at the worst places.
    shuttle::Runner::new(
        shuttle::scheduler::PctScheduler::new_from_seed(13, 3, SCHEDULES),
        config(),
    )
    .run(run);
}

#[derive(Clone)]
struct Rig {
    device: Device,
    streams: Arc<StreamSet>,
    timelines: [Arc<Timeline>; 3],
    trackers: Arc<[Tracker; 3]>,
}

/// A buffer's number, some of its bytes, and what is done to them.
type Touch = (usize, Span, Usage);

const X: usize = 0;
const Y: usize = 1;
/// Stands for a communicator.
const LINK: usize = 2;
const ALL: Span = Span::WHOLE;
const LOW: Span = Span { start: 0, end: 8 };
const HIGH: Span = Span { start: 8, end: 16 };

impl Rig {
    fn new() -> Self {
        let device = Device::default();
        let native = Native::new(Box::new(device.clone()));
        let streams = StreamSet::new(native.clone());
        let timelines = std::array::from_fn(|_| streams.open(Priority::Normal).unwrap());
        let trackers = Arc::new(std::array::from_fn(|_| Tracker::new(native.id())));
        Self { device, streams, timelines, trackers }
    }

    fn tracked(&self, (buffer, span, usage): Touch) -> Use<'_> {
        Use::new(&self.trackers[buffer], span, usage)
    }

    /// The device panics if the operation could run beside one that it conflicts with.
    fn submit(&self, stream: usize, touches: &[Touch]) -> Result<u64> {
        let uses = touches.iter().map(|&touch| self.tracked(touch));
        self.timelines[stream].submit(uses, |_, handle| {
            self.device.queue(handle, touches);
            Ok(())
        })
    }

    /// The host's own use of memory, under a lease.
    fn on_host(&self, touch: Touch, purpose: Purpose) -> Result<()> {
        let _lease = Lease::take(self.tracked(touch), purpose, Deadline::Never)?;
        self.device.on_host(touch, thread::yield_now);
        Ok(())
    }

    fn together(&self, jobs: &[fn(&Rig)]) {
        let spawn = |&job: &fn(&Rig)| {
            let rig = self.clone();
            thread::spawn(move || job(&rig))
        };
        jobs.iter().map(spawn).collect::<Vec<_>>().into_iter().for_each(|it| it.join().unwrap());
    }
}

#[test]
fn conflicting_operations_are_ordered_however_threads_interleave() {
    check(|rig| {
        rig.together(&[
            |rig| {
                (0..2).for_each(|_| {
                    _ = rig.submit(0, &[(X, ALL, Usage::Write), (Y, ALL, Usage::Read)]).unwrap()
                })
            },
            |rig| {
                (0..2).for_each(|_| {
                    _ = rig.submit(1, &[(Y, ALL, Usage::Write), (X, ALL, Usage::Read)]).unwrap()
                })
            },
            |rig| {
                rig.submit(2, &[(X, ALL, Usage::Read)]).unwrap();
                rig.streams.pending().is_over();
                rig.submit(0, &[(Y, ALL, Usage::Write)]).unwrap();
            },
        ]);
    });
}

/// Writes `X` and reads `Y`, and counts as large enough for links.
struct Replay(Rig);

const REPLAYED: [Touch; 3] =
    [(X, LOW, Usage::Write), (X, HIGH, Usage::Write), (Y, ALL, Usage::Read)];

impl UseSet for Replay {
    fn len(&self) -> usize {
        100
    }

    fn all(&self) -> impl Iterator<Item = (usize, Use<'_>)> + Clone {
        REPLAYED.iter().map(|&touch| (touch.0, self.0.tracked(touch)))
    }

    fn of(&self, name: usize) -> impl Iterator<Item = Use<'_>> + Clone {
        self.all().filter(move |it| it.0 == name).map(|it| it.1)
    }
}

#[test]
fn a_recurring_operation_is_ordered_like_any_other() {
    fn replay(rig: &Rig, streams: &[usize]) {
        let (recurring, uses) = (Recurring::default(), Replay(rig.clone()));
        for &stream in streams {
            let queued = recurring.submit(&rig.timelines[stream], &uses, |_, handle| {
                rig.device.queue(handle, &REPLAYED);
                Ok(())
            });
            queued.unwrap();
        }
    }
    check(|rig| {
        rig.together(&[
            |rig| replay(rig, &[0, 0, 0, 0]),
            |rig| {
                rig.submit(1, &[(Y, ALL, Usage::Write)]).unwrap();
                rig.submit(1, &[(X, ALL, Usage::Read)]).unwrap();
            },
            |rig| rig.on_host((Y, ALL, Usage::Write), Purpose::Copy).unwrap(),
        ]);
    });
    check(|rig| rig.together(&[|rig| replay(rig, &[0, 0, 1]), |rig| replay(rig, &[2, 2])]));
}

#[test]
fn parts_are_ordered_with_the_whole() {
    check(|rig| {
        rig.together(&[
            |rig| (0..2).for_each(|_| _ = rig.submit(0, &[(X, LOW, Usage::Write)]).unwrap()),
            |rig| (0..2).for_each(|_| _ = rig.submit(1, &[(X, HIGH, Usage::Write)]).unwrap()),
            |rig| {
                [Usage::Read, Usage::Write]
                    .into_iter()
                    .for_each(|it| _ = rig.submit(2, &[(X, ALL, it)]).unwrap())
            },
        ]);
    });
}

#[test]
fn parts_and_kept_memory_bring_no_wait() {
    check(|rig| {
        rig.together(&[
            |rig| _ = rig.submit(0, &[(X, LOW, Usage::Write), (Y, ALL, Usage::Keep)]).unwrap(),
            |rig| _ = rig.submit(1, &[(X, HIGH, Usage::Write), (Y, ALL, Usage::Write)]).unwrap(),
        ]);
        assert_eq!(rig.device.waits(), 0);
    });
}

#[test]
fn a_copy_on_the_host_has_its_memory_to_itself() {
    check(|rig| {
        rig.together(&[
            |rig| rig.on_host((X, ALL, Usage::Read), Purpose::Copy).unwrap(),
            |rig| rig.on_host((X, LOW, Usage::Write), Purpose::Copy).unwrap(),
            |rig| {
                (0..2).for_each(|stream| _ = rig.submit(stream, &[(X, ALL, Usage::Write)]).unwrap())
            },
        ]);
    });
}

#[test]
fn a_guard_refuses_conflicting_work_and_loses_none() {
    fn is_done_or_refused<T>(outcome: Result<T>) {
        assert!(outcome.map_or_else(|error| error.kind() == ErrorKind::InvalidState, |_| true));
    }
    check(|rig| {
        rig.together(&[
            |rig| is_done_or_refused(rig.on_host((X, ALL, Usage::Write), Purpose::Guard)),
            |rig| is_done_or_refused(rig.on_host((X, ALL, Usage::Read), Purpose::Copy)),
            |rig| {
                is_done_or_refused(rig.submit(0, &[(Y, ALL, Usage::Write), (X, ALL, Usage::Read)]))
            },
            |rig| _ = rig.submit(1, &[(Y, ALL, Usage::Write)]).unwrap(),
        ]);
        rig.submit(2, &[(X, ALL, Usage::Write)]).unwrap();
    });
}

#[test]
fn leases_taken_in_opposite_orders_do_not_deadlock() {
    fn foreign(rig: &Rig, stream: usize, touches: [Touch; 2]) {
        let purpose = Purpose::Foreign(rig.timelines[stream].progress().clone());
        let _leases = Lease::take_all(touches.iter().map(|&it| rig.tracked(it)), purpose).unwrap();
        rig.submit(stream, &touches).unwrap();
    }
    check(|rig| {
        rig.together(&[
            |rig| foreign(rig, 0, [(X, ALL, Usage::Read), (Y, ALL, Usage::Write)]),
            |rig| foreign(rig, 1, [(Y, ALL, Usage::Read), (X, ALL, Usage::Write)]),
            |rig| _ = rig.submit(2, &[(X, ALL, Usage::Write), (Y, ALL, Usage::Write)]).unwrap(),
        ]);
    });
}

#[test]
fn a_fence_for_earlier_work_is_never_behind_a_later_wait() {
    check(|rig| {
        rig.submit(0, &[(X, ALL, Usage::Write)]).unwrap();
        rig.submit(1, &[(Y, ALL, Usage::Write)]).unwrap();
        rig.together(&[
            |rig| _ = rig.submit(0, &[(Y, ALL, Usage::Read)]).unwrap(),
            |rig| _ = rig.submit(2, &[(X, ALL, Usage::Read)]).unwrap(),
        ]);
        assert!(!rig.device.follows(rig.timelines[2].handle(), rig.timelines[1].handle()));
    });
}

#[test]
fn a_resource_is_released_once_after_its_use_and_only_on_an_idle_device() {
    struct Resource(Device, Arc<sync::atomic::AtomicUsize>);
    impl Drop for Resource {
        fn drop(&mut self) {
            thread::yield_now();
            assert!(self.0.is_idle(), "the driver would wait for the device");
            self.1.fetch_add(1, sync::atomic::Ordering::SeqCst);
        }
    }
    check(|rig| {
        let (list, released) = (Arc::new(RetiredList::new(rig.streams.clone())), Arc::default());
        rig.submit(0, &[(X, ALL, Usage::Write)]).unwrap();
        let resource = Resource(rig.device.clone(), Arc::clone(&released));
        list.push(Release::WaitsForDevice, Retired::new(rig.streams.pending(), 1, resource));
        let tidy = |(rig, list): (Rig, Arc<RetiredList>)| {
            rig.timelines[0].synchronize(Deadline::Never).unwrap();
            list.release_one(Release::WaitsForDevice, Deadline::Now, false);
        };
        let threads =
            [(); 2].map(|()| (rig.clone(), list.clone())).map(|it| thread::spawn(move || tidy(it)));
        rig.submit(1, &[(Y, ALL, Usage::Write)]).unwrap();
        rig.timelines[1].synchronize(Deadline::Never).unwrap();
        threads.into_iter().for_each(|it| it.join().unwrap());
        tidy((rig, list.clone()));
        assert_eq!((released.load(sync::atomic::Ordering::SeqCst), list.is_empty()), (1, true));
    });
}

#[test]
fn a_failure_reaches_whoever_reads_what_was_computed_from_its_result() {
    const RECEIVE: [Touch; 2] = [(LINK, ALL, Usage::Write), (X, ALL, Usage::Write)];
    fn read(rig: &Rig, buffer: usize) -> Result<()> {
        let usage = rig.tracked((buffer, ALL, Usage::Read));
        let _lease = Lease::take(usage, Purpose::Copy, Deadline::Never)?;
        usage.expect_untainted()
    }
    check(|rig| {
        rig.trackers[LINK].fallible().cause.fail(Error::new(ErrorKind::Io, ""));
        rig.together(&[
            |rig| _ = rig.submit(0, &RECEIVE).unwrap(),
            |rig| {
                let uses = [(X, ALL, Usage::Read), (Y, ALL, Usage::Write)];
                rig.submit(1, &uses).unwrap();
                let is_behind = rig.device.follows(1, 0);
                assert!(read(rig, Y).is_err() || !is_behind);
            },
            |rig| _ = rig.streams.pending().is_over(),
        ]);
        assert!(read(&rig, X).is_err());
        let report = || rig.timelines[0].report(&rig.timelines[0].taints());
        assert_eq!((report().is_err(), report().is_err()), (true, false));
    });
}

#[test]
fn work_that_has_finished_is_not_failed_afterwards() {
    check(|rig| {
        let cause = rig.trackers[LINK].fallible().cause;
        rig.submit(0, &[(LINK, ALL, Usage::Write), (X, ALL, Usage::Write)]).unwrap();
        rig.timelines[0].synchronize(Deadline::Never).unwrap();
        let failing = thread::spawn(move || cause.fail(Error::new(ErrorKind::Io, "")));
        rig.submit(1, &[(LINK, ALL, Usage::Write), (Y, ALL, Usage::Write)]).unwrap();
        failing.join().unwrap();
        assert!(rig.tracked((X, ALL, Usage::Read)).expect_untainted().is_ok());
    });
}

#[test]
fn nobody_asks_about_a_stream_while_an_operation_is_blocked_on_it() {
    check(|rig| {
        rig.submit(0, &[(X, ALL, Usage::Write)]).unwrap();
        rig.together(&[
            |rig| {
                let blocked = |_: &dyn backend::DriverContext, handle| {
                    rig.device.set_full(handle, true);
                    thread::yield_now();
                    rig.device.set_full(handle, false);
                    Ok(())
                };
                rig.timelines[0].submit(std::iter::empty(), blocked).unwrap();
                rig.timelines[0].call_blocking(blocked).unwrap();
            },
            |rig| _ = (rig.streams.pending().is_over(), rig.timelines[0].is_idle().unwrap()),
            |rig| _ = rig.streams.while_idle(|| ()),
        ]);
    });
}

#[test]
fn the_end_of_a_stream_is_reached_only_after_its_work_and_before_any_later() {
    check(|rig| {
        rig.submit(0, &[(X, ALL, Usage::Write)]).unwrap();
        rig.submit(1, &[(Y, ALL, Usage::Write)]).unwrap();
        let (end, other) = (rig.timelines[0].end().unwrap(), rig.clone());
        let later = thread::spawn(move || other.submit(0, &[(Y, ALL, Usage::Read)]).unwrap());
        let is_reached = (0..3).any(|_| rig.timelines[0].poll(end).unwrap());
        later.join().unwrap();
        if !is_reached {
            rig.timelines[0].wait_through(end, Deadline::Never).unwrap();
            assert!(!rig.device.is_idle(), "it has waited for the later work too");
        }
        rig.device.on_host((X, ALL, Usage::Write), || ());
    });
}

#[test]
fn no_new_reader_gets_ahead_of_a_writer_that_waits() {
    check(|rig| {
        let read =
            |deadline| Lease::take(rig.tracked((X, ALL, Usage::Read)), Purpose::Copy, deadline);
        let (other, held) = (rig.clone(), Arc::new(shuttle::sync::Barrier::new(2)));
        let meet = held.clone();
        let first_reader = thread::spawn(move || {
            let usage = other.tracked((X, ALL, Usage::Read));
            let _lease = Lease::take(usage, Purpose::Copy, Deadline::Never).unwrap();
            meet.wait();
            meet.wait();
        });
        held.wait();
        let (other, written) = (rig.clone(), Arc::new(sync::atomic::AtomicBool::new(false)));
        let flag = written.clone();
        let writer = thread::spawn(move || {
            let usage = other.tracked((X, ALL, Usage::Write));
            let _lease = Lease::take(usage, Purpose::Copy, Deadline::Never).unwrap();
            flag.store(true, sync::atomic::Ordering::SeqCst);
        });
        // A refusal shows that the writer is waiting.
        let is_waiting = (0..4).any(|_| read(Deadline::Now).is_err());
        held.wait();
        let lease = read(Deadline::Never).unwrap();
        assert!(!is_waiting || written.load(sync::atomic::Ordering::SeqCst));
        drop(lease);
        first_reader.join().and(writer.join()).unwrap();
    });
}

#[test]
fn a_destructor_may_queue_work_while_the_others_are_kept_off() {
    check(|rig| {
        rig.together(&[
            |rig| {
                rig.streams.while_idle(|| {
                    thread::yield_now();
                    assert!(rig.device.is_idle());
                    rig.submit(0, &[(X, ALL, Usage::Write)]).unwrap();
                });
            },
            |rig| _ = rig.submit(1, &[(X, ALL, Usage::Write)]).unwrap(),
            |rig| drop(rig.streams.busy()),
        ]);
    });
}

#[test]
#[should_panic(expected = "may run beside")]
fn the_device_notices_an_undeclared_use() {
    let rig = Device::default();
    let streams = [rig.stream(), rig.stream()];
    streams.into_iter().for_each(|stream| rig.queue(stream, &[(X, ALL, Usage::Write)]));
}
