//! One compilation: through the cache if it can be, and else through the compiler.

use super::cache::entry::{self, Key};
use super::includes::Includes;
use super::mirror::Mirror;
use super::{CompileOptions, DiskCache};
use crate::backend::{self, CompileJob, Compiled, LazyCompiler, stamp};
use crate::{Context, Result, Target};

/// A compiler, and what it is to compile for.
pub(crate) struct Destination<'a> {
    compiler: &'a LazyCompiler,
    architecture: &'a str,
    warp_size: u32,
}

impl<'a> Destination<'a> {
    pub fn of(context: &'a Context) -> Result<Self> {
        context.native().check()?;
        let device = context.device();
        let compiler = device.runtime().driver().compiler();
        Ok(Self { compiler, architecture: device.architecture(), warp_size: device.warp_size() })
    }

    pub fn offline(target: &'a Target) -> Result<Self> {
        let compiler = backend::offline_compiler(target.backend())?;
        Ok(Self { compiler, architecture: target.architecture(), warp_size: target.warp_size() })
    }

    pub fn compile(
        &self,
        source: &str,
        options: &CompileOptions,
        relocatable: bool,
    ) -> Result<Compiled> {
        let job = options.job(self.compiler.backend, source, self.architecture, self.warp_size)?;
        let job = CompileJob { relocatable, ..job };
        let cache = if options.cache { DiskCache::from_env()? } else { None };
        let slot = cache.as_ref().and_then(|cache| Some((cache, self.key(&job)?)));
        let stored = slot.and_then(|(cache, key)| entry::decode(&key, &cache.read(&key)?));
        if let Some((compiled, files)) = stored
            && files.iter().all(|(file, then)| stamp(file) == *then)
        {
            return Ok(compiled);
        }

        let loaded = self.compiler.load()?;
        let mut cleaned = job.clone();
        let _mirror = Mirror::apply(&mut cleaned, &Includes::of(&job, self.compiler.identity()))?;
        let compiled = loaded.compiler.compile(&cleaned)?;
        // A header may have changed while the compiler ran.
        if let Some((cache, key)) = slot.filter(|(_, key)| self.key(&job) == Some(*key))
            && let Some(bytes) = entry::encode(&key, &compiled, &loaded.files)
        {
            cache.write(&key, &bytes);
        }
        Ok(compiled)
    }

    /// `None` if the output depends on something that cannot be known beforehand.
    fn key(&self, job: &CompileJob) -> Option<Key> {
        let identity = self.compiler.identity();
        let Includes { files, is_complete } = Includes::of(job, identity);
        let release = (env!("CARGO_PKG_VERSION"), self.compiler.backend);
        is_complete.then(|| Key::of(&(release, identity, job, files)))
    }
}
