//! The repository's own commands, run as `cargo xtask COMMAND`.

mod bench;
mod ci;
mod pack;
mod shell;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// The library's backends, each of which is also a cargo feature.
const BACKENDS: [&str; 3] = ["cuda", "rocm", "host"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit tests, the doc tests and the conformance suite.
    Test(test::Options),
    /// Run the benchmarks beside the raw driver and cudarc.
    Bench(bench::Options),
    /// Gather the suite, examples and benchmarks for a GPU machine without Rust.
    Pack(pack::Options),
    /// Run all that CI runs.
    Ci,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Pack(options) => pack::run(&options),
        Task::Ci => ci::run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
