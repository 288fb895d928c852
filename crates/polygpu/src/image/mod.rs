//! Compiled code, and reading the vendors' formats for it. All input here is untrusted.

#[cfg(feature = "rocm")]
pub(crate) mod amdgpu;
#[cfg(feature = "cuda")]
pub(crate) mod cubin;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod elf;
#[cfg(feature = "cuda")]
pub(crate) mod ptx;
mod target;

pub use target::Target;

use crate::backend::{self, KernelInfo};
use crate::{CompileOptions, Result};

/// Code for one [`Target`], compiled without a GPU.
#[derive(Clone)]
pub struct Image {
    target: Target,
    bytes: Vec<u8>,
    kernels: Vec<KernelInfo>,
}

impl Image {
    /// Compiles `source` as [`Context::compile`](crate::Context::compile) would for such a device.
    /// It needs NVRTC or hipRTC, but no driver.
    pub fn compile(source: &str, target: &Target, options: &CompileOptions) -> Result<Self> {
        let compiler = backend::offline_compiler(target.backend())?;
        let bytes = options.compile(&*compiler, source, target.name(), target.warp_size())?.image;
        let mut kernels = backend::kernels_in(target.backend(), &bytes)?;
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { target: target.clone(), bytes, kernels })
    }

    /// What it was compiled for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The cubin, PTX or code object.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its kernels, sorted by name.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Image")
            .field("target", &self.target)
            .field("kernels", &self.kernels)
            .finish_non_exhaustive()
    }
}

#[cfg(any(feature = "cuda", feature = "rocm"))]
pub(crate) fn is_elf(image: &[u8]) -> bool {
    image.starts_with(&object::elf::ELFMAG)
}

/// A copy that is aligned and ends in a NUL, as the drivers' load calls expect.
#[cfg(any(feature = "cuda", feature = "rocm"))]
pub(crate) fn for_driver(image: &[u8]) -> Vec<u64> {
    let mut words = vec![0u64; image.len() / size_of::<u64>() + 1];
    bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
    words
}

#[cfg(any(feature = "cuda", feature = "rocm"))]
fn damaged(problem: impl std::fmt::Display) -> crate::Error {
    crate::Error::new(
        crate::ErrorKind::InvalidImage,
        format!("the image is damaged or cut short: {problem}"),
    )
}
