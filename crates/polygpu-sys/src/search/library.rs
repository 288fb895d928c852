//! An open library, and the reasons why one does not open.

use std::path::{Path, PathBuf};

use super::{Candidate, Wanted, os};

/// A shared library. Dropping it closes it.
#[derive(Debug)]
pub struct Library {
    library: libloading::Library,
    path: PathBuf,
}

/// Why a candidate did not open.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// There is no such file.
    #[error("not found")]
    NotFound,
    /// It is built for another processor or word size.
    #[error("built for another architecture than {}", std::env::consts::ARCH)]
    WrongArchitecture,
    /// It needs this library, or this version of one, which the loader cannot find.
    #[error("needs {0}, which was not found")]
    MissingDependency(String),
    /// Anything else, in the loader's words.
    #[error("{0}")]
    Unloadable(String),
}

impl Library {
    /// Opens a candidate for `wanted`.
    ///
    /// # Safety
    /// Opening runs the library's initialisers, so the file must be trusted.
    pub unsafe fn open(wanted: &Wanted, candidate: &Candidate) -> Result<Self, OpenError> {
        // SAFETY: the caller trusts the file.
        let mut library = unsafe { Self::open_file(&candidate.path) }?;
        if !library.path.is_absolute() {
            // SAFETY: only the symbol's address is used.
            let witness = unsafe { library.function::<*const std::ffi::c_void>(wanted.witness) };
            library.path = witness.and_then(os::file_of).unwrap_or(library.path);
        }
        Ok(library)
    }

    /// Opens an absolute path, or a bare name through the system loader.
    ///
    /// # Safety
    /// As for [`open`](Self::open).
    pub unsafe fn open_file(path: &Path) -> Result<Self, OpenError> {
        // SAFETY: the caller trusts the file.
        Ok(Self { library: unsafe { os::open(path) }?, path: path.into() })
    }

    /// The program itself, with the libraries that it was linked to or started with.
    #[cfg(unix)]
    pub fn this_process() -> Self {
        let library = libloading::os::unix::Library::this().into();
        Self { library, path: std::env::current_exe().unwrap_or_default() }
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The address of `symbol`, as an `F`.
    ///
    /// # Safety
    /// `F` is a pointer of the symbol's type, and is not used after the library is closed.
    pub unsafe fn function<F: Copy>(&self, symbol: &str) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<unsafe extern "C" fn()>()) };
        // SAFETY: the caller vouches for the type.
        self.entry(symbol).map(|entry| unsafe { std::mem::transmute_copy(&entry) })
    }

    /// Not generic, since the tables have hundreds of types.
    #[inline(never)]
    fn entry(&self, symbol: &str) -> Option<unsafe extern "C" fn()> {
        // SAFETY: nothing is called through this type. A symbol whose address is null gives `None`.
        *unsafe { self.library.get::<Option<unsafe extern "C" fn()>>(symbol.as_bytes()) }.ok()?
    }
}
