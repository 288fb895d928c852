//! Reading the vendors' code formats. All input here is untrusted.

#[cfg(feature = "rocm")]
pub(crate) mod amdgpu;
#[cfg(feature = "cuda")]
pub(crate) mod cubin;
mod elf;
#[cfg(feature = "cuda")]
pub(crate) mod ptx;

use crate::{Error, ErrorKind};

pub(crate) fn is_elf(image: &[u8]) -> bool {
    image.starts_with(&object::elf::ELFMAG)
}

/// A copy that is aligned and ends in a NUL, as the drivers' load calls expect.
pub(crate) fn for_driver(image: &[u8]) -> Vec<u64> {
    let mut words = vec![0u64; image.len() / size_of::<u64>() + 1];
    bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
    words
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidImage, format!("the image is damaged or cut short: {problem}"))
}
