//! The two kinds of build.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use polygpu_compile::build::Library;
use polygpu_compile::{CompileOptions, PackedSource, SourceFile};

use crate::files::{self, Source};
use crate::{Error, Result, detect_compute_cap};

/// Some CUDA files, and nvcc's flags for them.
#[derive(Clone, Debug, Default)]
pub struct KernelBuilder {
    sources: Vec<Source>,
    excluded: Vec<String>,
    watched: Vec<PathBuf>,
    flags: Vec<String>,
    include_dirs: Vec<PathBuf>,
    out_dir: Option<PathBuf>,
    compute_cap: Option<usize>,
    /// A library that the real crate would download.
    download: Option<String>,
}

impl KernelBuilder {
    /// Until it is told others, its files are those under `src`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the `.cu` files of a folder, at any depth.
    pub fn source_dir<P: AsRef<Path>>(mut self, folder: P) -> Self {
        self.sources.push(Source::Folder(folder.as_ref().into()));
        self
    }

    /// Adds these files.
    pub fn source_files<I: IntoIterator<Item = P>, P: AsRef<Path>>(mut self, files: I) -> Self {
        self.sources.extend(files.into_iter().map(|it| Source::File(it.as_ref().into())));
        self
    }

    /// Adds the `.cu` files that match, as in `kernels/**/*.cu`.
    pub fn source_glob(mut self, pattern: &str) -> Self {
        self.sources.push(Source::Glob(pattern.into()));
        self
    }

    /// Leaves out files by the ends of their paths, as in `moe_*.cu` or `old/*`.
    pub fn exclude(mut self, patterns: &[&str]) -> Self {
        self.excluded.extend(patterns.iter().map(|&it| it.into()));
        self
    }

    /// Has cargo build again when one of these changes. Sources and their headers need not be named.
    pub fn watch<I: IntoIterator<Item = P>, P: AsRef<Path>>(mut self, paths: I) -> Self {
        self.watched.extend(paths.into_iter().map(|it| it.as_ref().into()));
        self
    }

    /// Adds a folder in which `#include` looks.
    pub fn include_path<P: Into<PathBuf>>(mut self, folder: P) -> Self {
        self.include_dirs.push(folder.into());
        self
    }

    /// Adds one of nvcc's flags. One that polygpu does not know fails the build.
    pub fn arg(self, flag: &str) -> Self {
        self.args([flag])
    }

    /// Adds several.
    pub fn args<I: IntoIterator<Item = S>, S: AsRef<str>>(mut self, flags: I) -> Self {
        self.flags.extend(flags.into_iter().map(|it| it.as_ref().into()));
        self
    }

    /// Where [`build_ptx`](Self::build_ptx) writes, in place of cargo's `OUT_DIR`.
    pub fn out_dir<P: Into<PathBuf>>(mut self, folder: P) -> Self {
        self.out_dir = Some(folder.into());
        self
    }

    /// Sets what [`get_compute_cap`](Self::get_compute_cap) gives.
    pub fn compute_cap(mut self, number: usize) -> Self {
        self.set_compute_cap(number);
        self
    }

    /// The same, in place.
    pub fn set_compute_cap(&mut self, number: usize) {
        self.compute_cap = Some(number);
    }

    /// The one that was set, or else that of [`detect_compute_cap`].
    pub fn get_compute_cap(&self) -> Option<usize> {
        self.compute_cap.or_else(|| Some(detect_compute_cap().ok()?.base))
    }

    /// It always succeeds, since no build here needs to know the card.
    pub fn require_explicit_compute_cap(self) -> Result<Self> {
        Ok(self)
    }

    /// This makes the build fail: CUTLASS is written for nvcc and NVIDIA's cards alone.
    pub fn with_cutlass(self, _commit: Option<&str>) -> Self {
        Self { download: Some("CUTLASS".into()), ..self }
    }

    /// This makes the build fail, since this crate downloads nothing.
    pub fn with_git_dependency(
        self,
        name: &str,
        _repository: &str,
        _commit: &str,
        _includes: Vec<&str>,
        _others: Vec<&str>,
        _submodules: bool,
    ) -> Self {
        Self { download: Some(name.into()), ..self }
    }

