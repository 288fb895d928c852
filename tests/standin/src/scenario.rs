//! Runs each test in a process of its own, with a timeout, an empty environment and a sandbox.
//!
//! The sandbox's folders `first` and `second` are on `LD_LIBRARY_PATH`, followed by an empty
//! entry, and `cwd` is the working directory. A scenario starts with one thread, and must have
//! only that one whenever it sets a variable or forks.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio, exit};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use polygpu_base::child::Child;
use polygpu_sys::search::{Library, OpenError};
use polygpu_sys::{cuda, hip, hiprtc, nvrtc};

use crate::{Spec, Standin, shim};

const NAME: &str = "POLYGPU_STANDIN_SCENARIO";
const SANDBOX: &str = "POLYGPU_STANDIN_SANDBOX";
const SKIPPED: i32 = 77;
const TIMEOUT_SECONDS: u32 = 120;

/// A test's path and body.
pub type Scenario = (&'static str, fn() -> Result<()>);

/// Lists a module's tests, as its `SCENARIOS`.
#[macro_export]
macro_rules! scenarios {
    ($($test:ident),+ $(,)?) => {
        pub const SCENARIOS: &[$crate::scenario::Scenario] =
            &[$((concat!(module_path!(), "::", stringify!($test)), $test)),+];
    };
}

/// The `main` of a test program.
pub fn main(modules: &[&[Scenario]]) -> Result<ExitCode> {
    let scenarios = modules.concat();
    if let Ok(name) = env::var(NAME) {
        let (_, body) = scenarios.iter().find(|(path, _)| *path == name).context("no such test")?;
        shim::publish_entry();
        limit_core_files(0)?;
        finish(|| audited(body));
    }
    let run = tempfile::tempdir()?;
    // A scenario may go on as another user.
    fs::set_permissions(&run, fs::Permissions::from_mode(0o755))?;
    let root = run.path().canonicalize()?;
    let trials = scenarios.iter().enumerate().map(|(index, &(name, _))| {
        let sandbox = root.join(index.to_string());
        Trial::ignorable_test(name, move || spawn(name, &sandbox))
    });
    Ok(libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code())
}

fn spawn(name: &str, sandbox: &Path) -> Result<Completion, Failed> {
    // The loader never looks again at a folder that was missing when the program started.
    create_folders(sandbox)?;
    let mut command = Command::new(env::current_exe()?);
    command
        .current_dir(sandbox.join("cwd"))
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_BACKTRACE"))
        .env("LD_LIBRARY_PATH", format!("{0}/first:{0}/second:", sandbox.display()))
        // Which calls a burst makes depends on timing, so only the tests of bursts have them.
        .env("POLYGPU_BURSTS", "0")
        .env(NAME, name)
        .env(SANDBOX, sandbox)
        .stdin(Stdio::null());
    // A scenario times itself, since one may run a sweep of thousands of forks.
    let ended = Child::spawn(command)?.wait(Duration::MAX)?;
    let (said, status) = (ended.stderr, ended.status.ok_or("timed out")?);
    match status.code() {
        Some(0) => Ok(Completion::Completed),
        Some(SKIPPED) => Ok(Completion::ignored_with(said.trim())),
        _ => Err(format!("{said}{}", describe(status)).into()),
    }
}

fn describe(status: ExitStatus) -> String {
    if status.signal() == Some(libc::SIGALRM) { "timed out".into() } else { status.to_string() }
}

/// 0 is no timeout.
fn set_timeout(seconds: u32) {
    // SAFETY: it only sets a timer, whose signal ends the process.
    unsafe { libc::alarm(seconds) };
}

fn finish(body: impl FnOnce() -> Result<()>) -> ! {
    set_timeout(TIMEOUT_SECONDS);
    // A panic in a forked child must not unwind into its copy of the parent's frames.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
    let outcome = outcome.map(|outcome| outcome.inspect_err(|error| eprintln!("{error:#}")));
    exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 })
}

/// Runs `body`, then [audits](Standin::audit) every stand-in.
pub fn audited(body: impl FnOnce() -> Result<()>) -> Result<()> {
    body().and_then(|()| Standin::all().into_iter().try_for_each(Standin::audit))
}

