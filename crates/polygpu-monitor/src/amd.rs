//! AMD's GPUs, through the files of <https://docs.kernel.org/gpu/amdgpu/thermal.html>.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use crate::gpu::{Restore, Sensor};
use crate::{Clocks, Error, ErrorKind, Gpu, Reading, Result, Vendor, caused};

const MODE: &str = "power_dpm_force_performance_level";
const CORE_LEVELS: &str = "pp_dpm_sclk";
const MEMORY_LEVELS: &str = "pp_dpm_mclk";

/// A device's folder.
#[derive(Clone)]
struct Amd(PathBuf);

/// A line such as `1: 800Mhz *`.
struct Level {
    /// Deep sleep has an `S` in its place.
    number: Option<u32>,
    mhz: u32,
    is_current: bool,
}

fn failed(action: &str, path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::*;
    let kind = match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => ErrorKind::PermissionDenied,
        NotFound | InvalidInput | Unsupported => ErrorKind::Unsupported,
        _ => ErrorKind::Driver,
    };
    caused(kind, format_args!("could not {action} {}", path.display()), error)
}

pub(crate) fn find(sysfs: &Path) -> Vec<Result<Gpu>> {
    let driver = sysfs.join("bus/pci/drivers/amdgpu");
    let entries = match fs::read_dir(&driver) {
        Ok(entries) => entries,
        Err(error) => {
            let what = format!("could not find the amdgpu driver at {}", driver.display());
            return vec![Err(caused(ErrorKind::NotFound, what, error))];
        }
    };
    let describe = |entry: fs::DirEntry| {
        let (address, amd) = (entry.file_name().to_str()?.parse().ok()?, Amd(entry.path()));
        let name = amd.value("product_name").filter(|name: &String| !name.is_empty());
        Some(Ok(Gpu { address, vendor: Vendor::Amd, name, sensor: Arc::new(amd) }))
    };
    entries.flatten().filter_map(describe).collect()
}

impl Amd {
    fn value<T: FromStr>(&self, name: impl AsRef<Path>) -> Option<T> {
        fs::read_to_string(self.0.join(name)).ok()?.trim().parse().ok()
    }

    fn levels(&self, name: &str) -> Vec<Level> {
        let level = |line: &str| {
            let (number, rest) = line.split_once(':')?;
            let mhz = rest.to_ascii_lowercase().split_once("mhz")?.0.trim().parse().ok()?;
            Some(Level { number: number.trim().parse().ok(), mhz, is_current: rest.contains('*') })
        };
        self.value::<String>(name).unwrap_or_default().lines().filter_map(level).collect()
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.0.join(name);
        let file = File::options().write(true).truncate(true).open(&path);
        file.and_then(|mut file| file.write_all(format!("{text}\n").as_bytes()))
            .map_err(|error| failed("write", &path, error))
    }

    /// The level that holds the clock `name` at `mhz`.
    fn level_of(&self, name: &str, mhz: u32) -> Result<u32> {
        let listed: Vec<_> =
            self.levels(name).into_iter().filter(|it| it.number.is_some()).collect();
        let levels: Vec<_> = match &listed[..] {
            // The core's clock is free between two levels. There, the file lists it as a third.
            [least, now, most] if name == CORE_LEVELS && now.is_current => {
                vec![(0, least.mhz), (1, most.mhz)]
            }
            all => all.iter().filter_map(|it| it.number.zip(Some(it.mhz))).collect(),
        };
        levels.iter().find(|level| level.1 == mhz).map(|level| level.0).ok_or_else(|| {
            let steps: Vec<_> = levels.iter().map(|level| level.1).collect();
            let kind =
                if steps.is_empty() { ErrorKind::Unsupported } else { ErrorKind::InvalidArgument };
            Error::new(
                kind,
                format!("{} has no step of {mhz} MHz, only {steps:?}", self.0.join(name).display()),
            )
        })
    }

    fn hold(&self, name: &str, level: u32, mhz: u32) -> Result<()> {
        self.write(name, &level.to_string())?;
        // A few GPUs really have three levels, and their list looks the same. Only those take a 2
        // as another level: the rest read it as 1, or refuse it and stay at 1.
        let is_third = |it: &Level| it.number == Some(2) && it.mhz == mhz;
        if name == CORE_LEVELS && level == 1 && self.levels(name).iter().any(is_third) {
            let _ = self.write(name, "2");
        }
        Ok(())
    }

