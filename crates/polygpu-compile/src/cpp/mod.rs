//! Reading C++ before a compiler does, to learn what a source needs.
//!
//! The compiler still gets the user's own text, with at most a few [edits](edit). So where a condition
//! cannot be decided here, as one on the compiler's version, both of its branches are read.

pub mod edit;
pub mod expression;
pub mod lex;
mod macros;
pub mod names;
pub mod preprocess;
