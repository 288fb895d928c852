//! The `polygpu` command.

mod cache;
mod compile;
mod info;
mod inspect;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "polygpu", version, about = "One API for NVIDIA and AMD GPUs")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each backend, every library that was tried for it, and its devices
    #[command(after_help = "The status is 0 even if no backend is usable.")]
    Info(info::Options),
    /// Compile kernel source into one file for several targets. It needs no GPU
    Compile(compile::Options),
    /// Show the targets, kernels and argument sizes in a file of compiled code
    Inspect(inspect::Options),
    /// Show or clear the disk cache of compiled kernels
    Cache(cache::Options),
}

fn main() -> ExitCode {
    let mut out = io::stdout().lock();
    let outcome = match Arguments::parse().command {
        Command::Info(options) => info::run(&options, &mut out),
        Command::Cache(options) => cache::run(&options, &mut out),
        Command::Compile(options) => compile::run(&options),
        Command::Inspect(options) => inspect::run(&options, &mut out),
    };
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The reader has seen enough, as in `polygpu info | head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
