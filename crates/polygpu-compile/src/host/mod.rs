//! Source to shared object: preprocess, rewrite, compile, link.

mod checked;
mod lex;
mod object;
mod rewrite;
mod scratch;
mod toolchain;
mod unit;

use std::path::{Path, PathBuf};

use self::rewrite::KernelForm;
use self::scratch::Scratch;
use self::toolchain::{Outcome, Toolchain};
use crate::compiler::{Compile, Compiler, Identity, system_include_dirs};
use crate::format::host::{ARCHITECTURE, Image, abi};
use crate::job::{CompileJob, Compiled};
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
    // So that `__fmul_rn` never fuses, and results are the same on every CPU.
    "-ffp-contract=off",
    "-fdiagnostics-color=never",
];

/// Without reassociation, which would undo the built-ins' rounding.
const FAST_MATH: &[&str] = &["-freciprocal-math", "-fno-signed-zeros", "-fno-trapping-math"];

/// What makes GCC's kernels as fast as they can be. clang unrolls by itself, or lacks the option.
const GCC_TUNING: &[&str] = &[
    "-funroll-loops",
    // Shared memory is thread-local. Only in this form is its look-up moved out of loops.
    #[cfg(target_arch = "x86_64")]
    "-mtls-dialect=gnu2",
];

const HEADERS: &str = "../headers";
const UNIT: &str = "../unit.cpp";
const OBJECT: &str = "../unit.o";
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
    "-c",
];

const LINK: &[&str] = &[
    "-shared",
    "-nostdlib",
    "-Wl,-z,defs",
    // Or the loader would call any function that is named `_init` or `_fini`.
    "-Wl,-init=__polygpu_no_function,-fini=__polygpu_no_function",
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

pub(crate) fn lazy(checks: bool) -> Compiler {
    let describe = move || {
        let mut flags = [LANGUAGE, FAST_MATH, GCC_TUNING, BUILD, LINK].concat();
        if checks {
            flags.extend([checked::INSTRUMENT, checked::INSTRUMENT_WITH_GCC].concat());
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
    Compiler::new(Backend::Host, describe, move || {
        Ok(Box::new(HostCompiler { toolchain: Toolchain::find()?, checks }))
    })
}

fn tuning(toolchain: &Toolchain) -> &'static [&'static str] {
    if toolchain.is_gcc { GCC_TUNING } else { &[] }
}

impl Compile for HostCompiler {
    fn files(&self) -> Vec<PathBuf> {
        self.toolchain.files()
    }

    fn link(&self, units: &[Unit]) -> Result<Compiled> {
        let narrowed = |unit: &&Unit| object::has_narrowed_warps(unit.as_bytes());
        if let (Some(narrow), Some(wide)) =
            (units.iter().find(narrowed), units.iter().find(|unit| !narrowed(unit)))
        {
            let message =
                format!("{} has warps of 32 lanes, and {} of 64", narrow.name(), wide.name());
            return Err(Error::new(ErrorKind::Compile, message)
                .with_advice("compile all the units in one dialect"));
        }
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
        // A unit may be linked with stored ones, whose scheduler is not the checker's.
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
    options.extend(if job.fast_math { FAST_MATH } else { &[] });
    options.extend(tuning(scratch.toolchain));
    if is_checked {
        options.extend(checked::INSTRUMENT);
        options.extend(if scratch.toolchain.is_gcc { checked::INSTRUMENT_WITH_GCC } else { &[] });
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
    let launchable = [BUILD, &[REWRITTEN, "-o", OBJECT]].concat();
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
pub(crate) fn rewrite_both_ways(source: &str) -> [String; 2] {
    [KernelForm::Checked, KernelForm::Plain].map(|form| rewrite::rewrite(source, form))
}
