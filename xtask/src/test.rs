//! `cargo xtask test`. It all goes through `cargo test`, so a target runner is honoured.

use anyhow::Result;

use crate::{BACKENDS, shell};

#[derive(clap::Args, Default)]
pub struct Options {
    /// Use this backend alone, and fail if it is absent [default: all that this machine can run]
    #[arg(long, value_parser = BACKENDS, env = "POLYGPU_BACKEND")]
    backend: Option<String>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let cargo_test = |targets: &str, backend: Option<&str>, lanes: &str| {
        let mut command = shell::cargo(&format!("test --workspace {targets} --"));
        command.args(&options.filter).env("POLYGPU_HOST_WARP_SIZE", lanes);
        // So that the compilers run, whatever an earlier run has left.
        command.env("POLYGPU_CACHE_BYTES", "0");
        match backend {
            Some(backend) => command.env("POLYGPU_BACKEND", backend),
            None => command.env_remove("POLYGPU_BACKEND"),
        };
        shell::run(&mut command)
    };
    let backend = options.backend.as_deref();
    cargo_test("--no-fail-fast", backend, "32")?;
    if backend.is_none_or(|backend| backend == "host") {
        cargo_test("--test conformance", Some("host"), "64")?;
    }
    Ok(())
}
