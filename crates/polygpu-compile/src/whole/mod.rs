//! Files that hold both host code and kernels.
//!
//! Like nvcc, this reads such a file twice.
//!
//! - The [host half](host) goes to the system's C++ compiler. Each kernel becomes a stub that calls
//!   `polygpu-cudart`, and the object file tells which instances of templates there are.
//! - The [device half](device) is the kernels with the declarations that they reach. It needs no C++
//!   compiler, so a program that [carries](EmbeddedFile) its sources makes it where it runs, for the
//!   device that is there. From then on it is compiled like any source without host code.
//!
//! Both work on preprocessed tokens, which [`declarations`] divides up. A kernel has one name in both
//! halves: a C++ expression such as `ops::scale<float, 4>`.

mod code;
mod declarations;
mod device;
mod embedded;
mod headers;
mod host;
mod lambdas;
mod launches;
mod managed;
mod sources;
mod stubs;
mod vendors;

pub(crate) use device::DeviceHalf;
pub use embedded::EmbeddedFile;
pub(crate) use host::{HostHalf, compiler};
pub(crate) use sources::Sources;