/// Runs `body` in a forked child, which has to exit with status 0.
pub fn fork(body: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: a scenario forks only while it has one thread.
    let child = unsafe { libc::fork() };
    if child == 0 {
        finish(body);
    }
    // The timeout is for a hang. The child has its own, and may run a sweep of thousands in turn.
    set_timeout(0);
    let mut status = 0;
    // SAFETY: the output is a local.
    let waited = child > 0 && unsafe { libc::waitpid(child, &mut status, 0) } == child;
    ensure!(waited, io::Error::last_os_error());
    set_timeout(TIMEOUT_SECONDS);
    let status = ExitStatus::from_raw(status);
    if status.code() == Some(SKIPPED) {
        exit(SKIPPED);
    }
    ensure!(status.success(), describe(status));
    Ok(())
}

/// Runs `body` as a scenario of its own, and then empties the sandbox.
/// Call it before polygpu is used.
pub fn isolated(body: impl FnOnce() -> Result<()>) -> Result<()> {
    fork(|| audited(body)).and(empty_sandbox())
}

/// Runs `body`, [`isolated`], for each of `specs`.
pub fn each(specs: &[Spec], body: impl Fn(Spec) -> Result<()>) -> Result<()> {
    specs.iter().try_for_each(|&spec| isolated(|| body(spec)).context(format!("on {spec}")))
}

/// Ends the test as skipped.
pub fn skip(reason: impl std::fmt::Display) -> ! {
    eprintln!("{reason}");
    exit(SKIPPED)
}

/// Skips the test if a search would find a real vendor library, or a real GPU's device file.
pub fn require_bare_machine() {
    let mut files = ["first", "second"].iter().flat_map(|name| sandbox().join(name).read_dir());
    assert!(files.all(|mut files| files.next().is_none()), "call it before installing");
    for wanted in [&cuda::LIBRARY, &hip::LIBRARY, &nvrtc::LIBRARY, &hiprtc::LIBRARY] {
        for candidate in wanted.candidates(None) {
            // SAFETY: these are the places where the system keeps the vendors' libraries.
            if unsafe { Library::open(wanted, &candidate) }.err() != Some(OpenError::NotFound) {
                skip(format_args!("the search would find the real {}", candidate.path.display()));
            }
        }
    }
    if let Some(node) = ["/dev/nvidiactl", "/dev/kfd"].iter().find(|node| Path::new(node).exists())
    {
        skip(format_args!("{node} shows a real GPU"));
    }
}

/// As `ulimit -S -c` does. A scenario starts with 0, the one limit at which HIP survives a fault.
pub fn limit_core_files(bytes: libc::rlim_t) -> io::Result<()> {
    let limit = libc::rlimit { rlim_cur: bytes, ..core_limit() };
    // SAFETY: it only reads the local.
    let status = unsafe { libc::setrlimit(libc::RLIMIT_CORE, &limit) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn core_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the output is a local.
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_CORE, &mut limit) }, 0);
    limit
}

/// Sets an environment variable.
pub fn set_variable(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: a scenario sets variables only while it has one thread.
    unsafe { env::set_var(name, value) }
}

/// The folder `name` of the sandbox, created if need be.
pub fn folder(name: &str) -> Result<PathBuf> {
    let folder = sandbox().join(name);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn sandbox() -> PathBuf {
    env::var_os(SANDBOX).expect("this is a scenario").into()
}

/// A folder that all scenarios of the run share.
pub(crate) fn cache() -> PathBuf {
    sandbox().parent().expect("a sandbox is in the run's folder").into()
}

fn create_folders(sandbox: &Path) -> io::Result<()> {
    ["first", "second", "cwd"].iter().try_for_each(|name| fs::create_dir_all(sandbox.join(name)))
}

fn empty_sandbox() -> Result<()> {
    fs::remove_dir_all(sandbox())?;
    create_folders(&sandbox())?;
    Ok(env::set_current_dir(folder("cwd")?)?)
}
