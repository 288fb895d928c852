//! From source text to a loaded module.

mod options;
mod source;

use std::path::Path;

pub use options::CompileOptions;
pub use source::SourceFile;

use crate::{Context, Module, Result};

impl Context {
    /// Compiles CUDA C++ to the device's own code, and loads it.
    ///
    /// A small prelude goes in front, so that one source serves every backend. An error carries
    /// the compiler's [log](crate::Error::log), with the line numbers of `source`.
    pub fn compile(&self, source: &str) -> Result<Module> {
        self.compile_with(source, &CompileOptions::new())
    }

    /// [`compile`](Self::compile), with options.
    pub fn compile_with(&self, source: &str, options: &CompileOptions) -> Result<Module> {
        self.native().check()?;
        let device = self.device();
        let compiler = device.runtime().driver().compiler()?;
        let compiled =
            options.compile(&*compiler, source, device.architecture(), device.warp_size())?;
        // SAFETY: the image is the compiler's own output, and loading it runs none of its code.
        unsafe { Module::load(self, compiled) }
    }

    /// [`compile_with`](Self::compile_with) for the [`SourceFile`] at `path`.
    pub fn compile_file(&self, path: impl AsRef<Path>, options: &CompileOptions) -> Result<Module> {
        let file = SourceFile::read(path)?;
        self.compile_with(file.text(), &file.options(options))
    }
}
