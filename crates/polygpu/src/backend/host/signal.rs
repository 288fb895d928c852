//! Signals, as atomics that a stream's thread stores to or watches.

use std::time::{Duration, Instant};

use super::HostContext;
use super::fault::FirstFault;
use super::operation::Operation;
use crate::Result;
use crate::backend::{SignalAction, SignalStep, Signalling, StreamHandle, word};

/// Returns once `is_met`, or after a `fault`. A kernel or another process may be the cause, so
/// nothing can wake it.
pub(super) fn watch(fault: &FirstFault, is_met: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_met() && !fault.has_happened() {
        match start.elapsed() {
            waited if waited < Duration::from_micros(200) => std::thread::yield_now(),
            waited => std::thread::sleep((waited / 8).min(Duration::from_millis(1))),
        }
    }
}

/// # Safety
/// The word is live and aligned.
pub(super) unsafe fn run(step: SignalStep, fault: &FirstFault) {
    // SAFETY: as the caller promises.
    unsafe {
        match step.action {
            SignalAction::Write => word::store(step.address, step.wide, step.value),
            _ => watch(fault, || step.is_met_by(word::load(step.address, step.wide))),
        }
    }
}

impl Signalling for HostContext {
    unsafe fn signal(&self, stream: StreamHandle, steps: &[SignalStep]) -> Result<()> {
        for &step in steps {
            // SAFETY: the caller keeps the stream and the word alive.
            unsafe { Self::queue(stream).submit(Operation::Signal(step)) };
        }
        Ok(())
    }
}
