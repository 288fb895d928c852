//! `cargo xtask drop-in`: the replacements for cudarc and cudaforge, alone and under candle.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::package::{CANDLE_CORE, CANDLE_NN};

use crate::{release, shell, test};

/// candle's test files that use a CUDA device, by their crates.
const SUITES: [(&str, &str); 2] = [
    (
        "candle-core",
        "bilinear_tests conv_tests grad_tests layout_tests matmul_tests pool_tests quantized_tests tensor_tests",
    ),
    ("candle-nn", "ops"),
];
/// Our own tests on candle.
const BEYOND: &str = "drop-in/candle-tests/beyond.rs";
/// What candle's CPU device and `transformers` add to the example's prompt.
const CONTINUATION: &str = " Earth, Mars, Jupiter,";

/// rustfmt, clippy and rustdoc.
pub fn check() -> Result<()> {
    for project in ["drop-in", "drop-in/bench", "examples/candle"] {
        let members =
            if project == "drop-in" { "--package cudarc --package cudaforge" } else { "" };
        shell::run(&mut shell::cargo(&format!(
            "fmt --check {members} --manifest-path {project}/Cargo.toml"
        )))?;
    }
    shell::run(Command::new("rustfmt").current_dir(shell::root()).args([
        "--check",
        "--edition=2024",
        BEYOND,
    ]))?;
    shell::run(own("clippy --all-targets").args(["--", "-D", "warnings"]))?;
    shell::run(own("doc --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
}

pub fn run(test::Backends { backend }: &test::Backends) -> Result<()> {
    let backend = backend.as_deref().unwrap_or("host");
    test::run_afresh(own("test").env("POLYGPU_BACKEND", backend).env("POLYGPU_HOST_DEVICES", "2"))?;

    let scratch = tempfile::tempdir()?;
    let project = &scratch.path().join("mon projet");
    copy_example(project, &release::repository(scratch.path())?)?;
    add_tests(project)?;
    // One shape of command, and the main workspace's target folder, so that nothing is built twice.
    let mut tests = shell::cargo("test --workspace --no-fail-fast --lib --test beyond");
    tests.args(SUITES.iter().flat_map(|it| it.1.split(' ')).flat_map(|name| ["--test", name]));
    tests
        .current_dir(project)
        .arg("--target-dir")
        .arg(shell::target())
        .env("POLYGPU_BACKEND", backend);
    test::run_afresh(tests.env("POLYGPU_HOST_DEVICES", "2").args([
        "--",
        "cuda",
        "gpu",
        "same_device",
    ]))?;

    // That has built it too, since the project has an integration test.
    let mut example = Command::new(shell::target().join("debug/candle-example"));
    example.env("POLYGPU_BACKEND", backend).env("POLYGPU_CACHE_DIR", scratch.path().join("cache"));
    let text = shell::output(example.args(["--tokens", "6"]))?;
    ensure!(
        text.trim_end() == CONTINUATION,
        "the example wrote {text:?}, and not {CONTINUATION:?}"
    );
    Ok(())
}

/// Cargo on the drop-ins' own workspace.
fn own(arguments: &str) -> Command {
    let mut command = shell::cargo(&format!(
        "{arguments} --manifest-path drop-in/Cargo.toml --features cudarc/nccl,cudarc/f8"
    ));
    command.env("CARGO_TARGET_DIR", shell::target());
    command
}

/// Makes a user's copy of the example, which takes the drop-ins from `url`.
fn copy_example(project: &Path, url: &str) -> Result<()> {
    let example = shell::root().join("examples/candle");
    fs::create_dir(project)?;
    // With the main workspace's versions, what both depend on is built already.
    let files = [example.join("src"), shell::root().join("Cargo.lock")];
    shell::run(Command::new("cp").arg("-R").args(files).arg(project))?;
    let mut manifest = fs::read_to_string(example.join("Cargo.toml"))?;
    for name in ["cudarc", "cudaforge"] {
        manifest = manifest
            .replace(&format!("path = \"../../drop-in/{name}\""), &format!("git = \"{url}\""));
    }
    fs::write(project.join("Cargo.toml"), manifest)?;
    shell::run(shell::cargo("update --quiet cudarc").current_dir(project))
}

/// Makes candle's crates members of the project, since cargo runs only those's tests.
fn add_tests(project: &Path) -> Result<()> {
    let mut patches = String::from("[patch.crates-io]\n");
    for (package, (name, _)) in [CANDLE_CORE, CANDLE_NN].iter().zip(SUITES) {
        package.fetch()?;
        shell::run(Command::new("cp").arg("-R").arg(package.path(".")).arg(project.join(name)))?;
        // Only their benchmarks need this.
        let manifest = project.join(name).join("Cargo.toml");
        let text = fs::read_to_string(&manifest)?;
        let tables =
            text.split("\n\n").filter(|it| !it.starts_with("[dev-dependencies.criterion]"));
        fs::write(manifest, Vec::from_iter(tables).join("\n\n"))?;
        patches += &format!("{name} = {{ path = \"{name}\" }}\n");
    }
    let manifest =
        fs::read_to_string(project.join("Cargo.toml"))?.replace("[patch.crates-io]\n", &patches);
    let main = fs::read_to_string(shell::root().join("Cargo.toml"))?;
    let profiles = &main[main.find("[profile.").context("the workspace has no profiles")?..];
    fs::write(
        project.join("Cargo.toml"),
        format!("{manifest}members = [\"candle-core\", \"candle-nn\"]\n{profiles}"),
    )?;
    fs::create_dir(project.join("tests"))?;
    fs::copy(shell::root().join(BEYOND), project.join("tests/beyond.rs"))?;
    Ok(())
}

/// Puts the programs of the `candle_` benchmarks in `folder`. The one on the real cudarc needs a toolkit.
pub fn build_benchmarks(folder: &Path) -> Result<()> {
    let (project, target) =
        (shell::root().join("drop-in/bench"), shell::target().join("candle-bench"));
    let build = |name: &str, patched: &[&str]| {
        // A lock file would keep the other program's cudarc.
        fs::write(project.join("Cargo.lock"), "version = 4\n")?;
        let mut cargo = shell::cargo("build --release");
        for name in patched {
            cargo.arg("--config").arg(format!("patch.crates-io.{name}.path=\"../{name}\""));
        }
        shell::run(cargo.current_dir(&project).arg("--target-dir").arg(&target))?;
        shell::run(
            Command::new("strip")
                .arg(target.join("release/candle-bench"))
                .arg("-o")
                .arg(folder.join(name)),
        )
    };
    build("candle-on-polygpu", &["cudarc", "cudaforge"])?;
    if Command::new("nvcc").arg("--version").output().is_err() {
        eprintln!("skipped: candle on the real cudarc, since nvcc is not on PATH");
        return Ok(());
    }
    build("candle-on-cudarc", &[])
}
