//! The table and the JSON report.

use polygpu::Device;
use serde_json::{Map, Value, json};

use crate::measure::{Role, Row};

pub fn print_heading(device: &Device) {
    println!(
        "{device}, driver {}; medians, and polygpu's time over each other's",
        device.driver_version()
    );
    let names: String = Role::ALL.iter().map(|(_, name)| format!("{name:>13}")).collect();
    let ratios: String =
        Role::ALL[1..].iter().map(|(_, name)| format!("{:>9}", format!("/{name}"))).collect();
    println!("{:<28}{:<6}{names}{ratios}", "case", "unit");
}

pub fn print_row(row: &Row) {
    let cell = |value: Option<f64>, decimals| {
        value.map_or("-".into(), |value| format!("{value:.decimals$}"))
    };
    let decimals = if row.bytes.is_some() { 3 } else { 0 };
    let figures: String = Role::ALL
        .iter()
        .map(|&(role, _)| format!("{:>13}", cell(row.figure(role), decimals)))
        .collect();
    let ratios: String = Role::ALL[1..]
        .iter()
        .map(|&(role, _)| format!("{:>9}", cell(row.time_ratio(role), 3)))
        .collect();
    println!("{:<28}{:<6}{figures}{ratios}", row.name, row.unit());
    if row.bytes.is_some_and(|bytes| bytes >= 1 << 30) {
        let milliseconds = |role| cell(row.cpu_ns(role).map(|ns| ns / 1e6), 1);
        let cpu: String =
            Role::ALL.iter().map(|&(role, _)| format!("{:>13}", milliseconds(role))).collect();
        println!("{:<28}{:<6}{cpu}", "  CPU time", "ms");
    }
}

pub fn json(commit: Option<&str>, device: &Device, rows: &[Row]) -> Value {
    let case = |row: &Row| {
        let by_role = |value: fn(&Row, Role) -> Option<f64>| -> Map<_, _> {
            Role::ALL.iter().map(|&(role, name)| (name.into(), json!(value(row, role)))).collect()
        };
        let mut case = by_role(Row::figure);
        case.insert("name".into(), json!(row.name));
        case.insert("unit".into(), json!(row.unit()));
        case.insert("time_ratio".into(), by_role(Row::time_ratio).into());
        case.insert("cpu_ns".into(), by_role(Row::cpu_ns).into());
        case
    };
    json!({ "commit": commit, "device": device.to_string(), "cases": rows.iter().map(case).collect::<Vec<_>>() })
}
