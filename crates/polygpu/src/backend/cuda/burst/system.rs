//! The clock and the threads of bursts. The model checker puts its own in their place.

use std::sync::{Arc, LazyLock, Mutex, Weak};
pub(super) use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::chains::Chains;
use super::sender::Senders;
use crate::process;
use crate::sync::lock;

/// Nanoseconds since some start.
#[inline]
pub(super) fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    std::thread::Builder::new().name("polygpu-sender".into()).spawn(work).ok()
}

/// Pauses between two looks at something that has taken `waited` nanoseconds so far.
///
/// A short wait spins, since even the shortest sleep takes longer than a launch may be late.
pub(super) fn pause(waited: u64) {
    if waited < 500_000 {
        (0..16).for_each(|_| std::hint::spin_loop());
        std::thread::yield_now();
    } else {
        std::thread::sleep(Duration::from_nanos(waited / 8).min(Duration::from_millis(1)));
    }
}

pub(super) fn send_before_fork_or_exit(senders: &Arc<Senders<Chains>>) {
    static ALL: Mutex<Vec<Weak<Senders<Chains>>>> = Mutex::new(Vec::new());
    let mut all = lock(&ALL);
    all.retain(|senders| senders.strong_count() > 0);
    all.push(Arc::downgrade(senders));
    process::before_fork_or_exit(|| {
        lock(&ALL).iter().filter_map(Weak::upgrade).for_each(|senders| senders.await_sending());
    });
}
