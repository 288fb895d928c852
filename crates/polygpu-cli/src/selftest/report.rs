//! The results, as progress, as Markdown and as JSON.

use std::io::{self, Write};

use polygpu::Backend;
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Passed,
    Skipped,
    Failed,
    Crashed,
    TimedOut,
}

impl Status {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Passed | Self::Skipped)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::TimedOut => "timed out",
        }
    }
}

pub struct Row {
    /// `None` for the search for devices.
    pub device: Option<usize>,
    pub check: String,
    pub status: Status,
    pub detail: String,
    pub seconds: f64,
    pub figures: Map<String, Value>,
}

impl Row {
    pub fn show_progress(&self, place: &str) {
        let colour = if self.status.is_failure() { 31 } else { 32 };
        // It takes the colour out where that is no terminal.
        let _ = writeln!(
            anstream::stderr(),
            "{place} {}: \x1b[{colour}m{}\x1b[0m",
            self.check,
            self.status.name()
        );
    }
}

pub struct Section {
    pub backend: Backend,
    /// As `polygpu info` has it, or null.
    pub info: Value,
    pub rows: Vec<Row>,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn system() -> String {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("{} {} {}", std::env::consts::OS, std::env::consts::ARCH, release).trim().into()
}

pub fn json(sections: &[Section], passed: bool) -> Value {
    let checks = sections.iter().flat_map(|section| {
        section.rows.iter().map(|row| {
            json!({
                "backend": section.backend.name(),
                "device": row.device,
                "check": row.check,
                "status": row.status.name().replace(' ', "_"),
                "detail": row.detail,
                "seconds": row.seconds,
                "figures": row.figures,
            })
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "system": system(),
        "passed": passed,
        "backends": sections.iter().map(|section| section.info.clone()).filter(|info| !info.is_null()).collect::<Value>(),
        "checks": checks.collect::<Value>(),
    })
}

pub fn markdown(sections: &[Section], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "## polygpu {} selftest, on {}", env!("CARGO_PKG_VERSION"), system())?;
    for Section { backend, info, rows } in sections {
        writeln!(out, "\n### {}\n", format!("{backend} {}", text(&info["version"])).trim())?;
        for (label, field) in
            [("Library", "library"), ("Not available", "reason"), ("Help", "advice")]
        {
            info[field].as_str().map_or(Ok(()), |value| writeln!(out, "- {label}: {value}"))?;
        }
        for device in info["devices"].as_array().into_iter().flatten() {
            let (name, architecture) = (text(&device["name"]), text(&device["architecture"]));
            let gib = device["memory_bytes"].as_u64().unwrap_or(0) >> 30;
            writeln!(
                out,
                "- Device {}: {name} ({architecture}), {gib} GiB, {} lanes",
                device["ordinal"], device["wave_size"]
            )?;
        }
        if !rows.is_empty() {
            writeln!(
                out,
                "\n| Device | Check          | Result    | Detail |\n|--------|----------------|-----------|--------|"
            )?;
        }
        for row in rows {
            let device = row.device.map_or(String::new(), |ordinal| ordinal.to_string());
            let summary = row.detail.lines().next().unwrap_or_default().replace('|', "\\|");
            writeln!(
                out,
                "| {device:6} | {:14} | {:9} | {summary} |",
                row.check,
                row.status.name()
            )?;
        }
        for row in rows.iter().filter(|row| row.detail.contains('\n')) {
            let device =
                row.device.map_or(String::new(), |ordinal| format!(" on device {ordinal}"));
            writeln!(out, "\n{}{device}:\n\n```text\n{}\n```", row.check, row.detail)?;
        }
    }
    Ok(())
}
