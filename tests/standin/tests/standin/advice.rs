//! What the user is told about a library that cannot be used.

use std::os::unix::fs::OpenOptionsExt;
use std::ptr::null;
use std::{fs, io};

use anyhow::Result;
use polygpu::{Context, ErrorKind, Runtime};
use polygpu_standin::scenario::{each, skip};
use polygpu_standin::{Spec, scenarios};

use crate::jobs::*;

scenarios![
    a_library_for_another_processor_asks_for_the_right_build,
    a_32_bit_library_asks_for_the_right_build,
    a_missing_dependency_is_named,
    cuda_11_and_hip_5_are_refused_by_version,
    a_driver_and_library_mismatch_says_how_to_match_them,
    a_device_file_without_permission_names_its_group,
];

#[track_caller]
fn expect_advice(spec: Spec, kind: ErrorKind, problem: &str, advice: &str) {
    let error = refused(Runtime::load(backend(spec)), kind, &[problem, &spec.soname()]);
    assert!(error.advice().is_some_and(|given| given.contains(advice)), "{error}");
}

fn asks_for_the_right_build(edit: fn(&mut [u8])) -> Result<()> {
    each_on_bare_machine(&VENDORS, |spec| {
        damage(spec.install("first")?, |bytes| edit(bytes))?;
        let advice = format!("install the {} build", std::env::consts::ARCH);
        expect_advice(spec, ErrorKind::NoDevice, "another architecture", &advice);
        Ok(())
    })
}

fn a_library_for_another_processor_asks_for_the_right_build() -> Result<()> {
    asks_for_the_right_build(for_another_processor)
}

fn a_32_bit_library_asks_for_the_right_build() -> Result<()> {
    asks_for_the_right_build(|bytes| bytes[libc::EI_CLASS] = libc::ELFCLASS32)
}

fn a_missing_dependency_is_named() -> Result<()> {
    each_on_bare_machine(&VENDORS, |spec| {
        Spec { missing_dependency: Some("libabsent.so.1"), ..spec }.install("first")?;
        expect_advice(spec, ErrorKind::NoDevice, "needs libabsent.so.1", "install libabsent.so.1");
        Ok(())
    })
}

fn cuda_11_and_hip_5_are_refused_by_version() -> Result<()> {
    let hip = Spec { without: &["hipGetDevicePropertiesR0600"], ..Spec::hip(5, 7) };
    each_on_bare_machine(&[Spec::cuda(11, 8), hip], |spec| {
        spec.install("first")?;
        let (problem, advice) = spec.by_vendor(
            ("CUDA 11.8 is too old", "upgrade to CUDA 12.0"),
            ("HIP 5.7 is too old", "upgrade to HIP 6.0"),
        );
        expect_advice(spec, ErrorKind::Unavailable, problem, advice);
        Ok(())
    })
}

fn a_driver_and_library_mismatch_says_how_to_match_them() -> Result<()> {
    each(&VENDORS, |spec| {
        Spec { init_status: spec.by_vendor(803, 35), ..spec }.force()?;
        let advice = spec.by_vendor("reboot", "install the amdgpu kernel driver");
        expect_advice(spec, ErrorKind::Unavailable, "driver/library version mismatch", advice);
        Ok(())
    })
}

fn a_device_file_without_permission_names_its_group() -> Result<()> {
    each_on_bare_machine(&VENDORS, |spec| {
        // The real libraries then say only that there is no device.
        Spec { gpus: &[], ..spec }.install("first")?;
        let node = spec.by_vendor("/dev/nvidiactl", "/dev/kfd");
        if let Err(error) = hide_real_devices() {
            skip(format_args!("no private mount namespace: {error}"));
        }
        fs::File::options().write(true).create_new(true).mode(0o600).open(node)?;
        // SAFETY: it takes no pointers.
        if let Err(error) = succeeded(unsafe { libc::setuid(65534) }) {
            skip(format_args!("cannot become another user: {error}"));
        }
        expect_advice(spec, ErrorKind::PermissionDenied, node, "add this user to the group");
        refused(Context::gpu_or_host(), ErrorKind::PermissionDenied, &[node]);
        Ok(())
    })
}

/// Gives this process alone an empty `/dev`.
fn hide_real_devices() -> io::Result<()> {
    let (private, tmpfs) = (libc::MS_REC | libc::MS_PRIVATE, c"tmpfs".as_ptr());
    // SAFETY: each pointer is a C string, or null where that is allowed.
    unsafe {
        succeeded(libc::unshare(libc::CLONE_NEWNS))?;
        succeeded(libc::mount(null(), c"/".as_ptr(), null(), private, null()))?;
        succeeded(libc::mount(tmpfs, c"/dev".as_ptr(), tmpfs, 0, null()))
    }
}

fn succeeded(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
