//! What a program carries of each of its CUDA files.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Sources, spill};
use crate::{Backend, CompileOptions, Error, ErrorKind, Result};

/// It starts the data. The headers of one release call the runtime of the same, so this covers those too.
const MAGIC: &str = concat!("polygpu whole file ", env!("CARGO_PKG_VERSION"));

/// A CUDA file as a [`Library`](crate::build::Library) stores it beside its host code: the sources, the
/// options, the names of the kernels, and any code that was compiled ahead of time.
///
/// `polygpu-cudart` reads this. Programs have no use for it.
#[derive(Debug)]
pub struct EmbeddedFile<'a> {
    /// With the sources in it.
    pub(crate) options: CompileOptions,
    pub(crate) kernels: BTreeMap<String, String>,
    pub(crate) shares_variables: bool,
    pub(crate) bundle: &'a [u8],
}

impl<'a> EmbeddedFile<'a> {
    /// The name of the kernel whose stub calls itself `record`, as a C++ expression.
    pub fn kernel(&self, record: &str) -> Option<&str> {
        let record = record.split_once(" = ")?.1.strip_suffix(']')?;
        self.kernels.get(record).map(String::as_str)
    }

    /// Whether its kernels have variables in common, so that all must be in one module.
    pub fn shares_variables(&self) -> bool {
        self.shares_variables
    }

    /// A [`Bundle`](crate::Bundle) with all of its kernels, if it was built for some targets.
    pub fn bundle(&self) -> Option<&'a [u8]> {
        Some(self.bundle).filter(|it| !it.is_empty())
    }

    /// The options with which an empty source compiles to this `kernel`, or else to all of them.
    pub fn options(&self, kernel: Option<&str>) -> CompileOptions {
        let all = self.kernels.values().map(String::as_str).filter(|_| kernel.is_none());
        all.chain(kernel).fold(self.options.clone(), CompileOptions::instantiate)
    }

    /// The options for `kernel` alone, with its dynamic shared memory in global memory. It then takes two
    /// parameters ahead of its own: the address of that memory, and each block's bytes of it as a `u32`.
    pub fn spilling_options(&self, kernel: &str) -> CompileOptions {
        self.options(Some(kernel)).define(spill::MACRO, 1)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let (options, mut bytes) = (&self.options, Vec::new());
        let sources = options.embedded.as_deref().cloned().unwrap_or_default();
        let mut write = |tag: &str, key: &str, value: &[u8]| {
            for field in [tag.as_bytes(), key.as_bytes(), value] {
                bytes.extend((field.len() as u64).to_le_bytes());
                bytes.extend(field);
            }
        };
        write(MAGIC, &sources.name, sources.text.as_bytes());
        sources.headers.iter().for_each(|(name, text)| write("header", name, text.as_bytes()));
        sources.paths.iter().for_each(|(path, real)| write("path", path, real.as_bytes()));
        sources.folders.iter().for_each(|name| write("folder", name, &[]));
        options.include_dirs.iter().for_each(|it| write("toolkit", &it.to_string_lossy(), &[]));
        options.defines.iter().for_each(|(name, value)| write("define", name, value.as_bytes()));
        options
            .flags
            .iter()
            .for_each(|(backend, flag)| write("flag", backend.name(), flag.as_bytes()));
        self.kernels.iter().for_each(|(record, name)| write("kernel", record, name.as_bytes()));
        let switches = [
            options.fast_math,
            options.fused_multiply_add,
            options.line_info,
            self.shares_variables,
        ];
        write("switches", "", &switches.map(u8::from));
        write("bundle", "", self.bundle);
        bytes
    }

    /// Reads what a [`Library`](crate::build::Library) of this release has stored.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        Self::read(bytes).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidImage,
                "the library was built by another release of polygpu",
            )
            .with_advice("depend on one version of polygpu-compile and polygpu-cudart")
        })
    }

    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let mut field = || {
            let len = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
            bytes.split_off(..usize::try_from(len).ok()?)
        };
        let text = |bytes| str::from_utf8(bytes).ok().map(String::from);
        field().filter(|it| *it == MAGIC.as_bytes())?;
        let mut sources =
            Sources { name: text(field()?)?, text: text(field()?)?, ..Sources::default() };
        let (mut options, mut kernels, mut shares_variables) =
            (CompileOptions::new().name(&sources.name), BTreeMap::new(), false);
        loop {
            match (field()?, text(field()?)?, field()?) {
                (b"header", name, value) => _ = sources.headers.insert(name, text(value)?),
                (b"path", path, real) => _ = sources.paths.insert(path, text(real)?),
                (b"folder", name, _) => sources.folders.push(name),
                (b"toolkit", name, _) => options = options.include_dir(name),
                (b"define", name, value) => options = options.define(name, text(value)?),
                (b"flag", name, value) => {
                    options = options.flag(name.parse::<Backend>().ok()?, text(value)?)
                }
                (b"kernel", record, value) => _ = kernels.insert(record, text(value)?),
                (b"switches", _, &[fast, fused, lines, shares]) => {
                    options = options
                        .fast_math(fast != 0)
                        .fused_multiply_add(fused != 0)
                        .line_info(lines != 0);
                    shares_variables = shares != 0;
                }
                (b"bundle", _, bundle) => {
                    options.embedded = Some(Arc::new(sources));
                    return Some(Self { options, kernels, shares_variables, bundle });
                }
                _ => return None,
            }
        }
    }
}
