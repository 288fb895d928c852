//! `cargo xtask abi`. The checks are a crate of their own, so that xtask builds without polygpu.

use anyhow::Result;

use crate::shell;

#[derive(clap::Args, Default)]
pub struct Options {
    /// Run only the checks whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    shell::run(shell::cargo("run --package polygpu-abi --").args(&options.filter))
}
