//! Whole CUDA files as a library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use polygpu_base::env::Variable;

use super::{DOCS_RS, Report, exit, in_parallel, out_dir, refuse_cross};
use crate::cache::entry::Key;
use crate::nvcc_flags::NvccFlags;
use crate::options::absolute;
use crate::scratch::Scratch;
use crate::toolchain::Toolchain;
use crate::whole::{self, EmbeddedFile, HostHalf, Language, Sources};
use crate::{Bundle, CompileOptions, Error, ErrorKind, Image, Result, SourceFile, Target};

/// CUDA files with their host code, built into a library that a program links and calls as it would
/// one from nvcc. The program also depends on `polygpu-cudart`, which is the runtime that they call.
///
/// Building needs Linux and a C++ compiler, and no toolkit. The library carries its sources, and each
/// kernel is compiled when it is first launched, for the device that is there, through the
/// [disk cache](crate::DiskCache).
///
/// ```no_run
/// // In `main` of build.rs:
/// polygpu_compile::build::Library::new()
///     .files(["kernels/attention.cu", "kernels/norm.cu"])
///     .flags(["-O3", "--use_fast_math", "-DHEAD_SIZE=128"])
///     .compile("kernels");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Library {
    files: Vec<PathBuf>,
    flags: Vec<String>,
    options: CompileOptions,
    targets: Vec<String>,
}

/// The object files of all sources, in a temporary folder.
struct Objects<'a> {
    scratch: Scratch<'a>,
    names: Vec<String>,
    report: Report,
}

impl Library {
    /// No files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file of CUDA, or one of C (`.c`) or C++ (`.cpp`, `.cc`, `.cxx`), which may call the runtime.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        self.files([path])
    }

    /// Adds several.
    pub fn files(mut self, paths: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.files.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Adds flags as nvcc takes them. Those that choose an architecture have no effect: see
    /// [`targets`](Self::targets). One that is not known fails the build.
    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Adds a folder in which `#include` looks.
    pub fn include_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options = self.options.include_dir(folder);
        self
    }

    /// Defines the macro `name` as `value`.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options = self.options.define(name, value);
        self
    }

    /// Also compiles every kernel now for these [`Target`]s, or their names. Such a device then needs
    /// no compiler, and any other still compiles at the first launch.
    pub fn targets(mut self, targets: impl IntoIterator<Item: ToString>) -> Self {
        self.targets.extend(targets.into_iter().map(|target| target.to_string()));
        self
    }

    /// Writes `libNAME.a` to cargo's `OUT_DIR`, and has cargo link it and the C++ library.
    ///
    /// Cargo is told to run the script again when a source or a header changes, and it shows the
    /// compilers' warnings. On a failure, this prints the compiler's messages and ends the process.
    pub fn compile(&self, name: &str) {
        self.try_compile(name).unwrap_or_else(|error| exit(&error))
    }

    /// [`compile`](Self::compile), but a failure is returned.
    pub fn try_compile(&self, name: &str) -> Result<()> {
        let folder = out_dir("`Library::write`")?;
        if name.is_empty() || !name.chars().all(|it| it.is_alphanumeric() || "_-".contains(it)) {
            return Err(Error::invalid(format!("{name:?} cannot name a library")));
        }
        // docs.rs links nothing.
        if Variable::foreign(DOCS_RS).get().is_some() {
            return Ok(());
        }
        let report = self.archive(&folder.join(format!("lib{name}.a")))?;
        let linking = [
            "rerun-if-env-changed=CXX".into(),
            "rerun-if-env-changed=AR".into(),
            format!("rustc-link-search=native={}", folder.display()),
            format!("rustc-link-lib=static={name}"),
            "rustc-link-lib=dylib=stdc++".into(),
        ];
        let lines = report.instructions(&self.parsed_targets()?)?.into_iter().chain(linking);
        lines.for_each(|line| println!("cargo::{line}"));
        Ok(())
    }

    /// Writes the static library to `path`, and gives the files that went into it. Warnings go to
    /// standard error.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        self.archive(path.as_ref()).map(show_warnings)
    }

    /// [`write`](Self::write), for a shared library. The program that loads it has to export the
    /// runtime's symbols, which start with `polygpu_cudart_`.
    pub fn write_shared(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let (toolchain, flags, path) =
            (whole::compiler()?, self.parsed_flags()?, absolute(path.as_ref())?);
        let Objects { scratch, names, report } = self.objects(&toolchain, &flags)?;
        // Its own names come first, as they would in a program.
        let step = ["-shared", "-pthread", "-Wl,-Bsymbolic", "-o", &path];
        let rest = Vec::from_iter(
            flags.host.iter().chain(&names).chain(&flags.linker).map(String::as_str),
        );
        scratch.run(&[&step, &rest])?.or_fail("the host code did not link")?;
        Ok(show_warnings(report))
    }

    fn parsed_flags(&self) -> Result<NvccFlags> {
        NvccFlags::parse(self.options.clone(), &self.flags)
    }

    fn parsed_targets(&self) -> Result<Vec<Target>> {
        self.targets.iter().map(|name| name.parse()).collect()
    }

    fn archive(&self, path: &Path) -> Result<Report> {
        let toolchain = whole::compiler()?;
        let Objects { scratch, names, report } = self.objects(&toolchain, &self.parsed_flags()?)?;
        let program = Variable::foreign("AR").get().unwrap_or_else(|| "ar".into());
        let mut command = Command::new(&program);
        let output = (command
            .current_dir(scratch.directory())
            .args(["crsD", "library.a"])
            .args(names)
            .output())
        .map_err(|error| {
            Error::io(format_args!("run {}", program.display()), error)
                .with_advice("install binutils, or set AR")
        })?;
        if !output.status.success() {
            let error = Error::new(
                ErrorKind::Io,
                format!("{} ended with {}", program.display(), output.status),
            );
            return Err(error.with_log(String::from_utf8_lossy(&output.stderr)));
        }
        fs::write(path, scratch.read("library.a")?)
            .map_err(|error| Error::io(format_args!("write {}", path.display()), error))?;
        Ok(report)
    }

    fn objects<'a>(&self, toolchain: &'a Toolchain, flags: &NvccFlags) -> Result<Objects<'a>> {
        if self.files.is_empty() {
            return Err(Error::invalid("a library needs at least one file"));
        }
        let (targets, scratch) = (self.parsed_targets()?, Scratch::new(toolchain)?);
        let (mut names, mut report) = (Vec::new(), Report::default());
        for outcome in in_parallel(&self.files, |path| build_file(&scratch, path, flags, &targets))
        {
            let (symbol, own) = outcome?;
            names.extend([format!("{symbol}.o"), format!("{symbol}_data.o")]);
            report.merge(own);
        }
        Ok(Objects { scratch, names, report })
    }
}

