//! Source that stands in for PTX.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use super::code::Code;
use super::declarations::Outline;
use super::{EmbeddedFile, Sources};
use crate::{CompileOptions, Error, ErrorKind, Result};

/// It reads as a comment in PTX, so that a driver which is given the text refuses it.
const HEADING: &str = "// CUDA source, packed by polygpu. This is not PTX.\n";

/// A source with its headers and options, as one text. It is for a program that passes PTX around as
/// a string, and is to run on any device instead: the kernels are compiled where they are loaded.
///
/// ```
/// use polygpu_compile::{CompileOptions, Image, PackedSource};
///
/// let source = r#"extern "C" __global__ void set(int* x) { *x = N; } __global__ void other() {}"#;
/// let text = PackedSource::new(source, &CompileOptions::new().define("N", 7))?.to_text();
///
/// let options = PackedSource::from_text(&text)?.unwrap().options(Some("set"));
/// assert_eq!(Image::compile("", &"host".parse()?, &options)?.kernels().len(), 1);
/// # Ok::<(), polygpu_compile::Error>(())
/// ```
#[derive(Debug)]
pub struct PackedSource(EmbeddedFile<'static>);

impl PackedSource {
    /// Reads the headers that `source` includes. It compiles nothing.
    pub fn new(source: &str, options: &CompileOptions) -> Result<Self> {
        let (mut options, job, _, sources) = Sources::gather(source, options.clone())?;
        let defines = job.defines.iter().map(|(name, value)| format!("#define {name} {value}\n"));
        let macros =
            String::from_iter(defines) + "#define __CUDACC__ 1\n#define __CUDA_ARCH__ 900\n";
        let macros = Sources::macros(&macros);
        let shares_variables = has_variables(&Code::new(sources.preprocess(&macros).tokens));
        options.embedded = Some(Arc::new(sources));
        Ok(Self(EmbeddedFile { options, kernels: BTreeMap::new(), shares_variables, bundle: &[] }))
    }

    /// The headers that it holds.
    pub fn headers(&self) -> impl Iterator<Item = &Path> {
        self.0.options.embedded.iter().flat_map(|it| it.headers.keys()).map(Path::new)
    }

    /// Whether it has variables that kernels can write, so that all of those must be in one module.
    pub fn shares_variables(&self) -> bool {
        self.0.shares_variables
    }

    /// The options with which an empty source compiles to this `kernel` alone, or else to all of them.
    pub fn options(&self, kernel: Option<&str>) -> CompileOptions {
        self.0.options(kernel)
    }

    /// It as ASCII.
    pub fn to_text(&self) -> String {
        let mut text = String::from(HEADING);
        self.0.to_bytes().iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
        text
    }

    /// Reads what [`to_text`](Self::to_text) of this release gave. Any other text, such as PTX, is `None`.
    pub fn from_text(text: &str) -> Result<Option<Self>> {
        let Some(digits) = text.strip_prefix(HEADING) else { return Ok(None) };
        let digit = |it: u8| char::from(it).to_digit(16);
        let pairs = digits.trim_end().as_bytes().chunks(2);
        let bytes = pairs.map(|it| Some((digit(it[0])? << 4 | digit(*it.get(1)?)?) as u8));
        let damaged = || Error::new(ErrorKind::InvalidImage, "the packed source is damaged");
        let bytes = bytes.collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
        let EmbeddedFile { options, kernels, shares_variables, .. } =
            EmbeddedFile::from_bytes(&bytes)?;
        Ok(Some(Self(EmbeddedFile { options, kernels, shares_variables, bundle: &[] })))
    }
}

fn has_variables(code: &Code<'_>) -> bool {
    let outline = Outline::of(code);
    let is_static_variable = |at: usize| {
        let mut specifiers = (at.saturating_sub(1)..at + 3).map(|at| code.at(at));
        code.at(at) == "static"
            && !specifiers.any(|it| matches!(it, "const" | "constexpr" | "__shared__"))
    };
    let mut bodies = outline.functions().into_iter().filter_map(|it| it.1.body);
    outline.declarations.iter().any(|it| it.is_device_variable(code) && !it.is_constant(code))
        || bodies.any(|body| code.inside(body).any(is_static_variable))
}
