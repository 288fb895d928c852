//! Named files of shared memory, which go when they are dropped or their process exits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};

use crate::sync::{lock, try_lock};

/// Where POSIX shared memory is. Containers that share HIP's own events share this too.
pub(super) const FOLDER: &str = "/dev/shm";

/// Each file that is left, with the process that made it: a forked child has this list too.
static FILES: Mutex<BTreeMap<PathBuf, u32>> = Mutex::new(BTreeMap::new());

/// The creator's hold on a file's name. Those who have the file open keep its memory.
pub(super) struct SharedFile(PathBuf);

impl SharedFile {
    /// `bytes` zeros that only this user can open, under a new name that starts with `prefix`.
    pub fn create(prefix: &str, bytes: usize) -> io::Result<(Self, File)> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler waits for no lock, and touches no driver.
            #[cfg(unix)]
            unsafe {
                libc::atexit(remove_all)
            };
        });
        let mut named =
            tempfile::Builder::new().prefix(prefix).rand_bytes(16).tempfile_in(FOLDER)?;
        // Unlike setting the length, writing fails if the folder is full.
        named.write_all(&vec![0; bytes])?;
        let (file, path) = named.keep()?;
        lock(&FILES).insert(path.clone(), std::process::id());
        Ok((Self(path), file))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        lock(&FILES).remove(&self.0);
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Objects are not destroyed at exit, and these files would outlast the process.
#[cfg_attr(not(unix), allow(dead_code, reason = "only Unix shares events"))]
extern "C" fn remove_all() {
    let Some(files) = try_lock(&FILES) else { return };
    for (path, _) in files.iter().filter(|&(_, &creator)| creator == std::process::id()) {
        let _ = std::fs::remove_file(path);
    }
}
