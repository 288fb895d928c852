//! Which language a file is in.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Language {
    Cuda,
    /// It has no kernels, and the runtime only if it includes that.
    Cpp,
    /// The same.
    C,
}

impl Language {
    /// As nvcc tells it. A name that nvcc would refuse, such as a header's, is taken for CUDA.
    pub fn of(path: &Path) -> Self {
        match path.extension().and_then(|it| it.to_str()) {
            Some("c") => Self::C,
            Some("cpp" | "cc" | "cxx") => Self::Cpp,
            _ => Self::Cuda,
        }
    }
}
