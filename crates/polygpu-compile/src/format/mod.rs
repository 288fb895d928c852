//! Compiled code, and reading the vendors' formats for it. All input here is untrusted.
//!
//! A kernel's argument sizes come from its image, and not from the driver: `cuFuncGetParamInfo` needs
//! CUDA 12.4, HIP has no such call, and an image can be read without a GPU.

#[cfg(feature = "rocm")]
mod amdgpu;
#[cfg(feature = "rocm")]
mod amdgpu_target;
mod bundle;
mod code;
mod compression;
mod container;
mod cubin;
mod elf;
mod fatbin;
mod file;
mod fit;
#[cfg(all(feature = "host", target_os = "linux"))]
pub mod host;
pub(crate) mod lanes;
mod notes;
mod offload;
mod part;
mod ptx;
mod relocatable;
mod select;
mod target;
mod unpack;
mod variables;

use std::fmt;
use std::sync::Arc;

use object::elf::{EM_AMDGPU, EM_CUDA, ET_DYN};

#[cfg(feature = "cuda")]
pub(crate) use self::variables::ptx_uses_variables;
pub use bundle::Bundle;
pub use code::{KernelInfo, UnitFormat};
pub use part::BundlePart;
pub(crate) use relocatable::read as read_unit;
pub use target::Target;

use crate::job::Compiled;
use crate::{Error, ErrorKind, Result, Version};

const BITCODE_MAGIC: &[u8] = b"BC\xc0\xde";

/// The kind of code in an [`Image`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageFormat {
    /// NVIDIA's portable assembly, which the driver finishes.
    Ptx,
    /// NVIDIA's machine code.
    Cubin,
    /// AMD's machine code.
    CodeObject,
    /// A shared object for the host backend.
    SharedObject,
}

impl fmt::Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ptx => "PTX",
            Self::Cubin => "cubin",
            Self::CodeObject => "code object",
            Self::SharedObject => "shared object",
        })
    }
}

/// Code for one [`Target`], whose structure has been checked. It belongs to no device, and
/// its clones share the code.
///
/// ```no_run
/// use polygpu_compile::{CompileOptions, Image};
///
/// let source = r#"extern "C" __global__ void clear(int* x) { *x = 0; }"#;
/// let image = Image::compile(source, &"gfx942".parse()?, &CompileOptions::new())?;
/// assert_eq!(image.kernels()[0].argument_sizes(), [8]);
/// # Ok::<(), polygpu_compile::Error>(())
/// ```
#[derive(Clone)]
pub struct Image {
    target: Target,
    format: ImageFormat,
    ptx_version: Option<Version>,
    bytes: Arc<Vec<u8>>,
    kernels: Vec<KernelInfo>,
    symbols: Vec<(String, String)>,
    log: String,
    /// As the compiler has told. It is not stored.
    is_stateless: bool,
}

impl Image {
    /// The largest image that is read.
    pub const MAX_BYTES: usize = 1 << 30;

