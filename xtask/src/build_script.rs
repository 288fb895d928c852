//! `cargo xtask build-script`: the example of that name, copied out of the checkout and edited as
//! a user would.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{oldest, shell};

pub fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let project = &scratch.path().join("mon projet");
    let example = shell::root().join("examples/build-script");
    shell::run(shell::cargo("fmt --check --manifest-path").arg(example.join("Cargo.toml")))?;
    fs::create_dir(project)?;
    let files = ["Cargo.toml", "build.rs", "src", "kernels"].map(|name| example.join(name));
    shell::run(Command::new("cp").arg("-R").args(files).arg(project))?;
    let edit = |file: &str, from: &str, to: &str| -> Result<()> {
        let text = fs::read_to_string(project.join(file))?;
        ensure!(text.contains(from), "{file} has no `{from}`");
        Ok(fs::write(project.join(file), text.replace(from, to))?)
    };
    edit("Cargo.toml", "../..", &shell::root().canonicalize()?.to_string_lossy())?;

    let missing = ["no kernels are built for sm_90", "no kernels are built for gfx942"];
    expect(project, true, &["the sum is 200", missing[0], missing[1]])?;
    expect(project, true, &["Fresh build-script-example"])?;
    // Only another header includes this one.
    edit("kernels/include/factor.h", "FACTOR 2", "FACTOR 3\n#warning look here")?;
    expect(project, true, &["the sum is 300", "factor.h:4", "look here"])?;
    edit("kernels/sum.cu", "atomicAdd", "misspelt")?;
    expect(project, false, &["kernels/sum.cu:4", "misspelt"])?;
    edit("kernels/sum.cu", "misspelt", "atomicAdd")?;
    edit("build.rs", "MissingCompiler::Warn", "MissingCompiler::Fail")?;
    expect(project, false, &["for sm_90", "POLYGPU_NVRTC_LIB"])?;
    fs::create_dir(project.join(".cargo"))?;
    fs::write(project.join(".cargo/config.toml"), "env.DOCS_RS = \"1\"")?;
    expect(project, true, &missing)
}

/// `cargo run`, on a machine without the vendors' compilers, prints each of `mentions`.
fn expect(project: &Path, succeeds: bool, mentions: &[&str]) -> Result<()> {
    let mut cargo = oldest::tool("cargo")?;
    cargo.current_dir(project).args(["run", "--verbose"]).env("POLYGPU_BACKEND", "host");
    let absent = ["POLYGPU_NVRTC_LIB", "POLYGPU_HIPRTC_LIB"].map(|name| (name, "/nowhere"));
    let output = cargo.envs(absent).env_remove("POLYGPU_HOST_WARP_SIZE").output()?;
    let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    ensure!(output.status.success() == succeeds, "cargo ended with {}:\n{text}", output.status);
    for mention in mentions {
        ensure!(text.contains(mention), "`{mention}` is missing from:\n{text}");
    }
    eprintln!("ok: {}", mentions.join(", "));
    Ok(())
}
