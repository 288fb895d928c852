//! What a backend implements to make code.

use crate::Result;

/// Turns source into a device's own code. It needs no device.
pub(crate) trait Compiler: Send + Sync {
    /// Bad source is `ErrorKind::Compile`, with the log attached.
    fn compile(&self, job: &CompileJob<'_>) -> Result<Compiled>;
}

/// One translation unit to compile.
#[derive(Clone, Debug)]
pub(crate) struct CompileJob<'a> {
    /// The user's text, without NUL bytes. The compiler puts its prelude in front, and keeps the
    /// text's own line numbers in diagnostics.
    pub source: &'a str,
    /// The file name that diagnostics use. It has no quote, backslash or control character.
    pub name: &'a str,
    /// As in `DeviceInfo::architecture`.
    pub architecture: &'a str,
    pub warp_size: u32,
    /// Macros, as name and value.
    pub defines: &'a [(String, String)],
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
