//! The oldest Rust that the crates support, with the standard library for Windows too.

use std::process::Command;

use anyhow::Result;
use xtask::package::{Package, Source};

use crate::shell;

pub const RUST: Package = Package {
    folder: "oldest-rust",
    source: Source::Conda {
        specs: &[
            concat!("rust=", env!("CARGO_PKG_RUST_VERSION")),
            concat!("rust-std-x86_64-unknown-linux-gnu=", env!("CARGO_PKG_RUST_VERSION")),
            concat!("rust-std-x86_64-pc-windows-msvc=", env!("CARGO_PKG_RUST_VERSION")),
        ],
        dependencies: false,
    },
};

/// `cargo` or `cargo-clippy`, in the workspace's root and with a target folder of its own.
/// Through `cargo`, a `cargo-clippy` in cargo's home folder could take this one's place.
pub fn tool(name: &str) -> Result<Command> {
    RUST.fetch()?;
    let bin = RUST.path("bin");
    let mut cargo = Command::new(bin.join(name));
    cargo.current_dir(shell::root()).env("CARGO_TARGET_DIR", RUST.path("target"));
    cargo
        .env("CARGO", bin.join("cargo"))
        .env("RUSTC", bin.join("rustc"))
        .env("RUSTDOC", bin.join("rustdoc"));
    // These point into the toolchain that built xtask.
    cargo.env_remove("LD_LIBRARY_PATH").env_remove("RUSTUP_HOME").env_remove("RUSTUP_TOOLCHAIN");
    Ok(cargo)
}
