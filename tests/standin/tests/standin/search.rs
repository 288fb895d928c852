//! Where the libraries are looked for, and in which order.

use anyhow::{Context as _, Result};
use polygpu::{Attempt, Backend, Context, ErrorKind, Probe, Runtime};
use polygpu_standin::scenario::{each, folder, isolated, require_bare_machine, set_variable};
use polygpu_standin::{DRIVERS, Product, Spec, Standin, scenarios};

use crate::jobs::*;
use crate::raw::Raw;

scenarios![
    versioned_names_alone_are_enough_and_compute_needs_no_nvml,
    with_nothing_installed_the_error_lists_every_attempt,
    the_stub_is_named_closed_and_passed_over,
    the_search_goes_on_past_a_broken_candidate,
    a_mapped_runtime_is_used_before_one_on_the_path,
    the_override_comes_before_a_mapped_runtime,
    an_unusable_override_is_an_error_and_ends_the_search,
    candidates_are_tried_and_reported_in_order,
    each_known_folder_serves_a_driver_and_its_compiler,
    nvrtc_is_the_wheel_that_pytorch_would_load_later,
    the_working_directory_is_never_searched,
    hip_5_on_the_path_gives_way_to_a_newer_one_elsewhere,
    a_minimal_rocm_is_found_in_its_newest_core_folder,
    an_nvrtc_newer_than_the_driver_is_passed_over,
    the_compiler_is_loaded_on_first_use,
];

#[track_caller]
fn expect_in_use(driver: &Standin, origin: &str) -> Result<&'static [Attempt]> {
    let probe = Probe::of(backend(driver.spec()))?;
    probe.runtime()?;
    let library = probe.library().context("no library")?;
    assert_eq!((library.path(), library.origin()), (driver.path(), origin));
    Ok(probe.attempts())
}

fn versioned_names_alone_are_enough_and_compute_needs_no_nvml() -> Result<()> {
    each_on_bare_machine(&DRIVERS, |spec| {
        let driver = spec.install_with_compiler("first")?.driver;
        let context = Context::gpu()?;
        let version = context.device().driver_version();
        assert_eq!((version.major, version.minor), spec.version);
        expect_in_use(driver, "system loader")?;
        saxpy(&context)?;
        assert!(!std::fs::read_to_string("/proc/self/maps")?.contains("libnvidia-ml"));
        Ok(())
    })
}

fn with_nothing_installed_the_error_lists_every_attempt() -> Result<()> {
    require_bare_machine();
    set_variable("ROCM_PATH", folder("rocm")?);
    let expected = ["libcuda.so.1 (system loader)", "libamdhip64.so.6", "(ROCM_PATH)", "/opt/rocm"];
    let error = refused(Context::gpu(), ErrorKind::NoDevice, &expected).to_string();
    for attempt in
        [Probe::of(Backend::Cuda)?.attempts(), Probe::of(Backend::Rocm)?.attempts()].concat()
    {
        let line = format!("{} ({}): not found", attempt.path().display(), attempt.origin());
        assert!(error.contains(&line), "`{line}` is not in: {error}");
    }
    Ok(())
}

fn the_stub_is_named_closed_and_passed_over() -> Result<()> {
    each_on_bare_machine(&DRIVERS[..2], |spec| {
        let stub = Spec { stub: true, ..spec }.install("first")?;
        let driver = spec.install_with_compiler("second")?.driver;
        let first = &expect_in_use(driver, "LD_LIBRARY_PATH")?[0];
        assert_eq!(first.path(), stub.path());
        assert!(first.rejection().unwrap().to_string().contains("the toolkit's stub"));
        assert!(driver.is_mapped() && !stub.is_mapped());
        saxpy(&Context::gpu()?)
    })
}

fn the_search_goes_on_past_a_broken_candidate() -> Result<()> {
    type Edit = fn(&mut Vec<u8>);
    let damages: [(Edit, &str); 4] = [
        (Vec::clear, "too short"),
        (|bytes| bytes.fill(b'x'), "not a shared library"),
        (|bytes| bytes.truncate(5000), "cut short"),
        (|_| (), "does not export"),
    ];
    damages.into_iter().try_for_each(|(edit, reason)| {
        each_on_bare_machine(&VENDORS, |spec| {
            let broken = Spec { without: &["cuMemFree_v2", "hipFree"], ..spec }.install("first")?;
            damage(broken, edit)?;
            let driver = spec.install_with_compiler("second")?.driver;
            let attempts = expect_in_use(driver, "LD_LIBRARY_PATH")?;
            let attempt = attempts.iter().find(|attempt| attempt.path() == broken.path()).unwrap();
            refused::<()>(
                Err(attempt.rejection().unwrap().clone()),
                ErrorKind::Unavailable,
                &[reason],
            );
            saxpy(&Context::gpu()?)
        })
        .context(reason)
    })
}

