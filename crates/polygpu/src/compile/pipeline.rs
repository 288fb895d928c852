//! One compilation: through the cache if it can be, and else through the compiler.

use std::sync::LazyLock;

use super::cache::entry::{self, Key};
use super::explain::Input;
use super::includes::Includes;
use super::mirror::Mirror;
use super::{CompileOptions, DiskCache, built_ins};
use crate::backend::{self, CompileJob, Compiled, Compiler, LazyCompiler, include, stamp};
use crate::{Context, Image, Result, Target};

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
        let scan = || Includes::of(&job, self.compiler.identity());
        let includes = scan();
        let cache = if options.cache { DiskCache::from_env()? } else { None };
        let slot = cache.as_ref().and_then(|cache| Some((cache, self.key(&job, &includes)?)));
        let stored = slot.and_then(|(cache, key)| entry::decode(&key, &cache.read(&key)?));
        let (name, architecture) = (&job.name, self.architecture);
        let why = match stored {
            Some((compiled, files)) if files.iter().all(|(file, then)| stamp(file) == *then) => {
                log::debug!("found {name} for {architecture} in the cache");
                return Ok(compiled);
            }
            Some(_) => "the compiler has changed",
            None if slot.is_some() => "it is not in the cache",
            None if cache.is_some() => "not all of its includes are known, so it is not cached",
            None => "the cache is off",
        };
        log::debug!("compiling {name} for {architecture}: {why}");

        let loaded = self.compiler.load()?;
        let compiled = self.run(&*loaded.compiler, &job, &includes)?;
        // A header may have changed while the compiler ran.
        if let Some((cache, key)) = slot.filter(|(_, key)| self.key(&job, &scan()) == Some(*key))
            && let Some(bytes) = entry::encode(&key, &compiled, &loaded.files)
        {
            cache.write(&key, &bytes);
        }
        Ok(compiled)
    }

    fn run(&self, with: &dyn Compiler, job: &CompileJob, includes: &Includes) -> Result<Compiled> {
        let backend = self.compiler.backend;
        let input = Input { backend, job, includes };
        let mut cleaned = job.clone();
        let _mirror = Mirror::apply(&mut cleaned, includes)?;
        let mut compiled = built_ins::compile(with, backend, cleaned, includes)
            .map_err(|error| input.explain(error))?;
        // A unit may well hold only functions for others.
        if !job.relocatable && Image::from_compiled(compiled.clone())?.kernels().is_empty() {
            compiled.log += &input.no_kernel();
        }
        Ok(compiled)
    }

    /// `None` if the output depends on something that cannot be known beforehand.
    fn key(&self, job: &CompileJob, includes: &Includes) -> Option<Key> {
        static HEADERS: LazyLock<Key> =
            LazyLock::new(|| Key::of(&(include::FILES, include::PUBLIC)));
        includes.is_complete.then(|| {
            let release = (env!("CARGO_PKG_VERSION"), self.compiler.backend, HEADERS.0);
            // A path's own hash leaves out its separators.
            let files: Vec<_> =
                includes.files.iter().map(|(path, bytes)| (path.as_os_str(), bytes)).collect();
            Key::of(&(release, self.compiler.identity(), job, files))
        })
    }
}
