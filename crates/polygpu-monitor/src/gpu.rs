//! One GPU, whoever made it.

use std::fmt;
use std::sync::Arc;

use crate::{Clocks, PciAddress, Result};

/// Who made a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Vendor {
    /// Read through NVML.
    Nvidia,
    /// Read through the amdgpu driver's files.
    Amd,
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        })
    }
}

/// A GPU's state at one moment. What the GPU does not tell is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The clock of its multiprocessors.
    pub core_mhz: Option<u32>,
    /// The highest that can be.
    pub max_core_mhz: Option<u32>,
    /// The clock of its memory.
    pub memory_mhz: Option<u32>,
    /// The highest that can be.
    pub max_memory_mhz: Option<u32>,
    /// Memory in use, by all processes.
    pub used_bytes: Option<u64>,
    /// All of its memory. For an APU, that includes the system's memory that it may use.
    pub total_bytes: Option<u64>,
    /// How much of the recent time it was busy, from 0 to 100.
    pub load_percent: Option<u32>,
    /// The chip's temperature.
    pub temperature_celsius: Option<f64>,
    /// What it draws.
    pub power_watts: Option<f64>,
    /// What it may draw.
    pub power_limit_watts: Option<f64>,
}

/// Puts back the clocks that were found.
pub(crate) type Restore = Box<dyn FnOnce() -> Result<()> + Send + Sync>;

/// A vendor's way to one GPU.
pub(crate) trait Sensor: Send + Sync {
    fn read(&self) -> Result<Reading>;
    /// At least one clock is given. A failure leaves the clocks as they were.
    fn set_clocks(&self, clocks: Clocks) -> Result<Restore>;
}

/// One GPU of a [`Monitor`](crate::Monitor). It may outlive that.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) address: PciAddress,
    pub(crate) vendor: Vendor,
    pub(crate) name: Option<String>,
    pub(crate) sensor: Arc<dyn Sensor>,
}

impl Gpu {
    /// Where it sits on the bus.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// Who made it.
    pub fn vendor(&self) -> Vendor {
        self.vendor
    }

    /// The product name. Of AMD's cards, only those for servers tell it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its state now. This fails only if the GPU has gone.
    pub fn read(&self) -> Result<Reading> {
        self.sensor.read()
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({} at {})", self.vendor, self.address)
    }
}
