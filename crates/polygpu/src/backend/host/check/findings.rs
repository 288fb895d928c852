//! Who is told of a finding.
//!
//! A GPU's fault kills its context. That would fail every test that shares the context, so here:
//!
//! - Each wait for the kernel's own stream fails, from then on.
//! - Until somebody has been told, so does any wait of the thread that launched the kernel. That
//!   thread may be reading the results through another stream, or through a host buffer.
//! - A finding that nobody was told of is printed when its context goes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};

use crate::sync::lock;
use crate::{Error, Result};

struct Finding {
    error: Error,
    launcher: Option<ThreadId>,
    is_reported: AtomicBool,
}

impl Finding {
    fn report(&self) -> Result<()> {
        self.is_reported.store(true, Relaxed);
        Err(self.error.clone())
    }
}

impl Drop for Finding {
    fn drop(&mut self) {
        if !self.is_reported.load(Relaxed) {
            eprintln!("polygpu: nothing waited for a kernel that failed a check: {}", self.error);
        }
    }
}

/// Those of one context that may not have been reported yet.
#[derive(Default)]
pub(in crate::backend::host) struct Findings(Mutex<Vec<Arc<Finding>>>);

impl Findings {
    pub(super) fn report_to_launcher(&self) -> Result<()> {
        let mut findings = lock(&self.0);
        findings.retain(|finding| !finding.is_reported.load(Relaxed));
        let own = findings.iter().find(|it| it.launcher == Some(thread::current().id()));
        own.map_or(Ok(()), |finding| finding.report())
    }
}

/// The first finding of one stream.
#[derive(Default)]
pub(in crate::backend::host) struct StreamFindings {
    first: OnceLock<Arc<Finding>>,
    /// The thread that launched on the stream last.
    launcher: Mutex<Option<ThreadId>>,
    context: Arc<Findings>,
}

impl StreamFindings {
    pub fn new(context: Arc<Findings>) -> Self {
        Self { context, ..Self::default() }
    }

    pub fn note_launcher(&self) {
        *lock(&self.launcher) = Some(thread::current().id());
    }

    pub fn is_empty(&self) -> bool {
        self.first.get().is_none()
    }

    pub fn add(&self, error: Error) {
        self.first.get_or_init(|| {
            let launcher = *lock(&self.launcher);
            let finding = Arc::new(Finding { error, launcher, is_reported: false.into() });
            lock(&self.context.0).push(finding.clone());
            finding
        });
    }

    pub(super) fn report(&self) -> Result<()> {
        self.first.get().map_or(Ok(()), |finding| finding.report())
    }
}
