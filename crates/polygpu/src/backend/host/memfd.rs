//! Memory that is a file, so that it can be mapped twice and passed to other processes.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::backend::{Address, address, pointer};
use crate::{Error, Result};

/// With these seals nobody can cut the file short under a mapping.
const SEALS: i32 = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;

pub(super) fn checked(result: i32, action: &str) -> Result<i32> {
    if result < 0 { Err(Error::io(action, io::Error::last_os_error())) } else { Ok(result) }
}

/// Zeroed memory of a fixed size.
pub(super) fn create(bytes: usize) -> Result<File> {
    const ACTION: &str = "create a memory file";
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = unsafe {
        File::from_raw_fd(checked(
            libc::memfd_create(
                c"polygpu-memory".as_ptr(),
                libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
            ),
            ACTION,
        )?)
    };
    file.set_len(bytes as u64).map_err(|error| Error::io(ACTION, error))?;
    // SAFETY: sealing touches no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, SEALS) }, ACTION)?;
    Ok(file)
}

/// Refuses a file that `create` did not make with this size.
pub(super) fn verify(file: &File, bytes: usize) -> Result<()> {
    // SAFETY: reading the seals touches no memory.
    let seals = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
    if seals >= 0
        && seals & SEALS == SEALS
        && file.metadata().is_ok_and(|about| about.len() == bytes as u64)
    {
        return Ok(());
    }
    Err(Error::invalid(
        "the file descriptor is not of the host backend's memory, or not of that size",
    ))
}

/// Maps `file`, or else inaccessible nothing: exactly `at`, or else anywhere.
///
/// # Safety
/// Whatever is `at` is the caller's to replace.
pub(super) unsafe fn map(
    at: Option<Address>,
    bytes: usize,
    protection: i32,
    file: Option<&File>,
) -> Result<Address> {
    let (kind, number) = file
        .map_or((libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1), |file| {
            (libc::MAP_SHARED, file.as_raw_fd())
        });
    let flags = kind | at.map_or(0, |_| libc::MAP_FIXED);
    // SAFETY: as the caller promises.
    let start =
        unsafe { libc::mmap(pointer(at.unwrap_or(0)), bytes, protection, flags, number, 0) };
    if start == libc::MAP_FAILED {
        return Err(Error::io(format_args!("map {bytes} bytes"), io::Error::last_os_error()));
    }
    Ok(address(start))
}

/// # Safety
/// The range is the caller's, and unused.
pub(super) unsafe fn unmap(start: Address, bytes: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    checked(unsafe { libc::munmap(pointer(start), bytes) }, "unmap memory").map(drop)
}
