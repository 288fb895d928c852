//! `cargo xtask test`. It all goes through `cargo test`, so a target runner is honoured.

use std::process::Command;
use std::thread;

use anyhow::Result;

use crate::{BACKENDS, shell};

/// The crates turn on each other's features, so only the language model's hub client is left out.
const EVERY_CRATE: &str = "--workspace --no-default-features";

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
    shell::run(&mut shell::cargo(&format!("test {EVERY_CRATE} --no-run")))?;
    let mut everything = command("--no-fail-fast", backends.backend.as_deref(), "32");
    everything.args(filter);
    let mut on_64_lanes = Vec::new();
    if backends.include_host() {
        // The tests of checked mode choose their own devices, and are among `everything`.
        on_64_lanes.push(checked());
        on_64_lanes[0].args(["--skip", "::checked::"]).args(filter);
        // Only these tell the ordinary scheduler's 64 lanes from the checker's.
        for module in ["::warps::", "::blocks::"].into_iter().filter(|_| filter.is_none()) {
            let mut command = command("--test conformance", Some("host"), "64");
            command.arg(module);
            on_64_lanes.push(command);
        }
    }
    // Some tests count a GPU's free memory, so only those that use no GPU run beside them.
    thread::scope(|scope| {
        let beside = scope.spawn(|| {
            on_64_lanes.iter_mut().try_for_each(|command| afresh(command, shell::run_aside))
        });
        let tested = run_afresh(&mut everything);
        tested.and(beside.join().expect("a thread panicked"))
    })
}

/// Runs tests with an empty disk cache. The compilers then run whatever an earlier run has left,
/// but not once more for each child process.
pub fn run_afresh(command: &mut Command) -> Result<()> {
    afresh(command, shell::run)
}

fn afresh(command: &mut Command, run: fn(&mut Command) -> Result<()>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    command.env("POLYGPU_CACHE_DIR", folder.path().join("cache"));
    run(command.env_remove("POLYGPU_CACHE_BYTES"))
}

/// The conformance suite on the host backend, in checked mode and with 64 lanes.
pub fn checked() -> Command {
    let mut command = command("--test conformance", Some("host"), "64");
    command.env("POLYGPU_HOST_CHECK", "1");
    command
}

/// `cargo test`, ready for the arguments of the tests themselves. `lanes` is for the host backend.
pub fn command(targets: &str, backend: Option<&str>, lanes: &str) -> Command {
    let mut command = shell::cargo(&format!("test {EVERY_CRATE} {targets} --"));
    command.env("POLYGPU_HOST_WARP_SIZE", lanes);
    match backend {
        Some(backend) => command.env("POLYGPU_BACKEND", backend),
        None => command.env_remove("POLYGPU_BACKEND"),
    };
    command
}
