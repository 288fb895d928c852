//! From source text to a loaded module.

use crate::backend::{CompileJob, Compiled, Compiler};
use crate::{Context, Error, ErrorKind, Module, Result};

/// How [`Context::compile_with`] treats the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CompileOptions {
    name: String,
    defines: Vec<(String, String)>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self { name: "kernel.cu".into(), defines: Vec::new() }
    }
}

impl CompileOptions {
    /// What [`Context::compile`] uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// The file name in the compiler's messages, instead of `kernel.cu`.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.replace(|c: char| c.is_control() || matches!(c, '"' | '\\'), "_");
        self
    }

    /// Defines the macro `name` as `value`.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    pub(crate) fn compile(
        &self,
        compiler: &dyn Compiler,
        source: &str,
        architecture: &str,
        warp_size: u32,
    ) -> Result<Compiled> {
        self.validate()?;
        let source = source.trim_start_matches('\u{feff}');
        if let Some(at) = source.find('\0') {
            let line = source[..at].matches('\n').count() + 1;
            return Err(Error::new(
                ErrorKind::Compile,
                format!("{}:{line}: the source has a NUL byte", self.name),
            ));
        }
        compiler.compile(&CompileJob {
            source,
            name: &self.name,
            architecture,
            warp_size,
            defines: &self.defines,
        })
    }

    fn validate(&self) -> Result<()> {
        for (name, value) in &self.defines {
            let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_identifier {
                return Err(Error::invalid(format!("`{name}` is not a macro name")));
            }
            if value.contains(['\0', '\n', '\r']) {
                return Err(Error::invalid(format!(
                    "the value of the macro `{name}` has a line break or a NUL byte"
                )));
            }
        }
        Ok(())
    }
}

impl Context {
    /// Compiles CUDA C++ to the device's own code, and loads it.
    ///
    /// A small prelude goes in front, so that one source serves every backend. An error carries
    /// the compiler's [log](Error::log), with the line numbers of `source`.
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
}
