//! `polygpu selftest`, `monitor` and `completions`, as a user runs them.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// With no GPU's library to be had.
fn polygpu(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polygpu"));
    command
        .args(arguments.split(' '))
        .env("POLYGPU_CACHE_BYTES", "0")
        .env_remove("POLYGPU_BACKEND");
    command
        .env("POLYGPU_NVML_LIB", "/nowhere")
        .env("POLYGPU_SYSFS", "/nowhere")
        .env_remove("CLICOLOR_FORCE");
    command
}

/// Its status and its output.
fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    assert!(
        ![&output.stdout, &output.stderr].iter().any(|text| text.contains(&0x1b)),
        "colour in a pipe"
    );
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn selftest_passes_on_host_with_figures() {
    let (status, report) = run(&mut polygpu("selftest --backend host --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let others: Vec<_> = checks.iter().filter(|row| row["status"] != "passed").collect();
    assert!(status == 0 && checks.len() == 18 && others.len() == 1, "{report:#}");
    assert_eq!([&others[0]["check"], &others[0]["status"]], ["peer_signals", "skipped"]);
    assert!(
        checks[2]["figures"]["queue_ns"]
            .as_f64()
            .zip(checks[4]["figures"]["upload_gb_s"].as_f64())
            .is_some()
    );
}

#[test]
fn selftest_says_when_it_found_no_gpu() {
    let output = polygpu("selftest --only signals").output().unwrap();
    let (report, messages) = (String::from_utf8(output.stdout), String::from_utf8(output.stderr));
    let has_no_gpu = report.unwrap().matches("Not available").count() == 2;
    assert_eq!(messages.unwrap().contains("no GPU was found"), has_no_gpu);
}

#[test]
fn the_cause_of_an_error_is_told_once() {
    let output = polygpu("inspect /nowhere").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(message.matches("os error 2").count(), 1, "{message}");
}

#[test]
fn selftest_signals_between_two_devices() {
    let mut command = polygpu("selftest --backend host --only peer_signals");
    let (status, report) = run(command.env("POLYGPU_HOST_DEVICES", "2"));
    let passed = |peer| report.contains(&format!("turns with device {peer}"));
    assert!(status == 0 && passed(0) && passed(1), "{report}");
}

#[test]
fn selftest_has_a_collective_on_every_pair_of_devices() {
    let mut command = polygpu("selftest --backend host --only collectives");
    let (status, report) = run(command.env("POLYGPU_HOST_DEVICES", "3"));
    let has_all = ["[0, 1]", "[0, 2]", "[1, 2]"].iter().all(|pair| report.contains(pair));
    assert!(status == 0 && has_all, "{report}");
}

#[test]
fn a_failure_a_crash_and_a_hang_are_rows_and_later_checks_still_run() {
    let script = tempfile::NamedTempFile::new().unwrap();
    // The compiler's parent is the check.
    for (text, row) in
        [("exit 1", "failed"), ("kill -KILL $PPID", "crashed"), ("sleep 6", "timed out")]
    {
        fs::write(&script, text).unwrap();
        let mut command = polygpu("selftest --backend host --only compile,signals --timeout 3");
        let (status, report) = run(command.env("CXX", format!("sh {}", script.path().display())));
        assert_eq!(status, 1);
        assert!(
            report.contains(&format!("compile        | {row}"))
                && report.contains("signals        | passed"),
            "{report}"
        );
    }
}

#[test]
fn a_broken_driver_fails_the_selftest() {
    let (status, report) =
        run(polygpu("selftest --backend rocm").env("POLYGPU_HIP_LIB", "/nowhere"));
    assert!(
        status == 1 && report.contains("probe          | failed    | POLYGPU_HIP_LIB=/nowhere"),
        "{report}"
    );
}

#[test]
fn monitor_shows_what_is_known_and_refreshes() {
    assert_eq!(run(&mut polygpu("monitor")), (3, String::new()));
    assert_eq!(run(&mut polygpu("monitor --watch 0")).0, 2);
    let sysfs = tempfile::tempdir().unwrap();
    let card = sysfs.path().join("bus/pci/drivers/amdgpu/0000:03:00.0");
    fs::create_dir_all(&card).unwrap();
    fs::write(card.join("pp_dpm_sclk"), "0: 500Mhz *\n1: 2100Mhz\n").unwrap();
    let (status, table) = run(polygpu("monitor").env("POLYGPU_SYSFS", sysfs.path()));
    assert!(status == 0 && table.contains("0000:03:00.0  500 / 2100       - / -"), "{table}");

    let mut command = polygpu("monitor --watch 0.01 --json");
    let mut child =
        command.env("POLYGPU_SYSFS", sysfs.path()).stdout(Stdio::piped()).spawn().unwrap();
    let third = BufReader::new(child.stdout.take().unwrap()).lines().nth(2).unwrap().unwrap();
    let gpu = &serde_json::from_str::<Value>(&third).unwrap()["gpus"][0];
    assert_eq!((&gpu["core_mhz"], &gpu["power_watts"]), (&json!(500), &Value::Null));
    assert!(child.wait().unwrap().success());
}

#[test]
fn completions_name_the_commands() {
    let (status, script) = run(&mut polygpu("completions bash"));
    assert!(status == 0 && script.contains("selftest"));
}
