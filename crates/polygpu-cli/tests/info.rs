//! `polygpu info`, as a user runs it.

use std::process::Command;

use serde_json::Value;

/// The output, with no vendor library to be had.
fn info(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_polygpu"))
        .arg("info")
        .args(arguments)
        .env("POLYGPU_CUDA_LIB", "/nowhere/libcuda.so.1")
        .env("POLYGPU_HIP_LIB", "/nowhere/libamdhip64.so.7")
        .env("POLYGPU_HOST_DEVICES", "2")
        .env("POLYGPU_HOST_WARP_SIZE", "64")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn json_has_every_backend_with_its_reason_or_its_devices() {
    let report: Value = serde_json::from_str(&info(&["--json"])).unwrap();
    let [cuda, rocm, host] = &report["backends"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    for (vendor, name) in [(cuda, "cuda"), (rocm, "rocm")] {
        assert_eq!((&vendor["name"], &vendor["available"]), (&name.into(), &false.into()));
        assert!(vendor["reason"].as_str().unwrap().ends_with("not found"), "{vendor}");
        assert_eq!([vendor.get("library"), vendor.get("version")], [Some(&Value::Null); 2]);
        assert!(vendor["tried"][0]["path"].as_str().unwrap().starts_with("/nowhere/"));
        assert_eq!(vendor["devices"].as_array().unwrap().len(), 0);
    }
    assert_eq!((&host["available"], &host["reason"]), (&true.into(), &Value::Null));
    assert_eq!(
        (&host["devices"][1]["ordinal"], &host["devices"][1]["wave_size"]),
        (&1.into(), &64.into())
    );
}

#[test]
fn text_names_what_was_tried_and_the_devices() {
    let text = info(&[]);
    for expected in [
        "cuda: not available",
        "tried /nowhere/libcuda.so.1 (POLYGPU_CUDA_LIB): not found",
        "host:1 ",
    ] {
        assert!(text.contains(expected), "`{expected}` is missing from:\n{text}");
    }
}
