//! Plain values that describe compiled code.

use crate::Backend;

/// A kernel as its image declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub(crate) name: String,
    pub(crate) argument_sizes: Vec<usize>,
}

impl KernelInfo {
    /// One with this symbol, and arguments of these sizes in bytes.
    pub fn new(name: String, argument_sizes: Vec<usize>) -> Self {
        Self { name, argument_sizes }
    }

    /// The symbol: mangled, unless the kernel is `extern "C"`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of each argument, in bytes.
    pub fn argument_sizes(&self) -> &[usize] {
        &self.argument_sizes
    }
}

/// The kind of code in a [`Unit`](crate::Unit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnitFormat {
    /// NVIDIA's portable assembly.
    Ptx,
    /// NVIDIA's machine code.
    Cubin,
    /// Those, for several targets.
    Fatbin,
    /// An object file of nvcc's, with device code in it.
    NvccObject,
    /// A static library of such objects.
    NvccLibrary,
    /// LLVM bitcode, for AMD.
    Bitcode,
    /// An object file of the host backend, for a device with this many lanes.
    HostObject(u32),
}

impl UnitFormat {
    /// The backend that links it.
    pub fn backend(self) -> Backend {
        match self {
            Self::Bitcode => Backend::Rocm,
            Self::HostObject(_) => Backend::Host,
            _ => Backend::Cuda,
        }
    }
}
