//! What the repository's commands share with `polygpu-abi`.

pub mod package;
pub mod shell;
