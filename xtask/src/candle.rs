//! `cargo xtask candle`: the suite's tests of candle's own kernels, which need that crate's files.

use std::process::Command;

use anyhow::Result;
use xtask::package::CANDLE;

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
    Ok(())
}
