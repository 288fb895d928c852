//! The thread that wakes futures.
//!
//! It sleeps, and polls their fences. A blocking wait would take a thread for each stream, and the
//! drivers' host callbacks do not run after a fault. A stream's fences fire in order, so a round
//! asks about one for each stream, however many futures wait.
//!
//! # Invariants
//!
//! 1. The watcher never has the last reference to a stream or a fence, so the user's own drop
//!    releases them. A [`Watch`] is dropped before its mark. That drop waits while the watcher asks
//!    about its stream, and the watcher lets go of both before it wakes anyone.
//! 2. A waker can run anything, so none is woken or dropped under the lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::position::Mark;
use crate::order::{Timeline, pause_after};
use crate::sync::{lock, wait_timeout, wait_while};
use crate::{Error, Result, process};

/// The thread ends after this long with nothing to watch.
const LINGER: Duration = Duration::from_secs(5);

/// A mark's number, and one that tells its futures apart.
type WatchId = (u64, u64);
type Futures = BTreeMap<WatchId, (Mark, Waker)>;

struct Watched {
    timeline: Arc<Timeline>,
    futures: Futures,
}

#[derive(Default)]
struct State {
    /// By the stream's id. None is without futures.
    streams: HashMap<usize, Watched>,
    next_key: u64,
    /// When the latest wait began. The next round comes soon enough for that one.
    youngest: Option<Instant>,
    is_running: bool,
    /// The stream about which the watcher is asking the driver, outside the lock.
    asking: Option<usize>,
}

impl State {
    /// Takes futures of one stream out, and leaves only their wakers.
    fn take(&mut self, stream: usize, take: impl FnOnce(&mut Futures) -> Futures) -> Vec<Waker> {
        let Some(watched) = self.streams.get_mut(&stream) else { return Vec::new() };
        let taken = take(&mut watched.futures);
        if watched.futures.is_empty() {
            self.streams.remove(&stream);
        }
        taken.into_values().map(|(_, waker)| waker).collect()
    }
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static ADDED: Condvar = Condvar::new();
static ANSWERED: Condvar = Condvar::new();

/// Wakes a task when a stream reaches a mark or fails, unless it is dropped first.
#[derive(Debug)]
pub(super) struct Watch {
    stream: usize,
    key: WatchId,
}

impl Watch {
    pub fn new(
        timeline: &Arc<Timeline>,
        mark: &Mark,
        waker: Waker,
        since: Instant,
    ) -> Result<Self> {
        let mut state = lock(&STATE);
        if !state.is_running {
            let thread = std::thread::Builder::new().name("polygpu-watcher".into());
            thread.spawn(watch).map_err(|error| Error::io("start a thread", error))?;
            state.is_running = true;
        }
        state.next_key += 1;
        state.youngest = state.youngest.max(Some(since));
        let (stream, key) = (timeline.progress().id(), (mark.number(), state.next_key));
        let watched = (state.streams.entry(stream))
            .or_insert_with(|| Watched { timeline: timeline.clone(), futures: BTreeMap::new() });
        watched.futures.insert(key, (mark.clone(), waker));
        if watched.futures.first_key_value().is_some_and(|(first, _)| *first == key) {
            ADDED.notify_one();
        }
        Ok(Self { stream, key })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if process::is_live() {
            let is_asked = |state: &mut State| state.asking == Some(self.stream);
            let mut state = wait_while(&ANSWERED, lock(&STATE), is_asked);
            let _waker =
                state.take(self.stream, |all| all.remove_entry(&self.key).into_iter().collect());
            drop(state);
        }
    }
}

/// Takes out the futures of `stream`'s earliest mark, if it is reached.
fn take_ready(stream: usize) -> Option<Vec<Waker>> {
    let mut state = lock(&STATE);
    let watched = state.streams.get(&stream)?;
    let (timeline, mark) = (watched.timeline.clone(), watched.futures.values().next()?.0.clone());
    state.asking = Some(stream);
    drop(state);
    // After a failure the future asks too, and gets the error itself.
    let has_fired = mark.is_reached(&timeline).unwrap_or(true);
    let first_later = (mark.number() + 1, 0);
    drop((mark, timeline));

    let mut state = lock(&STATE);
    state.asking = None;
    ANSWERED.notify_all();
    has_fired.then(|| {
        state.take(stream, |futures| {
            let later = futures.split_off(&first_later);
            std::mem::replace(futures, later)
        })
    })
}

/// Asks about each stream once, and wakes the futures that are ready. Says whether any were.
fn wake_ready() -> bool {
    let streams: Vec<_> = lock(&STATE).streams.keys().copied().collect();
    let mut any_were = false;
    for waker in streams.into_iter().filter_map(take_ready).flatten() {
        any_were = true;
        // One executor's panic must not strand the futures of all the others.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.wake()));
    }
    any_were
}

fn watch() {
    let mut idle_since = Instant::now();
    loop {
        while wake_ready() {}
        let mut state = lock(&STATE);
        let pause = match state.youngest.filter(|_| !state.streams.is_empty()) {
            Some(since) => {
                idle_since = Instant::now();
                pause_after(since.elapsed())
            }
            None if idle_since.elapsed() < LINGER => LINGER,
            None => return state.is_running = false,
        };
        drop(wait_timeout(&ADDED, state, Some(pause)));
    }
}
