//! From source text to a loaded module.

pub mod build;
mod built_ins;
mod cache;
mod explain;
pub(crate) mod includes;
mod link;
mod log;
mod mirror;
mod offline;
mod options;
mod pipeline;
pub(crate) mod source;

use std::path::Path;

#[cfg(any(test, fuzzing))]
pub(crate) use cache::entry;
pub use cache::{DiskCache, DiskCacheUsage};
pub use link::Unit;
pub use options::CompileOptions;
pub(crate) use pipeline::Destination;
pub use source::SourceFile;

use crate::{Context, Module, Result};

impl Context {
    /// Compiles CUDA C++ to the device's own code, and loads it. The result is kept in the
    /// [`DiskCache`], so a later process does not even load the compiler.
    ///
    /// A small prelude goes in front, so that one source serves every backend. An error carries
    /// the compiler's [log](crate::Error::log), with the line numbers of `source`.
    pub fn compile(&self, source: &str) -> Result<Module> {
        self.compile_with(source, &CompileOptions::new())
    }

    /// [`compile`](Self::compile), with options.
    pub fn compile_with(&self, source: &str, options: &CompileOptions) -> Result<Module> {
        let compiled = Destination::of(self)?.compile(source, options, false)?;
        // SAFETY: the image is the compiler's own output, and loading it runs none of its code.
        unsafe { Module::load(self, compiled) }
    }

    /// [`compile_with`](Self::compile_with) for the [`SourceFile`] at `path`.
    pub fn compile_file(&self, path: impl AsRef<Path>, options: &CompileOptions) -> Result<Module> {
        let file = SourceFile::read(path)?;
        self.compile_with(file.text(), &file.options(options))
    }
}
