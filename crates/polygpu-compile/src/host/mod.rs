//! Source to shared object: preprocess, rewrite, compile, link.
//!
//! The compiler runs once after preprocessing. Each kernel's body moves into a local class, beside a
//! static descriptor whose mangled name contains the kernel's. So overloads, namespaces and templates
//! need no demangling.

mod checked;
mod object;
mod rewrite;
mod unit;

use std::path::{Path, PathBuf};

use self::rewrite::KernelForm;
use crate::compiler::{Compile, Compiler, Identity, system_include_dirs};
use crate::format::host::{ARCHITECTURE, Image, abi, has_fma};
use crate::job::{CompileJob, Compiled};
use crate::scratch::Scratch;
use crate::toolchain::{Outcome, Toolchain};
use crate::{Backend, Error, ErrorKind, Result, Unit, prelude};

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
    "-fdiagnostics-color=never",
];

/// What makes GCC's kernels as fast as they can be. clang unrolls by itself, or lacks the option.
const GCC_TUNING: &[&str] = &[
    "-funroll-loops",
    // Shared memory is thread-local. Only in this form is its look-up moved out of loops.
    #[cfg(target_arch = "x86_64")]
    "-mtls-dialect=gnu2",
];

/// Or it would leave the products of a running sum unfused, where it thinks that faster.
const GCC_FUSING: &[&str] = &["--param=avoid-fma-max-bits=0"];

/// With these GCC neither copies a call nor merges two. So an address stands for one place in the
/// source, which tells whether lanes are in the same branch.
const GCC_KEEPING_CALLS: &[&str] = &[
    "-fno-crossjumping",
    "-fno-tree-tail-merge",
    "-fno-thread-jumps",
    "--param=max-jump-thread-duplication-stmts=0",
    "-fno-tree-ch",
    "-fno-unroll-loops",
    "-fno-partial-inlining",
    "-freorder-blocks-algorithm=simple",
];

const HEADERS: &str = "../headers";
const UNIT: &str = "../unit.cpp";
const OBJECT: &str = "../unit.o";
const REWRITTEN: &str = "../rewritten.ii";
const IMAGE: &str = "../image.so";
const EXPORTS: &str = "../exports.map";

const BUILD: &[&str] = &[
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
    "-c",
];

const LINK: &[&str] = &[
    "-shared",
    "-nostdlib",
    "-Wl,-z,defs",
    // Or the loader would call any function that is named `_init` or `_fini`.
    "-Wl,-init=__polygpu_no_function,-fini=__polygpu_no_function",
    "-Wl,--version-script=../exports.map",
    "-o",
    IMAGE,
    "-lm",
    "-lc",
    "-lgcc",
];

const CONSTANTS_ONLY: &str = "give `__device__`, `__constant__` and static variables constant \
                              initialisers and no destructors, as a GPU requires";

struct HostCompiler {
    toolchain: Toolchain,
    /// It instruments what it compiles, unless that is for the linker.
    checks: bool,
}

impl Compiler {
    /// The system's C++ compiler. With `checks`, its images look for bugs as they run.
    pub fn host(checks: bool) -> Self {
        let describe = move || {
            let mut flags = [
                LANGUAGE,
                GCC_TUNING,
                GCC_FUSING,
                GCC_KEEPING_CALLS,
                fma_instructions(),
                BUILD,
                LINK,
            ]
            .concat();
            if checks {
                flags.extend([checked::INSTRUMENT, checked::INSTRUMENT_WITH_GCC].concat());
                flags.extend(checked::INSTRUMENT_WITH_CLANG);
            }
            Identity {
                settings: Toolchain::settings()
                    .into_iter()
                    .chain(flags.iter().map(Into::into))
                    .collect(),
                prelude: [unit::BUILT_INS.into(), prelude::HOST.texts()].concat(),
                include_dirs: system_include_dirs(),
            }
        };
        Self::new(Backend::Host, describe, move || {
            Ok(Box::new(HostCompiler { toolchain: Toolchain::find("the host backend")?, checks }))
        })
    }
}

fn tuning(toolchain: &Toolchain) -> &'static [&'static str] {
    if toolchain.is_gcc { GCC_TUNING } else { &[] }
}

/// x86-64 CPUs from before 2013 lack them, and there nothing is fused.
fn fma_instructions() -> &'static [&'static str] {
    if cfg!(target_arch = "x86_64") && has_fma() {
        &["-mfma", "-mprefer-vector-width=128"]
    } else {
        &[]
    }
}

/// Plain `a * b + c` rounds once if it may, as on a GPU. `fast_math` changes nothing: what the
/// compiler's own would allow, NVIDIA's does not.
fn floating_point(toolchain: &Toolchain, job: &CompileJob) -> Vec<&'static str> {
    if !job.fused_multiply_add {
        return vec!["-ffp-contract=off"];
    }
    let for_gcc = if toolchain.is_gcc { GCC_FUSING } else { &[] };
    [&["-ffp-contract=fast"], fma_instructions(), for_gcc].concat()
}

impl Compile for HostCompiler {
    fn files(&self) -> Vec<PathBuf> {
        self.toolchain.files()
    }

