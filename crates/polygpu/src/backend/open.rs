//! Which backends this build has.

use std::sync::Arc;

use super::Driver;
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

fn left_out(backend: Backend) -> Error {
    Error::new(ErrorKind::NoDevice, format!("polygpu was built without its `{backend}` feature"))
}
