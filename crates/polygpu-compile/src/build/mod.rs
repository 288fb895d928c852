//! Compiling kernels from a build script, so that the program needs no compiler where it runs.
//!
//! ```no_run
//! // In `main` of build.rs, with polygpu-compile among the build dependencies:
//! use polygpu_compile::build::{Kernels, MissingCompiler};
//!
//! Kernels::new()
//!     .files(["kernels/scale.cu", "kernels/sum.cu"])
//!     .targets(["sm_90", "compute_80", "gfx942", "host"])
//!     .missing_compiler(MissingCompiler::Warn)
//!     .compile("kernels.bundle");
//! ```
//!
//! The program then loads
//! `include_bytes!(concat!(env!("OUT_DIR"), "/kernels.bundle"))`, and finds the kernels of every
//! file in the one module. `examples/build-script` is a whole project.
//!
//! Files whose own host code launches their kernels become a [`Library`] instead.
//!
//! - Files compile in parallel, and each becomes a part of the bundle.
//! - If a macro names a header, cargo watches every file that a `#define` spells out, and the source's
//!   folder and the include folders whole. So keep such a source out of the package's own folder, where
//!   `target` is.
//! - Cargo cannot see a missing compiler being installed later, so touch `build.rs` then.
//! - The target `host` is for the machine that builds. When cross-compiling, its compiler counts as
//!   missing.

mod library;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

pub use library::Library;
use polygpu_base::env::Variable;

use crate::includes::Includes;
use crate::{
    Backend, Bundle, CompileOptions, Compiler, Error, ErrorKind, Image, Result, SourceFile, Target,
};

const DOCS_RS: &str = "DOCS_RS";

/// What to do about a target whose compiler is not installed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MissingCompiler {
    /// Fail the build, unless `DOCS_RS` is set, as it is where docs.rs builds documentation.
    #[default]
    Fail,
    /// Leave the target out of the bundle, and have cargo show a warning. Loading the bundle on
    /// such a device then fails, and names the targets that it has.
    Warn,
}

/// Source files to compile into one [`Bundle`], with a [part](crate::BundlePart) for each.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Kernels {
    /// Each with its own options, if it has any.
    files: Vec<(PathBuf, Option<CompileOptions>)>,
    targets: Vec<String>,
    options: CompileOptions,
    missing_compiler: MissingCompiler,
}

impl Kernels {
    /// No files and no targets yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a [source file](SourceFile). Cargo runs a build script in its package's folder.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        self.files([path])
    }

    /// Adds several.
    pub fn files(mut self, paths: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.files.extend(paths.into_iter().map(|path| (path.into(), None)));
        self
    }

    /// Adds a file that is compiled with `options` in place of the [common ones](Self::options),
    /// such as one with templates to [instantiate](CompileOptions::instantiate).
    pub fn file_with(mut self, path: impl Into<PathBuf>, options: CompileOptions) -> Self {
        self.files.push((path.into(), Some(options)));
        self
    }

    /// Adds [`Target`]s, or their names.
    pub fn targets(mut self, targets: impl IntoIterator<Item: ToString>) -> Self {
        self.targets.extend(targets.into_iter().map(|target| target.to_string()));
        self
    }

    /// The options for each file that has none of its own.
    pub fn options(mut self, options: CompileOptions) -> Self {
        self.options = options;
        self
    }

    /// What to do about a target whose compiler is not installed. At first, that fails the build.
    pub fn missing_compiler(mut self, choice: MissingCompiler) -> Self {
        self.missing_compiler = choice;
        self
    }

    /// Writes the bundle to the file `name` in cargo's `OUT_DIR`, and gives its path.
    ///
    /// Cargo is told to run the script again when a source, a header or a variable that chooses a
    /// compiler changes, and it shows the compilers' warnings. On a failure, this prints the
    /// compiler's messages as they are and ends the process.
    pub fn compile(&self, name: impl AsRef<Path>) -> PathBuf {
        self.try_compile(name).unwrap_or_else(|error| exit(&error))
    }

    /// [`compile`](Self::compile), but a failure is returned.
    pub fn try_compile(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let folder = out_dir("`Bundle::compile` and `Bundle::save`")?;
        if self.files.is_empty() || self.targets.is_empty() {
            return Err(Error::invalid("a bundle needs at least one file and one target"));
        }
        let targets = self.targets.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>()?;
        let built = in_parallel(&self.files, |(path, own)| {
            self.build_file(path, own.as_ref().unwrap_or(&self.options), &targets)
        });

        let (mut bundle, mut report) = (Bundle::new(), Report::default());
        for ((path, _), outcome) in self.files.iter().zip(built) {
            let (part, own) = outcome?;
            bundle.append(&path.to_string_lossy(), part);
            report.merge(own);
        }
        let instructions = report.instructions(&targets)?;
        let path = folder.join(name);
        bundle.save(&path)?;
        instructions.iter().for_each(|line| println!("cargo::{line}"));
        Ok(path)
    }

    /// docs.rs has no GPU compiler, and never runs what it builds.
    fn may_leave_out(&self) -> bool {
        self.missing_compiler == MissingCompiler::Warn || Variable::foreign(DOCS_RS).get().is_some()
    }

    fn build_file(
        &self,
        path: &Path,
        options: &CompileOptions,
        targets: &[Target],
    ) -> Result<(Bundle, Report)> {
        let file = SourceFile::read(path)?;
        let (options, mut images, mut report) =
            (file.options(options), Vec::new(), Report::default());
        report.inputs.insert(path.into());
        for target in targets {
            match refuse_cross(target).and_then(|()| Image::compile(file.text(), target, &options))
            {
                Ok(image) => {
                    report.inputs.extend(headers(&file, target, &options)?);
                    report.warnings.insert(image.log().trim_end().into());
                    images.push(image);
                }
                Err(error) if error.kind() == ErrorKind::Unavailable && self.may_leave_out() => {
                    let advice = error.advice().unwrap_or("install its compiler");
                    report.warnings.insert(format!(
                        "no kernels are built for {target}: {}\nhelp: {advice}; then touch build.rs",
                        error.summary()
                    ));
                }
                Err(error) => {
                    return Err(error.context(format_args!("{} for {target}", path.display())));
                }
            }
        }
        Ok((Bundle::from_iter(images), report))
    }
}

