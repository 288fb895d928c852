//! Collectives, by `polygpu-collective`: NCCL on NVIDIA, RCCL on AMD, and threads on the CPU.

mod calls;
mod comm;
mod group;

pub use safe::*;

/// NCCL's own names.
#[allow(missing_docs, non_camel_case_types)]
pub mod sys {
    crate::errors::c_enum! {
        ncclResult_t:
        ncclSuccess = 0,
        ncclUnhandledCudaError = 1,
        ncclSystemError = 2,
        ncclInvalidArgument = 4,
        ncclInvalidUsage = 5,
        ncclRemoteError = 6,
    }
}

/// Outcomes, and the calls that take no communicator.
pub mod result {
    pub use super::calls::{group_end, group_start};

    crate::errors::error_type!(NcclError(super::sys::ncclResult_t) {
        NoDevice | Unavailable | Io => ncclSystemError,
        InvalidArgument | WrongContext => ncclInvalidArgument,
        InvalidState | Unsupported => ncclInvalidUsage,
        TimedOut => ncclRemoteError,
        _ => ncclUnhandledCudaError,
    });

    /// How a call went that did not fail. Here it is always `Success`.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[allow(missing_docs)]
    pub enum NcclStatus {
        Success,
        InProgress,
        NumResults,
    }
}

/// The safe API. [`nccl`](super) has the same names.
pub mod safe {
    pub use super::calls::{NcclType, ReduceOp, group_end, group_start};
    pub use super::comm::{Comm, Id};
    pub use super::group::Group;
}

type Result<T = result::NcclStatus> = std::result::Result<T, result::NcclError>;
