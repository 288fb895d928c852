//! `cargo xtask chart`: copy rate against size, from a benchmark report, as SVG.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Options {
    /// The output of `cargo xtask bench --json`, with the `copy` case
    report: PathBuf,
}

/// Powers of two: the chart runs from 1 KiB to 1 GiB.
const SIZES: [f64; 2] = [10.0, 30.0];

/// The power of two in a name such as `4MiB`.
fn power(size: &str) -> Option<f64> {
    let (number, unit) = size.split_at(size.find(|c: char| !c.is_ascii_digit())?);
    let unit = ["B", "KiB", "MiB", "GiB"].iter().position(|&known| known == unit)?;
    Some(number.parse::<f64>().ok()?.log2() + 10.0 * unit as f64)
}

pub fn run(Options { report }: &Options) -> Result<()> {
    let report: Value = serde_json::from_slice(&std::fs::read(report)?)?;
    let cases = report["cases"].as_array().context("the report has no cases")?;
    let series = |prefix: &str, who: &str| -> Vec<(f64, f64)> {
        let point = |case: &Value| {
            power(case["name"].as_str()?.strip_prefix(prefix)?).zip(case[who].as_f64())
        };
        cases.iter().filter_map(point).filter(|point| point.0 >= SIZES[0]).collect()
    };
    let lines = [("up", "upload", "none"), ("down", "download", "6 4")].into_iter().flat_map(
        |(way, title, dashes)| {
            [("polygpu", "polygpu", "#0b62c4"), ("raw", "driver", "#c4570b")].map(
                |(who, name, colour)| {
                    (
                        format!("{name} {title}"),
                        colour,
                        dashes,
                        series(&format!("copy_{way}_"), who),
                    )
                },
            )
        },
    );
    let lines: Vec<_> = lines.filter(|line| !line.3.is_empty()).collect();
    ensure!(!lines.is_empty(), "the report has no `copy` case");
    let top = (lines.iter().flat_map(|line| &line.3).fold(1f64, |top, point| top.max(point.1))
        / 10.0)
        .ceil()
        * 10.0;
    let (x, y) = (
        |power: f64| 50.0 + (power - SIZES[0]) / (SIZES[1] - SIZES[0]) * 600.0,
        |rate: f64| 320.0 - rate / top * 280.0,
    );

    let mut svg = String::from(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 690 355" font-family="sans-serif" font-size="13">"#,
    );
    writeln!(svg, r#"<rect width="690" height="355" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="50" y="22" font-weight="bold">GB/s between ordinary memory and the device, by size of copy</text>"#
    )?;
    for rate in (0..=top as u32).step_by(10) {
        let y = y(rate.into());
        writeln!(
            svg,
            r##"<path d="M50 {y:.0}H650" stroke="#ddd"/><text x="42" y="{:.0}" text-anchor="end">{rate}</text>"##,
            y + 4.0
        )?;
    }
    for power in [10, 14, 18, 22, 26, 30] {
        let (number, unit) = (1 << (power % 10), ["B", "KiB", "MiB", "GiB"][power / 10]);
        writeln!(
            svg,
            r#"<text x="{:.0}" y="341" text-anchor="middle">{number} {unit}</text>"#,
            x(power as f64)
        )?;
    }
    for (index, (name, colour, dashes, points)) in lines.iter().enumerate() {
        let points: Vec<_> =
            points.iter().map(|point| format!("{:.1} {:.1}", x(point.0), y(point.1))).collect();
        let (path, key) = (points.join("L"), 58 + 19 * index);
        writeln!(
            svg,
            r#"<path d="M{path}M65 {key}h30" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>"#
        )?;
        writeln!(svg, r#"<text x="102" y="{}">{name}</text>"#, key + 4)?;
    }
    println!("{svg}</svg>");
    Ok(())
}
