//! `cargo xtask bench`.

use std::path::{self, PathBuf};

use anyhow::Result;

use crate::{drop_in, shell};

#[derive(clap::Args)]
pub struct Options {
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Passed to the benchmark: the names of the cases to run [default: all]
    args: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    if options.args.is_empty() || options.args.iter().any(|it| it.starts_with("candle")) {
        let folder = shell::target().join("release");
        std::fs::create_dir_all(&folder)?;
        drop_in::build_benchmarks(&folder)?;
    }
    let mut command = shell::cargo("run --release --package polygpu-bench --");
    command.args(["--commit", &shell::commit()]);
    if let Some(file) = &options.json {
        // Cargo runs in the root of the workspace, which the caller may not be in.
        command.arg("--json").arg(path::absolute(file)?);
    }
    shell::run(command.args(&options.args))
}
