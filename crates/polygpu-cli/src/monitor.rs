//! `polygpu monitor`: a table of readings.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use polygpu_monitor::{Gpu, Monitor, Reading};
use serde_json::{Value, json};

use crate::NoDevice;

#[derive(clap::Args)]
pub struct Options {
    /// Refresh until interrupted
    #[arg(short, long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = seconds)]
    watch: Option<Duration>,
    /// Print JSON, on one line for each refresh
    #[arg(long)]
    json: bool,
}

pub fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.01..=1e6).contains(&seconds), "it must be from 0.01 to 1000000");
    Ok(Duration::from_secs_f64(seconds))
}

fn to_json(gpu: &Gpu, it: &Reading, problem: Option<String>) -> Value {
    json!({
        "pci_address": gpu.address().to_string(),
        "vendor": gpu.vendor().to_string(),
        "name": gpu.name(),
        "core_mhz": it.core_mhz,
        "max_core_mhz": it.max_core_mhz,
        "memory_mhz": it.memory_mhz,
        "max_memory_mhz": it.max_memory_mhz,
        "used_bytes": it.used_bytes,
        "total_bytes": it.total_bytes,
        "load_percent": it.load_percent,
        "temperature_celsius": it.temperature_celsius,
        "power_watts": it.power_watts,
        "power_limit_watts": it.power_limit_watts,
        "reason": problem,
    })
}

fn to_row(gpu: &Gpu, it: &Reading, problem: Option<String>) -> [String; 8] {
    let one = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.0}"));
    let two = |[now, most]: [Option<f64>; 2]| format!("{} / {}", one(now), one(most));
    [
        gpu.address().to_string(),
        two([it.core_mhz, it.max_core_mhz].map(|mhz| mhz.map(f64::from))),
        two([it.memory_mhz, it.max_memory_mhz].map(|mhz| mhz.map(f64::from))),
        two([it.used_bytes, it.total_bytes].map(|bytes| Some((bytes? >> 20) as f64))),
        one(it.load_percent.map(f64::from)),
        one(it.temperature_celsius),
        two([it.power_watts, it.power_limit_watts]),
        problem.or(gpu.name().map(Into::into)).unwrap_or(gpu.vendor().to_string()),
    ]
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let monitor = Monitor::new();
    let problems: Vec<_> = monitor.problems().iter().map(ToString::to_string).collect();
    let heading =
        ["PCI address", "Core MHz", "Memory MHz", "Memory MiB", "Load %", "°C", "Watts", "Name"];
    let redraws = options.watch.is_some() && std::io::stdout().is_terminal();
    loop {
        let readings = monitor.gpus().iter().map(|gpu| match gpu.read() {
            Ok(reading) => (gpu, reading, None),
            Err(error) => (gpu, Reading::default(), Some(error.to_string())),
        });
        if options.json {
            let gpus: Value =
                readings.map(|(gpu, it, problem)| to_json(gpu, &it, problem)).collect();
            writeln!(out, "{}", json!({ "gpus": gpus, "problems": problems }))?;
        } else if !monitor.gpus().is_empty() {
            let rows = readings.map(|(gpu, it, problem)| to_row(gpu, &it, problem));
            let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
            let width = |column: usize| {
                rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
            };
            write!(out, "{}", if redraws { "\x1b[H\x1b[J" } else { "" })?;
            for [figures @ .., name] in &rows {
                (0..)
                    .zip(figures)
                    .try_for_each(|(column, text)| write!(out, "{text:>0$}  ", width(column)))?;
                writeln!(out, "{name}")?;
            }
        }
        ensure!(
            !monitor.gpus().is_empty(),
            NoDevice(format!("no GPU was found\n  {}", problems.join("\n  ")))
        );
        let Some(interval) = options.watch else { return Ok(()) };
        out.flush()?;
        std::thread::sleep(interval);
    }
}
