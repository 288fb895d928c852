//! What a backend implements to make code.

use crate::{Backend, Error, ErrorKind, Result};

/// Turns source into a device's own code. It needs no device.
pub(crate) trait Compiler: Send + Sync {
    fn backend(&self) -> Backend;
    /// Bad source is `ErrorKind::Compile`, with the log attached.
    fn compile(&self, job: &CompileJob) -> Result<Compiled>;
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
    pub fn not_a_kernel(&self, expression: &str) -> Error {
        Error::new(ErrorKind::Compile, format!("{}: `{expression}` names no kernel", self.name))
    }
}

/// What a compiler produced.
#[derive(Clone, Debug)]
pub(crate) struct Compiled {
    /// Ready for [`Modules::load_module`](super::Modules::load_module).
    pub image: Vec<u8>,
    /// Warnings, if any.
    pub log: String,
    /// Each name expression that was asked for, with its symbol.
    pub symbols: Vec<(String, String)>,
}
