//! Source to shared object: preprocess, rewrite, then compile and link in one run.

mod lex;
mod rewrite;
mod toolchain;
mod unit;

use std::fs;
use std::path::{Path, PathBuf};

use self::rewrite::KernelForm;
use self::toolchain::{Outcome, Toolchain};
use super::image::Image;
use super::{ARCHITECTURE, abi};
use crate::backend::{CompileJob, Compiled, Compiler};
use crate::{Error, ErrorKind, Result};

const LANGUAGE: &[&str] = &[
    "-std=c++17",
    "-O2",
    "-fPIC",
    "-fsigned-char",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-math-errno",
    // Kernels pun types freely.
    "-fno-strict-aliasing",
    // So that `__fmul_rn` never fuses, and results are the same on every CPU.
    "-ffp-contract=off",
    "-fdiagnostics-color=never",
];

const PREPROCESS: &[&str] = &["-E", "../unit.cpp"];
const REWRITTEN: &str = "../rewritten.ii";
const IMAGE: &str = "../image.so";

const BUILD: &[&str] = &[
    // This also keeps out the unique symbols with which `dlclose` would not unload the image.
    "-fvisibility=hidden",
    // A large frame must not step over its stack's guard.
    "-fstack-clash-protection",
    // The fiber switch keeps no shadow stack.
    #[cfg(target_arch = "x86_64")]
    "-fcf-protection=none",
    // The out-of-line atomics bring an initialiser.
    #[cfg(target_arch = "aarch64")]
    "-mno-outline-atomics",
    "-pipe",
    "-shared",
    "-nostdlib",
    "-Wl,-z,defs",
    REWRITTEN,
    "-o",
    IMAGE,
    "-lm",
    "-lc",
    "-lgcc",
];

const CONSTANTS_ONLY: &str = "give `__device__`, `__constant__` and static variables constant \
                              initialisers and no destructors, as a GPU requires";

pub(super) struct HostCompiler(Toolchain);

impl HostCompiler {
    pub(super) fn find() -> Result<Self> {
        Toolchain::find().map(Self)
    }
}

impl Compiler for HostCompiler {
    fn compile(&self, job: &CompileJob<'_>) -> Result<Compiled> {
        if job.architecture != ARCHITECTURE {
            return Err(Error::unsupported(format!(
                "the host backend compiles for {ARCHITECTURE}, not {}",
                job.architecture
            )));
        }
        let scratch = Scratch::new(&self.0, job)?;
        let failed = |log: String| {
            Error::new(ErrorKind::Compile, format!("could not compile {}", job.name)).with_log(log)
        };

        let Outcome { succeeded, output, log } = scratch.run(PREPROCESS)?;
        let text = String::from_utf8_lossy(&output);
        let Some((built_ins, source)) =
            text.split_once(unit::END_OF_BUILT_INS).filter(|_| succeeded)
        else {
            return Err(failed(log));
        };
        let compile = |form, options| {
            scratch.write(REWRITTEN, &[built_ins, &rewrite::rewrite(source, form)].concat())?;
            scratch.run(options)
        };

        let built = compile(KernelForm::Launchable, BUILD)?;
        if !built.succeeded {
            let plain = compile(KernelForm::Plain, &["-fsyntax-only", REWRITTEN])?;
            let error = failed(log + if plain.succeeded { &built.log } else { &plain.log });
            // Only a function's static variable that is initialised at run time needs a guard.
            let guarded = built.log.contains("__cxa_guard_acquire");
            return Err(if guarded { error.with_advice(CONSTANTS_ONLY) } else { error });
        }
        let image = fs::read(scratch.directory.join(IMAGE))
            .map_err(|error| Error::io("read the compiler's output", error))?;
        check(&Image::parse(&image)?).map_err(|error| error.context(job.name))?;
        Ok(Compiled { image, log: log + &built.log, symbols: Vec::new() })
    }
}

/// Refuses what a GPU's compiler would.
fn check(image: &Image) -> Result<()> {
    if image.has_initialisers {
        let message = "a variable needs a static initialiser, which would run on loading";
        return Err(Error::new(ErrorKind::Compile, message).with_advice(CONSTANTS_ONLY));
    }
    let limit = abi::MAX_SHARED_BYTES;
    match image.kernels.iter().find(|kernel| kernel.static_shared_bytes > limit) {
        Some(kernel) => Err(Error::new(
            ErrorKind::Compile,
            format!(
                "`{}` declares {} bytes of shared memory, and a block has {limit}",
                kernel.name, kernel.static_shared_bytes
            ),
        )),
        None => Ok(()),
    }
}

/// The files of one compilation.
struct Scratch<'a> {
    toolchain: &'a Toolchain,
    /// Where the compiler runs. It holds only the user's source, and the rest is in its parent.
    directory: PathBuf,
    _parent: tempfile::TempDir,
}

impl<'a> Scratch<'a> {
    fn new(toolchain: &'a Toolchain, job: &CompileJob<'_>) -> Result<Self> {
        let failed = |error| Error::io("make a temporary directory for the compiler", error);
        let parent = tempfile::Builder::new().prefix("polygpu-").tempdir().map_err(failed)?;
        let directory = parent.path().join("source");
        fs::create_dir(&directory).map_err(failed)?;
        let scratch = Self { toolchain, directory, _parent: parent };
        scratch.write("../unit.cpp", &unit::assemble(job))?;
        if Path::new(job.name).file_name().is_some_and(|name| name == job.name) {
            // With this file the compiler quotes the offending lines; without, it only counts them.
            scratch.write(job.name, job.source).ok();
        }
        Ok(scratch)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.directory.join(name), text)
            .map_err(|error| Error::io("write the compiler's input", error))
    }

    fn run(&self, options: &[&str]) -> Result<Outcome> {
        self.toolchain.run(&self.directory, &[LANGUAGE, options])
    }
}
