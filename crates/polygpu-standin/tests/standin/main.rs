//! The loader and the CUDA and ROCm backends, against the stand-in libraries.

mod advice;
mod choice;
mod compiling;
mod devices;
mod failures;
mod futures;
mod graphs;
mod images;
mod interop;
mod jobs;
mod large_copies;
mod memory;
mod monitor;
mod peers;
mod process;
mod raw;
mod search;
mod sharing;
mod signals;
mod sleep;
mod strictness;
mod virtual_memory;
mod virtual_rules;

fn main() -> anyhow::Result<std::process::ExitCode> {
    polygpu_standin::scenario::main(&[
        search::SCENARIOS,
        advice::SCENARIOS,
        choice::SCENARIOS,
        devices::SCENARIOS,
        process::SCENARIOS,
        failures::SCENARIOS,
        compiling::SCENARIOS,
        graphs::SCENARIOS,
        images::SCENARIOS,
        interop::SCENARIOS,
        monitor::SCENARIOS,
        memory::SCENARIOS,
        large_copies::SCENARIOS,
        peers::SCENARIOS,
        futures::SCENARIOS,
        virtual_memory::SCENARIOS,
        sleep::SCENARIOS,
        sharing::SCENARIOS,
        signals::SCENARIOS,
        strictness::SCENARIOS,
        virtual_rules::SCENARIOS,
    ])
}