/// Fails the build script, without a panic's words around the compiler's messages.
fn exit(error: &Error) -> ! {
    eprintln!("error: {error}");
    std::process::exit(1)
}

/// Where a build script writes. The error advises the calls that serve `elsewhere`.
fn out_dir(elsewhere: &str) -> Result<PathBuf> {
    Variable::foreign("OUT_DIR").path().ok_or_else(|| {
        Error::invalid("OUT_DIR is not set, so this is not a build script")
            .with_advice(format!("elsewhere, use {elsewhere}"))
    })
}

/// What cargo is to be told.
#[derive(Default)]
struct Report {
    inputs: BTreeSet<PathBuf>,
    warnings: BTreeSet<String>,
}

impl Report {
    fn merge(&mut self, other: Self) {
        self.inputs.extend(other.inputs);
        self.warnings.extend(other.warnings);
    }

    /// Each is one line, so that no name or message can pass for an instruction.
    fn instructions(&self, targets: &[Target]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for path in &self.inputs {
            let name =
                path.to_str().filter(|name| !name.contains(['\n', '\r'])).ok_or_else(|| {
                    Error::invalid(format!("cargo cannot watch a file with the name {path:?}"))
                })?;
            lines.push(format!("rerun-if-changed={name}"));
        }
        let variables: BTreeSet<_> =
            targets.iter().flat_map(|it| variables(it.backend())).chain(&[DOCS_RS]).collect();
        lines.extend(variables.iter().map(|name| format!("rerun-if-env-changed={name}")));
        let warnings = self.warnings.iter().flat_map(|text| text.lines());
        lines.extend(warnings.map(|line| format!("warning={line}")));
        Ok(lines)
    }
}

/// Those by which a user chooses the compiler.
fn variables(backend: Backend) -> &'static [&'static str] {
    match backend {
        Backend::Cuda => {
            &["POLYGPU_NVRTC_LIB", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]
        }
        Backend::Rocm => {
            &["POLYGPU_HIPRTC_LIB", "ROCM_PATH", "HIP_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]
        }
        _ => &["CXX"],
    }
}

/// Every header that the compiler may have read. Where a macro names one, that is all of the
/// include folders.
fn headers(file: &SourceFile, target: &Target, options: &CompileOptions) -> Result<Vec<PathBuf>> {
    let job = options.job(file.text(), target)?;
    let found = Includes::of(&job, Compiler::of(target.backend())?.identity());
    let folders = job.include_dirs.iter().filter(|_| !found.is_complete).map(PathBuf::from);
    // Cargo takes a path that does not exist for one that has changed.
    Ok(found.files.keys().cloned().chain(folders.filter(|it| it.exists())).collect())
}

/// The host backend compiles for the machine that it runs on.
fn refuse_cross(target: &Target) -> Result<()> {
    let differs =
        |name, own: &str| Variable::foreign(name).get().is_some_and(|wanted| wanted != own);
    let is_cross = differs("CARGO_CFG_TARGET_ARCH", std::env::consts::ARCH)
        || differs("CARGO_CFG_TARGET_OS", std::env::consts::OS);
    if target.backend() == Backend::Host && is_cross {
        let message = "the host backend has no compiler for another kind of machine";
        return Err(Error::new(ErrorKind::Unavailable, message)
            .with_advice("build on such a machine, or leave the target `host` out"));
    }
    Ok(())
}

/// `work` on each item, on as many threads as cargo allows. The results are in the items' order.
fn in_parallel<T: Sync, R: Send + Sync>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let jobs = Variable::foreign("NUM_JOBS").parse().ok().flatten().unwrap_or(1);
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for index in indices.take_while(|&index| index < items.len()) {
            results[index].get_or_init(|| work(&items[index]));
        }
    };
    thread::scope(|scope| {
        for _ in 1..items.len().min(jobs) {
            // The vendors' compilers recurse deeply. A thread that cannot start only costs time.
            let _ = thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
