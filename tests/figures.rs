//! The README's figures are those of the stored benchmark report.

use serde_json::Value;

/// Each unit of the table, in those of the report.
const UNITS: [(&str, f64); 4] = [("ns", 1.0), ("µs", 1e3), ("ms", 1e6), ("GB/s", 1.0)];

/// `value`, with the unit and the decimals of `like`.
fn written(value: f64, like: &str) -> String {
    let (number, unit) = like.split_once(' ').expect("a figure has a unit");
    let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).expect("the unit is known");
    let decimals = number.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    format!("{:.decimals$} {unit}", value / scale)
}

#[test]
fn the_readmes_figures_are_the_reports() {
    let report: Value = serde_json::from_str(include_str!("../docs/benchmarks.json")).unwrap();
    let readme = include_str!("../README.md");
    let section = readme.split("\n## ").find(|it| it.starts_with("Speed")).unwrap();
    let rows = Vec::from_iter(section.lines().filter(|line| line.starts_with('|')).skip(2));
    assert!(!rows.is_empty());
    for row in rows {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let mut cases = report["cases"].as_array().unwrap().iter();
        let case = cases.find(|it| it["name"] == cells[2].trim_matches('`')).expect(row);
        for (&cell, contender) in cells[3..].iter().zip(["polygpu", "raw", "cudarc"]) {
            let measured = case[contender].as_f64().map(|value| written(value, cell));
            assert_eq!(measured.unwrap_or_default(), cell, "{row}");
        }
    }
}
