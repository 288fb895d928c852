//! `polygpu compile` and `polygpu inspect`, as a user runs them.

#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

/// Runs it in `folder`, with no NVRTC to be had. `|` separates the arguments.
fn polygpu(folder: &Path, arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_polygpu"))
        .args(arguments.split('|'))
        .current_dir(folder)
        .env("POLYGPU_NVRTC_LIB", "/nowhere/libnvrtc.so.13")
        .output()
        .unwrap()
}

#[track_caller]
fn succeeds(folder: &Path, arguments: &str) -> String {
    let output = polygpu(folder, arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails(folder: &Path, arguments: &str, mention: &str) {
    let output = polygpu(folder, arguments);
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(mention), "{output:?}");
}

#[test]
fn options_reach_the_compiler_and_inspect_shows_the_result() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let source = "\u{feff}#include \"size.h\"\r\nstruct S { char bytes[SIZE]; }; // é\r\n\
                  template <class T> __global__ void put(T, S) {}\r\n";
    fs::write(folder.join("mon café.cu"), source).unwrap();
    fs::create_dir(folder.join("more headers")).unwrap();
    fs::write(folder.join("more headers/size.h"), "#define SIZE (A + B + C)").unwrap();
    succeeds(
        folder,
        "compile|mon café.cu|--target|host,host:warp64|-o|été 1.bundle|-DA=20|-D|B|--fast-math|\
         --line-info|-I|more headers|--flag|host=-DC=300|--instantiate|put<short>",
    );

    let report = succeeds(folder, "inspect|été 1.bundle|--json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["images"].as_array().unwrap().len(), 2);
    for (index, target) in ["host", "host:warp64"].into_iter().enumerate() {
        let image = &report["images"][index];
        assert_eq!((&image["target"], &image["ptx_version"]), (&json!(target), &Value::Null));
        assert_eq!(image["kernels"][0]["expression"], "put<short>");
        assert_eq!(image["kernels"][0]["argument_sizes"], json!([2, 321]));
    }
    let text = succeeds(folder, "inspect|été 1.bundle");
    assert!(text.starts_with("host: shared object, "), "{text}");
    assert!(text.contains("(put<short>): arguments of 2, 321 bytes"), "{text}");
}

#[test]
fn a_failure_says_why_and_leaves_the_files_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let files = [("bad.cu", "\nint x = undeclared;"), ("good.cu", "int x;"), ("out", "earlier")];
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    for (arguments, mention) in [
        ("bad.cu|-t|host|-o|out", "bad.cu:2"),
        ("good.cu|-t|host,sm_90|-o|out", "/nowhere/libnvrtc.so.13"),
        ("good.cu|-t|sm90|-o|out", "`sm90` is not a target"),
        ("good.cu|-t|host|-o|out|--flag|-O3", "-O"),
        ("good.cu|-t|host|-o|absent/out", "absent/out"),
        ("good.cu|-t|host|-o|./good.cu", "replace the source"),
        ("absent.cu|-t|host|-o|out", "absent.cu"),
    ] {
        fails(folder, &format!("compile|{arguments}"), mention);
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), files.len());
    for (name, text) in files {
        assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), text);
    }
}

#[test]
fn inspect_names_a_file_that_is_no_image() {
    let folder = tempfile::tempdir().unwrap();
    for (text, mention) in [
        ("", "file: the image is empty"),
        ("__global__ void k() {}", "compile it first"),
        ("__CLANG_OFFLOAD_BUNDLE__\x02", "cut short"),
    ] {
        fs::write(folder.path().join("file"), text).unwrap();
        fails(folder.path(), "inspect|file|--json", mention);
    }
    fails(folder.path(), "inspect|absent", "absent");
}

#[test]
fn inspect_lists_every_part_of_a_library() {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/images"));
    let report: Value = serde_json::from_str(&succeeds(folder, "inspect|nvcc.a|--json")).unwrap();
    assert_eq!(report["parts"], json!([{ "name": "kernels.o" }, { "name": "second.o" }]));
    let parts: Value =
        report["images"].as_array().unwrap().iter().map(|it| it["part"].clone()).collect();
    assert_eq!(parts, json!([0, 0, 1, 1]));
    let text = succeeds(folder, "inspect|clang-hip.so");
    let (first, second) = text.split_once("part 1\n").unwrap();
    assert!(first.contains("saxpy") && second.contains("negate"), "{text}");
}
