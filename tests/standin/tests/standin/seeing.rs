//! Seeing what happens: ranges and marks, the log, and the kernels in flight at a fault.

use std::ffi::CString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use polygpu::{Context, ErrorKind, Launch, profile};
use polygpu_standin::scenario::{each, folder, fork, isolated, set_variable};
use polygpu_standin::{Spec, scenarios};

use crate::jobs::*;

scenarios![
    an_nvtx_tool_gets_ranges_and_marks,
    roctx_gets_them_if_it_is_preloaded_or_a_tool_is_there,
    without_a_tool_no_name_is_formatted,
    the_log_has_what_the_loader_the_cache_and_the_allocator_decide,
    a_logger_that_calls_back_waits_for_nothing,
    a_fault_names_the_kernels_in_flight_and_no_finished_one,
];

/// Builds `profiler.c` as `name`, in a folder on the loader's path.
fn profiler(name: &str, flags: &[&str]) -> Result<PathBuf> {
    let (source, library) = (folder("cwd")?.join("profiler.c"), folder("first")?.join(name));
    fs::write(&source, include_str!("profiler.c"))?;
    let mut cc = Command::new("cc");
    ensure!(
        cc.args(flags)
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .status()?
            .success()
    );
    set_variable("PROFILER_LOG", "calls");
    Ok(library)
}

fn expect_every_call() -> Result<()> {
    assert!(profile::is_attached());
    let request = profile::detached_range("request");
    {
        let _outer = profile::range("größe %s");
        let _inner = profile::range(format_args!("layer {}", 3));
        profile::mark("a\0b");
    }
    std::thread::spawn(|| drop(request)).join().expect("it does not panic");
    fork(|| {
        profile::mark("in a forked child");
        Ok(())
    })?;
    let expected = r"start request;push größe %s;push layer 3;mark a\0b;pop ;pop ;stop it;";
    assert_eq!(fs::read_to_string("calls")?, expected);
    Ok(())
}

fn an_nvtx_tool_gets_ranges_and_marks() -> Result<()> {
    set_variable("NVTX_INJECTION64_PATH", profiler("tool.so", &[])?);
    expect_every_call()
}

fn roctx_gets_them_if_it_is_preloaded_or_a_tool_is_there() -> Result<()> {
    isolated(|| {
        let library = CString::new(profiler("any.so", &["-DROCTX"])?.to_string_lossy().as_bytes())?;
        // SAFETY: the library has no initialiser.
        let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        ensure!(!handle.is_null());
        expect_every_call()
    })?;
    ["librocprofiler-sdk-roctx.so.1", "libroctx64.so.4"].iter().try_for_each(|name| {
        isolated(|| {
            profiler(name, &["-DROCTX"])?;
            set_variable("ROCP_TOOL_LIBRARIES", "a tool");
            expect_every_call()
        })
    })
}

fn without_a_tool_no_name_is_formatted() -> Result<()> {
    struct Unprintable;
    impl fmt::Display for Unprintable {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("it was formatted")
        }
    }
    let roctx = profiler("libroctx64.so.4", &["-DROCTX"])?;
    // None, one that is not there, and a library that is no tool.
    [PathBuf::new(), "/absent.so".into(), roctx].iter().try_for_each(|tool| {
        fork(|| {
            set_variable("NVTX_INJECTION64_PATH", tool);
            let _ranges = (profile::range(Unprintable), profile::detached_range(Unprintable));
            profile::mark(Unprintable);
            ensure!(!profile::is_attached());
            Ok(())
        })
    })
}

struct Lines(Mutex<String>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        assert!(record.target().starts_with("polygpu"));
        *self.0.lock().unwrap() += &format!("{} {}\n", record.level(), record.args());
    }

    fn flush(&self) {}
}

fn the_log_has_what_the_loader_the_cache_and_the_allocator_decide() -> Result<()> {
    static LINES: Lines = Lines(Mutex::new(String::new()));
    let driver = Spec::cuda(13, 0).force()?.driver;
    set_variable("POLYGPU_CACHE_DIR", folder("cwd")?.join("cache"));
    log::set_logger(&LINES).expect("it is the first");
    log::set_max_level(log::LevelFilter::Debug);
    let context = Context::gpu()?;
    saxpy(&context).and(saxpy(&context))?;
    let (stream, most) = (context.stream()?, context.free_memory()? / 4 * 3);
    let kept = stream.alloc::<u8>(most)?;
    refused(stream.alloc::<u8>(most), ErrorKind::OutOfMemory, &[]);
    drop(kept);
    context.trim()?;
    let (lines, using) = (LINES.0.lock().unwrap(), format!("using {}", driver.path().display()));
    for expected in [
        &using,
        "INFO cuda 13.0",
        "for sm_90: it is not in the cache",
        "for sm_90 in the cache",
        "DEBUG took",
        "INFO Device memory has run out",
        "bytes of Device memory back",
    ] {
        assert!(lines.contains(expected), "`{expected}` is not in:\n{lines}");
    }
    Ok(())
}

fn a_logger_that_calls_back_waits_for_nothing() -> Result<()> {
    struct Forwarding;
    impl log::Log for Forwarding {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            profile::mark(record.args());
            if record.target().starts_with("polygpu::runtime") {
                refused(Context::gpu(), ErrorKind::InvalidState, &["still loading"]);
            }
        }

        fn flush(&self) {}
    }
    set_variable("NVTX_INJECTION64_PATH", profiler("tool.so", &[])?);
    Spec::cuda(13, 0).force()?;
    log::set_logger(&Forwarding).expect("it is the first");
    log::set_max_level(log::LevelFilter::Info);
    saxpy(&Context::gpu()?)?;
    ensure!(fs::read_to_string("calls")?.contains("mark cuda 13.0"));
    Ok(())
}

fn a_fault_names_the_kernels_in_flight_and_no_finished_one() -> Result<()> {
    each(&VENDORS, |spec| {
        spec.force()?;
        let context = Context::gpu()?;
        let (mut job, other) = (Saxpy::new(&context)?, context.stream()?);
        let (trap, nothing) =
            (job.kernel.module().kernel("trap")?, job.kernel.module().kernel("nothing")?);
        let (graph, ()) = context.capture(|capture| {
            (0..3).try_for_each(|_| launch_bare(capture, &nothing, Launch::linear(1)))
        })?;
        job.launch()?;
        job.stream.synchronize()?;
        for kernel in [&trap, &nothing, &nothing] {
            launch_bare(&job.stream, kernel, Launch::linear(1))?;
        }
        // SAFETY: the kernel touches no memory.
        unsafe { other.replay(&graph.instantiate()?) }?;
        let expected = "in flight on one stream: `trap`, `nothing`\nin flight on one stream: a graph (`nothing`)\n";
        for outcome in [job.stream.synchronize(), job.launch()] {
            assert_eq!(refused(outcome, ErrorKind::DeviceFault, &[]).log(), Some(expected));
        }
        Ok(())
    })
}
