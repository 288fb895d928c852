//! Deferred launches, and the threads that send them.
//!
//! A context has a few *senders*. Each serves one stream at a time, and has a queue of that
//! stream's deferred launches, an *outlet* that hands them to the driver, and a thread. The thread
//! spins while launches keep coming, and then sleeps until it is summoned again. It is never shared,
//! because the driver blocks whoever launches on a full stream.
//!
//! # Invariants
//!
//! 1. Launches leave the queue and reach the driver under one lock, the outlet's. So they arrive in
//!    order, whichever thread sends them, and `sent` never counts one that has not.
//! 2. The queue is empty unless the thread is [`Watching`](Thread::Watching).
//! 3. A sender changes its stream only when all is sent and the outlet's work has finished.
//! 4. The outlet's lock comes before the queue's. Only it is held during a call of the driver's, so
//!    a stream that the driver blocks holds up nobody who does not need that stream flushed.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use super::system::{JoinHandle, now, pause, spawn};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::sync::{Condvar, Mutex, MutexGuard, lock, try_lock, wait_timeout};
use crate::{Error, Result};

/// A launch waits at most this many nanoseconds for others to join it.
const DELAY: u64 = 30_000;
/// After so long without a new launch, no more are expected, and those that wait are sent.
const QUIET: u64 = 8_000;
/// After so long without a new launch, the thread goes to sleep.
const LINGER: u64 = 200_000;
/// A thread that has not looked at its queue for so long has lost its core.
const ABSENT: u64 = 50_000;
/// After so many lone launches in a row, only one in 65 is deferred.
const MOST_LONE: u32 = 8;
/// A launch that is still unsent after so long is on a stream that the driver blocks.
const LONGEST_WAIT: u64 = 1_000_000_000;

/// The address that a native stream has as its handle.
type Stream = usize;
/// The address of no stream. The default stream has 0.
const NOBODY: Stream = usize::MAX;

/// Hands launches to the driver.
pub(super) trait Outlet: Send + 'static {
    type Launch: Send;
    /// The most launches that it sends at once.
    const LONGEST: usize;

    /// Takes at least one launch from the front of `queue`. With `is_last`, no more are expected.
    fn take(&mut self, queue: &mut VecDeque<(u64, Self::Launch)>, is_last: bool);
    /// Sends what it took.
    fn send(&mut self, stream: Stream) -> Result<()>;
    /// Whether all that it has sent has finished. It never blocks.
    fn has_finished(&self) -> bool;
}

/// How many other libraries hold a stream, or a context.
type Loans = Arc<AtomicUsize>;

/// Nothing is deferred on what it was taken for, while it lives.
pub(super) struct Loan(Loans);

