//! What the caller can ask of a compiler.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::job::CompileJob;
use crate::whole::Sources;
use crate::{Backend, Dialect, Error, Result, Target, text};

/// How source is compiled. Every option but [`flag`](Self::flag) serves all backends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CompileOptions {
    pub(super) name: String,
    dialect: Dialect,
    pub(super) defines: Vec<(String, String)>,
    pub(super) include_dirs: Vec<PathBuf>,
    headers: Vec<(String, String)>,
    instances: Vec<String>,
    pub(super) flags: Vec<(Backend, String)>,
    pub(super) fast_math: bool,
    pub(super) fused_multiply_add: bool,
    pub(super) line_info: bool,
    pub(super) cache: bool,
    pub(super) embedded: Option<Arc<Sources>>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            name: "kernel.cu".into(),
            dialect: Dialect::default(),
            defines: Vec::new(),
            include_dirs: Vec::new(),
            headers: Vec::new(),
            instances: Vec::new(),
            flags: Vec::new(),
            fast_math: false,
            fused_multiply_add: true,
            line_info: false,
            cache: true,
            embedded: None,
        }
    }
}

impl CompileOptions {
    /// What `Context::compile` uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// The file name in the compiler's messages, instead of `kernel.cu`.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.replace('\\', "/").replace(|c: char| c.is_control() || c == '"', "_");
        self
    }

    /// How many lanes a warp has: 32 everywhere, unless this is [`Dialect::Portable`].
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = dialect;
        self
    }

    /// Defines the macro `name` as `value`. The name may have parameters, as in `SQUARE(x)`.
    pub fn define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds a folder in which `#include` looks, after those added before. Its headers come before
    /// the built-in ones of the same names.
    pub fn include_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.include_dirs.push(folder.into());
        self
    }

    /// Supplies `text` for `#include "name"`, ahead of the include folders. `name` is a relative
    /// path with `/` between its parts. It replaces an earlier header of that name.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let name = name.into();
        self.headers.retain(|(earlier, _)| *earlier != name);
        self.headers.push((name, text.into()));
        self
    }

    /// Instantiates the kernel that a C++ expression names, such as `scale<float>` or `ops::add`.
    /// `Module::kernel` then finds it by the same spelling.
    pub fn instantiate(mut self, expression: impl Into<String>) -> Self {
        let expression = expression.into();
        if !self.instances.contains(&expression) {
            self.instances.push(expression);
        }
        self
    }

    /// As nvcc's `--use_fast_math`: `float` division, roots and maths functions may be approximate,
    /// and subnormals may become zero. No sum is reordered, and NaN and infinity still work.
    pub fn fast_math(mut self, on: bool) -> Self {
        self.fast_math = on;
        self
    }

    /// Whether plain `a * b + c` may become one instruction that rounds once, as it does at first.
    /// Turning it off is nvcc's `--fmad=false`.
    pub fn fused_multiply_add(mut self, on: bool) -> Self {
        self.fused_multiply_add = on;
        self
    }

    /// Records the source line of each instruction, for profilers and sanitizers.
    pub fn line_info(mut self, on: bool) -> Self {
        self.line_info = on;
        self
    }

    /// Passes one argument, as it is, to the compiler of `backend`. The others ignore it.
    pub fn flag(mut self, backend: Backend, flag: impl Into<String>) -> Self {
        self.flags.push((backend, flag.into()));
        self
    }

    /// Whether to use the [disk cache](crate::DiskCache), as it does at first.
    pub fn disk_cache(mut self, on: bool) -> Self {
        self.cache = on;
        self
    }

    pub(crate) fn job(&self, source: &str, target: &Target) -> Result<CompileJob> {
        self.validate()?;
        let clean = |name, raw: &str| text::whole(name, text::clean(raw.into())).map(String::from);
        let headers =
            self.headers.iter().map(|(name, text)| Ok((name.clone(), clean(name, text)?)));
        let flags = self.flags.iter().filter(|(vendor, _)| *vendor == target.backend());
        Ok(CompileJob {
            source: clean(&self.name, source)?,
            name: self.name.clone(),
            architecture: target.architecture().into(),
            wave_size: target.wave_size(),
            dialect: self.dialect,
            built_ins: Default::default(),
            defines: self.defines.clone(),
            include_dirs: self
                .include_dirs
                .iter()
                .map(|dir| absolute(dir))
                .collect::<Result<_>>()?,
            headers: headers.collect::<Result<_>>()?,
            instances: self.instances.clone(),
            flags: flags.map(|(_, flag)| flag.clone()).collect(),
            fast_math: self.fast_math,
            fused_multiply_add: self.fused_multiply_add,
            line_info: self.line_info,
            relocatable: false,
            embedded: self.embedded.clone(),
        })
    }

    fn validate(&self) -> Result<()> {
        let one_line = |what: &str, text: &str| {
            if text.contains(['\0', '\n', '\r']) {
                return Err(Error::invalid(format!("{what} has a line break or a NUL byte")));
            }
            Ok(())
        };
        for (name, value) in &self.defines {
            let call = name.strip_suffix(')').and_then(|it| it.split_once('('));
            let (word, parameters) = call.unwrap_or((name, ""));
            let is_in_a_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let is_name = word.starts_with(|c: char| !c.is_ascii_digit())
                && word.chars().all(is_in_a_word)
                && parameters.chars().all(|c| is_in_a_word(c) || matches!(c, ',' | ' ' | '.'));
            if !is_name {
                return Err(Error::invalid(format!("`{name}` is not a macro name")));
            }
            one_line(&format!("the value of the macro `{name}`"), value)?;
        }
        // Two of the compilers make files of the headers.
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && !part.contains(|c: char| c.is_control() || matches!(c, '\\' | ':' | '"'))
        };
        if let Some((name, _)) =
            self.headers.iter().find(|(name, _)| !name.split('/').all(is_plain))
        {
            return Err(Error::invalid(format!("{name:?} cannot name a header"))
                .with_advice("use a relative path without `..`, such as `util/math.h`"));
        }
        let instances = self.instances.iter().map(|text| ("the instantiation", text));
        for (what, text) in instances.chain(self.flags.iter().map(|(_, text)| ("the flag", text))) {
            if text.trim().is_empty() {
                return Err(Error::invalid(format!("{what} is empty")));
            }
            one_line(&format!("{what} {text:?}"), text)?;
        }
        Ok(())
    }
}

/// An include folder as the compilers take it, some of which run in another directory.
pub(crate) fn absolute(folder: &Path) -> Result<String> {
    let path = std::path::absolute(Path::new(".").join(folder))
        .map_err(|error| Error::io(format_args!("find the folder {}", folder.display()), error))?;
    path.to_str().filter(|text| !text.contains('\0')).map(String::from).ok_or_else(|| {
        Error::invalid(format!("the name of the include folder {path:?} is not UTF-8 text"))
    })
}
