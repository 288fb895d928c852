//! The thread that wakes futures.
//!
//! It sleeps, and polls their fences. A blocking wait would take a thread for each stream, and the
//! drivers' host callbacks do not run after a fault. A stream's fences fire in order, so a round
//! asks about one for each stream, however many futures wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Event;
use crate::order::{Fence, Timeline, pause_after};
use crate::sync::{lock, wait_timeout};
use crate::{Error, Result, process};

/// The thread ends after this long with nothing to watch.
const LINGER: Duration = Duration::from_secs(5);

/// A fence's number, and one that tells its futures apart.
type Key = (u64, u64);

struct Watched {
    timeline: Arc<Timeline>,
    futures: BTreeMap<Key, (Arc<Fence>, Waker)>,
}

#[derive(Default)]
struct State {
    /// By the stream's id. None is without futures.
    streams: HashMap<usize, Watched>,
    next_key: u64,
    /// When the latest wait began. The next round comes soon enough for that one.
    youngest: Option<Instant>,
    is_running: bool,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static ADDED: Condvar = Condvar::new();

/// Wakes a task when an event is done or fails, unless it is dropped first.
#[derive(Debug)]
pub(super) struct Watch {
    stream: usize,
    key: Key,
}

impl Watch {
    pub fn new(event: &Event, waker: Waker, since: Instant) -> Result<Self> {
        let mut state = lock(&STATE);
        if !state.is_running {
            let thread = std::thread::Builder::new().name("polygpu-watcher".into());
            thread.spawn(watch).map_err(|error| Error::io("start a thread", error))?;
            state.is_running = true;
        }
        state.next_key += 1;
        state.youngest = state.youngest.max(Some(since));
        let (stream, key) = (event.timeline.progress().id(), (event.fence.number, state.next_key));
        let watched = (state.streams.entry(stream)).or_insert_with(|| Watched {
            timeline: event.timeline.clone(),
            futures: BTreeMap::new(),
        });
        watched.futures.insert(key, (event.fence.clone(), waker));
        if watched.futures.first_key_value().is_some_and(|(first, _)| *first == key) {
            ADDED.notify_one();
        }
        Ok(Self { stream, key })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if process::is_live() {
            take(self.stream, |futures| futures.remove(&self.key));
        }
    }
}

/// Takes futures of one stream out. The caller drops them, since dropping a waker can run anything.
fn take<T>(
    stream: usize,
    take: impl FnOnce(&mut BTreeMap<Key, (Arc<Fence>, Waker)>) -> T,
) -> Option<T> {
    let mut state = lock(&STATE);
    let futures = &mut state.streams.get_mut(&stream)?.futures;
    let taken = take(futures);
    let _unwatched = futures.is_empty().then(|| state.streams.remove(&stream));
    drop(state);
    Some(taken)
}

/// Wakes the futures of each stream's earliest fence, if it has fired. Says whether any had.
fn wake_ready() -> bool {
    let earliest = |watched: &Watched| {
        let (fence, _) = watched.futures.values().next()?;
        Some((watched.timeline.clone(), fence.clone()))
    };
    let mut asked: Vec<_> = lock(&STATE).streams.values().filter_map(earliest).collect();
    // After a failure the future asks too, and gets the error itself.
    asked.retain(|(timeline, fence)| timeline.has_fired(fence).unwrap_or(true));
    for (timeline, fence) in &asked {
        let ready = take(timeline.progress().id(), |futures| {
            let later = futures.split_off(&(fence.number + 1, 0));
            std::mem::replace(futures, later)
        });
        for (_, waker) in ready.into_iter().flat_map(BTreeMap::into_values) {
            // One executor's panic must not strand the futures of all the others.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| waker.wake()));
        }
    }
    !asked.is_empty()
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