impl Loan {
    fn new(loans: &Loans) -> Self {
        loans.fetch_add(1, Relaxed);
        Self(loans.clone())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Thread {
    Asleep,
    Summoned,
    Watching,
    Dismissed,
}

struct Queue<Launch> {
    /// Each with the time of its call.
    launches: VecDeque<(u64, Launch)>,
    stream: Option<(Stream, Loans)>,
    thread: Thread,
    joiner: Option<JoinHandle<()>>,
    /// How many launches in a row have waited in vain for another, and how many are refused for that.
    /// Their caller may be waiting for each one's result, in a way that polygpu cannot see.
    lone: u32,
    to_refuse: u32,
}

struct Sender<O: Outlet> {
    /// `None` once the context is being dropped.
    outlet: Mutex<Option<O>>,
    queue: Mutex<Queue<O::Launch>>,
    summoned: Condvar,
    /// `Queue::stream`, or [`NOBODY`], to be read with no lock.
    owner: AtomicUsize,
    /// How many launches have ever entered the queue, and how many of them the driver has.
    deferred: AtomicU64,
    sent: AtomicU64,
    /// When the oldest launch in the queue has to go.
    due: AtomicU64,
    /// When the latest launch was deferred.
    latest: AtomicU64,
    /// When the thread last found no launch to send.
    looked: AtomicU64,
    failure: Arc<OnceLock<Error>>,
}

/// The senders of one context.
pub(super) struct Senders<O: Outlet> {
    all: OnceLock<Vec<Arc<Sender<O>>>>,
    /// The streams that may have a sender.
    streams: Mutex<HashMap<Stream, Loans>>,
    loans: Loans,
    /// Why a deferred launch never ran.
    failure: Arc<OnceLock<Error>>,
    /// Launches are deferred even where that makes them late: while a thread is waiting for a
    /// core, and when each comes alone.
    is_forced: bool,
}

impl<O: Outlet> Senders<O> {
    pub fn new(is_forced: bool) -> Self {
        let (streams, loans, failure) = Default::default();
        Self { all: OnceLock::new(), streams, loans, failure, is_forced }
    }

    /// Gives it a sender for each outlet that a thread can be had for. Until then nothing is deferred.
    pub fn install(&self, outlets: Vec<O>) {
        let start = |outlet| {
            let sender = Arc::new(Sender::new(outlet, self.failure.clone()));
            let its_own = sender.clone();
            let joiner = spawn(move || its_own.run())?;
            lock(&sender.queue).joiner = Some(joiner);
            Some(sender)
        };
        let senders = outlets.into_iter().filter_map(start).collect();
        assert!(self.all.set(senders).is_ok(), "it is called once");
    }

    #[inline]
    fn all(&self) -> &[Arc<Sender<O>>] {
        self.all.get().map_or(&[], Vec::as_slice)
    }

    #[inline]
    fn of(&self, stream: Stream) -> Option<&Arc<Sender<O>>> {
        self.all().iter().find(|sender| sender.serves(stream))
    }

    #[inline]
    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub fn add_stream(&self, stream: Stream) {
        lock(&self.streams).insert(stream, Loans::default());
    }

    /// Nothing more is launched on the stream.
    pub fn remove_stream(&self, stream: Stream) {
        // Only after a failure is anything left, and that has been reported.
        let _ = self.flush(stream);
        lock(&self.streams).remove(&stream);
        if let Some(sender) = self.of(stream) {
            let mut queue = lock(&sender.queue);
            if sender.serves(stream) {
                queue.stream = None;
                sender.owner.store(NOBODY, Release);
            }
        }
    }

    /// Queues a launch that was called at `time`, if the stream's sender is awake to take it.
    #[inline]
    pub fn defer(&self, stream: Stream, time: u64, launch: impl FnOnce() -> O::Launch) -> bool {
        let Some(sender) = self.of(stream) else { return false };
        let mut queue = sender.spin_for_queue();
        let is_open = queue.thread == Thread::Watching
            && (queue.stream.as_ref()).is_some_and(|it| it.0 == stream && it.1.load(Relaxed) == 0)
            && !self.is_lent()
            && self.failure.get().is_none();
        if !is_open {
            return false;
        }
        if queue.to_refuse > 0 && !self.is_forced {
            queue.to_refuse -= 1;
            return false;
        }
        let (deferred, sent) = (sender.deferred.load(Relaxed), sender.sent.load(Acquire));
        if deferred == sent && !self.is_forced && time > sender.looked.load(Relaxed) + ABSENT {
            return false;
        }
        if queue.launches.is_empty() {
            sender.due.store(time + DELAY, Relaxed);
        }
        queue.launches.push_back((time, launch()));
        sender.latest.store(time, Relaxed);
        sender.deferred.store(deferred + 1, Release);
        drop(queue);
        let backlog = Sender::<O>::BACKLOG as u64;
        if deferred - sent >= backlog {
            sender.send_through(deferred + 1 - backlog, false);
        }
        true
    }

    /// Wakes the stream's sender, or else one that is free, so that later launches can be deferred.
    pub fn summon(&self, stream: Stream) {
        let streams = lock(&self.streams);
        let loans = streams.get(&stream).filter(|loans| loans.load(Relaxed) == 0);
        let Some(loans) = loans.filter(|_| !self.is_lent()).cloned() else { return };
        drop(streams);
        // A stream's launches are made one at a time, so it cannot get two senders.
        match self.of(stream) {
            Some(own) => _ = own.summon(stream, &loans),
            None => _ = self.all().iter().any(|sender| sender.summon(stream, &loans)),
        }
    }

    /// Returns once the driver has the launches that were deferred on the stream before this call.
    #[inline]
    pub fn flush(&self, stream: Stream) -> Result<()> {
        for sender in self.all() {
            if let Some(count) = sender.unsent_of(stream) {
                sender.send_through(count, true);
            }
        }
        self.check()
    }

    pub fn is_flushed(&self, stream: Stream) -> Result<bool> {
        let is_flushed = self.all().iter().all(|sender| sender.unsent_of(stream).is_none());
        self.check().map(|()| is_flushed)
    }

    /// Returns once the driver has every stream's launches, but does not hang on a stream that is
    /// stuck. So it leaves the driver's calls to the senders' own threads.
    pub fn await_sending(&self) {
        for sender in self.all() {
            let (count, since) = sender.hurry();
            while sender.sent.load(Acquire) < count {
                match now().saturating_sub(since) {
                    waited @ ..LONGEST_WAIT => pause(waited),
                    _ => break,
                }
            }
        }
    }

    pub fn is_lent(&self) -> bool {
        self.loans.load(Relaxed) > 0
    }

    /// `None` for a stream that never has a sender.
    pub fn lend_stream(&self, stream: Stream) -> Result<Option<Loan>> {
        let loan = lock(&self.streams).get(&stream).map(Loan::new);
        // A launch that has not seen the loan is in its queue once this has had the lock.
        self.all().iter().for_each(|sender| drop(lock(&sender.queue)));
        self.flush(stream).map(|()| loan)
    }

    pub fn lend_all(&self) -> Loan {
        let loan = Loan::new(&self.loans);
        self.await_sending();
        loan
    }

    /// It waits for an outlet that the driver blocks.
    pub fn each_outlet(&self, work: impl Fn(&mut O)) {
        self.all().iter().for_each(|sender| lock(&sender.outlet).iter_mut().for_each(&work));
    }

    /// Ends the threads, and drops the outlets. All streams have been removed.
    pub fn close(&self) {
        for sender in self.all() {
            let mut queue = lock(&sender.queue);
            queue.thread = Thread::Dismissed;
            let joiner = queue.joiner.take();
            drop(queue);
            sender.summoned.notify_one();
            joiner.into_iter().for_each(|joiner| _ = joiner.join());
            lock(&sender.outlet).take();
        }
    }
}

impl<O: Outlet> Sender<O> {
    /// A caller waits while more launches than this are unsent. That leaves enough to fill any
    /// chain after a send. A longer backlog would only make its last launch late.
    const BACKLOG: usize = 2 * O::LONGEST;

    fn new(outlet: O, failure: Arc<OnceLock<Error>>) -> Self {
        let launches = VecDeque::with_capacity(Self::BACKLOG + 1);
        let queue = Queue {
            launches,
            stream: None,
            thread: Thread::Asleep,
            joiner: None,
            lone: 0,
            to_refuse: 0,
        };
        let (summoned, deferred, sent, due, latest, looked) = Default::default();
        let owner = AtomicUsize::new(NOBODY);
        let (outlet, queue) = (Mutex::new(Some(outlet)), Mutex::new(queue));
        Self { outlet, queue, summoned, owner, deferred, sent, due, latest, looked, failure }
    }

    #[inline]
    fn serves(&self, stream: Stream) -> bool {
        self.owner.load(Acquire) == stream
    }

    /// What `sent` has to reach before the driver has the stream's launches, unless it has already.
    #[inline]
    fn unsent_of(&self, stream: Stream) -> Option<u64> {
        // The stream is looked at again after the count, which may otherwise be the next stream's.
        let count = self.serves(stream).then(|| self.deferred.load(Acquire))?;
        (self.sent.load(Acquire) < count && self.serves(stream)).then_some(count)
    }

    /// The lock is held for a microsecond or two, and a thread that has slept on it takes tens to wake.
    #[inline]
    fn spin_for_queue(&self) -> MutexGuard<'_, Queue<O::Launch>> {
        let mut start = None;
        loop {
            match try_lock(&self.queue) {
                Some(queue) => return queue,
                None => pause_since(&mut start),
            }
        }
    }

    /// Makes the queue's launches due now, and gives `deferred` and `latest`.
    fn hurry(&self) -> (u64, u64) {
        let _queue = lock(&self.queue);
        self.due.store(0, Relaxed);
        (self.deferred.load(Relaxed), self.latest.load(Relaxed))
    }

    /// Wakes the thread for `stream`, unless the sender is taken.
    fn summon(&self, stream: Stream, loans: &Loans) -> bool {
        let is_free = |queue: &Queue<_>| queue.stream.is_none() || queue.thread == Thread::Asleep;
        let mut queue = lock(&self.queue);
        if !self.serves(stream) {
            if !is_free(&queue) {
                return false;
            }
            drop(queue);
            // Nothing is sent while this lock is held, so the outlet's answer stays true.
            let Some(outlet) = try_lock(&self.outlet) else { return false };
            let has_finished = outlet.as_ref().is_some_and(O::has_finished);
            queue = lock(&self.queue);
            if !has_finished || !is_free(&queue) {
                return false;
            }
            queue.stream = Some((stream, loans.clone()));
            self.owner.store(stream, Release);
        }
        if queue.thread == Thread::Asleep {
            queue.thread = Thread::Summoned;
            drop(queue);
            self.summoned.notify_one();
        }
        true
    }

    /// Returns once `sent` has reached `count`. It sends launches itself, unless another thread is.
    #[inline(never)]
    fn send_through(&self, count: u64, is_last: bool) {
        let mut start = None;
        while self.sent.load(Acquire) < count {
            match try_lock(&self.outlet) {
                Some(_) if self.sent.load(Acquire) >= count => break,
                Some(mut outlet) => self.send_some(&mut outlet, is_last),
                None => pause_since(&mut start),
            }
        }
    }

    fn send_some(&self, outlet: &mut Option<O>, is_last: bool) {
        let mut queue = self.spin_for_queue();
        let (Some(outlet), Some((stream, _)), waiting @ 1..) =
            (outlet, &queue.stream, queue.launches.len())
        else {
            return;
        };
        let stream = *stream;
        outlet.take(&mut queue.launches, is_last);
        let taken = waiting - queue.launches.len();
        queue.lone = if waiting == 1 { (queue.lone + 1).min(MOST_LONE) } else { 0 };
        queue.to_refuse = 1 << queue.lone >> 2;
        queue.launches.front().inspect(|(time, _)| self.due.store(time + DELAY, Relaxed));
        drop(queue);
        if let Err(error) = outlet.send(stream) {
            self.failure.get_or_init(|| error);
        }
        self.sent.fetch_add(taken as u64, Release);
    }

    fn run(&self) {
        let mut queue = lock(&self.queue);
        loop {
            match queue.thread {
                Thread::Dismissed => return,
                Thread::Asleep => queue = wait_timeout(&self.summoned, queue, None),
                Thread::Summoned | Thread::Watching => {
                    queue.thread = Thread::Watching;
                    drop(queue);
                    self.watch();
                    queue = lock(&self.queue);
                    if queue.thread == Thread::Watching && queue.launches.is_empty() {
                        queue.thread = Thread::Asleep;
                    }
                }
            }
        }
    }

    /// Sends launches as they fill a chain or fall due, until none has come for a while.
    fn watch(&self) {
        let (mut start, mut sent_before) = (now(), self.sent.load(Acquire));
        loop {
            // In this order, since `sent` never passes `deferred`.
            let (sent, deferred) = (self.sent.load(Acquire), self.deferred.load(Acquire));
            let (unsent, time) = (deferred - sent, now());
            // The caller may have been waiting for room, so the time of a send is not quiet.
            if sent != sent_before {
                (start, sent_before) = (time, sent);
            }
            let quiet = time.saturating_sub(self.latest.load(Relaxed).max(start));
            if unsent == 0 {
                self.looked.store(time, Relaxed);
                if quiet > LINGER {
                    return;
                }
            }
            let is_time = unsent >= O::LONGEST as u64
                || unsent > 0 && (quiet > QUIET || time >= self.due.load(Relaxed));
            match is_time.then(|| try_lock(&self.outlet)).flatten() {
                Some(mut outlet) => self.send_some(&mut outlet, quiet > QUIET),
                None => pause(quiet),
            }
        }
    }
}

/// Pauses in a wait that began at `start`, or begins now.
fn pause_since(start: &mut Option<u64>) {
    let start = *start.get_or_insert_with(now);
    pause(now() - start);
}
