//! Capturing a stream's work as a graph.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use polygpu::graph::{Capture, CaptureOptions, Executable};
use polygpu::{Error, StateReason};
use polygpu_cudart::StreamHandle;

use super::{CudaStream, Result};
use crate::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode, CUstreamCaptureStatus};
use crate::lock;

/// One stream's share of a capture.
pub(super) struct Branch {
    pub handle: OnceLock<StreamHandle>,
    pub capture: Capture,
    /// All branches share it. A stream that joined finds here that the capture has ended.
    is_open: Arc<AtomicBool>,
    is_first: bool,
    /// In CUDA a per-thread stream is another one on each thread, so only this thread's work is captured.
    thread: Option<ThreadId>,
}

impl Branch {
    pub fn fork(&self) -> polygpu::Result<Self> {
        let (capture, is_open) = (self.capture.fork()?, self.is_open.clone());
        Ok(Self { handle: OnceLock::new(), capture, is_open, is_first: false, thread: None })
    }

    fn takes_work(&self) -> bool {
        self.is_open.load(Relaxed) && self.thread.is_none_or(|it| it == thread::current().id())
    }
}

impl CudaStream {
    /// Runs `work`, if what this thread queues is being captured.
    #[inline]
    pub(super) fn with_branch<R>(&self, work: impl FnOnce(&Branch) -> R) -> Option<R> {
        if !self.may_be_capturing.load(Relaxed) {
            return None;
        }
        let mut branch = lock(&self.branch);
        if branch.take_if(|it| !it.is_open.load(Relaxed)).is_some() {
            self.may_be_capturing.store(false, Relaxed);
        }
        branch.as_ref().filter(|it| it.takes_work()).map(work)
    }

    fn enter(&self, branch: impl FnOnce() -> polygpu::Result<Branch>) -> Result<()> {
        let mut slot = lock(&self.branch);
        if slot.as_ref().is_some_and(|it| it.is_open.load(Relaxed)) {
            return Err(Error::invalid_state(
                StateReason::Capturing,
                "the stream is being captured already",
            )
            .into());
        }
        *slot = Some(Branch {
            thread: self.is_per_thread.then(|| thread::current().id()),
            ..branch()?
        });
        self.may_be_capturing.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn follow(&self, other: &Branch) -> Result<()> {
        match self.with_branch(|own| own.capture.wait_for(&other.capture)) {
            Some(outcome) => Ok(outcome?),
            None => self.enter(|| other.fork()),
        }
    }

    /// From now on its work is recorded, and does not run. Every mode leaves other streams alone.
    pub fn begin_capture(&self, _mode: CUstreamCaptureMode) -> Result<()> {
        self.enter(|| {
            // The driver's own graphs keep nothing in their allocations from one launch to the next.
            let options = CaptureOptions::new().writes_before_reading(true);
            let capture = self.inner.context().begin_capture(&options)?;
            Ok(Branch {
                handle: OnceLock::new(),
                capture,
                is_open: Arc::new(true.into()),
                is_first: true,
                thread: None,
            })
        })
    }

    /// Ends the capture that began on this stream. The flags have no effect.
    pub fn end_capture(
        self: &Arc<Self>,
        _flags: CUgraphInstantiate_flags,
    ) -> Result<Option<CudaGraph>> {
        let branch = lock(&self.branch).take_if(|it| it.is_first && it.takes_work());
        let branch = branch.ok_or_else(|| Error::invalid("no capture has begun on this stream"))?;
        branch.is_open.store(false, Relaxed);
        self.may_be_capturing.store(false, Relaxed);
        let executable = branch.capture.end()?.instantiate()?;
        self.context().check_err()?;
        Ok(Some(CudaGraph { executable, stream: self.clone() }))
    }

    /// Whether its work is being captured.
    pub fn capture_status(&self) -> Result<CUstreamCaptureStatus> {
        let active = self.with_branch(|_| CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE);
        Ok(active.unwrap_or(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE))
    }
}

/// Recorded work. It keeps the slices that it uses alive.
#[derive(Debug)]
pub struct CudaGraph {
    executable: Executable,
    stream: Arc<CudaStream>,
}

impl CudaGraph {
    /// Queues it on the stream that it was captured on.
    pub fn launch(&self) -> Result<()> {
        // SAFETY: whoever recorded each launch vouched for it, and the graph holds their memory.
        Ok(unsafe { self.stream.queue().replay(&self.executable) }?)
    }

    /// This is only a hint, and has no effect.
    pub fn upload(&self) -> Result<()> {
        Ok(())
    }
}
