//! `cargo xtask candle`: the suite's tests of candle's own kernels, which need that crate's files.

use std::process::Command;

use anyhow::Result;
use xtask::package::{CANDLE, MISTRAL_ATTENTION, MISTRAL_QUANT};

use crate::test;

pub fn run(options: &test::Backends) -> Result<()> {
    CANDLE.fetch()?;
    let run = |mut command: Command| {
        test::run_afresh(command.arg("::candle::").env("POLYGPU_TEST_CANDLE", CANDLE.path("src")))
    };
    run(test::command("--test conformance", options.backend.as_deref(), "32"))?;
    if options.include_host() {
        run(test::checked())?;
    }
    launchers(options.backend.as_deref(), "32")?;
    if options.include_host() {
        launchers(Some("host"), "64")?;
    }
    Ok(())
}

/// Runs candle's and mistral.rs's own launchers.
fn launchers(backend: Option<&str>, lanes: &str) -> Result<()> {
    MISTRAL_QUANT.fetch().and_then(|()| MISTRAL_ATTENTION.fetch())?;
    let folders = [
        ("POLYGPU_TEST_CANDLE", CANDLE.path("src")),
        ("POLYGPU_TEST_MISTRAL_QUANT", MISTRAL_QUANT.path("kernels")),
        ("POLYGPU_TEST_MISTRAL_ATTENTION", MISTRAL_ATTENTION.path("src/cuda")),
    ];
    test::run_afresh(
        test::command("--test run", backend, lanes).args(["--ignored", "projects::"]).envs(folders),
    )
}
