//! Looking kernels up, and launching them.

mod argument;
mod attributes;
mod compile;
mod function;
mod global;
mod launch;
mod limits;
mod load;
mod module;
mod occupancy;
mod parameters;
mod shape;
mod submodules;
mod tensor_map;

pub(crate) use argument::Bound;
pub use argument::{Argument, Dynamic, Indirect};
pub use attributes::Need;
pub(crate) use function::Function;
pub use function::Kernel;
pub use module::Module;
pub use occupancy::Occupancy;
pub use parameters::{
    Accepts, AcceptsAll, Aliased, Bool, In, InOut, Null, Optional, Parameter, Signature, Unordered,
};
pub use shape::{Dim3, Launch};
pub use tensor_map::{TensorElement, TensorMap, Tiling};
