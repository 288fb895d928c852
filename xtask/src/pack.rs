//! `cargo xtask pack`: binaries and a run script, for a GPU machine without Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// The folder to write to. It is created if need be
    dir: PathBuf,
}

pub fn run(Options { dir }: &Options) -> Result<()> {
    let examples = dir.join("examples");
    fs::create_dir_all(&examples)
        .with_context(|| format!("could not create {}", examples.display()))?;

    let messages = shell::output(&mut shell::cargo(
        "build --release --workspace --exclude xtask --exclude polygpu-abi --bins --examples \
         --test conformance --message-format json-render-diagnostics",
    ))?;
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line).context("cargo's output is not JSON")?;
        let target = &message["target"];
        if let (Some(binary), Some(name)) =
            (message["executable"].as_str(), target["name"].as_str())
        {
            let folder = if target["kind"][0] == "example" { &examples } else { dir };
            shell::run(Command::new("strip").arg(binary).arg("-o").arg(folder.join(name)))?;
        }
    }

    let script = dir.join("run.sh");
    write_script(&script).with_context(|| format!("could not write {}", script.display()))?;
    eprintln!("On the GPU machine, run: {} all", script.display());
    Ok(())
}

fn write_script(path: &Path) -> std::io::Result<()> {
    fs::write(path, include_str!("run.sh").replace("@COMMIT@", &shell::commit()))?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}
