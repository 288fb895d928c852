//! One compilation: through the cache if it can be, and else through the compiler.

use std::sync::LazyLock;

use crate::cache::entry::{self, Key};
use crate::compiler::{Compile, stamp};
use crate::cpp::preprocess::Doubts;
use crate::includes::Includes;
use crate::job::{CompileJob, Compiled, Input};
use crate::mirror::Mirror;
use crate::ptx::{self, Translation};
use crate::survey::Survey;
use crate::whole::DeviceHalf;
use crate::{Backend, CompileOptions, Compiler, DiskCache, Image, Result, Target, Unit, include};

impl Image {
    /// Compiles `source` as `Context::compile` would for such a device. It needs the target's
    /// compiler, but no driver.
    pub fn compile(source: &str, target: &Target, options: &CompileOptions) -> Result<Self> {
        Ok(Compiler::of(target.backend())?.compile(source, target, options)?.named(target))
    }
}

impl Input<'_> {
    /// The job as its compiler gets it, and the folder that it may need.
    fn prepare(self, compiler: &dyn Compile) -> Result<(CompileJob, Option<Mirror>)> {
        let mut survey = Survey::new(self);
        survey.predefined.insert_str(0, &compiler.version_macros());
        let code = survey.code(Doubts::Guess);
        let translation = match self.backend {
            Backend::Cuda => Translation::default(),
            _ => Translation::of(&survey, &code),
        };
        let built_ins = self.built_ins(&survey, &code, &translation.ahead)?;
        let mut job = CompileJob { built_ins, ..self.job.clone() };
        let on_disk = translation.apply(&mut job);
        let mirror = Mirror::apply(&mut job, self.includes, &on_disk)?;
        Ok((job, mirror))
    }
}

impl Compiler {
    /// Compiles `source` for `target`, or takes the result from the [`DiskCache`].
    pub fn compile(
        &self,
        source: &str,
        target: &Target,
        options: &CompileOptions,
    ) -> Result<Image> {
        Image::from_compiled(self.cached(options.job(source, target)?, options)?)
    }

    /// The same, but for a linker.
    pub fn compile_unit(
        &self,
        source: &str,
        target: &Target,
        options: &CompileOptions,
    ) -> Result<Unit> {
        let job = CompileJob { relocatable: true, ..options.job(source, target)? };
        Unit::new(&options.name, self.cached(job, options)?)
    }

    fn cached(&self, job: CompileJob, options: &CompileOptions) -> Result<Compiled> {
        let scan = || Includes::of(&job, self.identity());
        let includes = scan();
        let cache = if options.cache { DiskCache::from_env()? } else { None };
        let slot = cache.as_ref().and_then(|cache| Some((cache, self.key(&job, &includes)?)));
        let stored = slot.and_then(|(cache, key)| entry::decode(&key, &cache.read(&key)?));
        let (name, architecture) = (&job.name, &job.architecture);
        let why = match stored {
            Some((compiled, files)) if files.iter().all(|(file, then)| stamp(file) == *then) => {
                ::log::debug!("found {name} for {architecture} in the cache");
                return Ok(compiled);
            }
            Some(_) => "the compiler has changed",
            None if slot.is_some() => "it is not in the cache",
            None if cache.is_some() => "not all of its includes are known, so it is not cached",
            None => "the cache is off",
        };
        ::log::debug!("compiling {name} for {architecture}: {why}");

        let loaded = self.load()?;
        let compiled = match DeviceHalf::of(Input {
            backend: self.backend,
            job: &job,
            includes: &includes,
        })? {
            None => self.run(&*loaded.compiler, &job, &includes)?,
            Some(half) => {
                let includes = Includes::of(&half.job, self.identity());
                half.finish(self.run(&*loaded.compiler, &half.job, &includes))?
            }
        };
        // A header may have changed while the compiler ran.
        if let Some((cache, key)) = slot.filter(|(_, key)| self.key(&job, &scan()) == Some(*key))
            && let Some(bytes) = entry::encode(&key, &compiled, &loaded.files)
        {
            cache.write(&key, &bytes);
        }
        Ok(compiled)
    }

    fn run(&self, with: &dyn Compile, job: &CompileJob, includes: &Includes) -> Result<Compiled> {
        let backend = self.backend;
        let input = Input { backend, job, includes };
        let (complete, _mirror) = input.prepare(with)?;
        let mut compiled = with.compile(&complete).map_err(|error| input.explain(error))?;
        // A unit may well hold only functions for others.
        if !job.relocatable && Image::from_compiled(compiled.clone())?.kernels().is_empty() {
            compiled.log += &input.no_kernel();
        }
        Ok(compiled)
    }

    /// `None` if the output depends on something that cannot be known beforehand.
    fn key(&self, job: &CompileJob, includes: &Includes) -> Option<Key> {
        static HEADERS: LazyLock<Key> =
            LazyLock::new(|| Key::of(&(include::FILES, include::PUBLIC, ptx::INSTRUCTIONS)));
        includes.is_complete.then(|| {
            let release = (env!("CARGO_PKG_VERSION"), self.backend, HEADERS.0);
            // A path's own hash leaves out its separators.
            let files: Vec<_> =
                includes.files.iter().map(|(path, text)| (path.as_os_str(), text)).collect();
            Key::of(&(release, self.identity(), job, files))
        })
    }
}
