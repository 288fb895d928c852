//! `cargo xtask api`: the public API, against its snapshots in `tests/api`.
//!
//! The oldest supported Rust describes it, since rustdoc's JSON differs between releases.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::{PUBLISHED, oldest, shell};

/// A program, and the tables that follow the vendors' headers and polygpu's needs.
const UNFROZEN: [&str; 2] = ["polygpu-cli", "polygpu-sys"];

#[derive(clap::Args, Default)]
pub struct Options {
    /// Write the snapshots. A line that goes or changes breaks users' programs
    #[arg(long)]
    update: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut changes = String::new();
    for name in PUBLISHED.into_iter().filter(|name| !UNFROZEN.contains(name)) {
        let mut rustdoc = oldest::tool("cargo")?;
        rustdoc.env("RUSTC_BOOTSTRAP", "1").args([
            "rustdoc",
            "--quiet",
            "--lib",
            "--all-features",
            "--package",
            name,
        ]);
        shell::run(rustdoc.args("-- -Z unstable-options --output-format json".split(' ')))?;
        let json = oldest::RUST.path(&format!("target/doc/{}.json", name.replace('-', "_")));
        let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
        // Of the automatic traits, these two are a promise. Derived methods follow from their traits.
        let is_noise = |line: &String| {
            ["Freeze for", "Unpin for", "UnwindSafe for", "StructuralPartialEq for"]
                .iter()
                .any(|it| line.contains(it))
                || ["::clone(&self)", "::fmt(&self", "::eq(&self", "::hash<"]
                    .iter()
                    .any(|it| line.contains(it))
        };
        let lines: Vec<_> =
            api.items().map(ToString::to_string).filter(|line| !is_noise(line)).collect();
        let snapshot = shell::root().join(format!("tests/api/{name}.txt"));
        if options.update {
            fs::write(&snapshot, lines.join("\n") + "\n")?;
        }
        let stored = fs::read_to_string(&snapshot)?;
        let (then, now): (BTreeSet<_>, BTreeSet<_>) =
            (stored.lines().collect(), lines.iter().map(String::as_str).collect());
        changes.extend(then.difference(&now).map(|line| format!("- {line}\n")));
        changes.extend(now.difference(&then).map(|line| format!("+ {line}\n")));
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed:\n{changes}If that is meant, run `cargo xtask api --update`"
    );
    Ok(())
}
