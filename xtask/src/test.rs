//! `cargo xtask test`. It all goes through `cargo test`, so a target runner is honoured.

use std::process::Command;

use anyhow::Result;

use crate::{BACKENDS, shell};

#[derive(clap::Args, Default)]
pub struct Options {
    #[command(flatten)]
    backends: Backends,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

#[derive(clap::Args, Default)]
pub struct Backends {
    /// Use this backend alone, and fail if it is absent [default: all that this machine can run]
    #[arg(long, value_parser = BACKENDS, env = "POLYGPU_BACKEND")]
    pub backend: Option<String>,
}

impl Backends {
    pub fn include_host(&self) -> bool {
        self.backend.as_deref().is_none_or(|backend| backend == "host")
    }
}

pub fn run(Options { backends, filter }: &Options) -> Result<()> {
    run_afresh(command("--no-fail-fast", backends.backend.as_deref(), "32").args(filter))?;
    if backends.include_host() {
        // The tests of checked mode choose their own devices, and have run already.
        run_afresh(checked().args(["--skip", "::checked::"]).args(filter))?;
        // Only these tell the ordinary scheduler's 64 lanes from the checker's.
        for module in ["::warps::", "::blocks::"].into_iter().filter(|_| filter.is_none()) {
            run_afresh(command("--test conformance", Some("host"), "64").arg(module))?;
        }
    }
    Ok(())
}

/// Runs tests with an empty disk cache. The compilers then run whatever an earlier run has left,
/// but not once more for each child process.
pub fn run_afresh(command: &mut Command) -> Result<()> {
    let folder = tempfile::tempdir()?;
    command.env("POLYGPU_CACHE_DIR", folder.path().join("cache"));
    shell::run(command.env_remove("POLYGPU_CACHE_BYTES"))
}

/// The conformance suite on the host backend, in checked mode and with 64 lanes.
pub fn checked() -> Command {
    let mut command = command("--test conformance", Some("host"), "64");
    command.env("POLYGPU_HOST_CHECK", "1");
    command
}

/// `cargo test`, ready for the arguments of the tests themselves. `lanes` is for the host backend.
pub fn command(targets: &str, backend: Option<&str>, lanes: &str) -> Command {
    let mut command = shell::cargo(&format!("test --workspace {targets} --"));
    command.env("POLYGPU_HOST_WARP_SIZE", lanes);
    match backend {
        Some(backend) => command.env("POLYGPU_BACKEND", backend),
        None => command.env_remove("POLYGPU_BACKEND"),
    };
    command
}
