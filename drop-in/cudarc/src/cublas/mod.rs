//! Matrix products, by `polygpu-blas`. Matrices are stored column by column, and sums are kept in
//! `f32`, or in `f64` for that type.

mod product;
pub mod result;
pub mod safe;
pub mod sys;

pub use safe::*;
