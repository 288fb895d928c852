//! The one place that reads the environment, with every setting of polygpu's own.
//!
//! The variables that steer the search for a vendor's library, such as `POLYGPU_CUDA_LIB`, are
//! declared and read in `polygpu-sys`, which is below this crate.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Error, Result};

/// The backend that a program uses, unless it names one itself.
pub const BACKEND: Variable = Variable("POLYGPU_BACKEND");
/// How the host waits for the device.
pub const WAIT: Variable = Variable("POLYGPU_WAIT");
/// Whether launches go to NVIDIA's driver in bursts.
pub const BURSTS: Variable = Variable("POLYGPU_BURSTS");

/// The folder of the disk cache.
pub const CACHE_DIR: Variable = Variable("POLYGPU_CACHE_DIR");
/// The most that the disk cache holds.
pub const CACHE_BYTES: Variable = Variable("POLYGPU_CACHE_BYTES");

/// The most free device memory that the allocator keeps.
pub const MEMORY_CACHE_BYTES: Variable = Variable("POLYGPU_MEMORY_CACHE_BYTES");
/// The most free pinned memory that the allocator keeps.
pub const PINNED_CACHE_BYTES: Variable = Variable("POLYGPU_PINNED_CACHE_BYTES");
/// Whether large buffers are made of mapped pages.
pub const MEMORY_PAGES: Variable = Variable("POLYGPU_MEMORY_PAGES");
/// The pinned memory that copies of ordinary memory go through.
pub const STAGING_BYTES: Variable = Variable("POLYGPU_STAGING_BYTES");
/// How many threads share a large copy.
pub const COPY_THREADS: Variable = Variable("POLYGPU_COPY_THREADS");

/// How many devices the host backend presents.
pub const HOST_DEVICES: Variable = Variable("POLYGPU_HOST_DEVICES");
/// How many lanes its devices have.
pub const HOST_WARP_SIZE: Variable = Variable("POLYGPU_HOST_WARP_SIZE");
/// Whether it checks kernels for bugs.
pub const HOST_CHECK: Variable = Variable("POLYGPU_HOST_CHECK");
/// The seed of its shuffled orders.
pub const HOST_SHUFFLE: Variable = Variable("POLYGPU_HOST_SHUFFLE");

/// The NVML library that the monitor uses.
pub const NVML_LIB: Variable = Variable("POLYGPU_NVML_LIB");
/// Where the monitor finds sysfs.
pub const SYSFS: Variable = Variable("POLYGPU_SYSFS");

/// An environment variable. It prints as its name, and an empty one counts as unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable(&'static str);

impl Variable {
    /// One that belongs to the system or to another program, such as `PATH`.
    pub const fn foreign(name: &'static str) -> Self {
        Self(name)
    }

    /// Its value.
    pub fn get(self) -> Option<OsString> {
        std::env::var_os(self.0).filter(|value| !value.is_empty())
    }

    /// Its value, as a path.
    pub fn path(self) -> Option<PathBuf> {
        self.get().map(PathBuf::from)
    }

    /// Its value, as a list of paths like that in `PATH`.
    pub fn paths(self) -> Vec<PathBuf> {
        self.get().map_or_else(Vec::new, |list| std::env::split_paths(&list).collect())
    }

    /// Its value, parsed. The error names the variable.
    pub fn parse<T: FromStr<Err: Display>>(self) -> Result<Option<T>> {
        let Some(value) = self.get() else { return Ok(None) };
        let value = value.to_string_lossy();
        let parsed = value.trim().parse();
        parsed.map(Some).map_err(|error| Error::invalid(format!("{self}={value}: {error}")))
    }

    /// Its value, which is 1 or 0.
    pub fn switch(self) -> Result<Option<bool>> {
        match self.parse::<String>()?.as_deref() {
            None => Ok(None),
            Some("0") => Ok(Some(false)),
            Some("1") => Ok(Some(true)),
            Some(other) => Err(Error::invalid(format!("{self}={other}: write 1 or 0"))),
        }
    }
}

impl Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}