    /// Reads and checks PTX, a cubin, an AMD code object or an image of the host backend.
    /// [`Bundle::from_bytes`] also takes the files that hold several.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        container::check_image_size(bytes.len() as u64)?;
        if file::is_container(bytes) {
            return Err(Error::new(ErrorKind::InvalidImage, "it is a file of several images")
                .with_advice("read it with `Bundle::from_bytes`"));
        }
        let image = Self::read(bytes.into()).map_err(|it| it.with_kind(ErrorKind::InvalidImage))?;
        image.ok_or_else(unknown_format)
    }

    pub(crate) fn from_compiled(compiled: Compiled) -> Result<Self> {
        let Compiled { image, log, symbols, is_stateless } = compiled;
        Ok(Self { log, symbols, is_stateless, ..Self::read(image)?.ok_or_else(unknown_format)? })
    }

    /// The same code under the name that it was compiled for, which may say more than the code.
    pub(crate) fn named(self, target: &Target) -> Self {
        Self { target: target.clone(), ..self }
    }

    /// `None` if it is in no known format, and `Unsupported` if it is whole but of no use here.
    fn read(mut bytes: Vec<u8>) -> Result<Option<Self>> {
        if bytes.is_empty() {
            return Err(Error::new(ErrorKind::InvalidImage, "the image is empty"));
        }
        if bytes.starts_with(BITCODE_MAGIC) {
            return Err(Error::unsupported("it is LLVM bitcode, which is input for a linker"));
        }
        elf::restore_final_zeros(&mut bytes);
        let mut ptx_version = None;
        let (format, (target, mut kernels)) = match elf::machine(&bytes)? {
            Some(EM_CUDA) => (ImageFormat::Cubin, cubin::read(&bytes)?),
            #[cfg(feature = "rocm")]
            Some(EM_AMDGPU) => (ImageFormat::CodeObject, amdgpu::read(&bytes)?),
            #[cfg(not(feature = "rocm"))]
            Some(EM_AMDGPU) => {
                return Err(Error::unsupported("reading AMD's code needs the `rocm` feature"));
            }
            Some(_) => {
                elf::parse(&bytes)?;
                (ImageFormat::SharedObject, read_host_image(&bytes)?)
            }
            None => {
                let Some(ptx) = ptx::read(&bytes)? else { return Ok(None) };
                (bytes, ptx_version) = (ptx.text.into(), Some(ptx.version));
                (ImageFormat::Ptx, (ptx.target, ptx.kernels))
            }
        };
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        let (bytes, (symbols, log, is_stateless)) = (Arc::new(bytes), Default::default());
        Ok(Some(Self { target, format, ptx_version, bytes, kernels, symbols, log, is_stateless }))
    }

    /// What it was compiled for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The kind of code.
    pub fn format(&self) -> ImageFormat {
        self.format
    }

    /// The `.version` of PTX, which the driver has to know.
    pub fn ptx_version(&self) -> Option<Version> {
        self.ptx_version
    }

    /// The code. PTX is plain ASCII, without a final NUL.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its kernels, sorted by name.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// Each template instantiation that the compiler was asked for, with its symbol.
    /// A [`Bundle`] keeps these, and the bare [bytes](Self::as_bytes) do not.
    pub fn symbols(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.symbols.iter().map(|(expression, symbol)| (&**expression, &**symbol))
    }

    /// Whether `symbol` is spelt out anywhere in it, as each of its own is.
    pub fn mentions(&self, symbol: &str) -> bool {
        let end = if self.format == ImageFormat::Ptx { "" } else { "\0" };
        memchr::memmem::find(&self.bytes, format!("{symbol}{end}").as_bytes()).is_some()
    }

    /// The compiler's warnings. They are not stored.
    pub fn log(&self) -> &str {
        &self.log
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("target", &self.target)
            .field("kernels", &self.kernels)
            .finish_non_exhaustive()
    }
}

/// The warp size of an object file, if this build's host backend compiled it.
#[allow(unused_variables, reason = "`object` is unused without the host backend")]
fn read_host_object(object: &[u8]) -> Option<u32> {
    cfg_if::cfg_if! {
        if #[cfg(all(feature = "host", target_os = "linux"))] {
            host::object_warp_size(object)
        } else {
            None
        }
    }
}

/// Whether an ELF file for a CPU is an image of the host backend, and no wrapper of GPU code.
fn is_host_image(file: &[u8]) -> bool {
    elf::header(file).is_ok_and(|header| header.e_type.get(object::LittleEndian) == ET_DYN)
        && elf::parse(file).is_ok()
        && read_host_image(file).is_ok()
}

/// What an ELF file for a CPU declares. It is `Unsupported` if this build cannot run it.
#[allow(unused_variables, reason = "`image` is unused without the host backend")]
fn read_host_image(image: &[u8]) -> Result<(Target, Vec<KernelInfo>)> {
    cfg_if::cfg_if! {
        if #[cfg(all(feature = "host", target_os = "linux"))] {
            host::read(image)
        } else {
            Err(Error::unsupported("the image is for a CPU, and this build has no host backend"))
        }
    }
}

fn damaged(problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidImage, format!("the image is damaged or cut short: {problem}"))
}

fn unknown_format() -> Error {
    Error::new(ErrorKind::InvalidImage, "the image is not PTX, a cubin or an AMD code object")
        .with_advice("if it is source code, compile it first; if it is PTX, save it as UTF-8")
}