fn a_mapped_runtime_is_used_before_one_on_the_path() -> Result<()> {
    ["libamdhip64.so", "libamdhip64-1a2b3c4d.so.6"].into_iter().try_for_each(|name| {
        isolated(|| {
            let on_path = Spec::hip(7, 2).install_with_compiler("first")?;
            let beside = Spec::hip(6, 4).install_with_compiler("torch")?.compiler;
            let mapped = Spec::hip(6, 4).install_as("torch", name)?;
            let _torch = Raw::open(mapped)?;
            expect_in_use(mapped, "already loaded")?;
            saxpy(&Runtime::load(Backend::Rocm)?.device(0)?.primary_context()?)?;
            assert!(beside.is_mapped());
            assert!(!on_path.driver.is_mapped() && !on_path.compiler.is_mapped());
            Ok(())
        })
    })
}

fn the_override_comes_before_a_mapped_runtime() -> Result<()> {
    each(&VENDORS, |spec| {
        let _other = Raw::open(spec.install("first")?)?;
        let variable = spec.by_vendor("POLYGPU_CUDA_LIB", "POLYGPU_HIP_LIB");
        assert_eq!(expect_in_use(spec.force()?.driver, variable)?.len(), 1);
        Ok(())
    })
}

fn an_unusable_override_is_an_error_and_ends_the_search() -> Result<()> {
    each_on_bare_machine(&VENDORS, |spec| {
        let good = spec.install("first")?;
        let variable = spec.by_vendor("POLYGPU_CUDA_LIB", "POLYGPU_HIP_LIB");
        set_variable(variable, folder("empty")?.join("absent.so"));
        refused(Context::gpu_or_host(), ErrorKind::Unavailable, &[variable, "absent.so"]);
        assert!(!good.is_mapped());
        Ok(())
    })
}

const TORCH: &str = "lib/python3.12/site-packages/torch/lib";
const ROCM_SDK: &str = "lib/python3.12/site-packages/_rocm_sdk_core/lib";

/// Each variable, and a folder below it, in the order of the search.
fn known_folders(spec: Spec) -> &'static [(&'static str, &'static str)] {
    spec.by_vendor(
        &[("CUDA_HOME", "lib64"), ("CUDA_PATH", "lib64"), ("CONDA_PREFIX", "lib")][..],
        &[("ROCM_PATH", "lib"), ("HIP_PATH", "lib"), ("CONDA_PREFIX", "lib")],
    )
}

/// The same for the wheels that have a driver, which come before the system loader.
fn wheels(spec: Spec) -> &'static [(&'static str, &'static str)] {
    spec.by_vendor(
        &[][..],
        &[("VIRTUAL_ENV", ROCM_SDK), ("VIRTUAL_ENV", TORCH), ("CONDA_PREFIX", TORCH)],
    )
}

/// Sets `variable`, and names the sandbox's folder `below` it.
fn under(variable: &str, below: &str) -> Result<String> {
    set_variable(variable, folder(variable)?);
    Ok(format!("{variable}/{below}"))
}

fn candidates_are_tried_and_reported_in_order() -> Result<()> {
    each_on_bare_machine(&VENDORS, |spec| {
        let spec = Spec { gpus: &[], ..spec };
        let (mut expected, mut mapped) = (Vec::new(), Vec::new());
        // Only HIP has a second soname. Under the same one, the system loader finds the mapped copy.
        if spec.product == Product::Hip {
            let older = Spec { version: (6, 4), ..spec }.install("elsewhere")?;
            mapped.push(Raw::open(older)?);
            expected.push((older.path(), "already loaded"));
        }
        for &(variable, below) in wheels(spec) {
            expected.push((spec.install(&under(variable, below)?)?.path(), variable));
        }
        // A wheel's HIP stays mapped though it has no device, so the system loader finds that again.
        let on_the_path = spec.by_vendor("system loader", "LD_LIBRARY_PATH");
        expected.push((spec.install("first")?.path(), on_the_path));
        expected.push((spec.install("second")?.path(), "LD_LIBRARY_PATH"));
        for &(variable, below) in known_folders(spec) {
            expected.push((spec.install(&under(variable, below)?)?.path(), variable));
        }
        let attempts = Probe::of(backend(spec))?.attempts();
        let opened = attempts.iter().filter(|attempt| attempt.version().is_some());
        assert!(opened.clone().all(|it| it.rejection().unwrap().native_code() == Some(100)));
        assert_eq!(opened.map(|it| (it.path(), it.origin())).collect::<Vec<_>>(), expected);
        assert!(attempts.iter().any(|attempt| attempt.origin() == "usual folder"));
        Ok(())
    })
}

