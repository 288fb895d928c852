//! The streams that are capturing.
//!
//! Where node numbers race, every call that makes a node holds [`NODES`]. Calls on other streams
//! never take it, and while nothing is captured they pay one load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use super::context::Context;
use crate::Result;
use crate::backend::StreamHandle;
use crate::sync::lock;

/// Also held to read or instantiate a graph, on every release: a replay may do that on any thread.
pub(super) static NODES: Mutex<()> = Mutex::new(());

/// No release replays branches safely, so each capture has one stream.
static CAPTURING: Mutex<Vec<StreamHandle>> = Mutex::new(Vec::new());
/// Whether that has any. A stream's own calls follow the start of its capture, and so see this set.
static ANY_CAPTURE: AtomicBool = AtomicBool::new(false);

pub(super) fn note_begun(stream: StreamHandle) {
    let mut capturing = lock(&CAPTURING);
    capturing.push(stream);
    ANY_CAPTURE.store(true, Relaxed);
}

pub(super) fn note_ended(stream: StreamHandle) {
    let mut capturing = lock(&CAPTURING);
    capturing.retain(|&it| it != stream);
    ANY_CAPTURE.store(!capturing.is_empty(), Relaxed);
}

#[inline]
pub(super) fn is_capturing(stream: StreamHandle) -> bool {
    ANY_CAPTURE.load(Relaxed) && lock(&CAPTURING).contains(&stream)
}

impl Context {
    /// What a call holds while HIP may make a node.
    pub(super) fn numbering(&self) -> Option<MutexGuard<'static, ()>> {
        self.api.quirks.node_ids_race.then(|| lock(&NODES))
    }

    /// Runs `work`, which puts launches, copies or fills on `stream`. It must not call this again.
    #[inline]
    pub(super) fn queue(
        &self,
        stream: StreamHandle,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _numbering = is_capturing(stream).then(|| self.numbering());
        work()
    }
}