    /// Whether it is part of a CPU, and works in the system's memory. No file says so outright.
    fn is_apu(&self, hwmon: Option<&Amd>) -> bool {
        // The third byte is the table's format: 1 for cards, and 2 or 3 for APUs.
        let format = fs::read(self.0.join("gpu_metrics")).ok().and_then(|it| it.get(2).copied());
        // Only an APU has a north bridge, whose voltage this is.
        let has_north_bridge = hwmon.is_some_and(|hwmon| hwmon.0.join("in1_input").exists());
        // An MI300A has the table of a card, but no memory of its own.
        let has_no_vram = self.value::<u64>("mem_info_vram_total").unwrap_or(0) == 0;
        matches!(format, Some(2 | 3)) || has_north_bridge || has_no_vram
    }

    /// Of `used` or `total`. An APU's VRAM is only what the firmware set aside; the rest is GTT.
    fn memory(&self, which: &str, is_apu: bool) -> Option<u64> {
        let read = |pool| self.value::<u64>(format!("mem_info_{pool}_{which}"));
        let system = read("gtt").filter(|_| is_apu);
        read("vram").into_iter().chain(system).reduce(u64::saturating_add)
    }
}

impl Sensor for Amd {
    fn read(&self) -> Result<Reading> {
        if !self.0.is_dir() {
            return Err(Error::new(ErrorKind::NotFound, format!("{} has gone", self.0.display())));
        }
        let hwmon = fs::read_dir(self.0.join("hwmon")).into_iter().flatten().flatten().next();
        let hwmon = hwmon.map(|folder| Amd(folder.path()));
        let sensor = |names: &[&str], unit: f64| {
            names
                .iter()
                .find_map(|name| hwmon.as_ref()?.value::<i64>(name))
                .map(|value| value as f64 / unit)
        };
        let clock = |levels: &[Level], name| {
            let listed = || levels.iter().find(|level| level.is_current).map(|level| level.mhz);
            sensor(&[name], 1e6).map(|mhz| mhz.round() as u32).or_else(listed)
        };
        let highest = |levels: &[Level]| levels.iter().map(|level| level.mhz).max();
        let (core, memory) = (self.levels(CORE_LEVELS), self.levels(MEMORY_LEVELS));
        let is_apu = self.is_apu(hwmon.as_ref());
        Ok(Reading {
            core_mhz: clock(&core, "freq1_input"),
            max_core_mhz: highest(&core),
            memory_mhz: clock(&memory, "freq2_input"),
            max_memory_mhz: highest(&memory),
            used_bytes: self.memory("used", is_apu),
            total_bytes: self.memory("total", is_apu),
            load_percent: self.value("gpu_busy_percent"),
            // At the edge, or on a card without that sensor at the junction.
            temperature_celsius: sensor(&["temp1_input", "temp2_input"], 1e3),
            power_watts: sensor(&["power1_average", "power1_input"], 1e6),
            power_limit_watts: sensor(&["power1_cap"], 1e6),
        })
    }

    fn set_clocks(&self, clocks: Clocks) -> Result<Restore> {
        let path = self.0.join(MODE);
        let found = fs::read_to_string(&path)
            .map_err(|error| failed("read", &path, error))?
            .trim()
            .to_owned();
        if ["manual", "perf_determinism"].contains(&&*found) {
            let message = format!(
                "{} is `{found}`, whose settings could not be restored; write `auto` to it first",
                path.display()
            );
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let wanted = [(CORE_LEVELS, clocks.core_mhz), (MEMORY_LEVELS, clocks.memory_mhz)];
        let levels = wanted.into_iter().filter_map(|(name, mhz)| {
            mhz.map(|mhz| self.level_of(name, mhz).map(|level| (name, level, mhz)))
        });
        let levels = levels.collect::<Result<Vec<_>>>()?;
        self.write(MODE, "manual")?;
        let gpu = self.clone();
        // Leaving manual mode enables every level again.
        let restore = move || gpu.write(MODE, &found);
        match levels.into_iter().try_for_each(|(name, level, mhz)| self.hold(name, level, mhz)) {
            Ok(()) => Ok(Box::new(restore)),
            Err(error) => restore().and(Err(error)),
        }
    }
}