fn each_known_folder_serves_a_driver_and_its_compiler() -> Result<()> {
    require_bare_machine();
    for spec in VENDORS {
        for &(variable, below) in known_folders(spec).iter().chain(wheels(spec)) {
            let body = || {
                let driver = spec.install_with_compiler(&under(variable, below)?)?.driver;
                expect_in_use(driver, variable)?;
                saxpy(&Context::gpu()?)
            };
            isolated(body).context(format!("{spec} in ${variable}/{below}"))?;
        }
    }
    Ok(())
}

fn nvrtc_is_the_wheel_that_pytorch_would_load_later() -> Result<()> {
    each_on_bare_machine(&DRIVERS[..2], |spec| {
        let toolkit = spec.install_with_compiler("first")?.compiler;
        let wheel = if spec.version.0 == 12 { "cuda_nvrtc" } else { "cu13" };
        let below = format!("lib/python3.12/site-packages/nvidia/{wheel}/lib");
        let nvrtc =
            Spec { product: Product::Nvrtc, ..spec }.install(&under("VIRTUAL_ENV", &below)?)?;
        saxpy(&Context::gpu()?)?;
        assert!(nvrtc.is_mapped() && !toolkit.is_mapped());
        Ok(())
    })
}

/// Every scenario has an empty entry in `LD_LIBRARY_PATH`, which to glibc means this folder, and
/// these below it.
fn the_working_directory_is_never_searched() -> Result<()> {
    ["", "lib", "lib64", "tls", "tls/x86_64", "glibc-hwcaps/x86-64-v2"].iter().try_for_each(
        |below| {
            each_on_bare_machine(&VENDORS, |spec| {
                let planted = spec.install(&format!("cwd/{below}"))?;
                for (variable, value) in
                    [("CUDA_HOME", "."), ("ROCM_PATH", "."), ("CONDA_PREFIX", "")]
                {
                    set_variable(variable, value);
                }
                refused(Context::gpu(), ErrorKind::NoDevice, &[]);
                assert!(!planted.is_mapped() && planted.calls().is_empty());
                Ok(())
            })
            .context(format!("in ./{below}"))
        },
    )
}

fn hip_5_on_the_path_gives_way_to_a_newer_one_elsewhere() -> Result<()> {
    require_bare_machine();
    let old = Spec::hip(5, 7).install("first")?;
    expect_in_use(Spec::hip(6, 4).install(&under("ROCM_PATH", "lib")?)?, "ROCM_PATH")?;
    assert!(!old.is_mapped());
    Ok(())
}

fn a_minimal_rocm_is_found_in_its_newest_core_folder() -> Result<()> {
    require_bare_machine();
    Spec::hip(7, 2).install(&under("ROCM_PATH", "core-7.9/lib")?)?;
    let newest = Spec::hip(7, 14).install_with_compiler(&under("ROCM_PATH", "core-7.14/lib")?)?;
    expect_in_use(newest.driver, "ROCM_PATH")?;
    saxpy(&Context::gpu()?)
}

fn an_nvrtc_newer_than_the_driver_is_passed_over() -> Result<()> {
    require_bare_machine();
    let newer = Spec { product: Product::Nvrtc, ..Spec::cuda(13, 0) }.install("first")?;
    Spec::cuda(12, 0).install_with_compiler("second")?;
    saxpy(&Context::gpu()?)?;
    assert_eq!(newer.calls(), ["nvrtcVersion"]);
    Ok(())
}

fn the_compiler_is_loaded_on_first_use() -> Result<()> {
    each(&VENDORS, |spec| {
        let compiler = spec.force()?.compiler;
        let stream = Context::gpu()?.stream()?;
        assert_eq!(stream.download(&stream.upload(&[7u8])?)?, [7]);
        assert!(!compiler.is_mapped());
        stream.context().compile(SOURCE)?;
        assert!(compiler.is_mapped());
        Ok(())
    })
}
