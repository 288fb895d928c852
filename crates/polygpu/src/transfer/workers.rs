//! Standing threads that help callers with their jobs.
//!
//! A caller works on its own job, and waits only for the helpers that have joined in. One that is
//! slow to wake costs nothing, which a pool's scoped tasks could not promise. The helpers spread
//! evenly over the jobs that are open, so a short job is never stuck behind a long one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use crate::process;
use crate::sync::{lock, wait_while};

/// Works until nothing is left, or until its argument says to stop. It says whether it was told to.
type Job<'a> = &'a (dyn Fn(&mut dyn FnMut() -> bool) -> bool + Sync);

pub(super) struct WorkerPool {
    shared: Arc<Shared>,
    helpers: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    /// The most threads that work at once, callers included, unless the callers alone are more.
    threads: usize,
    state: Mutex<State>,
    /// The length of `jobs`, so that a helper with no rival takes no lock.
    open: AtomicUsize,
    called: Condvar,
    left: Condvar,
}

#[derive(Default)]
struct State {
    jobs: Vec<Open>,
    next_key: u64,
    is_stopping: bool,
}

struct Open {
    key: u64,
    job: Job<'static>,
    /// How many threads it has use for, and has. Both count its caller.
    wanted: usize,
    working: usize,
}

impl State {
    fn job(&mut self, key: u64) -> &mut Open {
        self.jobs.iter_mut().find(|open| open.key == key).expect("it stays until all have left")
    }

    fn working(&self) -> usize {
        self.jobs.iter().map(|open| open.working).sum()
    }

    /// The job with the fewest threads, of those that want more.
    fn neediest(&self) -> Option<&Open> {
        self.jobs.iter().filter(|open| open.working < open.wanted).min_by_key(|open| open.working)
    }
}

impl WorkerPool {
    pub fn new(threads: usize) -> Self {
        let (state, open, called, left) = Default::default();
        Self {
            shared: Arc::new(Shared { threads, state, open, called, left }),
            helpers: Mutex::default(),
        }
    }

    pub fn threads(&self) -> usize {
        self.shared.threads
    }

    /// Whether fewer callers are at work than it may have threads.
    pub fn has_room(&self) -> bool {
        self.shared.open.load(Relaxed) < self.threads()
    }

    /// Runs `job` here, and on up to `wanted - 1` helpers. Here it is never told to stop, and
    /// `meanwhile` runs whenever it asks.
    pub fn run(&self, wanted: usize, job: Job<'_>, meanwhile: &mut dyn FnMut()) {
        let mut state = lock(&self.shared.state);
        state.next_key += 1;
        let key = state.next_key;
        // SAFETY: `_closing` withdraws the job, and waits for all who took it, before the borrow ends.
        let shared_job = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        state.jobs.push(Open { key, job: shared_job, wanted, working: 1 });
        self.shared.open.store(state.jobs.len(), Relaxed);
        drop(state);
        let _closing = Closing(&self.shared, key);
        // Each helper wakes the next ones, which keeps that work off the caller.
        self.shared.called.notify_one();
        self.spawn_helpers(wanted.min(self.threads()).saturating_sub(1));
        job(&mut || {
            meanwhile();
            false
        });
    }

    fn spawn_helpers(&self, count: usize) {
        let mut helpers = lock(&self.helpers);
        while helpers.len() < count {
            let shared = self.shared.clone();
            let thread = std::thread::Builder::new().name("polygpu-copy".into());
            // With fewer helpers the job is only slower.
            let Ok(helper) = thread.spawn(move || shared.help()) else { break };
            helpers.push(helper);
        }
    }
}

struct Closing<'a>(&'a Shared, u64);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let Self(shared, key) = *self;
        let mut state = lock(&shared.state);
        state.job(key).wanted = 0;
        state = wait_while(&shared.left, state, |state| state.job(key).working > 1);
        state.jobs.retain(|open| open.key != key);
        shared.open.store(state.jobs.len(), Relaxed);
        if !state.jobs.is_empty() {
            shared.called.notify_one();
        }
    }
}

impl Shared {
    fn help(&self) {
        let mut state = lock(&self.state);
        loop {
            let has_work =
                |state: &State| state.working() < self.threads && state.neediest().is_some();
            state = wait_while(&self.called, state, |state| !has_work(state) && !state.is_stopping);
            let Some(&Open { key, job, wanted, working }) = state.neediest() else { return };
            state.job(key).working += 1;
            drop(state);
            (0..(wanted - working - 1).min(3)).for_each(|_| self.called.notify_one());
            let was_stopped = job(&mut || self.is_needed_elsewhere(key));
            state = lock(&self.state);
            let open = state.job(key);
            open.working -= 1;
            if !was_stopped {
                open.wanted = 0;
            }
            if open.working == 1 {
                self.left.notify_all();
            }
        }
    }

    fn is_needed_elsewhere(&self, key: u64) -> bool {
        self.open.load(Relaxed) > 1 && {
            let mut state = lock(&self.state);
            let here = state.job(key).working;
            state.working() > self.threads
                || state.neediest().is_some_and(|it| it.working + 1 < here)
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        if !process::is_live() {
            return std::mem::forget(self.helpers.get_mut().map(std::mem::take));
        }
        lock(&self.shared.state).is_stopping = true;
        self.shared.called.notify_all();
        lock(&self.helpers).drain(..).for_each(|helper| _ = helper.join());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_later_job_gets_its_share_while_an_earlier_one_goes_on() {
        let (workers, is_over) = (WorkerPool::new(4), AtomicBool::new(false));
        let [first, second] = [AtomicUsize::new(0), AtomicUsize::new(0)];
        let job = |working: &AtomicUsize, must_stop: &mut dyn FnMut() -> bool| {
            working.fetch_add(1, Relaxed);
            while !is_over.load(Relaxed) && !must_stop() {
                std::thread::sleep(Duration::from_micros(100));
            }
            working.fetch_sub(1, Relaxed);
            !is_over.load(Relaxed)
        };
        let reaches = |shares: [usize; 2]| {
            let deadline = Instant::now() + Duration::from_secs(30);
            std::iter::from_fn(|| (Instant::now() < deadline).then(std::thread::yield_now))
                .any(|()| [first.load(Relaxed), second.load(Relaxed)] == shares)
        };
        let reached = std::thread::scope(|scope| {
            scope.spawn(|| workers.run(4, &|must_stop| job(&first, must_stop), &mut || {}));
            let alone = reaches([4, 0]);
            scope.spawn(|| workers.run(4, &|must_stop| job(&second, must_stop), &mut || {}));
            let shared = reaches([2, 2]);
            is_over.store(true, Relaxed);
            (alone, shared)
        });
        assert_eq!(reached, (true, true));
    }
}
