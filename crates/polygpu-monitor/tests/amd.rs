//! AMD's side, on folders laid out as the kernel documents. No real file is ever written.

#![cfg(unix)]

use std::fs;
use std::path::PathBuf;

use polygpu_monitor::{Clocks, ErrorKind, Gpu, Monitor, Reading, Sources};

const MODE: &str = "power_dpm_force_performance_level";
const CARD: &[(&str, &str)] = &[
    (MODE, "high\n"),
    ("product_name", "Instinct\n"),
    ("pp_dpm_sclk", "S: 95Mhz *\n0: 500Mhz\n1: 2100Mhz\n"),
    ("pp_dpm_mclk", "0: 900Mhz\n1: 1100MHz *\n2: 1300Mhz\n"),
    ("mem_info_vram_used", "1024\n"),
    ("mem_info_vram_total", "206141652992\n"),
    ("gpu_busy_percent", "0\n"),
    ("hwmon/hwmon7/freq1_input", "132000000\n"),
    ("hwmon/hwmon7/temp2_input", "41500\n"),
    ("hwmon/hwmon7/power1_input", "139000000\n"),
    ("hwmon/hwmon7/power1_cap", "750000000\n"),
];

struct Card {
    gpu: Gpu,
    monitor: Monitor,
    folder: PathBuf,
    _root: tempfile::TempDir,
}

impl Card {
    /// Each test has a bus of its own, since guards go by address.
    fn new(bus: u8, files: &[(&str, &str)]) -> Self {
        let (root, address) = (tempfile::tempdir().unwrap(), format!("0000:{bus:02x}:00.0"));
        let folder = root.path().join("bus/pci/drivers/amdgpu").join(&address);
        for (name, text) in files.iter().chain(&[("../bind", "")]) {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), text).unwrap();
        }
        // SAFETY: there is no such file.
        let monitor = Monitor::with_sources(&unsafe {
            Sources::new().sysfs(root.path()).nvml(root.path().join("absent"))
        });
        assert_eq!((monitor.gpus().len(), monitor.problems().len()), (1, 1));
        assert!(
            monitor.gpu("0000:ff:00.0".parse().unwrap()).unwrap_err().to_string().contains("NVML")
        );
        let gpu = monitor.gpu(address.parse().unwrap()).unwrap().clone();
        Self { gpu, monitor, folder, _root: root }
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }
}

#[test]
fn readings_come_in_our_units() {
    let card = Card::new(1, CARD);
    let it = card.gpu.read().unwrap();
    assert_eq!(
        [it.core_mhz, it.max_core_mhz, it.memory_mhz, it.max_memory_mhz, it.load_percent],
        [132, 2100, 1100, 1300, 0].map(Some)
    );
    assert_eq!([it.used_bytes, it.total_bytes], [1024, 206_141_652_992].map(Some));
    assert_eq!(
        [it.temperature_celsius, it.power_watts, it.power_limit_watts],
        [41.5, 139.0, 750.0].map(Some)
    );
    assert_eq!(card.gpu.name(), Some("Instinct"));
}

#[test]
fn what_is_missing_or_unreadable_is_absent() {
    let card = Card::new(
        2,
        &[("gpu_busy_percent", ""), ("pp_dpm_sclk", "?"), ("hwmon/hwmon0/temp1_input", "N/A")],
    );
    assert_eq!((card.gpu.read().unwrap(), card.gpu.name()), (Reading::default(), None));
    fs::remove_dir_all(&card.folder).unwrap();
    assert_eq!(card.gpu.read().unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_guard_restores_the_mode_that_it_found() {
    let card = Card::new(3, CARD);
    let guard = card.gpu.set_clocks(Clocks::new().core_mhz(2100).memory_mhz(900)).unwrap();
    assert_eq!(
        [MODE, "pp_dpm_sclk", "pp_dpm_mclk"].map(|name| card.file(name)),
        ["manual\n", "1\n", "0\n"]
    );
    assert_eq!(
        card.gpu.set_clocks(Clocks::new().core_mhz(500)).unwrap_err().kind(),
        ErrorKind::InvalidState
    );
    drop(guard);
    assert_eq!(card.file(MODE), "high\n");
}

#[test]
fn a_refusal_changes_nothing() {
    let card = Card::new(4, CARD);
    let error = card.gpu.set_clocks(Clocks::new().core_mhz(2100).memory_mhz(95)).unwrap_err();
    assert!(error.to_string().contains("[900, 1100, 1300]"), "{error}");
    assert!(CARD.iter().all(|(name, text)| card.file(name) == *text));
    fs::write(card.folder.join(MODE), "manual\n").unwrap();
    assert_eq!(
        card.gpu.set_clocks(Clocks::new().core_mhz(500)).unwrap_err().kind(),
        ErrorKind::InvalidState
    );
}

#[test]
fn a_core_clock_between_its_two_levels_is_no_level() {
    let between = ("pp_dpm_sclk", "0: 500Mhz\n1: 1432Mhz *\n2: 2100Mhz\n");
    let card = Card::new(5, &[CARD, &[between]].concat());
    let error = card.gpu.set_clocks(Clocks::new().core_mhz(1432)).unwrap_err();
    assert!(error.to_string().contains("only [500, 2100]"), "{error}");
    let _guard = card.gpu.set_clocks(Clocks::new().core_mhz(2100)).unwrap();
    assert_eq!(card.file("pp_dpm_sclk"), "1\n");
}

#[test]
fn only_an_apus_memory_includes_the_systems() {
    let memory = [
        ("mem_info_vram_used", "100\n"),
        ("mem_info_vram_total", "512\n"),
        ("mem_info_gtt_used", "3000\n"),
        ("mem_info_gtt_total", "64000\n"),
    ];
    for (bus, sign, expected) in [
        (6, ("gpu_metrics", "x\0\x01\x03"), [100, 512]),
        (7, ("gpu_metrics", "x\0\x03\0"), [3100, 64512]),
        (8, ("hwmon/hwmon2/in1_input", "800\n"), [3100, 64512]),
        (9, ("mem_info_vram_total", "0\n"), [3100, 64000]),
    ] {
        let it = Card::new(bus, &[&memory[..], &[sign]].concat()).gpu.read().unwrap();
        assert_eq!([it.used_bytes, it.total_bytes], expected.map(Some), "with {sign:?}");
    }
}

#[test]
fn a_partitions_address_finds_its_card() {
    let card = Card::new(10, CARD);
    let find = |address: &str| card.monitor.gpu(address.parse().unwrap()).map(Gpu::address);
    assert_eq!(find("0000:0a:00.5").unwrap(), card.gpu.address());
    assert_eq!(find("0000:0a:01.5").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn an_error_keeps_the_systems_as_its_source() {
    let card = Card::new(11, &[("pp_dpm_sclk", "0: 500Mhz\n")]);
    let error = card.gpu.set_clocks(Clocks::new().core_mhz(500)).unwrap_err();
    let source = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().kind(), std::io::ErrorKind::NotFound);
}
