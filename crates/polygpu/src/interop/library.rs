//! Finding a vendor's library the way that polygpu finds its own.

use std::ffi::c_void;
use std::path::Path;

use polygpu_sys::Function;
use polygpu_sys::search::{Library, Wanted};

use crate::backend::{Search, require_symbols};
use crate::runtime::{Probe, Runtime};
use crate::{Attempt, Backend, Error, ErrorKind, Result, process};

/// The search for a library that works on a [`Runtime`]'s streams, such as cuBLAS.
///
/// It tries the files in [polygpu's order](polygpu_sys::search), so a copy that the process already
/// has, such as PyTorch's, comes first.
#[derive(Clone, Copy, Debug)]
pub struct LibrarySearch<'a> {
    wanted: &'a Wanted,
    title: &'a str,
    install: &'a str,
}

impl<'a> LibrarySearch<'a> {
    /// `title` is the library's name in messages, and `install` the advice if there is none.
    pub const fn new(wanted: &'a Wanted, title: &'a str, install: &'a str) -> Self {
        Self { wanted, title, install }
    }

    /// Opens each candidate until `adopt` takes one, which then stays open for good. The error is
    /// [`Unavailable`](ErrorKind::Unavailable), and its log says why each file was passed over.
    ///
    /// A library that is linked to another copy of HIP than `runtime`'s never gets to `adopt`: that
    /// copy would take our streams for its own.
    ///
    /// # Safety
    /// Opening a library runs its code, so whatever has these names in these places is trusted.
    pub unsafe fn find<T>(
        &self,
        runtime: &Runtime,
        mut adopt: impl FnMut(&Library) -> Result<T>,
    ) -> Result<T> {
        process::check()?;
        let Self { wanted, title, install } = *self;
        let companion = Probe::of(runtime.backend())?.library().map(Attempt::path);
        let hip = companion.filter(|_| runtime.backend() == Backend::Rocm);
        let (found, _) = Search { wanted, title, companion, install }.tool(|library, _| {
            hip.map_or(Ok(()), |hip| expect_same_hip(library, hip))?;
            adopt(library)
        })?;
        // Its exit handlers must run after ours.
        process::watch();
        Ok(found)
    }

    /// Fails if a required function is among the `missing`, as a table of `polygpu-sys` lists them.
    pub fn require(missing: impl Iterator<Item = &'static Function>) -> Result<()> {
        require_symbols(missing)
    }
}

fn expect_same_hip(library: &Library, hip: &Path) -> Result<()> {
    // A look-up in a library goes on into those that it is linked to.
    // SAFETY: only the symbol's address is used.
    let entry = |library: &Library| unsafe { library.function::<*const c_void>("hipInit") };
    // SAFETY: the runtime has this file open already.
    let ours = unsafe { Library::open_file(hip) }.ok();
    match (entry(library), ours.as_ref().and_then(entry)) {
        (Some(theirs), Some(ours)) if theirs != ours => {
            let message = format!("is linked to another HIP runtime than {}", hip.display());
            Err(Error::new(ErrorKind::Unavailable, message)
                .with_advice("install it from the same ROCm release as that runtime"))
        }
        _ => Ok(()),
    }
}
