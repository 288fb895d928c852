//! Deciding which built-in headers a source gets.
//!
//! 1. A source that includes nothing gets none, so that it pays nothing for them. Any other gets
//!    each one whose name the user's own headers and folders do not have.
//! 2. If it fails for a name that a [`Part`] has, it is compiled again with that part ahead of it,
//!    until it compiles or asks for nothing new. A source that defines such a name itself never
//!    asks, so it never meets ours.
//! 3. Portable source that still fails is tried once with nothing built in, since it may be written
//!    for the system's headers. So all that compiles with the prelude alone keeps compiling.
//!
//! A failed pass ends in the compiler's front end, and the disk cache keeps only the result.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::includes::Includes;
use super::log;
use crate::compiler::Compile;
use crate::include::{self, BuiltIns, Part};
use crate::job::{CompileJob, Compiled, Dialect};
use crate::{Backend, ErrorKind, Result};

/// Functions that the 16-bit floats have more overloads of.
const OVERLOADED: [&str; 3] = ["atomicAdd", "__ld", "__st"];

/// Compiles `job` with what it turns out to need.
pub(super) fn compile(
    compiler: &dyn Compile,
    backend: Backend,
    mut job: CompileJob,
    includes: &Includes,
) -> Result<Compiled> {
    // These correct HIP's own, so no error would ask for them.
    if (backend, job.dialect) == (Backend::Rocm, Dialect::Cuda) {
        job.built_ins.parts.insert(Part::Intrinsics);
    }
    job.built_ins.meets_libcudacxx = backend == Backend::Cuda && reaches_libcudacxx(includes);
    let error = loop {
        if includes.is_any || !job.built_ins.parts.is_empty() {
            job.built_ins.names = free_names(backend, &job, includes);
            job.built_ins.clashing = clashing_macros(&job, includes);
        }
        let error = match compiler.compile(&job) {
            Err(error) if error.kind() == ErrorKind::Compile => error,
            outcome => return outcome,
        };
        let before = job.built_ins.parts.len();
        job.built_ins.parts.extend(wanted_by(error.log().unwrap_or_default()));
        if job.built_ins.parts.len() == before {
            break error;
        }
    };
    if job.dialect != Dialect::Portable || !includes.is_any {
        return Err(error);
    }
    job.built_ins = BuiltIns::default();
    compiler.compile(&job).or(Err(error))
}

/// The parts that have what the errors in `log` miss.
fn wanted_by(log: &str) -> impl Iterator<Item = Part> {
    let has_float16 = log.contains("polygpu::Float16") || log.contains("__half");
    let has_ptx = log.lines().any(|line| line.contains("constraint") && line.ends_with("in asm"));
    let named = log::unknown_names(log).flat_map(move |name| {
        let is_overload = has_float16 && OVERLOADED.iter().any(|start| name.starts_with(start));
        Part::having(name).chain(is_overload.then_some(Part::Float16))
    });
    let is_ambiguous = log.contains("more than one instance of overloaded function");
    named.chain(has_ptx.then_some(Part::UnusedPtx)).chain(is_ambiguous.then_some(Part::Promotions))
}

/// The user's macros that would spoil a built-in file. One is left out if it is not certain what it
/// stands for, since it could not be restored.
fn clashing_macros(job: &CompileJob, includes: &Includes) -> BTreeMap<String, String> {
    let files = includes.own_files().map(|(_, text)| text);
    let given = job.defines.iter().map(|(name, value)| format!("#define {name} {value}").into());
    let in_memory = job.headers.iter().map(|(_, text)| text).chain([&job.source]).map(Cow::from);
    let mut found = BTreeMap::<String, BTreeSet<String>>::new();
    for text in files.chain(given).chain(in_memory) {
        let text = text.replace("\\\r\n", "").replace("\\\n", "");
        for (name, text) in include::macros_of(&text).filter(|it| include::clashes_with(it.0)) {
            found.entry(name.into()).or_default().insert(text.into());
        }
    }
    let only = |(name, mut definitions): (String, BTreeSet<String>)| {
        let text = definitions.pop_first().filter(|_| definitions.is_empty())?;
        let is_whole = text.matches("/*").count() == text.matches("*/").count();
        let is_certain = is_whole && !job.flags.iter().any(|flag| flag.contains(&name));
        is_certain.then_some((name, text))
    };
    found.into_iter().filter_map(only).collect()
}

/// The public names that are not the user's. Every compiler looks at headers in memory before it
/// looks in folders, so one that is to lose must be left out.
fn free_names(backend: Backend, job: &CompileJob, includes: &Includes) -> BTreeSet<&'static str> {
    // One include path may serve several targets, and a vendor's headers compile only for its own.
    let is_hip = (backend, job.dialect) == (Backend::Rocm, Dialect::Portable);
    let is_usable = |folder: &Path, name: &str| {
        if has_libcudacxx(folder) || folder.join("driver_types.h").is_file() {
            // NVRTC takes the host functions of this one only with the CUDA dialect's options.
            backend == Backend::Cuda && (name != "cuda.h" || job.dialect == Dialect::Cuda)
        } else if folder.join("hip/hip_version.h").is_file() {
            // These two declare the prelude's functions again, with other types.
            is_hip && !matches!(name, "hip/hip_bf16.h" | "hip/hip_fp8.h")
        } else {
            true
        }
    };
    let is_taken = |name: &str| {
        job.headers.iter().any(|(own, _)| own == name)
            || includes.folders.iter().any(|it| it.join(name).is_file() && is_usable(it, name))
            // Only NVRTC looks in memory even before it looks beside the file that includes.
            || backend == Backend::Cuda && includes.neighbours.contains(name)
    };
    include::public().map(|(name, _)| name).filter(|name| !is_taken(name)).collect()
}

fn has_libcudacxx(folder: &Path) -> bool {
    folder.join("cuda/std/version").is_file()
}

fn reaches_libcudacxx(includes: &Includes) -> bool {
    let libraries = includes.folders.iter().filter(|folder| has_libcudacxx(folder));
    (libraries.map(|folder| folder.join("cuda/std")))
        .any(|library| includes.files.keys().any(|file| file.starts_with(&library)))
}
