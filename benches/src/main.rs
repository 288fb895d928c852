//! Benchmarks beside the raw CUDA driver and cudarc. `docs/benchmarks.md` has the method.

mod cases;
mod measure;
mod raw;
mod report;
mod rig;

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// Also write the figures here.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The commit to name in the JSON report.
    #[arg(long)]
    commit: Option<String>,
    /// Take one sample of `probe_absent`.
    #[arg(long, hide = true)]
    probe: Option<polygpu::Backend>,
    /// Take one sample of `compile_warm`.
    #[arg(long, hide = true)]
    compile: Option<cases::compile::Contender>,
    /// Take one sample of `alloc_trace_bytes_unpaged`.
    #[arg(long, hide = true)]
    trace_bytes: bool,
    /// Run only the cases whose names start with one of these.
    cases: Vec<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(backend) = arguments.probe {
        return cases::probe::sample(backend);
    }
    if let Some(contender) = arguments.compile {
        return cases::compile::sample(contender);
    }
    if arguments.trace_bytes {
        return cases::trace::sample_bytes();
    }
    let names: Vec<_> = cases::ALL.iter().map(|(name, _)| *name).collect();
    for prefix in &arguments.cases {
        ensure!(
            names.iter().any(|name| name.starts_with(prefix)),
            "no case starts with `{prefix}`: {}",
            names.join(", ")
        );
    }
    let is_chosen = |name: &str| {
        arguments.cases.is_empty() || arguments.cases.iter().any(|prefix| name.starts_with(prefix))
    };

    let rig = rig::Rig::new()?;
    let device = rig.context.device();
    report::print_heading(device);
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for (name, case) in cases::ALL.iter().filter(|(name, _)| is_chosen(name)) {
        // One failure should not cost the figures of the other cases.
        let measured = case(&rig, name).unwrap_or_else(|error| {
            eprintln!("{name} failed: {error:#}");
            failed.push(*name);
            Vec::new()
        });
        measured.iter().for_each(report::print_row);
        rows.extend(measured);
    }
    if let Some(path) = &arguments.json {
        let json = report::json(arguments.commit.as_deref(), device, &rows);
        std::fs::write(path, format!("{json:#}\n"))
            .with_context(|| format!("writing {}", path.display()))?;
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
