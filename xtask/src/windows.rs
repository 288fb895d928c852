//! `cargo xtask windows`: clippy for a Windows target. Nothing is linked or run.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use xtask::package;

use crate::{PUBLISHED, oldest, shell};

const TARGET: &str = "x86_64-pc-windows-msvc";

pub fn run() -> Result<()> {
    let mut cargo = if has_target()? {
        shell::cargo("")
    } else if package::AVAILABLE {
        oldest::tool("cargo-clippy")?
    } else {
        eprintln!("skipped: the Windows check needs `rustup target add {TARGET}` on this machine");
        return Ok(());
    };
    cargo.args(["clippy", "--target", TARGET, "--all-features"]);
    for name in PUBLISHED {
        cargo.args(["--package", name]);
    }
    shell::run(cargo.args(["--", "-D", "warnings"]))
}

fn has_target() -> Result<bool> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let folder = shell::output(rustc.args(["--print", "target-libdir", "--target", TARGET]))?;
    Ok(Path::new(folder.trim()).is_dir())
}
