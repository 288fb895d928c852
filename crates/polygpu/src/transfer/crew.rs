//! Standing threads that help a caller with one job at a time.
//!
//! The caller works too, and waits only for the helpers that have joined in. One that is slow to
//! wake costs nothing, which a pool's scoped tasks could not promise.

use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use crate::process;
use crate::sync::{lock, wait_while};

/// Takes a seat's number. The caller's is 0.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
pub(super) struct Crew {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    called: Condvar,
    left: Condvar,
}

#[derive(Default)]
struct State {
    job: Option<Job<'static>>,
    free_seats: std::ops::Range<usize>,
    working: usize,
    dismissed: bool,
}

impl Crew {
    /// Runs `job` here, and on up to `seats - 1` helpers. Each seat is taken at most once, and
    /// only seat 0 is sure to be.
    pub fn run(&mut self, seats: usize, job: Job<'_>) {
        // SAFETY: `_open` withdraws the job, and waits for all who took it, before the borrow ends.
        let shared_job = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        let _open = Open(&self.shared);
        let mut state = lock(&self.shared.state);
        (state.job, state.free_seats) = (Some(shared_job), 1..seats);
        drop(state);
        // Each helper wakes the next ones, which keeps that work off the caller.
        self.shared.called.notify_one();
        while self.helpers.len() + 1 < seats {
            let shared = self.shared.clone();
            // With fewer helpers the job is only slower.
            let Ok(helper) = std::thread::Builder::new()
                .name("polygpu-copy".into())
                .spawn(move || shared.help())
            else {
                break;
            };
            self.helpers.push(helper);
        }
        job(0);
    }
}

struct Open<'a>(&'a Shared);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.job, state.free_seats) = (None, 0..0);
        drop(wait_while(&self.0.left, state, |state| state.working > 0));
    }
}

impl Shared {
    fn help(&self) {
        let mut state = lock(&self.state);
        loop {
            state = wait_while(&self.called, state, |state| {
                state.free_seats.is_empty() && !state.dismissed
            });
            let (Some(job), Some(seat)) = (state.job, state.free_seats.next()) else { return };
            state.working += 1;
            let wanted = state.free_seats.len();
            drop(state);
            (0..wanted.min(3)).for_each(|_| self.called.notify_one());
            job(seat);
            state = lock(&self.state);
            state.working -= 1;
            if state.working == 0 {
                self.left.notify_one();
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if !process::is_live() {
            return std::mem::forget(std::mem::take(&mut self.helpers));
        }
        lock(&self.shared.state).dismissed = true;
        self.shared.called.notify_all();
        self.helpers.drain(..).for_each(|helper| _ = helper.join());
    }
}
