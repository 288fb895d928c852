//! Contexts, streams, memory and kernels.

pub mod result;
pub mod safe;
pub mod sys;

pub use safe::*;
