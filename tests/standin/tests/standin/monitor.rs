//! `polygpu-monitor`, on a stand-in for NVML and on folders in place of sysfs.

use std::fs;

use anyhow::Result;
use polygpu::Runtime;
use polygpu_monitor::{Clocks, ErrorKind, Monitor};
use polygpu_standin::scenario::{each, folder, set_variable};
use polygpu_standin::{Product, Spec, Standin, scenarios};

use crate::jobs::*;

scenarios![
    clocks_follow_the_pci_address_when_visible_devices_are_reordered,
    what_nvml_does_not_tell_is_absent,
    a_guard_restores_nvidias_clocks,
    locked_clocks_serve_where_application_clocks_are_refused,
    setting_amds_clocks_without_permission_is_a_clear_error,
];

/// NVIDIA's GPUs on buses 3 and 4, or AMD's. Nothing of the machine's own is looked at.
fn install(spec: Spec) -> Result<&'static Standin> {
    let gpus = spec.by_vendor(spec.with_two_gpus().gpus, &[]);
    let nvml = Spec { product: Product::Nvml, gpus, ..spec }.install("nvml")?;
    set_variable("POLYGPU_NVML_LIB", nvml.path());
    set_variable("POLYGPU_SYSFS", folder("sys")?);
    for bus in spec.by_vendor(0..0, 3..5) {
        let card = folder(&format!("sys/bus/pci/drivers/amdgpu/0000:0{bus}:00.0"))?;
        fs::write(card.join("pp_dpm_sclk"), format!("0: {bus}00Mhz *\n"))?;
        fs::write(card.join("power_dpm_force_performance_level"), "auto\n")?;
    }
    Ok(nvml)
}

fn clocks_follow_the_pci_address_when_visible_devices_are_reordered() -> Result<()> {
    each(&VENDORS.map(Spec::with_two_gpus), |spec| {
        spec.force().and(install(spec))?;
        set_variable(spec.by_vendor("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "1,0");
        let (monitor, runtime) = (Monitor::new(), Runtime::load(backend(spec))?);
        for (device, mhz) in runtime.devices().zip([400, 300]) {
            assert_eq!(monitor.gpu(device.pci_address().unwrap())?.read()?.core_mhz, Some(mhz));
        }
        Ok(())
    })
}

fn what_nvml_does_not_tell_is_absent() -> Result<()> {
    install(VENDORS[0])?;
    let it = Monitor::new().gpus()[0].read()?;
    assert_eq!(
        (it.max_core_mhz, it.memory_mhz, it.power_watts),
        (Some(1980), Some(1593), Some(71.5))
    );
    assert_eq!((it.temperature_celsius, it.load_percent, it.used_bytes), (None, None, None));
    Ok(())
}

fn a_guard_restores_nvidias_clocks() -> Result<()> {
    let (nvml, monitor) = (install(VENDORS[0])?, Monitor::new());
    let clocks = || {
        [0, 1].map(|index| {
            monitor.gpus()[index].read().map(|it| it.core_mhz.zip(it.memory_mhz)).unwrap()
        })
    };
    let (found, set) = (clocks(), |mhz| monitor.gpus()[1].set_clocks(Clocks::new().core_mhz(mhz)));
    let guard = set(1500)?;
    assert_eq!(clocks(), [found[0], Some((1500, 1593))]);
    drop(guard);
    assert_eq!((clocks(), set(9999).unwrap_err().kind()), (found, ErrorKind::InvalidArgument));

    let guard = set(1500)?;
    nvml.fail_every(&["nvmlDeviceSetApplicationsClocks"], 4);
    assert_eq!(guard.restore().unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert!(set(1000).unwrap_err().to_string().contains("needs root"));
    Ok(())
}

fn locked_clocks_serve_where_application_clocks_are_refused() -> Result<()> {
    let (nvml, monitor) = (install(VENDORS[0])?, Monitor::new());
    let gpu = &monitor.gpus()[0];
    let clocks = || gpu.read().map(|it| it.core_mhz.zip(it.memory_mhz)).unwrap();
    let (found, wanted) = (clocks(), Clocks::new().core_mhz(1500).memory_mhz(2000));
    // "Not supported", and "deprecated".
    for status in [3, 26] {
        nvml.fail_every(&["nvmlDeviceSetApplicationsClocks"], status);
        let guard = gpu.set_clocks(wanted)?;
        assert_eq!(clocks(), Some((1500, 2000)));
        guard.restore()?;
        let too_high = gpu.set_clocks(wanted.memory_mhz(9999)).unwrap_err();
        assert_eq!((too_high.kind(), clocks()), (ErrorKind::InvalidArgument, found));
    }
    nvml.fail_every(&["nvmlDeviceSetApplicationsClocks", "nvmlDeviceSetMemoryLockedClocks"], 3);
    let half_way = gpu.set_clocks(wanted).unwrap_err();
    assert_eq!((half_way.kind(), clocks()), (ErrorKind::Unsupported, found));
    Ok(())
}

fn setting_amds_clocks_without_permission_is_a_clear_error() -> Result<()> {
    install(VENDORS[1])?;
    let monitor = Monitor::new();
    let mode = folder("sys/bus/pci/drivers/amdgpu/0000:03:00.0")?
        .join("power_dpm_force_performance_level");
    fs::set_permissions(&mode, std::os::unix::fs::PermissionsExt::from_mode(0o444))?;
    // SAFETY: it only gives up root, if this is root.
    unsafe { libc::setuid(65534) };
    let error = monitor.gpus()[0].set_clocks(Clocks::new().core_mhz(300)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::PermissionDenied && error.to_string().contains("needs root"),
        "{error}"
    );
    Ok(())
}