fn show_warnings(report: Report) -> Vec<PathBuf> {
    report.warnings.iter().filter(|it| !it.is_empty()).for_each(|it| eprintln!("{it}"));
    report.inputs.into_iter().collect()
}

/// Writes an object with a file's host code and one with its data, and gives the name of the first.
fn build_file(
    scratch: &Scratch<'_>,
    path: &Path,
    flags: &NvccFlags,
    targets: &[Target],
) -> Result<(String, Report)> {
    let file = SourceFile::read(path)?;
    let text = if flags.includes.is_empty() {
        file.text().into()
    } else {
        with_includes(path, &flags.includes)?
    };
    let (mut options, job, includes, sources) =
        Sources::gather(&text, file.options(&flags.options))?;
    let key = Key::of(&(&sources, &job, &flags.host));
    let symbol = format!("polygpu_file_{}", &key.hex()[..24]);
    let half = HostHalf::compile(
        scratch.toolchain,
        flags.language.unwrap_or_else(|| Language::of(path)),
        &sources,
        &job.defines,
        &includes,
        &symbol,
        &flags.host,
    )?;

    let mut report = Report::default();
    report
        .inputs
        .extend([path.into()].into_iter().chain(sources.headers.keys().map(PathBuf::from)));
    report.warnings.insert(half.log.trim_end().into());
    options.embedded = Some(Arc::new(sources));
    let HostHalf { object, kernels, shares_variables, .. } = half;
    let mut embedded = EmbeddedFile { options, kernels, shares_variables, bundle: &[] };
    let mut images = Vec::new();
    for target in targets.iter().filter(|_| !embedded.kernels.is_empty()) {
        let image = (refuse_cross(target)
            .and_then(|()| Image::compile("", target, &embedded.options(None))))
        .map_err(|error| error.context(format_args!("{} for {target}", path.display())))?;
        report.warnings.insert(image.log().trim_end().into());
        images.push(image);
    }
    let bundle =
        if images.is_empty() { Vec::new() } else { Bundle::from_iter(images).to_bytes()? };
    embedded.bundle = &bundle;
    scratch.write(&format!("{symbol}.o"), object)?;
    write_data(scratch, &symbol, &embedded.to_bytes())?;
    Ok((symbol, report))
}

/// A source that includes `headers`, and then the file at `path`.
fn with_includes(path: &Path, headers: &[String]) -> Result<String> {
    let named = headers
        .iter()
        .map(|it| if Path::new(it).is_file() { absolute(it.as_ref()) } else { Ok(it.clone()) });
    let line = |name: String| match name.contains(['"', '\n']) {
        true => Err(Error::invalid(format!("{name:?} cannot be included"))),
        false => Ok(format!("#include \"{name}\"\n")),
    };
    named.chain([absolute(path)]).map(|name| line(name?)).collect()
}

/// Writes an object in which `symbol` is the length of `bytes`, followed by those.
fn write_data(scratch: &Scratch<'_>, symbol: &str, bytes: &[u8]) -> Result<()> {
    let [data, assembly, object] = ["bin", "s", "o"].map(|it| format!("{symbol}_data.{it}"));
    let text = format!(
        ".section .rodata\n.globl {symbol}\n.hidden {symbol}\n.balign 8\n{symbol}:\n.quad {}\n\
         .incbin \"{data}\"\n.section .note.GNU-stack,\"\",%progbits\n",
        bytes.len()
    );
    scratch.write(&data, bytes).and_then(|()| scratch.write(&assembly, text))?;
    let outcome = scratch.run(&[&["-c", &assembly, "-o", &object]])?;
    outcome.or_fail("could not store the sources in an object file").map(drop)
}
