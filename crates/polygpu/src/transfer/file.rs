//! A file to load buffers from.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Result};

/// An open file, whose ranges [`Uploads`](crate::Uploads) and
/// [`Stream::load_into`](crate::Stream::load_into) read straight into buffers. Errors name it.
///
/// ```no_run
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let file = polygpu::DataFile::open("weights.bin")?;
/// let weights = stream.load::<f32>(&file, 128, 4096)?; // 4,096 elements, from byte 128 on
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Debug)]
pub struct DataFile {
    file: File,
    path: PathBuf,
    len: u64,
}

impl DataFile {
    /// Opens a regular file for reading.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |error| Error::io(format_args!("read {}", path.display()), error);
        // Asked before it is opened, since opening a pipe waits for a writer.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        let file = File::open(path).map_err(failed)?;
        Ok(Self { len: file.metadata().map_err(failed)?.len(), file, path: path.into() })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its size when it was opened.
    pub fn bytes(&self) -> u64 {
        self.len
    }

    pub(super) fn expect_within(&self, offset: u64, bytes: usize) -> Result<()> {
        if offset.checked_add(bytes as u64).is_some_and(|end| end <= self.len) {
            return Ok(());
        }
        let (path, len) = (self.path.display(), self.len);
        Err(Error::new(
            ErrorKind::Io,
            format!(
                "{path} is too short: it has {len} bytes, and {bytes} are wanted at offset {offset}"
            ),
        ))
    }

    /// Fills `target` from `offset` on. Any number of threads may do so at once.
    pub(super) fn read(&self, offset: u64, target: &mut [u8]) -> Result<()> {
        let bytes = target.len();
        read_exact_at(&self.file, offset, target).map_err(|error| {
            Error::io(
                format_args!("read {bytes} bytes at offset {offset} of {}", self.path.display()),
                error,
            )
        })
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, target: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, target, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, mut offset: u64, mut target: &mut [u8]) -> io::Result<()> {
    while !target.is_empty() {
        match std::os::windows::fs::FileExt::seek_read(file, target, offset)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => (offset, target) = (offset + read as u64, &mut target[read..]),
        }
    }
    Ok(())
}
