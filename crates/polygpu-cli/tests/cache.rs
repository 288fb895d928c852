//! The disk cache, across processes. A wrapper around the C++ compiler shows when that runs.

#![cfg(target_os = "linux")]

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use polygpu::Bundle;
use serde_json::Value;

const SOURCE: &str =
    "#include \"outer.h\"\nstruct S { char bytes[SIZE]; };\n__global__ void k(S) {}\n";
/// It is run through `sh`, since a file that was just written may be busy for `exec`.
const WRAPPER: &str = "touch \"$0.ran\"; exec c++ \"$@\"\n";

struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::create_dir(project.path("more")).unwrap();
        project.write("k.cu", SOURCE);
        project.write("outer.h", "#include <inner.h>\n");
        project.write("more/inner.h", "#define SIZE 3\n");
        project.write("cxx", WRAPPER);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_polygpu"));
        command.args(arguments.split_whitespace()).current_dir(&self.0).env("HOME", self.0.path());
        for name in ["POLYGPU_CACHE_DIR", "POLYGPU_CACHE_BYTES", "XDG_CACHE_HOME"] {
            command.env_remove(name);
        }
        command.env("CXX", format!("sh {}", self.path("cxx").display()));
        command
    }

    fn compiling(&self, extra: &str) -> Command {
        self.command(&format!("compile k.cu -t host -I more -o out {extra}"))
    }

    /// The `SIZE` that the result has, and whether the compiler ran.
    #[track_caller]
    fn run(&self, command: &mut Command) -> (usize, bool) {
        let _ = fs::remove_file(self.path("cxx.ran"));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let bundle = Bundle::open(self.path("out")).unwrap();
        (
            bundle.part(0).unwrap().images()[0].kernels()[0].argument_sizes()[0],
            self.path("cxx.ran").exists(),
        )
    }

    #[track_caller]
    fn compile(&self) -> (usize, bool) {
        self.run(&mut self.compiling(""))
    }

    fn folder(&self) -> PathBuf {
        self.path(".cache/polygpu")
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder()).unwrap().map(|file| file.unwrap().path()).collect()
    }

    fn report(&self, extra: &str) -> Value {
        serde_json::from_slice(
            &self.command(&format!("cache --json {extra}")).output().unwrap().stdout,
        )
        .unwrap()
    }
}

#[test]
fn whatever_affects_the_output_rebuilds_it() {
    let project = Project::new();
    assert_eq!([project.compile(), project.compile()], [(3, true), (3, false)]);
    project.write("more/inner.h", "#define SIZE 4\n");
    assert_eq!(project.compile(), (4, true));
    project.write("inner.h", "#define SIZE 5 // This folder comes first.\n");
    assert_eq!([project.compile(), project.compile()], [(5, true), (5, false)]);
    assert_eq!(project.run(&mut project.compiling("--fast-math")), (5, true));
    project.write("cxx", format!("# Another release.\n{WRAPPER}"));
    assert_eq!([project.compile(), project.compile()], [(5, true), (5, false)]);
    project.write("outer.h", "#define NAME <inner.h>\n#include NAME\n");
    assert_eq!([project.compile(), project.compile()], [(5, true), (5, true)]);
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let project = Project::new();
    project.compile();
    let entry = project.files().remove(0);
    let mut bytes = fs::read(&entry).unwrap();
    let half = bytes.len() / 2;
    bytes[half] ^= 1;
    for damaged in [&bytes[..], &bytes[..half], &[]] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!([project.compile(), project.compile()], [(3, true), (3, false)]);
    }
}

#[test]
fn what_others_can_write_is_never_loaded() {
    let project = Project::new();
    project.compile();
    fs::set_permissions(project.files().remove(0), Permissions::from_mode(0o646)).unwrap();
    assert_eq!([project.compile(), project.compile()], [(3, true), (3, false)]);
    for mode in [0o770, 0o1777] {
        fs::set_permissions(project.folder(), Permissions::from_mode(mode)).unwrap();
        assert_eq!(project.compile(), (3, true));
        assert!(project.report("")["reason"].as_str().unwrap().contains("others can write"));
    }
}

#[test]
fn a_folder_that_cannot_be_written_only_costs_time() {
    let project = Project::new();
    // Modes do not stop root, and these do.
    for folder in ["/proc/sys", "/proc/absent/below", "k.cu"] {
        assert_eq!(project.run(project.compiling("").env("POLYGPU_CACHE_DIR", folder)), (3, true));
    }
}

#[test]
fn racing_writers_leave_one_whole_entry_and_sweep_up_after_a_killed_one() {
    let project = Project::new();
    project.compile();
    let entry = project.files().remove(0);
    let draft = entry.with_extension("1-0.draft");
    fs::rename(&entry, &draft).unwrap();
    let left = File::options().write(true).open(&draft).unwrap();
    left.set_len(100)
        .and_then(|()| left.set_modified(SystemTime::now() - Duration::from_secs(7200)))
        .unwrap();
    let racers: Vec<_> = (0..4).map(|_| project.compiling("").spawn().unwrap()).collect();
    assert!(racers.into_iter().all(|mut racer| racer.wait().unwrap().success()));
    assert_eq!((project.files(), project.compile()), (vec![entry], (3, false)));
}

#[test]
fn the_least_recently_used_goes_first_and_clearing_spares_other_files() {
    let project = Project::new();
    let define = |value: u64| project.compiling(&format!("-DA={value}"));
    for value in 0..2 {
        project.run(&mut define(value));
        for file in project.files().iter().map(|file| File::open(file).unwrap()) {
            let earlier = file.metadata().unwrap().modified().unwrap() - Duration::from_secs(7200);
            file.set_modified(earlier).unwrap();
        }
    }
    let limit = (project.report("")["bytes"].as_u64().unwrap() * 5 / 4).to_string();
    let ran =
        [0, 2, 0, 1].map(|value| project.run(define(value).env("POLYGPU_CACHE_BYTES", &limit)).1);
    assert_eq!((ran, &project.report("")["entries"]), ([false, true, false, true], &2.into()));

    project.write(".cache/polygpu/notes.kernel", "mine");
    assert_eq!(project.report("--clear")["entries"], 0);
    assert_eq!(project.files(), [project.folder().join("notes.kernel")]);
}

#[test]
fn a_header_in_utf_16_is_read_like_any_other() {
    let project = Project::new();
    project.write(
        "more/inner.h",
        "\u{feff}#define SIZE 3\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!([project.compile(), project.compile()], [(3, true), (3, false)]);
}
