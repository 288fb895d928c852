//! A compiler that can be described before it is loaded, so that a cached result never loads it.

#[cfg(feature = "rocm")]
mod hiprtc;
#[cfg(feature = "cuda")]
mod nvjitlink;
#[cfg(feature = "cuda")]
mod nvrtc;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod rtc;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::UNIX_EPOCH;

use polygpu_base::env::Variable;
use polygpu_base::process;

use crate::job::{CompileJob, Compiled};
use crate::{Backend, Error, Image, Result, Unit};

/// Turns source into a device's own code. It needs no device.
pub(crate) trait Compile: Send + Sync {
    /// Bad source is `ErrorKind::Compile`, with the log attached.
    fn compile(&self, job: &CompileJob) -> Result<Compiled>;
    /// Links, where that is the compiler's work and not the driver's.
    fn link(&self, _: &[Unit]) -> Result<Compiled> {
        Err(Error::unsupported("this compiler does not link"))
    }
    /// The `#define`s by which a source learns the compiler's version, if that varies.
    fn version_macros(&self) -> String {
        String::new()
    }
    /// The files that it consists of, and those whose appearance would put another in its place.
    fn files(&self) -> Vec<PathBuf>;
}

/// What is known of a compiler without loading it.
#[derive(Hash)]
pub(crate) struct Identity {
    /// All that decides which compiler is found, and how it behaves.
    pub settings: Vec<OsString>,
    /// What it puts in front of the source.
    pub prelude: Vec<&'static str>,
    /// Where it looks for headers without being told.
    pub include_dirs: Vec<PathBuf>,
}

/// Where GCC and clang find headers that are not their own.
#[allow(dead_code, reason = "NVRTC has no such folders")]
pub(crate) fn system_include_dirs() -> Vec<PathBuf> {
    let listed = ["CPATH", "CPLUS_INCLUDE_PATH"].map(Variable::foreign);
    let listed = listed.into_iter().flat_map(Variable::paths);
    listed.chain(["/usr/local/include".into(), "/usr/include".into()]).collect()
}

/// One backend's compiler, which is found and loaded when it is first needed.
///
/// [`Image::compile`] and its like use the [default](Self::of) one. A runtime makes its own, to get one
/// that suits its driver. It is public for that alone.
pub struct Compiler {
    pub(crate) backend: Backend,
    describe: Box<dyn Fn() -> Identity + Send + Sync>,
    open: Box<dyn Fn() -> Result<Box<dyn Compile>> + Send + Sync>,
    identity: OnceLock<Identity>,
    loaded: Mutex<Option<Arc<Loaded>>>,
}

pub(crate) struct Loaded {
    pub compiler: Box<dyn Compile>,
    /// Its files, each with its [`stamp`] as of loading.
    pub files: Vec<(PathBuf, String)>,
}

/// Changes whenever the file is written, replaced or removed.
pub(crate) fn stamp(file: &Path) -> String {
    let Ok(found) = file.metadata() else { return "absent".into() };
    let modified = found.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    // Some package managers give every file the same time, and one build may be as long as another.
    let target = file.read_link().unwrap_or_default();
    format!("{} {modified:?} {}", found.len(), target.display())
}

impl Compiler {
    /// The one for `backend` that is bound to no driver.
    pub fn of(backend: Backend) -> Result<&'static Self> {
        static COMPILERS: [OnceLock<Option<Compiler>>; Backend::ALL.len()] =
            [const { OnceLock::new() }; Backend::ALL.len()];
        process::check()?;
        let describe = || match backend {
            #[cfg(feature = "cuda")]
            Backend::Cuda => Some(Self::nvrtc(None)),
            #[cfg(feature = "rocm")]
            Backend::Rocm => Some(Self::hiprtc(None)),
            #[cfg(all(feature = "host", target_os = "linux"))]
            Backend::Host => Some(Self::host(false)),
            _ => None,
        };
        (COMPILERS[backend as usize].get_or_init(describe).as_ref()).ok_or_else(|| {
            Error::unsupported(format!("this build of polygpu has no `{backend}` backend"))
        })
    }

    /// Makes one image of `units`. hipRTC links for the thread's current device.
    pub fn link(&self, units: &[Unit]) -> Result<Image> {
        let linked = self.load()?.compiler.link(units)?;
        Image::linked(linked.image, &linked.log, units)
    }

    /// The files that it consists of, once it has been loaded.
    pub fn files(&self) -> Vec<PathBuf> {
        let loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.iter().flat_map(|it| &it.files).map(|(file, _)| file.clone()).collect()
    }

    #[allow(dead_code, reason = "a build may have no backend for its system")]
    pub(crate) fn new(
        backend: Backend,
        describe: impl Fn() -> Identity + Send + Sync + 'static,
        open: impl Fn() -> Result<Box<dyn Compile>> + Send + Sync + 'static,
    ) -> Self {
        let (identity, loaded) = Default::default();
        Self { backend, describe: Box::new(describe), open: Box::new(open), identity, loaded }
    }

    pub(crate) fn identity(&self) -> &Identity {
        self.identity.get_or_init(&self.describe)
    }

    /// Finds and loads it. A failure is tried again by the next call.
    pub(crate) fn load(&self) -> Result<Arc<Loaded>> {
        // Loading changes what a search finds, so the description comes first.
        self.identity();
        let mut slot = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = &*slot {
            return Ok(loaded.clone());
        }
        let compiler = (self.open)()?;
        let files = compiler.files().into_iter().map(|file| (file.clone(), stamp(&file))).collect();
        Ok(slot.insert(Arc::new(Loaded { compiler, files })).clone())
    }
}
