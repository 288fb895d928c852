//! Input for a linker.

use std::fmt;
use std::path::Path;

use crate::job::Compiled;
use crate::source::read_at_most;
use crate::{
    Backend, Bundle, CompileOptions, Compiler, Error, ErrorKind, Image, Result, Target, UnitFormat,
    format,
};

/// Relocatable code for `Context::link`: it may use the `__device__` functions and variables
/// that other units define.
///
/// | Backend | Linker | A `Unit` is |
/// |---|---|---|
/// | CUDA | The driver's, or nvJitLink for units that are newer than the driver | PTX, or a cubin, fatbin, object file or static library of `nvcc -rdc=true` |
/// | ROCm | hipRTC's, which needs a device and keeps no log | LLVM bitcode |
/// | Host | The system's | An object file from `Unit::compile` |
///
/// Units are cached, and linking is not. nvJitLink is looked for beside NVRTC, where `pip install
/// nvidia-nvjitlink` puts it. `POLYGPU_NVJITLINK_LIB` names a copy elsewhere.
#[derive(Clone)]
pub struct Unit {
    name: String,
    format: UnitFormat,
    code: Compiled,
}

impl Unit {
    /// Compiles `source` as `Context::compile_unit` would for such a device. It needs no driver.
    pub fn compile(source: &str, target: &Target, options: &CompileOptions) -> Result<Self> {
        Compiler::of(target.backend())?.compile_unit(source, target, options)
    }

    /// Reads and checks a unit's [bytes](Self::as_bytes), or what other tools make:
    ///
    /// - for NVIDIA: PTX, or a cubin, fatbin, object file or static library of `nvcc -rdc=true`,
    /// - for AMD: LLVM bitcode.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read("a unit", bytes.into())
    }

    /// [`from_bytes`](Self::from_bytes), from a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let bytes = read_at_most(path.as_ref(), Bundle::MAX_BYTES as u64)
            .map_err(|error| Error::io(format_args!("read {name}"), error))?;
        Self::read(&name, bytes).map_err(|error| error.context(name))
    }

    fn read(name: &str, image: Vec<u8>) -> Result<Self> {
        Self::new(name, Compiled { image, ..Compiled::default() })
    }

    pub(crate) fn new(name: &str, mut code: Compiled) -> Result<Self> {
        Ok(Self { name: name.into(), format: format::read_unit(&mut code.image)?, code })
    }

    /// The backend that links it.
    pub fn backend(&self) -> Backend {
        self.format.backend()
    }

    /// The code, in the vendor's format. It leaves out the names of template instantiations.
    pub fn as_bytes(&self) -> &[u8] {
        &self.code.image
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kind of code.
    pub fn format(&self) -> UnitFormat {
        self.format
    }

    /// Fails unless the linker of such a `device` takes it.
    pub fn require(&self, device: &Target) -> Result<()> {
        let theirs = match self.format {
            _ if self.backend() != device.backend() => self.backend().to_string(),
            UnitFormat::HostObject(lanes) if lanes != device.wave_size() => {
                format!("a device of {lanes} lanes")
            }
            _ => return Ok(()),
        };
        let message = format!("{} is for {theirs}, not for {device}", self.name);
        Err(Error::new(ErrorKind::InvalidImage, message))
    }
}

impl Image {
    /// What a linker has made of `units`, with their warnings ahead of its own `log`, and with the
    /// names of their template instantiations.
    pub fn linked(image: Vec<u8>, log: &str, units: &[Unit]) -> Result<Self> {
        Self::from_compiled(Compiled {
            image,
            log: units.iter().map(|unit| &*unit.code.log).chain([log]).collect(),
            symbols: units.iter().flat_map(|unit| unit.code.symbols.clone()).collect(),
            is_stateless: false,
        })
    }
}

impl fmt::Debug for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Unit({}, {:?})", self.name, self.format)
    }
}
