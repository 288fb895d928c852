//! Opening a shared object that is in memory.

use std::io::{self, Write};
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::image::invalid;
use crate::{Error, Result};

/// Loads a fresh copy of `image`, with variables of its own.
///
/// # Safety
///
/// The image's code is trusted.
pub(super) unsafe fn open(image: &[u8]) -> Result<Library> {
    // SAFETY: the caller trusts the image, and nobody else can write to the file.
    let load = |path: &Path| unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    #[cfg(target_os = "linux")]
    if let Some(library) = memory_file(image).ok().and_then(|(_file, path)| load(&path).ok()) {
        return Ok(library);
    }
    // There is no /proc, or the system forbids running memory files.
    let file = temporary_file(image).map_err(|error| Error::io("store the image", error))?;
    load(file.path()).map_err(invalid)
}

fn temporary_file(image: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("polygpu-").rand_bytes(16).tempfile()?;
    file.write_all(image)?;
    Ok(file)
}

/// A file that needs no writable directory, and a path to it that no other library has had.
#[cfg(target_os = "linux")]
fn memory_file(image: &[u8]) -> io::Result<(std::fs::File, std::path::PathBuf)> {
    use std::os::fd::FromRawFd;
    use std::sync::atomic::{AtomicU64, Ordering};
    static OPENED: AtomicU64 = AtomicU64::new(0);

    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"polygpu-kernel".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { std::fs::File::from_raw_fd(descriptor) };
    file.write_all(image)?;

    // `dlopen` returns any loaded library that was opened by the same path, and descriptors are
    // reused. So the path spells a serial number in components that change nothing. The counter's
    // address tells apart several copies of this crate in one process.
    let serial =
        format!("{:b}{:064b}", (&raw const OPENED).addr(), OPENED.fetch_add(1, Ordering::Relaxed));
    let serial = serial.replace('0', "/").replace('1', "./");
    // To a debugger, `self` would mean its own process.
    let process = std::fs::canonicalize("/proc/self")?;
    Ok((file, format!("{}/fd/{serial}{descriptor}", process.display()).into()))
}
