//! Checks against the vendors' real headers, libraries and compilers. None needs a GPU.

mod bundles;
mod check;
mod compilers;
mod files;
mod headers;
mod libraries;
mod sources;
mod vendor;

use std::process::ExitCode;

use anyhow::Result;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    if !xtask::package::AVAILABLE {
        eprintln!("skipped: the vendors' packages are for Linux on x86-64");
        return Ok(ExitCode::SUCCESS);
    }
    let checks = [
        headers::checks(),
        libraries::checks(),
        bundles::checks(),
        files::checks(),
        compilers::checks()?,
    ];
    check::main(checks.into_iter().flatten().collect(), vendor::fetch)
}
