//! ruff and mypy, on the examples' and the tests' Python.

use std::process::Command;

use anyhow::Result;
use xtask::package::{Package, Source};

use crate::shell;

const TOOLS: Package =
    Package { folder: "python-tools", source: Source::Tools(&["ruff==0.14.0", "mypy==1.18.2"]) };

pub fn run() -> Result<()> {
    TOOLS.fetch()?;
    for (tool, arguments) in [("ruff", "check"), ("ruff", "format --check"), ("mypy", "")] {
        let mut command = Command::new(TOOLS.path("bin").join(tool));
        command.current_dir(shell::root()).env("PYTHONPATH", TOOLS.path(""));
        shell::run(command.args(arguments.split_whitespace()))?;
    }
    Ok(())
}
