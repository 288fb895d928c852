//! `polygpu selftest`: each check on each device.
//!
//! This process loads no driver. Whatever does is a child, so its crash or hang is only a row.

pub mod checks;
mod child;
mod libraries;
#[cfg(unix)]
mod pairs;
mod report;
mod suspects;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use polygpu::Backend;
use serde_json::Value;

use self::checks::Check;
use self::report::{Row, Section, Status};
use crate::NoDevice;

#[derive(clap::Args)]
pub struct Options {
    /// Test this backend alone: cuda, rocm or host [default: POLYGPU_BACKEND, or else all]
    #[arg(long)]
    backend: Option<Backend>,
    /// Run only these checks
    #[arg(long, value_delimiter = ',', value_name = "CHECKS")]
    only: Vec<Check>,
    /// How long one check may take
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = crate::monitor::seconds)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn test(backend: Backend, options: &Options) -> Result<Section> {
    let (mut probe, answer) = child::run(
        "probe",
        &["info", "--json", "--backend", backend.name()],
        &[],
        options.timeout,
    )?;
    let mut section = Section { backend, info: answer["backends"][0].clone(), rows: Vec::new() };
    if section.info["broken"] == true {
        (probe.status, probe.detail) = (Status::Failed, report::text(&section.info["reason"]));
    }
    if probe.status != Status::Passed {
        probe.show_progress(backend.name());
        section.rows.push(probe);
    }
    let is_chosen = |check: &&Check| options.only.is_empty() || options.only.contains(check);
    let checks: Vec<_> = Check::value_variants().iter().filter(is_chosen).collect();
    for ordinal in 0..section.info["devices"].as_array().map_or(0, Vec::len) {
        for (index, check) in checks.iter().enumerate() {
            let name = check.name();
            let (mut row, answer) = child::run(
                &name,
                &["check", backend.name(), &ordinal.to_string(), &name],
                if **check == Check::Collectives { libraries::COLLECTIVE_SETTINGS } else { &[] },
                options.timeout,
            )?;
            if let Value::Object(mut answer) = answer {
                row.detail = answer.remove("detail").as_ref().map(report::text).unwrap_or_default();
                if answer.remove("skipped").is_some() {
                    row.status = Status::Skipped;
                }
                row.figures = answer;
            }
            row.show_progress(&format!("[{}/{}] {backend}:{ordinal}", index + 1, checks.len()));
            section.rows.push(Row { device: Some(ordinal), ..row });
        }
    }
    Ok(section)
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let chosen =
        options.backend.map_or_else(|| polygpu_base::env::BACKEND.parse(), |it| Ok(Some(it)))?;
    let backends = chosen.as_ref().map_or(Backend::ALL, std::slice::from_ref);
    let sections =
        backends.iter().map(|&backend| test(backend, options)).collect::<Result<Vec<_>>>()?;
    let rows = || sections.iter().flat_map(|section| &section.rows);
    let failures = rows().filter(|row| row.status.is_failure()).count();
    let written = match options.json {
        true => writeln!(out, "{:#}", report::json(&sections, failures == 0 && rows().count() > 0)),
        false => report::markdown(&sections, out),
    };
    // The report often goes to a file, and a run that passed looks the same without a card.
    let mut gpu_rows =
        sections.iter().filter(|it| it.backend != Backend::Host).flat_map(|it| &it.rows);
    if chosen.is_none() && gpu_rows.all(|row| row.device.is_none()) {
        let _ = writeln!(io::stderr(), "note: no GPU was found to test; `polygpu info` says why");
    }
    // The status counts, also if nobody reads the report.
    ensure!(failures == 0, "{failures} of {} checks failed", rows().count());
    ensure!(rows().count() > 0, NoDevice("there is no device to test".into()));
    Ok(written?)
}
