//! What the search for a vendor's library found.

use std::path::{Path, PathBuf};

use crate::{Error, Version};

/// One library that the search considered.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) path: PathBuf,
    pub(crate) origin: String,
    pub(crate) version: Option<Version>,
    pub(crate) forced: bool,
    pub(crate) loaded: bool,
    pub(crate) rejection: Option<Error>,
}

impl Attempt {
    /// The library's file, or the bare name that the system loader did not find.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why the search looked there: `POLYGPU_CUDA_LIB`, `system loader`, `ROCM_PATH`.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The version that the library reported, if it got that far.
    pub fn version(&self) -> Option<Version> {
        self.version
    }

    /// Whether a variable such as `POLYGPU_CUDA_LIB` named it, so that no other was tried.
    pub fn is_forced(&self) -> bool {
        self.forced
    }

    /// Whether the system's loader could open it.
    pub fn is_loaded(&self) -> bool {
        self.loaded
    }

    /// Why it was passed over, with advice. `None` for the library in use.
    pub fn rejection(&self) -> Option<&Error> {
        self.rejection.as_ref()
    }
}
