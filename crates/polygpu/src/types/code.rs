//! Plain values that describe compiled code.

use crate::Backend;

/// A kernel as its image declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub(crate) name: String,
    pub(crate) argument_sizes: Vec<usize>,
}

impl KernelInfo {
    /// The symbol: mangled, unless the kernel is `extern "C"`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of each argument, in bytes.
    pub fn argument_sizes(&self) -> &[usize] {
        &self.argument_sizes
    }
}

/// The form of relocatable code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkFormat {
    Ptx,
    Cubin,
    Fatbin,
    /// An object file of nvcc's, with device code in it.
    NvccObject,
    /// A static library of such objects.
    NvccLibrary,
    Bitcode,
    /// An object file of the host backend, for warps of this size.
    HostObject(u32),
}

impl LinkFormat {
    /// The backend that links it.
    pub fn backend(self) -> Backend {
        match self {
            Self::Bitcode => Backend::Rocm,
            Self::HostObject(_) => Backend::Host,
            _ => Backend::Cuda,
        }
    }
}

/// What a compiler produced.
#[derive(Clone, Debug, Default)]
pub(crate) struct Compiled {
    /// Ready for a backend to load.
    pub image: Vec<u8>,
    /// Warnings, if any.
    pub log: String,
    /// Each name expression that was asked for, with its symbol.
    pub symbols: Vec<(String, String)>,
    /// Its code is known to use no variable, whichever the image declares.
    pub is_stateless: bool,
}
