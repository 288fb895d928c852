//! The repository's own commands, run as `cargo xtask COMMAND`.

mod abi;
mod api;
mod bench;
mod build_script;
mod candle;
mod chart;
mod ci;
mod drop_in;
mod llama;
mod oldest;
mod pack;
mod python;
mod release;
mod test;
mod windows;

use std::process::ExitCode;

use clap::Parser;
use xtask::shell;

/// The library's backends, each of which is also a cargo feature.
const BACKENDS: [&str; 3] = ["cuda", "rocm", "host"];
const PUBLISHED: [&str; 9] = [
    "polygpu-sys",
    "polygpu-base",
    "polygpu-compile",
    "polygpu",
    "polygpu-blas",
    "polygpu-collective",
    "polygpu-cudart",
    "polygpu-monitor",
    "polygpu-cli",
];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit tests, the doc tests and the conformance suite.
    Test(test::Options),
    /// Check the declarations and the compilers against the vendors' real headers and libraries.
    Abi(abi::Options),
    /// Fetch candle's kernels, run them unmodified, and check their results.
    Candle(test::Backends),
    /// Test the replacements for cudarc and cudaforge: alone, with candle's own tests, and in the example.
    DropIn(test::Backends),
    /// Fetch a small language model, and check the example's text against a reference.
    Llama,
    /// Type-check the published crates for Windows.
    Windows,
    /// Run ruff and mypy.
    Python,
    /// Compare the public API with its snapshots.
    Api(api::Options),
    /// Package the crates, and use them and a git URL from outside, with the oldest Rust.
    Release,
    /// Build the example with a build script outside the checkout, and edit its kernels.
    BuildScript,
    /// Print the chart of copy rates.
    Chart(chart::Options),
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
        Task::Abi(options) => abi::run(&options),
        Task::Candle(backends) => candle::run(&backends),
        Task::DropIn(backends) => drop_in::run(&backends),
        Task::Llama => llama::run(),
        Task::Windows => windows::run(),
        Task::Python => python::run(),
        Task::Api(options) => api::run(&options),
        Task::Release => release::run(),
        Task::BuildScript => build_script::run(),
        Task::Chart(options) => chart::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Pack(options) => pack::run(&options),
        Task::Ci => ci::run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
