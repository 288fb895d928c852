//! Dropping finished work of the CPU's, in a program that makes no further call.
//!
//! A closure that a host stream runs may own something whose drop others wait for, such as a rank's
//! place in a collective job. The stream's own thread cannot drop it, since that drop may wait for the
//! stream. Any wait of the program's does, and failing that, this thread.

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use super::{Context, Service};
use crate::alloc::Upstream;
use crate::order::Pending;
use crate::process;
use crate::sync::lock;

/// An owner is dropped one or two of these after its last use. A program that waits gets there first.
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Collector {
    is_running: Mutex<bool>,
}

impl Service for Collector {}

impl Context {
    /// Sees to it that the retired owners are dropped some time after their last uses.
    pub(crate) fn collect_owners_later(&self) {
        let collector = self.services().get::<Collector>();
        let mut is_running = lock(&collector.is_running);
        if !*is_running {
            let (theirs, upstream) =
                (collector.clone(), Arc::downgrade(&self.allocator().upstream));
            let thread = thread::Builder::new().name("polygpu-collector".into());
            // Without a thread, they go at the next wait.
            *is_running = thread.spawn(move || theirs.run(&upstream)).is_ok();
        }
    }
}

impl Collector {
    fn run(&self, upstream: &Weak<Upstream>) {
        let mut finished = Pending::default();
        loop {
            thread::sleep(TICK);
            let Some(upstream) = upstream.upgrade().filter(|_| process::is_live()) else { return };
            upstream.retired.drop_owners_within(&finished);
            let mut is_running = lock(&self.is_running);
            *is_running = upstream.retired.has_owners();
            if !*is_running {
                return;
            }
            drop(is_running);
            finished = upstream.retired.progress_of_owners();
        }
    }
}
