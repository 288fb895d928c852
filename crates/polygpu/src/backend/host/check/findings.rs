//! What checked mode has found on one stream.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Error;
use crate::backend::Report;

#[derive(Default)]
pub(in crate::backend::host) struct StreamFindings {
    has_any: AtomicBool,
    pub(super) report: OnceLock<Report>,
}

impl StreamFindings {
    pub fn is_empty(&self) -> bool {
        !self.has_any.load(Relaxed)
    }

    pub fn add(&self, error: Error) {
        self.has_any.store(true, Relaxed);
        self.report.get().inspect(|report| report(error));
    }
}
