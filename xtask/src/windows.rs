//! `cargo xtask windows`: clippy for a Windows target. Nothing is linked or run.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use xtask::package::{self, Package, Source};

use crate::shell;

const TARGET: &str = "x86_64-pc-windows-msvc";

/// For a toolchain without the target. It is the oldest Rust that the crates support.
const RUST: Package = Package {
    folder: "rust-windows",
    source: Source::Conda {
        specs: &[
            concat!("rust=", env!("CARGO_PKG_RUST_VERSION")),
            concat!("rust-std-x86_64-unknown-linux-gnu=", env!("CARGO_PKG_RUST_VERSION")),
            concat!("rust-std-x86_64-pc-windows-msvc=", env!("CARGO_PKG_RUST_VERSION")),
        ],
        dependencies: false,
    },
};

pub fn run() -> Result<()> {
    let mut cargo = if has_target()? {
        shell::cargo("")
    } else if package::AVAILABLE {
        fetched_cargo()?
    } else {
        eprintln!("skipped: the Windows check needs `rustup target add {TARGET}` on this machine");
        return Ok(());
    };
    cargo.args(["clippy", "--target", TARGET, "--all-features"]);
    for name in ["polygpu-sys", "polygpu", "polygpu-monitor", "polygpu-cli"] {
        cargo.args(["--package", name]);
    }
    shell::run(cargo.args(["--", "-D", "warnings"]))
}

fn has_target() -> Result<bool> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let folder = shell::output(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    Ok(Path::new(folder.trim()).is_dir())
}

fn fetched_cargo() -> Result<Command> {
    RUST.fetch()?;
    let bin = RUST.path("bin");
    // Through `cargo`, a `cargo-clippy` in cargo's home folder could take this one's place.
    let mut cargo = Command::new(bin.join("cargo-clippy"));
    cargo.current_dir(shell::root()).env("CARGO_TARGET_DIR", RUST.path("target"));
    cargo.env("CARGO", bin.join("cargo")).env("RUSTC", bin.join("rustc"));
    // These point into the toolchain that built xtask.
    cargo.env_remove("LD_LIBRARY_PATH").env_remove("RUSTUP_HOME").env_remove("RUSTUP_TOOLCHAIN");
    Ok(cargo)
}
