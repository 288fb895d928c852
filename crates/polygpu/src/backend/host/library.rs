//! Opening a shared object that is in memory.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::image::invalid;
use super::memfd;
use crate::{Error, Result};

/// Loads a fresh copy of `image`, with variables of its own.
///
/// # Safety
///
/// The image's code is trusted.
pub(super) unsafe fn open(image: &[u8]) -> Result<Library> {
    // SAFETY: the caller trusts the image, and nobody else can write to the file.
    let load = |path: &Path| unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    if let Some(library) = memory_file(image).and_then(|(_file, path)| load(&path).ok()) {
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
fn memory_file(image: &[u8]) -> Option<(File, PathBuf)> {
    static OPENED: AtomicU64 = AtomicU64::new(0);

    let mut file = memfd::create(image.len()).ok()?;
    file.write_all(image).ok()?;

    // `dlopen` returns any loaded library that was opened by the same path, and descriptors are
    // reused. So the path spells a serial number in components that change nothing. The counter's
    // address tells apart several copies of this crate in one process.
    let serial =
        format!("{:b}{:064b}", (&raw const OPENED).addr(), OPENED.fetch_add(1, Ordering::Relaxed));
    let serial = serial.replace('0', "/").replace('1', "./");
    // To a debugger, `self` would mean its own process.
    let process = std::fs::canonicalize("/proc/self").ok()?;
    let path = format!("{}/fd/{serial}{}", process.display(), file.as_raw_fd());
    Some((file, path.into()))
}
