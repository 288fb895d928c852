//! `cargo xtask llama`: the example's tests of the hub's client, and with a real model that it downloads.

use anyhow::Result;

use crate::test;

pub fn run() -> Result<()> {
    let mut command =
        test::command("--features polygpu-llama/hub --test llama", Some("host"), "32");
    test::run_afresh(command.args(["--include-ignored", "hub::", "the_real_model"]))
}