    /// Writes a static library with the files' host code and their sources.
    pub fn build_lib<P: Into<PathBuf>>(&self, path: P) -> Result<()> {
        let (path, library) = (path.into(), Library::new().files(self.files()?).flags(&self.flags));
        let library = self.include_dirs.iter().fold(library, Library::include_dir);
        let folder = path.parent().unwrap_or(&path);
        make_folder(folder)?;
        library.write(&path)?.iter().for_each(|it| rerun_if_changed(it));
        println!("cargo::rerun-if-env-changed=CXX");
        // Build scripts go on to link NVIDIA's runtime, of which the library needs nothing.
        write(&folder.join("libcudart.a"), "!<arch>\n")
    }

    /// Writes `NAME.ptx` for each `NAME.cu`. It holds the source, which only polygpu's `cudarc` loads.
    pub fn build_ptx(&self) -> Result<PtxOutput> {
        let folder = self.out_dir.clone().or_else(|| env::var_os("OUT_DIR").map(Into::into));
        let folder = folder
            .ok_or_else(|| Error::invalid("outside a build script, `out_dir` has to be set"))?;
        make_folder(&folder)?;
        let options = CompileOptions::new().nvcc_flags(&self.flags)?;
        let options = self.include_dirs.iter().fold(options, CompileOptions::include_dir);
        let mut constants = BTreeMap::new();
        for path in self.files()? {
            let file = SourceFile::read(&path)?;
            let packed = PackedSource::new(file.text(), &file.options(&options))?;
            packed.headers().chain([&*path]).for_each(rerun_if_changed);
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let (name, output) =
                (stem.to_uppercase().replace(['.', '-'], "_"), folder.join(format!("{stem}.ptx")));
            write(&output, &packed.to_text())?;
            if constants.insert(name, std::path::absolute(&output).unwrap_or(output)).is_some() {
                return Err(Error::invalid(format!(
                    "{} has the name of another source",
                    path.display()
                )));
            }
        }
        Ok(PtxOutput { constants })
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        if let Some(library) = &self.download {
            let package = env::var("CARGO_PKG_NAME").unwrap_or_else(|_| "this crate".into());
            let message = format!(
                "{package} needs {library}, which polygpu's cudaforge does not fetch or build"
            );
            let advice = "turn its feature off; or on NVIDIA, patch only `cudarc`, so that nvcc builds the kernels";
            return Err(polygpu_compile::Error::unsupported(message).with_advice(advice).into());
        }
        self.watched.iter().for_each(|it| rerun_if_changed(it));
        Ok(files::select(&self.sources, &self.excluded)?.into_iter().collect())
    }
}

macro_rules! without_effect {
    ($($name:ident $(<$($generic:ident: $bound:path),*>)? ($($parameter:ty),*);)*) => {
        /// These steer nvcc or choose a card, so they have no effect.
        #[allow(missing_docs)]
        impl KernelBuilder {
            $(pub fn $name $(<$($generic: $bound),*>)? (self, $(_: $parameter),*) -> Self {
                self
            })*
        }
    };
}

without_effect! {
    compute_cap_arch(&str);
    with_compute_override(&str, usize);
    with_compute_override_arch(&str, &str);
    thread_percentage(f32);
    max_threads(usize);
    nvcc_thread_patterns<S: AsRef<str>>(&[S], usize);
    no_incremental();
    cuda_root<P: AsRef<Path>>(P);
}

/// The files that [`KernelBuilder::build_ptx`] wrote.
#[derive(Debug)]
pub struct PtxOutput {
    constants: BTreeMap<String, PathBuf>,
}

impl PtxOutput {
    /// Writes Rust with one `&str` constant for each file: `FOO_BAR` for `foo-bar.cu`.
    pub fn write<P: AsRef<Path>>(&self, path: P) -> Result<()> {
        let lines = self
            .constants
            .iter()
            .map(|(name, file)| format!("pub const {name}: &str = include_str!({file:?});\n"));
        write(path.as_ref(), &String::from_iter(lines))
    }
}

fn rerun_if_changed(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .map_err(|error| Error::io(format_args!("create {}", path.display()), error))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)
        .map_err(|error| Error::io(format_args!("write {}", path.display()), error))
}
