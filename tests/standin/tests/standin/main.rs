//! The loader and the CUDA and ROCm backends, against the stand-in libraries.

mod advice;
mod bursts;
mod busy;
mod choice;
mod collectives;
mod compiling;
mod devices;
mod failures;
mod futures;
mod graphs;
mod hip_copies;
mod hip_faults;
mod hip_graphs;
mod hip_install;
mod hip_ipc;
mod hip_mappings;
mod images;
mod inferred;
mod interop;
mod jobs;
mod kernels;
mod large_copies;
mod memory;
mod monitor;
mod peers;
mod process;
mod products;
mod raw;
mod search;
mod seeing;
mod sharing;
mod signals;
mod sleep;
mod strictness;
mod virtual_memory;
mod virtual_rules;
mod wide_fills;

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
        inferred::SCENARIOS,
        images::SCENARIOS,
        interop::SCENARIOS,
        products::SCENARIOS,
        collectives::SCENARIOS,
        seeing::SCENARIOS,
        monitor::SCENARIOS,
        memory::SCENARIOS,
        busy::SCENARIOS,
        bursts::SCENARIOS,
        kernels::SCENARIOS,
        large_copies::SCENARIOS,
        wide_fills::SCENARIOS,
        peers::SCENARIOS,
        futures::SCENARIOS,
        virtual_memory::SCENARIOS,
        sleep::SCENARIOS,
        sharing::SCENARIOS,
        signals::SCENARIOS,
        hip_copies::SCENARIOS,
        hip_faults::SCENARIOS,
        hip_graphs::SCENARIOS,
        hip_install::SCENARIOS,
        hip_ipc::SCENARIOS,
        hip_mappings::SCENARIOS,
        strictness::SCENARIOS,
        virtual_rules::SCENARIOS,
    ])
}
