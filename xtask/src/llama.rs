//! `cargo xtask llama`: the example's test with a real model, which it downloads.

use anyhow::Result;

use crate::test;

pub fn run() -> Result<()> {
    test::run_afresh(test::command("--test llama", Some("host"), "32").arg("--ignored"))
}
