//! A failed `assert`, a trap or a deadlock. As on a GPU, the first one ends all of its context's work.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::abi;
use super::image::is_built_in_file;
use crate::{Error, ErrorKind, Result};

/// The first fault of some launches.
#[derive(Default)]
pub(super) struct FirstFault {
    error: OnceLock<Error>,
    /// Running blocks read it, so that none waits for a block that has ended.
    pub has_happened: AtomicBool,
}

impl FirstFault {
    pub fn has_happened(&self) -> bool {
        self.has_happened.load(Ordering::Acquire)
    }

    pub fn check(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    /// Takes in what an image has left in `fault`.
    ///
    /// # Safety
    ///
    /// The image is still loaded.
    pub unsafe fn note(&self, kernel: &str, fault: &abi::Fault) {
        if !fault.what.is_null() {
            // SAFETY: as the caller promises.
            let (what, line) = unsafe { statement(fault) };
            let message = format!("{}: {what}", culprit(kernel, fault, line));
            let error = Error::new(ErrorKind::DeviceFault, message);
            self.set(error.with_native("launch", 1, "KERNEL_FAULT".into()));
        }
    }

    pub fn set(&self, error: Error) {
        self.error.get_or_init(|| error);
        self.has_happened.store(true, Ordering::Release);
    }
}

/// What the image says of `fault`, and its `file:line` if that is in the user's source.
///
/// # Safety
///
/// The image is still loaded, and has filled in both strings.
pub(super) unsafe fn statement(fault: &abi::Fault) -> (String, Option<String>) {
    // SAFETY: they are string constants of the image.
    let [what, file] =
        [fault.what, fault.file].map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
    (what.into(), users_line(&file, fault.line))
}

/// `None` if `file` is one of the built-in headers.
pub(super) fn users_line(file: &str, line: u32) -> Option<String> {
    // The compiler ran in a scratch folder, beside the headers that it was given.
    (!is_built_in_file(file)).then(|| format!("{}:{line}", file.trim_start_matches("../headers/")))
}

/// The start of a fault's message.
pub(super) fn culprit(kernel: &str, fault: &abi::Fault, line: Option<String>) -> String {
    let line = line.map(|line| format!(", at {line}")).unwrap_or_default();
    format!(
        "kernel `{kernel}`, block {}, thread {}{line}",
        triple(fault.block),
        triple(fault.thread)
    )
}

pub(super) fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x}, {y}, {z})")
}
