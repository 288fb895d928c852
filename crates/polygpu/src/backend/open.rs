//! Which backends this build has.

use std::sync::{Arc, OnceLock};

use super::{Compiler, Driver, KernelInfo};
use crate::{Attempt, Backend, Error, ErrorKind, HostOptions, Result};

/// Searches for a vendor's library, noting each candidate. `None` for the host, which has none.
#[allow(
    clippy::ptr_arg,
    unused_variables,
    reason = "`attempts` is unused without a vendor's feature"
)]
pub(crate) fn open_vendor(
    backend: Backend,
    attempts: &mut Vec<Attempt>,
) -> Option<Result<Arc<dyn Driver>>> {
    match backend {
        #[cfg(feature = "cuda")]
        Backend::Cuda => Some(super::cuda::open(attempts)),
        #[cfg(feature = "rocm")]
        Backend::Rocm => Some(super::rocm::open(attempts)),
        Backend::Host => None,
        #[allow(unreachable_patterns)]
        absent => Some(Err(left_out(absent))),
    }
}

pub(crate) fn open_host(options: &HostOptions) -> Result<Arc<dyn Driver>> {
    options.validate()?;
    cfg_if::cfg_if! {
        if #[cfg(all(feature = "host", target_os = "linux"))] {
            super::host::open(options)
        } else if #[cfg(feature = "host")] {
            Err(Error::new(ErrorKind::NoDevice, "the host backend does not run on this operating system"))
        } else {
            Err(left_out(Backend::Host))
        }
    }
}

/// A compiler for `backend` that is bound to no driver.
pub(crate) fn offline_compiler(backend: Backend) -> Result<Arc<dyn Compiler>> {
    static COMPILERS: [OnceLock<Result<Arc<dyn Compiler>>>; Backend::ALL.len()] =
        [const { OnceLock::new() }; Backend::ALL.len()];
    crate::process::check()?;
    let open = || match backend {
        #[cfg(feature = "cuda")]
        Backend::Cuda => super::cuda::compiler::open(None),
        #[cfg(feature = "rocm")]
        Backend::Rocm => super::rocm::compiler::open(None),
        absent => Err(Error::unsupported(left_out(absent).summary())),
    };
    COMPILERS[backend as usize].get_or_init(open).clone()
}

/// The kernels that one of `backend`'s images declares.
#[allow(unused_variables, reason = "`image` is unused without a vendor's feature")]
pub(crate) fn kernels_in(backend: Backend, image: &[u8]) -> Result<Vec<KernelInfo>> {
    match backend {
        #[cfg(feature = "cuda")]
        Backend::Cuda if crate::image::is_elf(image) => crate::image::cubin::kernels(image),
        #[cfg(feature = "cuda")]
        Backend::Cuda => crate::image::ptx::kernels(image),
        #[cfg(feature = "rocm")]
        Backend::Rocm => crate::image::amdgpu::kernels(image),
        absent => Err(Error::unsupported(left_out(absent).summary())),
    }
}

fn left_out(backend: Backend) -> Error {
    Error::new(ErrorKind::NoDevice, format!("polygpu was built without its `{backend}` feature"))
}
