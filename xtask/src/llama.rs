//! `cargo xtask llama`: the example's test with a real model, which it downloads.

use anyhow::Result;

use crate::{shell, test};

pub fn run() -> Result<()> {
    shell::run(test::command("--test llama", Some("host"), "32").arg("--ignored"))
}
