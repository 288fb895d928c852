//! `cargo xtask bench`.

use std::path::{self, PathBuf};

use anyhow::Result;

use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Passed to the benchmark: the names of the cases to run [default: all]
    args: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut command = shell::cargo("run --release --package polygpu-bench --");
    command.args(["--commit", &shell::commit()]);
    if let Some(file) = &options.json {
        // Cargo runs in the root of the workspace, which the caller may not be in.
        command.arg("--json").arg(path::absolute(file)?);
    }
    shell::run(command.args(&options.args))
}
