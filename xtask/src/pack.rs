//! `cargo xtask pack`: binaries and a run script, for a GPU machine without Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{drop_in, shell};

#[derive(clap::Args)]
pub struct Options {
    /// The folder to write to. It is created if need be
    dir: PathBuf,
    /// Leave out the benchmarks of candle, which take long to build
    #[arg(long)]
    no_candle: bool,
}

pub fn run(Options { dir, no_candle }: &Options) -> Result<()> {
    let examples = dir.join("examples");
    fs::create_dir_all(&examples)
        .with_context(|| format!("could not create {}", examples.display()))?;

    // The crates turn on each other's backends, so only the language model's hub client is left out.
    let messages = shell::output(&mut shell::cargo(
        "build --release --workspace --exclude xtask --exclude polygpu-abi --lib --bins --examples \
         --test conformance --no-default-features --message-format json-render-diagnostics",
    ))?;
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line).context("cargo's output is not JSON")?;
        let target = &message["target"];
        let (kind, name) = (&target["kind"][0], target["name"].as_str().unwrap_or_default());
        let (built, packed) = match message["executable"].as_str() {
            Some(binary) => (binary, if kind == "example" { &examples } else { dir }.join(name)),
            None if kind == "cdylib" => (
                message["filenames"][0].as_str().context("a library has no file")?,
                dir.join(format!("lib{name}.so")),
            ),
            None => continue,
        };
        shell::run(Command::new("strip").arg(built).arg("-o").arg(packed))?;
    }
    for script in ["pytorch/demo.py", "triton/softmax.py", "llama/check.py"] {
        let source = shell::root().join("examples").join(script);
        fs::copy(&source, dir.join(source.file_name().unwrap_or_default()))?;
    }

    if !no_candle {
        drop_in::build_benchmarks(dir)?;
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
