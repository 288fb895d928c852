//! The `polygpu` command.

mod cache;
mod compile;
mod info;
mod inspect;
mod monitor;
mod run;
mod selftest;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const AFTER_HELP: &str = "\
Examples:
  polygpu info        which drivers and devices were found, and why others were not
  polygpu selftest    whether each capability works, as a report to paste
  polygpu compile kernels.cu --target sm_90,gfx942 -o kernels.bundle
  polygpu run program.cu -- its arguments

Exit status: 0 success, 1 failure, 2 wrong usage, 3 no device to test or watch";

#[derive(Parser)]
#[command(name = "polygpu", version, about = "One API for NVIDIA and AMD GPUs", after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each backend, every library that was tried for it, and its devices
    #[command(
        after_help = "Example:\n  polygpu info --backend rocm --json\n\nThe status is 0 even if no backend is usable."
    )]
    Info(info::Options),
    /// Try each capability on each device, and print a report
    #[command(
        after_help = "Examples:\n  polygpu selftest > report.md\n  polygpu selftest --backend rocm --only graphs,sleep"
    )]
    Selftest(selftest::Options),
    /// Show each GPU's clocks, memory, load, temperature and power
    #[command(after_help = "Examples:\n  polygpu monitor\n  polygpu monitor --watch 0.5 --json")]
    Monitor(monitor::Options),
    /// Compile kernel source into one file for several targets. It needs no GPU
    #[command(
        after_help = "Example:\n  polygpu compile kernels.cu -t sm_90,compute_80,gfx942 -D TILE=64 -o kernels.bundle"
    )]
    Compile(compile::Options),
    /// Build a CUDA program, and run it on whichever device is there
    #[command(
        after_help = "Examples:\n  polygpu run main.cu util.cu -I include -D N=1024 -- --its-own-flag\n  \
                      POLYGPU_BACKEND=host POLYGPU_HOST_CHECK=1 polygpu run main.cu\n\nThe status is the program's."
    )]
    Run(run::Options),
    /// Show the targets, kernels and argument sizes in a file of compiled code
    #[command(after_help = "Example:\n  polygpu inspect kernels.bundle --json")]
    Inspect(inspect::Options),
    /// Show or clear the disk cache of compiled kernels
    #[command(after_help = "Example:\n  polygpu cache --clear")]
    Cache(cache::Options),
    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  polygpu completions bash > ~/.local/share/bash-completion/completions/polygpu"
    )]
    Completions {
        /// The shell to print them for
        shell: clap_complete::Shell,
    },
    /// One check of `selftest`, in this process
    #[command(hide = true)]
    Check(selftest::checks::Options),
}

/// The error of a command that has nothing to work on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoDevice(String);

fn main() -> ExitCode {
    let mut out = io::stdout().lock();
    let outcome = match Arguments::parse().command {
        Command::Info(options) => info::run(&options, &mut out),
        Command::Selftest(options) => selftest::run(&options, &mut out),
        Command::Monitor(options) => monitor::run(&options, &mut out),
        Command::Compile(options) => compile::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Inspect(options) => inspect::run(&options, &mut out),
        Command::Cache(options) => cache::run(&options, &mut out),
        Command::Completions { shell } => {
            // The generator would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "polygpu", &mut script);
            out.write_all(&script).map_err(Into::into)
        }
        Command::Check(options) => selftest::checks::run(&options, &mut out),
    };
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", describe(&error));
            ExitCode::from(if error.is::<NoDevice>() { 3 } else { 1 })
        }
    }
}

/// The error and its causes, without those that its text has already quoted.
fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| match text.contains(&cause) {
        true => text,
        false => format!("{text}: {cause}"),
    })
}

/// The reader has seen enough, as in `polygpu info | head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
