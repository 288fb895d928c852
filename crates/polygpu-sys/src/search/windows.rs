//! The Windows loader.

use std::error::Error;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

use libloading::os::windows::{
    LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, Library,
};

use super::{OpenError, Wanted};

pub(super) const LOADER_PATH: &str = "PATH";

const ERROR_MOD_NOT_FOUND: i32 = 126;
const ERROR_BAD_EXE_FORMAT: i32 = 193;

/// The flags in `open` keep the loader out of `PATH`, so its relative entries do no harm.
pub(super) fn loader_path() -> Vec<PathBuf> {
    super::setting(LOADER_PATH)
        .iter()
        .flat_map(std::env::split_paths)
        .filter(|folder| folder.is_absolute())
        .collect()
}

/// No folder makes it unsafe to ask the loader for a name: `open` keeps it out of `PATH`.
pub(super) fn misleads(_folder: &Path, _name: &str) -> bool {
    false
}

/// The names of `wanted` that the process has loaded. Opening such a name gives that copy.
pub(super) fn mapped(wanted: &Wanted) -> Vec<PathBuf> {
    wanted
        .exact_names()
        .filter(|name| Library::open_already_loaded(name).is_ok())
        .map(PathBuf::from)
        .collect()
}

/// A library that the system found is reported by its name.
pub(super) fn file_of(_: *const c_void) -> Option<PathBuf> {
    None
}

/// # Safety
/// The file is trusted.
pub(super) unsafe fn open(path: &Path) -> Result<libloading::Library, OpenError> {
    // The default folders are the program's and System32, and not the working directory.
    let own_folder = if path.is_absolute() { LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR } else { 0 };
    // SAFETY: the caller trusts the file.
    let library =
        unsafe { Library::load_with_flags(path, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | own_folder) };
    library.map(Into::into).map_err(|error| {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        match cause.and_then(std::io::Error::raw_os_error) {
            Some(ERROR_MOD_NOT_FOUND) if path.is_absolute() && path.exists() => {
                OpenError::MissingDependency("another DLL".into())
            }
            Some(ERROR_MOD_NOT_FOUND) => OpenError::NotFound,
            Some(ERROR_BAD_EXE_FORMAT) => OpenError::WrongArchitecture,
            _ => {
                OpenError::Unloadable(cause.map_or_else(|| error.to_string(), ToString::to_string))
            }
        }
    })
}
