//! What the crates of [polygpu](https://docs.rs/polygpu) share. Programs get these names from
//! `polygpu` or `polygpu-compile`; the modules are for those crates, and for bindings built on them.

// docs.rs shows which feature each item needs.
#![cfg_attr(docsrs, feature(doc_cfg))]

mod attempt;
mod backend;
#[cfg(feature = "child")]
pub mod child;
pub mod env;
mod error;
mod pci;
pub mod process;
mod text;
#[cfg(feature = "vendor")]
pub mod vendor;

pub use attempt::Attempt;
pub use backend::{Backend, Version};
pub use error::{Error, ErrorKind, Result, StateReason};
pub use pci::PciAddress;
pub use text::listed;
