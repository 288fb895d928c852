//! The backends, and the versions of their libraries.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A way to run kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA GPUs, through the CUDA driver.
    Cuda,
    /// AMD GPUs, through the HIP runtime.
    Rocm,
    /// The CPU, through the system's C++ compiler.
    Host,
}

impl Backend {
    /// Every backend, in the order of probing.
    pub const ALL: &[Backend] = &[Backend::Cuda, Backend::Rocm, Backend::Host];

    /// The name that `POLYGPU_BACKEND` and the cargo features use.
    pub fn name(self) -> &'static str {
        match self {
            Backend::Cuda => "cuda",
            Backend::Rocm => "rocm",
            Backend::Host => "host",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            Self::ALL.iter().find(|backend| backend.name().eq_ignore_ascii_case(name.trim()));
        found.copied().ok_or_else(|| {
            Error::invalid(format!("`{name}` is not a backend; use cuda, rocm or host"))
        })
    }
}

/// The version of a driver: CUDA's, HIP's, or polygpu's own for the host backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Version {
    /// The 12 of 12.4.
    pub major: u32,
    /// The 4 of 12.4.
    pub minor: u32,
}

impl Version {
    /// A version to compare with.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
