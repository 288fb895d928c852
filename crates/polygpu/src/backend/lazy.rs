//! A compiler that can be described before it is loaded, so that a cached result never loads it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::UNIX_EPOCH;

use super::Compiler;
use crate::sync::lock;
use crate::{Backend, Result};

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
    let listed = ["CPATH", "CPLUS_INCLUDE_PATH"].into_iter().filter_map(std::env::var_os);
    let listed = listed.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    listed.chain(["/usr/local/include".into(), "/usr/include".into()]).collect()
}

pub(crate) struct LazyCompiler {
    pub backend: Backend,
    describe: Box<dyn Fn() -> Identity + Send + Sync>,
    open: Box<dyn Fn() -> Result<Box<dyn Compiler>> + Send + Sync>,
    identity: OnceLock<Identity>,
    loaded: Mutex<Option<Arc<Loaded>>>,
}

pub(crate) struct Loaded {
    pub compiler: Box<dyn Compiler>,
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

impl LazyCompiler {
    #[allow(dead_code, reason = "a build may have no backend for its system")]
    pub fn new(
        backend: Backend,
        describe: impl Fn() -> Identity + Send + Sync + 'static,
        open: impl Fn() -> Result<Box<dyn Compiler>> + Send + Sync + 'static,
    ) -> Self {
        let (identity, loaded) = Default::default();
        Self { backend, describe: Box::new(describe), open: Box::new(open), identity, loaded }
    }

    pub fn identity(&self) -> &Identity {
        self.identity.get_or_init(&self.describe)
    }

    /// Finds and loads it. A failure is tried again by the next call.
    pub fn load(&self) -> Result<Arc<Loaded>> {
        // Loading changes what a search finds, so the description comes first.
        self.identity();
        let mut slot = lock(&self.loaded);
        if let Some(loaded) = &*slot {
            return Ok(loaded.clone());
        }
        let compiler = (self.open)()?;
        let files = compiler.files().into_iter().map(|file| (file.clone(), stamp(&file))).collect();
        Ok(slot.insert(Arc::new(Loaded { compiler, files })).clone())
    }
}
