//! Making one module of several units.

use std::fmt;
use std::path::Path;

use super::source::read_at_most;
use super::{CompileOptions, Destination};
use crate::backend::{Compiled, LinkFormat, LinkInput};
use crate::{
    Backend, Bundle, Context, Device, Error, ErrorKind, JitOptions, Module, Result, Target, format,
};

/// Relocatable code for [`Context::link`]: it may use the `__device__` functions and variables
/// that other units define.
///
/// ```
/// use polygpu::{CompileOptions, Context, InOut, JitOptions};
///
/// let (context, options) = (Context::gpu_or_host()?, CompileOptions::new());
/// let library = context.compile_unit("__device__ int answer() { return 42; }", &options)?;
/// let user = "extern __device__ int answer(); __global__ void get(int* out) { *out = answer(); }";
/// let units = [context.compile_unit(user, &options)?, library];
/// // SAFETY: the units have just been compiled.
/// let module = unsafe { context.link(&units, &JitOptions::new())? };
/// let get = module.kernel::<(InOut<i32>,)>("get")?;
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Unit {
    name: String,
    format: LinkFormat,
    code: Compiled,
}

impl Unit {
    /// Compiles `source` as [`Context::compile_unit`] would for such a device. It needs no driver.
    pub fn compile(source: &str, target: &Target, options: &CompileOptions) -> Result<Self> {
        Self::new(&options.name, Destination::offline(target)?.compile(source, options, true)?)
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

    fn new(name: &str, mut code: Compiled) -> Result<Self> {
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

    fn input_for(&self, device: &Device) -> Result<LinkInput<'_>> {
        let Self { name, format, code } = self;
        let theirs = match *format {
            _ if self.backend() != device.backend() => self.backend().to_string(),
            LinkFormat::HostObject(lanes) if lanes != device.warp_size() => {
                format!("warps of {lanes} lanes")
            }
            _ => return Ok(LinkInput { name, format: *format, bytes: &code.image }),
        };
        Err(Error::new(
            ErrorKind::InvalidImage,
            format!("{name} is for {theirs}, not for {device}"),
        ))
    }
}

impl fmt::Debug for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Unit({}, {:?})", self.name, self.format)
    }
}

impl Context {
    /// [`compile_with`](Self::compile_with), but to a [`Unit`] for this device's linker.
    pub fn compile_unit(&self, source: &str, options: &CompileOptions) -> Result<Unit> {
        Unit::new(&options.name, Destination::of(self)?.compile(source, options, true)?)
    }

    /// Links `units`, and loads the result. A symbol that none defines is [`ErrorKind::Compile`].
    ///
    /// On NVIDIA the driver links, with `jit`. The other backends need their compiler.
    ///
    /// # Safety
    /// The units are a trusted compiler's output, as for [`load`](Self::load).
    pub unsafe fn link(&self, units: &[Unit], jit: &JitOptions) -> Result<Module> {
        jit.validate()?;
        if units.is_empty() {
            return Err(Error::invalid("linking needs at least one unit"));
        }
        let inputs =
            units.iter().map(|unit| unit.input_for(self.device())).collect::<Result<Vec<_>>>()?;
        let compiler = self.device().runtime().driver().compiler();
        // SAFETY: the caller trusts the units, and each is checked and of this backend.
        let mut linked = self.acquire(|driver| unsafe { driver.link(compiler, &inputs, jit) })?;
        linked.log.insert_str(0, &units.iter().map(|unit| &*unit.code.log).collect::<String>());
        linked.symbols.extend(units.iter().flat_map(|unit| unit.code.symbols.clone()));
        // SAFETY: as above.
        unsafe { Module::load(self, linked) }
    }
}
