//! `cargo xtask release`: the crates as a user gets them. Nothing is published.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{PUBLISHED, oldest, shell};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run() -> Result<()> {
    let (scratch, target) = (tempfile::tempdir()?, oldest::RUST.path("target"));
    let folder = scratch.path();

    // Each package is built below, and by the oldest Rust.
    let mut package = shell::cargo("package --allow-dirty --no-verify");
    package.args(PUBLISHED.iter().flat_map(|name| ["--package", name]));
    shell::run(package.arg("--target-dir").arg(folder))?;
    let mut patches = String::from("[patch.crates-io]\n");
    for name in PUBLISHED {
        shell::run(
            Command::new("tar")
                .current_dir(folder)
                .arg("-xf")
                .arg(format!("package/{name}-{VERSION}.crate")),
        )?;
        if name != "polygpu-cli" {
            patches += &format!("{name} = {{ path = \"../{name}-{VERSION}\" }}\n");
        }
    }
    let others = format!("polygpu-blas = \"{VERSION}\"\npolygpu-collective = \"{VERSION}\"");
    main_job(&folder.join("from-packages"), &format!("\"{VERSION}\"\n{others}\n{patches}"))?;
    let cli = folder.join(format!("polygpu-cli-{VERSION}"));
    fs::write(cli.join("Cargo.toml"), fs::read_to_string(cli.join("Cargo.toml"))? + &patches)?;
    // Its own lock file names the registry for the other packages.
    fs::copy(shell::root().join("Cargo.lock"), cli.join("Cargo.lock"))?;
    shell::run(oldest::tool("cargo")?.current_dir(cli).args(["run", "--quiet", "--", "selftest"]))?;

    let url = repository(folder)?;
    main_job(&folder.join("from-git"), &format!("{{ git = \"{url}\" }}"))?;
    let mut install = oldest::tool("cargo")?;
    install.current_dir(folder).args([
        "install",
        "--quiet",
        "--debug",
        "--locked",
        "--root",
        ".",
        "--git",
        &url,
        "polygpu-cli",
    ]);
    shell::run(install.arg("--target-dir").arg(target))?;
    shell::run(Command::new(folder.join("bin/polygpu")).current_dir(folder).arg("selftest"))
}

/// The URL of a new repository of the working tree, so that what is not committed yet is tested too.
pub fn repository(folder: &Path) -> Result<String> {
    let repository = folder.join("polygpu.git");
    shell::run(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    for arguments in [
        "add --all",
        "-c user.name=xtask -c user.email= -c commit.gpgsign=false commit --quiet --message=test",
    ] {
        let mut git = Command::new("git");
        git.current_dir(shell::root()).arg("--git-dir").arg(&repository).arg("--work-tree=.");
        shell::run(git.args(arguments.split(' ')))?;
    }
    Ok(format!("file://{}", repository.display()))
}

/// Runs the README's program in a new project, whose dependency on polygpu is `source`.
fn main_job(project: &Path, source: &str) -> Result<()> {
    let readme = fs::read_to_string(shell::root().join("README.md"))?;
    let program = readme
        .split("```")
        .find_map(|block| block.strip_prefix("rust\n"))
        .context("the README has no program")?;
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("src/main.rs"), program)?;
    let manifest = format!(
        "[package]\nname = \"user\"\nedition = \"2024\"\n[dependencies]\npolygpu = {source}\n"
    );
    fs::write(project.join("Cargo.toml"), manifest)?;
    shell::run(oldest::tool("cargo")?.current_dir(project).args(["run", "--quiet"]))
}
