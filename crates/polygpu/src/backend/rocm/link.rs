//! Why hipRTC could not link.

use polygpu_compile::Compiler;

use super::quirks::Quirks;
use crate::{Error, ErrorKind};

/// The name by which hipRTC opens the runtime, to ask it for the device's architecture.
const UNVERSIONED: &str = "libamdhip64.so";

/// Gives a failure to link its real cause, if that is not the code but the installation.
///
/// This is asked afterwards, since only hipRTC's own attempt shows whether it finds the name.
pub(super) fn explain(error: Error, quirks: Quirks, hiprtc: &Compiler) -> Error {
    let is_suspect = quirks.linker_needs_unversioned_name && error.kind() == ErrorKind::Compile;
    // The first of its files lies in its own folder, where it looks too.
    let Some(beside) = hiprtc.files().first().map(|file| file.with_file_name(UNVERSIONED)) else {
        return error;
    };
    if !is_suspect || beside.exists() || loader_knows_the_name() {
        return error;
    }
    let message = format!("hipRTC cannot link without {UNVERSIONED}, which was not found");
    Error::new(ErrorKind::Unavailable, message).with_advice(format!(
        "install HIP's development package, or make {} a symbolic link to the HIP runtime",
        beside.display()
    ))
}

/// Whether that name leads to a library that is loaded. It loads nothing.
fn loader_knows_the_name() -> bool {
    cfg_if::cfg_if! {
        if #[cfg(unix)] {
            use libloading::os::unix::{Library, RTLD_LAZY};
            // SAFETY: with this flag no initialiser runs, and the runtime has other holders.
            unsafe { Library::open(Some(UNVERSIONED), RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
        } else {
            // There hipRTC uses the versioned name.
            true
        }
    }
}
