//! Compiling at run time, with whichever compiler the device has.

use std::ffi::CString;
use std::fmt;
use std::path::PathBuf;

use polygpu::{Backend, Error, Image, Runtime};
use polygpu_compile::PackedSource;

use crate::errors::error_type;

/// NVRTC's own names.
#[allow(missing_docs, non_camel_case_types)]
pub mod sys {
    crate::errors::c_enum!(nvrtcResult: NVRTC_SUCCESS = 0, NVRTC_ERROR_INVALID_OPTION = 5, NVRTC_ERROR_COMPILATION = 6, NVRTC_ERROR_INTERNAL_ERROR = 11);
}

/// The error's code.
pub mod result {
    super::error_type!(NvrtcError(super::sys::nvrtcResult) {
        InvalidArgument => NVRTC_ERROR_INVALID_OPTION,
        Compile => NVRTC_ERROR_COMPILATION,
        _ => NVRTC_ERROR_INTERNAL_ERROR,
    });
}

/// The same names, under the path that cudarc also has for them.
pub mod safe {
    pub use super::{CompileError, CompileOptions, Ptx, compile_ptx, compile_ptx_with_opts};
}

/// Code that a context can load. Real PTX and cubins load only on NVIDIA.
#[derive(Clone, Debug)]
pub struct Ptx(pub(crate) Code);

#[derive(Clone, Debug)]
pub(crate) enum Code {
    /// CUDA that is yet to be compiled for a device, and the same as a [`PackedSource`]'s text.
    Source {
        source: String,
        options: Box<polygpu::CompileOptions>,
        packed: String,
    },
    /// PTX, a cubin, a fatbin, any other image that polygpu loads, or a packed source.
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Ptx {
    /// The code in a file, which is read when it is loaded.
    pub fn from_file<P: Into<PathBuf>>(path: P) -> Self {
        Self(Code::File(path.into()))
    }

    /// PTX, or what polygpu's `cudaforge` or [`to_src`](Self::to_src) gave in its place.
    pub fn from_src<S: Into<String>>(text: S) -> Self {
        Self::from_binary(text.into().into())
    }

    /// Compiled code, such as a cubin.
    pub fn from_binary(bytes: Vec<u8>) -> Self {
        Self(Code::Bytes(bytes))
    }

    /// A text that [`from_src`](Self::from_src) takes. For what [`compile_ptx`] gave, it is not PTX.
    ///
    /// # Panics
    /// If it is a file that cannot be read, or is no text.
    pub fn to_src(&self) -> String {
        match &self.0 {
            Code::Source { packed, .. } => packed.clone(),
            Code::Bytes(bytes) => {
                String::from_utf8(bytes.clone()).expect("binary code has no text")
            }
            Code::File(path) => std::fs::read_to_string(path)
                .unwrap_or_else(|error| panic!("{}: {error}", path.display())),
        }
    }

    /// Bytes that [`from_binary`](Self::from_binary) takes, unless it is a file.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Code::Source { packed, .. } => Some(packed.as_bytes()),
            Code::Bytes(bytes) => Some(bytes),
            Code::File(_) => None,
        }
    }
}

impl<S: Into<String>> From<S> for Ptx {
    fn from(text: S) -> Self {
        Self::from_src(text)
    }
}

/// The compiler's settings. Those that are `None` keep their defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CompileOptions {
    /// On NVIDIA, subnormal numbers become zero.
    pub ftz: Option<bool>,
    /// On NVIDIA, square roots are exact.
    pub prec_sqrt: Option<bool>,
    /// On NVIDIA, division is exact.
    pub prec_div: Option<bool>,
    /// A product and a sum may be rounded once.
    pub fmad: Option<bool>,
    /// More flags, as nvcc spells them.
    pub options: Vec<String>,
    /// Maths may be approximate.
    pub use_fast_math: Option<bool>,
    /// On NVIDIA, the most registers that a thread may have.
    pub maxrregcount: Option<usize>,
    /// Where `#include` looks.
    pub include_paths: Vec<String>,
    /// It has no effect: code is compiled for the device that loads it.
    pub arch: Option<&'static str>,
    /// The source's name in messages.
    pub name: Option<String>,
}

impl CompileOptions {
    fn translate(&self) -> polygpu::Result<polygpu::CompileOptions> {
        let options = polygpu::CompileOptions::new()
            .name(self.name.as_deref().unwrap_or("kernel.cu"))
            .fast_math(self.use_fast_math == Some(true))
            .fused_multiply_add(self.fmad != Some(false));
        let switches =
            [("ftz", self.ftz), ("prec-sqrt", self.prec_sqrt), ("prec-div", self.prec_div)];
        let switches =
            switches.into_iter().filter_map(|(name, on)| Some(format!("--{name}={}", on?)));
        let flags = switches.chain(self.maxrregcount.map(|it| format!("--maxrregcount={it}")));
        let options = flags.fold(options, |options, flag| options.flag(Backend::Cuda, flag));
        let options = self.include_paths.iter().fold(options, polygpu::CompileOptions::include_dir);
        options.nvcc_flags(&self.options)
    }
}

/// Why a source did not compile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CompileError {
    /// The options were refused, or there is no compiler.
    CreationError(result::NvrtcError),
    /// The compiler refused the source, and `log` has its messages.
    CompileError {
        nvrtc: result::NvrtcError,
        options: Vec<String>,
        log: CString,
    },
    GetLogError(result::NvrtcError),
    GetPtxError(result::NvrtcError),
    DestroyError(result::NvrtcError),
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CompileError { log, .. } => f.write_str(&log.to_string_lossy()),
            Self::CreationError(code)
            | Self::GetLogError(code)
            | Self::GetPtxError(code)
            | Self::DestroyError(code) => code.fmt(f),
        }
    }
}

impl std::error::Error for CompileError {}

/// [`compile_ptx_with_opts`], with the default options.
pub fn compile_ptx<S: AsRef<str>>(source: S) -> Result<Ptx, CompileError> {
    compile_ptx_with_opts(source, CompileOptions::default())
}

/// Compiles CUDA C++ for the first device, so that its mistakes are reported here. The result loads on
/// any device. On a machine that has none, compiling waits until it is loaded.
pub fn compile_ptx_with_opts<S: AsRef<str>>(
    source: S,
    settings: CompileOptions,
) -> Result<Ptx, CompileError> {
    let source = source.as_ref();
    let compile = || {
        let options = Box::new(settings.translate()?);
        if let Ok(runtime) = Runtime::gpu() {
            Image::compile(source, &runtime.device(0)?.target(), &options)?;
        }
        let packed = PackedSource::new(source, &options)?.to_text();
        Ok(Ptx(Code::Source { source: source.into(), options, packed }))
    };
    compile().map_err(|error: Error| match error.kind() {
        polygpu::ErrorKind::Compile => {
            let log = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
            CompileError::CompileError {
                nvrtc: error.into(),
                options: settings.options.clone(),
                log,
            }
        }
        _ => CompileError::CreationError(error.into()),
    })
}
