//! NVIDIA's GPUs, through NVML.

use std::path::Path;
use std::sync::Arc;

use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::GpuLockedClocksSetting;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::gpu::{Restore, Sensor};
use crate::{Clocks, Error, ErrorKind, Gpu, PciAddress, Reading, Result, Vendor, caused};

/// `NVML_ERROR_DEPRECATED`, which the wrapper has no name for.
const DEPRECATED: u32 = 26;

#[derive(Clone)]
struct Nvidia {
    nvml: Arc<Nvml>,
    address: PciAddress,
}

fn failed(action: impl std::fmt::Display, error: NvmlError) -> Error {
    let kind = match error {
        NvmlError::NoPermission => ErrorKind::PermissionDenied,
        NvmlError::InvalidArg => ErrorKind::InvalidArgument,
        NvmlError::NotSupported
        | NvmlError::FailedToLoadSymbol(_)
        | NvmlError::UnexpectedVariant(DEPRECATED) => ErrorKind::Unsupported,
        NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded | NvmlError::NotFound => {
            ErrorKind::NotFound
        }
        _ => ErrorKind::Driver,
    };
    caused(kind, format_args!("could not {action}"), error)
}

pub(crate) fn find(library: Option<&Path>) -> Vec<Result<Gpu>> {
    let nvml = match library {
        Some(file) => Nvml::builder()
            .lib_path(std::path::absolute(file).unwrap_or(file.into()).as_os_str())
            .init(),
        None => Nvml::init(),
    };
    let (count, nvml) = match nvml.and_then(|nvml| Ok((nvml.device_count()?, Arc::new(nvml)))) {
        Ok(found) => found,
        Err(error) => return vec![Err(failed("start NVML", error))],
    };
    let describe = |index| {
        let found = nvml
            .device_by_index(index)
            .and_then(|device| Ok((device.pci_info()?, device.name().ok())));
        let (pci, name) =
            found.map_err(|error| failed(format_args!("open NVML's GPU {index}"), error))?;
        let address =
            pci.bus_id.parse().map_err(|error| caused(ErrorKind::Driver, "NVML", error))?;
        Ok(Gpu {
            address,
            vendor: Vendor::Nvidia,
            name,
            sensor: Arc::new(Nvidia { nvml: nvml.clone(), address }),
        })
    };
    (0..count).map(describe).collect()
}

impl Nvidia {
    fn with<T>(
        &self,
        action: &str,
        call: impl FnOnce(&mut Device<'_>) -> Result<T, NvmlError>,
    ) -> Result<T> {
        let device = self.nvml.device_by_pci_bus_id(self.address.to_string());
        (device.and_then(|mut device| call(&mut device)))
            .map_err(|error| failed(format_args!("{action} {}", self.address), error))
    }

    fn set_application_clocks(&self, clocks: Clocks) -> Result<Restore> {
        let (memory, core) = self.with("set the clocks of", |device| {
            let (memory, core) = (
                device.applications_clock(Clock::Memory)?,
                device.applications_clock(Clock::Graphics)?,
            );
            device.set_applications_clocks(
                clocks.memory_mhz.unwrap_or(memory),
                clocks.core_mhz.unwrap_or(core),
            )?;
            Ok((memory, core))
        })?;
        let gpu = self.clone();
        Ok(Box::new(move || {
            gpu.with("restore the clocks of", |device| device.set_applications_clocks(memory, core))
        }))
    }

    fn lock_clocks(&self, Clocks { core_mhz, memory_mhz }: Clocks) -> Result<Restore> {
        self.with("lock the clocks of", |device| {
            // NVML would lock to the highest instead, and report success.
            for (clock, mhz) in [(Clock::Graphics, core_mhz), (Clock::Memory, memory_mhz)] {
                if mhz.is_some() && mhz > Some(device.max_clock_info(clock)?) {
                    return Err(NvmlError::InvalidArg);
                }
            }
            if let Some(mhz) = core_mhz {
                let only =
                    GpuLockedClocksSetting::Numeric { min_clock_mhz: mhz, max_clock_mhz: mhz };
                device.set_gpu_locked_clocks(only)?;
            }
            let memory = memory_mhz.map_or(Ok(()), |mhz| device.set_mem_locked_clocks(mhz, mhz));
            if memory.is_err() && core_mhz.is_some() {
                device.reset_gpu_locked_clocks()?;
            }
            memory
        })?;
        let gpu = self.clone();
        Ok(Box::new(move || {
            gpu.with("unlock the clocks of", |device| {
                let core = core_mhz.map_or(Ok(()), |_| device.reset_gpu_locked_clocks());
                core.and(memory_mhz.map_or(Ok(()), |_| device.reset_mem_locked_clocks()))
            })
        }))
    }
}

impl Sensor for Nvidia {
    fn read(&self) -> Result<Reading> {
        self.with("read", |device| {
            let memory = match device.memory_info() {
                Err(NvmlError::GpuLost) => return Err(NvmlError::GpuLost),
                memory => memory.ok(),
            };
            let watts = |milliwatts: u32| f64::from(milliwatts) / 1e3;
            Ok(Reading {
                core_mhz: device.clock_info(Clock::SM).ok(),
                max_core_mhz: device.max_clock_info(Clock::SM).ok(),
                memory_mhz: device.clock_info(Clock::Memory).ok(),
                max_memory_mhz: device.max_clock_info(Clock::Memory).ok(),
                used_bytes: memory.as_ref().map(|memory| memory.used),
                total_bytes: memory.map(|memory| memory.total),
                load_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
                temperature_celsius: device.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
                power_watts: device.power_usage().ok().map(watts),
                power_limit_watts: device.enforced_power_limit().ok().map(watts),
            })
        })
    }

    /// Application clocks come first, since locked ones cannot be read back, and so not restored.
    fn set_clocks(&self, clocks: Clocks) -> Result<Restore> {
        match self.set_application_clocks(clocks) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.lock_clocks(clocks),
            outcome => outcome,
        }
    }
}
