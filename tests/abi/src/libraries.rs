//! The loader, against the vendors' real libraries on a machine without their GPUs.

use std::env;
use std::ffi::{OsString, c_void};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use polygpu::{Backend, Context, ErrorKind, Probe};
use polygpu_sys::search::Library;

use crate::check::Check;
use crate::vendor::{self, HIP, Release, STUBS};

pub fn checks() -> Vec<Check> {
    let name = |release: &Release, what| format!("libraries::{}::{what}", release.name());
    let mut checks: Vec<_> = vendor::libraries()
        .map(|release| {
            Check::new(name(release, "exports_every_symbol"), || exports(release))
                .skip_for(release.absence())
        })
        .collect();

    let probe = Check::new(name(&HIP, "is_reported_as_no_device"), || is_reported(&HIP));
    checks.push(probe.env("POLYGPU_HIP_LIB", HIP.path()).skip_for(gpu("/dev/kfd")));
    for stub in &STUBS {
        let probe = Check::new(name(stub, "is_reported_as_a_stub"), || is_reported(stub));
        checks.push(probe.env("POLYGPU_CUDA_LIB", stub.path()));

        let fallback = Check::new(name(stub, "and_hip_on_the_path_leave_the_host"), move || {
            let backend = Context::gpu_or_host()?.device().runtime().backend();
            ensure!(backend == Backend::Host, "it chose {backend}");
            is_passed_over(stub).and(is_passed_over(&HIP))
        });
        let any_gpu = ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"].into_iter().find_map(gpu);
        checks.push(fallback.env("LD_LIBRARY_PATH", folders_of([stub, &HIP])).skip_for(any_gpu));
    }
    checks
}

fn gpu(node: &str) -> Option<String> {
    Path::new(node).exists().then(|| format!("this machine has a GPU, at {node}"))
}

fn folders_of(releases: [&Release; 2]) -> OsString {
    let folders = releases.map(|release| release.path().with_file_name(""));
    env::join_paths(folders).unwrap_or_default()
}

fn exports(release: &Release) -> Result<()> {
    // SAFETY: it is the vendor's library, from a pinned package.
    let library = Box::leak(Box::new(unsafe { Library::open_file(&release.path()) }?));
    let expected = release.abi.functions.iter().filter(|row| row.since <= release.version);
    let missing: Vec<_> = expected
        .map(|row| row.symbol)
        // SAFETY: the address is not used.
        .filter(|symbol| unsafe { library.function::<*const c_void>(symbol) }.is_none())
        .collect();
    ensure!(missing.is_empty(), "it does not export {}", missing.join(", "));
    Ok(())
}

/// The backend that `release` is for, and why it cannot serve.
fn verdict(release: &Release) -> (Backend, &'static str) {
    if release.module == "hip" { (Backend::Rocm, "no device") } else { (Backend::Cuda, "stub") }
}

/// The search has tried the library, and kept the right reason and version.
fn is_passed_over(release: &Release) -> Result<()> {
    let (backend, reason) = verdict(release);
    let (attempts, path) = (Probe::of(backend)?.attempts(), release.path());
    let attempt = attempts.iter().find(|attempt| attempt.path() == path);
    let attempt = attempt.with_context(|| format!("{path:?} is not among {attempts:#?}"))?;
    let rejection = attempt.rejection().context("it was accepted")?;
    ensure!(
        rejection.kind() == ErrorKind::NoDevice && rejection.to_string().contains(reason),
        "expected `{reason}`, not: {rejection}"
    );
    if backend == Backend::Rocm {
        let version = attempt.version().map(|version| (version.major, version.minor));
        ensure!(version == Some(release.version), "its version is given as {version:?}");
    }
    Ok(())
}

/// The error that a user sees has the library's path and the reason.
fn is_reported(release: &Release) -> Result<()> {
    is_passed_over(release)?;
    let (backend, reason) = verdict(release);
    let error = Probe::of(backend)?.runtime().err().context("it was accepted")?.to_string();
    // The stub's own path has the word in it.
    let path = release.path().display().to_string();
    ensure!(
        error.contains(&path) && error.replace(&path, "").contains(reason),
        "expected {path} and `{reason}` in: {error}"
    );
    Ok(())
}
