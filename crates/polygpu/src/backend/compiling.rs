//! What a backend implements to make code.

use std::path::PathBuf;

use super::{Compiled, LinkFormat};
use crate::{Error, ErrorKind, Result};

/// Turns source into a device's own code. It needs no device.
pub(crate) trait Compiler: Send + Sync {
    /// Bad source is `ErrorKind::Compile`, with the log attached.
    fn compile(&self, job: &CompileJob) -> Result<Compiled>;
    /// Links, where that is the compiler's work and not the driver's.
    #[cfg_attr(not(any(feature = "rocm", feature = "host")), allow(dead_code))]
    fn link(&self, _: &[LinkInput<'_>]) -> Result<Compiled> {
        Err(Error::unsupported("this compiler does not link"))
    }
    /// The files that it consists of, and those whose appearance would put another in its place.
    fn files(&self) -> Vec<PathBuf>;
}

/// One unit for a linker. Its structure is checked, and its format is that backend's.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct LinkInput<'a> {
    pub name: &'a str,
    pub format: LinkFormat,
    pub bytes: &'a [u8],
}

/// One translation unit to compile.
#[derive(Clone, Debug, Hash)]
pub(crate) struct CompileJob {
    /// The user's text, without NUL bytes. The compiler puts its prelude in front, and keeps the
    /// text's own line numbers in diagnostics.
    pub source: String,
    /// The file name that diagnostics use. It has no quote, backslash or control character.
    pub name: String,
    /// As in `DeviceInfo::architecture`.
    pub architecture: String,
    pub warp_size: u32,
    /// Macros, as name and value.
    pub defines: Vec<(String, String)>,
    /// Absolute paths.
    pub include_dirs: Vec<String>,
    /// Each has a relative path that stays below its root, and a text.
    pub headers: Vec<(String, String)>,
    /// The name expressions for [`Compiled::symbols`], each once.
    pub instances: Vec<String>,
    /// The user's arguments for this compiler, which go last.
    pub flags: Vec<String>,
    pub fast_math: bool,
    pub line_info: bool,
    /// The output is for the linker, and may use what other units define.
    pub relocatable: bool,
}

impl CompileJob {
    /// The error for one of `instances` that compiled, but has no symbol.
    #[allow(dead_code, reason = "a build may have no backend")]
    pub fn not_a_kernel(&self, expression: &str) -> Error {
        Error::new(ErrorKind::Compile, format!("{}: `{expression}` names no kernel", self.name))
    }
}
