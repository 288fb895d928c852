//! `cargo xtask ci`: the quick checks first, then the tests, with the other checks beside them.

use std::process::Command;
use std::{env, thread};

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::{BACKENDS, candle, drop_in, llama, test};

/// The suite runs one test at a time, which leaves a core to these.
const BESIDE_THE_TESTS: [&str; 6] = ["python", "windows", "api", "release", "build-script", "abi"];

pub fn run() -> Result<()> {
    quick_checks()?;
    thread::scope(|scope| {
        let others = scope.spawn(|| BESIDE_THE_TESTS.into_iter().try_for_each(in_background));
        let tested = tests();
        tested.and(others.join().expect("a thread panicked"))
    })
}

fn quick_checks() -> Result<()> {
    let clippy = |what: &str| shell::run(&mut cargo(&format!("clippy {what} -- -D warnings")));

    shell::run(&mut cargo("fmt --all --check"))?;
    clippy("--workspace --all-targets --all-features")?;
    clippy("--package polygpu-monitor")?;
    for feature in ["dlpack", "share"] {
        clippy(&format!("--package polygpu --no-default-features --features host,{feature}"))?;
    }
    // These have no optional feature.
    for feature in BACKENDS {
        clippy(&format!(
            "--package polygpu --all-targets --no-default-features --features {feature}"
        ))?;
        clippy(&format!(
            "--package polygpu-blas --package polygpu-collective --package polygpu-cudart --no-default-features --features {feature}"
        ))?;
    }
    shell::run(&mut cargo("fmt --check --manifest-path fuzz/Cargo.toml"))?;
    shell::run(
        cargo("clippy --manifest-path fuzz/Cargo.toml -- -D warnings")
            .env("RUSTFLAGS", "--cfg fuzzing"),
    )?;
    shell::run(
        cargo("doc --workspace --no-deps --all-features").env("RUSTDOCFLAGS", "-D warnings"),
    )?;
    drop_in::check()?;
    shell::run(&mut cargo("run --example saxpy"))
}

fn tests() -> Result<()> {
    test::run(&test::Options::default())?;
    candle::run(&test::Backends::default())?;
    llama::run()?;
    drop_in::run(&test::Backends::default())
}

/// Runs `cargo xtask TASK` at a lower priority, and prints its output in one piece at its end.
fn in_background(task: &str) -> Result<()> {
    shell::run_aside(Command::new("nice").args(["-n", "5"]).arg(env::current_exe()?).arg(task))
}