    fn link(&self, units: &[Unit]) -> Result<Compiled> {
        object::require_alike(units)?;
        let scratch = Scratch::new(&self.toolchain)?;
        let names: Vec<_> = (0..units.len()).map(|index| format!("unit{index}.o")).collect();
        names
            .iter()
            .zip(units)
            .try_for_each(|(name, unit)| scratch.write(name, unit.as_bytes()))?;
        link_objects(&scratch, &names.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn compile(&self, job: &CompileJob) -> Result<Compiled> {
        if job.architecture != ARCHITECTURE {
            return Err(Error::unsupported(format!(
                "the host backend compiles for {ARCHITECTURE}, not {}",
                job.architecture
            )));
        }
        let scratch = Scratch::new(&self.toolchain)?;
        // A unit may be linked with stored ones, which are not instrumented.
        let is_checked = self.checks && !job.relocatable;
        let mut object = compile_object(&scratch, job, is_checked)?;
        if job.relocatable {
            return Ok(object);
        }
        let mut inputs = vec![OBJECT];
        if is_checked {
            checked::leave_gaps(&mut object.image);
            scratch.write(OBJECT, &object.image)?;
            inputs.extend(checked::checker(&scratch, job)?);
        }
        let linked = link_objects(&scratch, &inputs).map_err(|error| error.context(&job.name))?;
        Ok(Compiled { image: linked.image, log: object.log + &linked.log, ..object })
    }
}

fn compile_object(scratch: &Scratch<'_>, job: &CompileJob, is_checked: bool) -> Result<Compiled> {
    scratch.write(UNIT, unit::assemble(job, is_checked))?;
    for (name, text) in job.all_headers() {
        scratch.write(&format!("{HEADERS}/{name}"), &*text)?;
    }
    if Path::new(&job.name).file_name().is_some_and(|name| *name == *job.name) {
        // With this file the compiler quotes the offending lines; without, it only counts them.
        scratch.write(&job.name, &job.source).ok();
    }
    let mut options = LANGUAGE.to_vec();
    options.extend(floating_point(scratch.toolchain, job));
    options.extend(tuning(scratch.toolchain));
    if is_checked {
        options.extend(checked::INSTRUMENT);
        let is_gcc = scratch.toolchain.is_gcc;
        options.extend(if is_gcc {
            checked::INSTRUMENT_WITH_GCC
        } else {
            checked::INSTRUMENT_WITH_CLANG
        });
    }
    options.extend(job.line_info.then_some("-g1"));
    let flags: Vec<_> = job.flags.iter().map(String::as_str).collect();
    let run = |step: &[&str]| scratch.run(&[&options, step, &flags]);
    let failed = |log: String| {
        Error::new(ErrorKind::Compile, format!("could not compile {}", job.name)).with_log(log)
    };

    let mut preprocess = vec!["-E", UNIT, "-I", HEADERS];
    preprocess.extend(job.include_dirs.iter().flat_map(|folder| ["-I", folder]));
    let Outcome { succeeded, output, log } = run(&preprocess)?;
    let text = String::from_utf8_lossy(&output);
    let Some((built_ins, source)) = text.split_once(unit::END_OF_BUILT_INS).filter(|_| succeeded)
    else {
        return Err(failed(log));
    };
    let keeps_calls =
        scratch.toolchain.is_gcc && (is_checked || rewrite::tells_calls_apart(source));
    let keeping = if keeps_calls { GCC_KEEPING_CALLS } else { &[] };
    let launchable = [BUILD, keeping, &[REWRITTEN, "-o", OBJECT]].concat();
    let compile = |form, step: &[&str]| {
        scratch.write(REWRITTEN, [built_ins, &rewrite::rewrite(source, form)].concat())?;
        run(step)
    };

    let form = if is_checked { KernelForm::Checked } else { KernelForm::Launchable };
    let built = compile(form, &launchable)?;
    if !built.succeeded {
        let plain = compile(KernelForm::Plain, &["-fsyntax-only", REWRITTEN])?;
        return Err(failed(log + if plain.succeeded { &built.log } else { &plain.log }));
    }
    let image = scratch.read(OBJECT)?;
    let symbols = job.instances.iter().enumerate().map(|(index, expression)| {
        let symbol = object::instance(&image, index).ok_or_else(|| job.not_a_kernel(expression))?;
        Ok((expression.clone(), symbol))
    });
    let symbols = symbols.collect::<Result<_>>()?;
    Ok(Compiled { symbols, image, log: log + &built.log, is_stateless: false })
}

fn link_objects(scratch: &Scratch<'_>, objects: &[&str]) -> Result<Compiled> {
    // The loader would let modules share an exported variable, such as a template's under GCC.
    scratch.write(EXPORTS, format!("{{ global: {}; local: *; }};", abi::MODULE_SYMBOL))?;
    let Outcome { succeeded, log, .. } = scratch.run(&[objects, LINK])?;
    if !succeeded {
        // Only a function's static variable that is initialised at run time needs a guard.
        let guarded = log.contains("__cxa_guard_acquire");
        let error = Error::new(ErrorKind::Compile, "the code did not link").with_log(log);
        return Err(if guarded { error.with_advice(CONSTANTS_ONLY) } else { error });
    }
    let image = scratch.read(IMAGE)?;
    check(&Image::parse(&image)?)?;
    Ok(Compiled { image, log, ..Compiled::default() })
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

#[cfg(any(test, fuzzing))]
pub(crate) fn rewrite_each_way(source: &str) -> [String; 3] {
    [KernelForm::Launchable, KernelForm::Checked, KernelForm::Plain]
        .map(|form| rewrite::rewrite(source, form))
}
