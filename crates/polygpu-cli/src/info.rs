//! `polygpu info`: the result of probing.
//!
//! It exits with 0 even if nothing is installed. With `--json` it prints the following, where `broken`
//! means that `gpu_or_host` fails instead of falling back.
//!
//! ```text
//! {"backends": [{"name", "available", "broken", "reason", "advice", "library", "version",
//!                "tried":   [{"path", "origin", "version", "reason", "advice"}],
//!                "devices": [{"ordinal", "name", "architecture", "pci_address", "uuid", "memory_bytes",
//!                             "warp_size", "wave_size", "multiprocessors", "max_threads_per_block", "max_block",
//!                             "max_grid", "max_shared_bytes_per_block", "capabilities"}]}]}
//! ```

use std::io::Write;

use anyhow::Result;
use polygpu::{Attempt, Backend, Device, Error, ErrorKind, Probe, Version};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Options {
    /// Look for this backend alone: cuda, rocm or host
    #[arg(long)]
    backend: Option<Backend>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Report {
    backend: Backend,
    probe: &'static Probe,
    version: Option<Version>,
    devices: Vec<Device>,
    problem: Option<Error>,
}

impl Report {
    fn new(backend: Backend) -> Result<Self> {
        let probe = Probe::of(backend)?;
        let (version, devices, problem) = match probe.runtime() {
            Ok(runtime) => (Some(runtime.version()), runtime.devices().collect(), None),
            Err(problem) => (probe.library().and_then(Attempt::version), Vec::new(), Some(problem)),
        };
        Ok(Self { backend, probe, version, devices, problem })
    }

    fn json(&self) -> Value {
        let attempt = |attempt: &Attempt| {
            json!({
                "path": attempt.path().to_string_lossy(),
                "origin": attempt.origin(),
                "version": attempt.version().map(|version| version.to_string()),
                "reason": attempt.rejection().map(Error::summary),
                "advice": attempt.rejection().and_then(Error::advice),
            })
        };
        json!({
            "name": self.backend.name(),
            "available": self.problem.is_none(),
            "broken": self.problem.as_ref().is_some_and(|it| it.kind() != ErrorKind::NoDevice),
            "reason": self.problem.as_ref().map(Error::summary),
            "advice": self.problem.as_ref().and_then(Error::advice),
            "library": self.probe.library().map(|library| library.path().to_string_lossy()),
            "version": self.version.map(|version| version.to_string()),
            "tried": self.probe.attempts().iter().map(attempt).collect::<Value>(),
            "devices": self.devices.iter().map(device_json).collect::<Value>(),
        })
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let version = self.version.map_or(String::new(), |version| format!(" {version}"));
        match &self.problem {
            None => writeln!(out, "{}{version}: available", self.backend)?,
            Some(problem) => {
                writeln!(out, "{}{version}: not available: {}", self.backend, problem.summary())?
            }
        }
        let advice = self.problem.as_ref().and_then(Error::advice);
        if let Some(advice) = advice {
            writeln!(out, "  help: {advice}")?;
        }
        for attempt in self.probe.attempts() {
            let place = format!("{} ({})", attempt.path().display(), attempt.origin());
            match attempt.rejection() {
                None => writeln!(out, "  using {place}")?,
                Some(why) => writeln!(out, "  tried {place}: {}", why.summary())?,
            }
            if let Some(own) =
                attempt.rejection().and_then(Error::advice).filter(|&own| Some(own) != advice)
            {
                writeln!(out, "    help: {own}")?;
            }
        }
        self.devices.iter().try_for_each(|device| print_device(device, out))
    }
}

fn capabilities(device: &Device) -> Vec<String> {
    device.capabilities().iter_names().map(|(name, _)| name.to_lowercase()).collect()
}

fn device_json(device: &Device) -> Value {
    let limits = device.limits();
    json!({
        "ordinal": device.ordinal(),
        "name": device.name(),
        "architecture": device.architecture(),
        "pci_address": device.pci_address().map(|address| address.to_string()),
        "uuid": device.uuid().map(|uuid| uuid.to_string()),
        "memory_bytes": device.total_memory(),
        "warp_size": device.warp_size(),
        "wave_size": device.wave_size(),
        "multiprocessors": limits.multiprocessors,
        "max_threads_per_block": limits.max_threads_per_block,
        "max_block": limits.max_block,
        "max_grid": limits.max_grid,
        "max_shared_bytes_per_block": limits.max_shared_bytes_per_block,
        "capabilities": capabilities(device),
    })
}

fn print_device(device: &Device, out: &mut impl Write) -> Result<()> {
    let limits = device.limits();
    writeln!(out, "  {device}")?;
    writeln!(
        out,
        "    {:.1} GiB, {} multiprocessors, {} lanes, {} KiB of shared memory a block",
        device.total_memory() as f64 / f64::from(1 << 30),
        limits.multiprocessors,
        device.wave_size(),
        limits.max_shared_bytes_per_block >> 10,
    )?;
    let address = device.pci_address().map(|address| format!("PCI {address}"));
    let names: Vec<_> =
        address.into_iter().chain(device.uuid().map(|uuid| format!("UUID {uuid}"))).collect();
    for line in [names, capabilities(device)].iter().filter(|line| !line.is_empty()) {
        writeln!(out, "    {}", line.join(", "))?;
    }
    Ok(())
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let backends = options.backend.as_ref().map_or(Backend::ALL, std::slice::from_ref);
    let reports =
        backends.iter().map(|&backend| Report::new(backend)).collect::<Result<Vec<_>>>()?;
    if options.json {
        let backends: Value = reports.iter().map(Report::json).collect();
        return Ok(writeln!(out, "{:#}", json!({ "backends": backends }))?);
    }
    reports.iter().try_for_each(|report| report.print(out))
}
