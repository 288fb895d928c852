//! `cargo xtask ci`: the quick checks first, then the tests, then those that download.

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::{BACKENDS, abi, api, build_script, candle, llama, python, release, test, windows};

pub fn run() -> Result<()> {
    let clippy = |what: &str| shell::run(&mut cargo(&format!("clippy {what} -- -D warnings")));

    shell::run(&mut cargo("fmt --all --check"))?;
    clippy("--workspace --all-targets --all-features")?;
    clippy("--package polygpu-monitor")?;
    for feature in BACKENDS {
        clippy(&format!(
            "--package polygpu --all-targets --no-default-features --features {feature}"
        ))?;
        clippy(&format!(
            "--package polygpu-blas --package polygpu-collective --no-default-features --features {feature}"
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
    shell::run(&mut cargo("run --example saxpy"))?;
    test::run(&test::Options::default())?;
    python::run()?;
    windows::run()?;
    api::run(&api::Options::default())?;
    release::run()?;
    candle::run(&test::Backends::default())?;
    llama::run()?;
    build_script::run()?;
    abi::run(&abi::Options::default())
}
