//! The thread that wakes futures.
//!
//! It sleeps, and polls their events. A blocking wait would take a thread for each stream, and the
//! drivers' host callbacks do not run after a fault.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Event;
use crate::order::{Mark, Timeline};
use crate::sync::lock;
use crate::{Error, Result, process};

/// A future is woken late by at most an eighth of its wait, within these bounds.
const MIN_PAUSE: Duration = Duration::from_micros(20);
const MAX_PAUSE: Duration = Duration::from_millis(1);
/// The thread ends after this long with nothing to watch.
const LINGER: Duration = Duration::from_secs(5);

struct Entry {
    key: u64,
    timeline: Arc<Timeline>,
    mark: Arc<Mark>,
    waker: Waker,
    since: Instant,
}

struct State {
    /// By rising key.
    entries: VecDeque<Entry>,
    next_key: u64,
    running: bool,
}

static STATE: Mutex<State> =
    Mutex::new(State { entries: VecDeque::new(), next_key: 0, running: false });
static ADDED: Condvar = Condvar::new();

/// Wakes a task when an event is done or fails, unless it is dropped first.
#[derive(Debug)]
pub(super) struct Watch(u64);

impl Watch {
    pub fn new(event: &Event, waker: Waker, since: Instant) -> Result<Self> {
        let mut state = lock(&STATE);
        if !state.running {
            let thread = std::thread::Builder::new().name("polygpu-watcher".into());
            thread.spawn(watch).map_err(|error| Error::io("start a thread", error))?;
            state.running = true;
        }
        let key = state.next_key;
        state.next_key += 1;
        let (timeline, mark) = (event.timeline.clone(), event.mark.clone());
        state.entries.push_back(Entry { key, timeline, mark, waker, since });
        ADDED.notify_one();
        Ok(Self(key))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if process::is_live() {
            let mut state = lock(&STATE);
            let index = state.entries.binary_search_by_key(&self.0, |entry| entry.key);
            let _entry = index.map(|index| state.entries.remove(index));
            // Dropping a waker can run anything, so that comes after the lock.
            drop(state);
        }
    }
}

impl State {
    fn take_ready(&mut self) -> Vec<Waker> {
        // Once one mark of a stream is pending, its later ones need no query.
        let mut pending = Vec::<(*const Timeline, u64)>::new();
        let mut ready = Vec::new();
        self.entries.retain_mut(|entry| {
            let (timeline, sequence) = (Arc::as_ptr(&entry.timeline), entry.mark.sequence);
            if pending.iter().any(|&(known, from)| known == timeline && from < sequence) {
                return true;
            }
            let is_pending = matches!(entry.timeline.poll_mark(&entry.mark), Ok(false));
            if is_pending {
                pending.push((timeline, sequence));
            } else {
                ready.push(std::mem::replace(&mut entry.waker, Waker::noop().clone()));
            }
            is_pending
        });
        ready
    }
}

fn watch() {
    loop {
        let ready = lock(&STATE).take_ready();
        for waker in ready {
            // One executor's panic must not strand the futures of all the others.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.wake()));
        }
        let state = lock(&STATE);
        let youngest = state.entries.iter().map(|entry| entry.since).max();
        let pause =
            youngest.map_or(LINGER, |since| (since.elapsed() / 8).clamp(MIN_PAUSE, MAX_PAUSE));
        let (mut state, slept) =
            ADDED.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner);
        if youngest.is_none() && slept.timed_out() && state.entries.is_empty() {
            state.running = false;
            return;
        }
    }
}
