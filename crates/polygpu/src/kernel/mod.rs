//! Looking kernels up, and launching them.

mod function;
mod launch;
mod module;
mod parameters;
mod shape;

pub use function::Kernel;
pub use module::Module;
pub use parameters::{Accepts, AcceptsAll, Aliased, In, InOut, Parameter, Signature};
pub use shape::{Dim3, Launch};
