//! The conformance suite: written once against the public API, and run on each backend.
//!
//! A test is a `fn(&Fixture) -> Outcome` with a line in its module's `tests!` list. It is named
//! `BACKEND::module::function`. Kernels live in `tests/kernels`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `POLYGPU_BACKEND` | Runs that backend alone, and fails if it is absent. |
//! | `POLYGPU_TEST_SMALL=1` | Small sizes and long timeouts, for a very slow device. |
//! | `POLYGPU_TEST_NO_FAULTS=1` | Skips the tests that make a kernel fault, for a sanitizer. |
//! | `POLYGPU_TEST_SERIAL=1` | Skips the tests that run a kernel while another stream waits. |
//! | `POLYGPU_TEST_MAY_SKIP` | Reasons to skip, separated by `\|`, beyond those in `harness/skips.rs`. |
//! | `POLYGPU_HOST_WARP_SIZE` | 32 or 64 lanes on the host backend |
//! | `POLYGPU_HOST_CHECK=1` | Checked mode on the host backend. It skips the tests that hide a buffer from a launch on purpose, or that count a heap's bytes exactly. |
//! | `POLYGPU_TEST_STRESS_SECONDS` | Keeps the stress test going that long, and prints what the process holds after each round. |
//! | `POLYGPU_TEST_CANDLE` | Names the `src` folder of candle-kernels 0.11.1. Without it, the tests of those kernels are skipped. |
//! | `POLYGPU_TEST_MISTRAL_QUANT`, `POLYGPU_TEST_MISTRAL_ATTENTION` | Name `kernels` of mistralrs-quant 0.8.1 and `src/cuda` of mistralrs-paged-attn 0.8.1, for the tests of their launchers. |
//! | `POLYGPU_TEST_RESULTS` | Names a folder. On an NVIDIA card with the toolkit, the tests of intrinsics write there what belongs in `tests/intrinsics/results`. |
//! | `CARGO_TARGET_<TRIPLE>_RUNNER` | Also wraps the suite's child processes. A runner in cargo's config file wraps only the suite itself. |
//!
//! `cargo xtask test` starts with an empty disk cache, and `run.sh test` turns it off, so that the
//! compilers run. On a GPU, collectives run as two processes on one card, over loopback only. `run.sh
//! sanitize` uses small sizes, and leaves out the tests that fault on purpose or need kernels to
//! overlap. Each test that starts NCCL spends over half a minute there while its kernels load.

#[macro_use]
mod harness;

mod allocations;
mod arguments;
mod attributes;
mod blocks;
mod bursts;
mod busy;
mod bystanders;
mod cache;
mod candle;
mod captures;
mod checked;
mod clusters;
mod collectives;
mod compile;
mod copy_order;
mod descriptors;
mod devices;
mod dialects;
mod failed_work;
mod files;
mod footprint;
mod full_streams;
mod futures;
mod graph_costs;
mod graph_lifetimes;
mod graph_pools;
mod graph_results;
mod graphs;
mod growable;
mod host_buffers;
mod host_faults;
mod images;
mod inferred;
mod interop;
mod intrinsics;
mod language;
mod later_work;
mod launches;
mod leases;
mod libraries;
mod lifetimes;
mod limits;
mod linking;
mod loading;
mod long_copies;
mod long_runs;
mod managed_copies;
mod mappings;
mod memory;
mod numbers;
mod options;
mod ordering;
mod out_of_memory;
mod owners;
mod packing;
mod parts;
mod peers;
mod products;
mod programs;
mod rectangles;
mod released;
mod releases;
mod replays;
mod scarcity;
mod sharing;
mod signals;
mod sleep;
mod streams;
mod stress;
mod tensors;
mod transfers;
mod unordered;
mod variables;
mod waits;
mod warps;

fn main() -> std::process::ExitCode {
    harness::main(&[
        devices::TESTS,
        streams::TESTS,
        memory::TESTS,
        compile::TESTS,
        options::TESTS,
        images::TESTS,
        files::TESTS,
        libraries::TESTS,
        released::TESTS,
        linking::TESTS,
        launches::TESTS,
        bursts::TESTS,
        blocks::TESTS,
        warps::TESTS,
        numbers::TESTS,
        language::TESTS,
        host_faults::TESTS,
        dialects::TESTS,
        intrinsics::TESTS,
        candle::TESTS,
        ordering::TESTS,
        lifetimes::TESTS,
        cache::TESTS,
        footprint::TESTS,
        transfers::TESTS,
        host_buffers::TESTS,
        managed_copies::TESTS,
        rectangles::TESTS,
        peers::TESTS,
        futures::TESTS,
        copy_order::TESTS,
        later_work::TESTS,
        programs::TESTS,
        long_copies::TESTS,
        allocations::TESTS,
        mappings::TESTS,
        growable::TESTS,
        sleep::TESTS,
        signals::TESTS,
        sharing::TESTS,
        descriptors::TESTS,
        graphs::TESTS,
        graph_lifetimes::TESTS,
        arguments::TESTS,
        unordered::TESTS,
        attributes::TESTS,
        checked::TESTS,
        checked::races::TESTS,
        checked::values::TESTS,
        clusters::TESTS,
        limits::TESTS,
        scarcity::TESTS,
        interop::TESTS,
        tensors::TESTS,
        long_runs::TESTS,
        busy::TESTS,
        bystanders::TESTS,
        captures::TESTS,
        leases::TESTS,
        out_of_memory::TESTS,
        owners::TESTS,
        parts::TESTS,
        waits::TESTS,
        variables::TESTS,
        failed_work::TESTS,
        releases::TESTS,
        full_streams::TESTS,
        graph_pools::TESTS,
        graph_costs::TESTS,
        graph_results::TESTS,
        replays::TESTS,
        inferred::TESTS,
        loading::TESTS,
        packing::TESTS,
        products::TESTS,
        products::built_in::TESTS,
        products::large::TESTS,
        collectives::TESTS,
        collectives::failures::TESTS,
        stress::TESTS,
    ])
}
