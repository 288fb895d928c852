//! Clocks, memory, load, temperature and power of NVIDIA and AMD GPUs.
//!
//! A GPU is named by its PCI address, which `polygpu::Device::pci_address` gives. Ordinals would
//! not do: variables such as `CUDA_VISIBLE_DEVICES` reorder them. NVIDIA's are read through NVML,
//! and AMD's through the kernel's files. Neither needs a compute driver or a context.
//!
//! ```
//! use polygpu_monitor::Monitor;
//!
//! for gpu in Monitor::new().gpus() {
//!     if let Some(watts) = gpu.read()?.power_watts {
//!         println!("{} draws {watts} W", gpu.address());
//!     }
//! }
//! # Ok::<(), polygpu_monitor::Error>(())
//! ```
//!
//! An APU's memory is what the firmware set aside and the system's memory that it may use, together.
//!
//! [`Error`] is polygpu's own. If NVML or the system reported a failure, their error is its
//! [`source`](std::error::Error::source).

mod amd;
mod clocks;
mod gpu;
mod nvidia;

use std::path::PathBuf;

pub use clocks::{ClockGuard, Clocks};
pub use gpu::{Gpu, Reading, Vendor};
pub use polygpu_base::{Error, ErrorKind, PciAddress, Result};

/// The error for a failure that NVML or the system reported. Its message is `what`, and then their own.
fn caused(
    kind: ErrorKind,
    what: impl std::fmt::Display,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> Error {
    let hint = if kind == ErrorKind::PermissionDenied { "; this needs root" } else { "" };
    Error::new(kind, format!("{what}: {cause}{hint}")).with_source(cause)
}

/// Where a [`Monitor`] looks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Sources {
    nvml: Option<PathBuf>,
    sysfs: PathBuf,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            nvml: polygpu_base::env::NVML_LIB.path(),
            sysfs: polygpu_base::env::SYSFS.path().unwrap_or("/sys".into()),
        }
    }
}

impl Sources {
    /// The system's NVML and `/sys`, or else `POLYGPU_NVML_LIB` and `POLYGPU_SYSFS`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where sysfs is mounted.
    pub fn sysfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.sysfs = folder.into();
        self
    }

    /// NVML's file. No other is tried.
    ///
    /// # Safety
    /// The file, if it exists, is NVML: it is loaded and run.
    pub unsafe fn nvml(mut self, file: impl Into<PathBuf>) -> Self {
        self.nvml = Some(file.into());
        self
    }
}

/// The machine's GPUs, as of its creation.
#[derive(Clone, Debug)]
pub struct Monitor {
    gpus: Vec<Gpu>,
    problems: Vec<Error>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self::with_sources(&Sources::new())
    }
}

impl Monitor {
    /// Looks for both vendors. One that is absent or broken does not hide the other.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same, in other places.
    pub fn with_sources(sources: &Sources) -> Self {
        let (mut gpus, mut problems) = (Vec::new(), Vec::new());
        for found in
            nvidia::find(sources.nvml.as_deref()).into_iter().chain(amd::find(&sources.sysfs))
        {
            found.map_or_else(|error| problems.push(error), |gpu| gpus.push(gpu));
        }
        gpus.sort_by_key(Gpu::address);
        Self { gpus, problems }
    }

    /// Every GPU, by address.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// Why a vendor or a GPU is missing from [`gpus`](Self::gpus).
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    /// The GPU at `address`.
    ///
    /// HIP gives each partition of an MI300 the card's address, with the partition's number as the
    /// PCI function. Such an address finds the card, whose readings cover all its partitions.
    pub fn gpu(&self, address: PciAddress) -> Result<&Gpu> {
        let at = |address| self.gpus.iter().find(move |gpu| gpu.address() == address);
        let card = || {
            let text = address.to_string();
            let first_function = format!("{}.0", text.rsplit_once('.')?.0).parse().ok()?;
            at(first_function).filter(|gpu| gpu.vendor() == Vendor::Amd)
        };
        at(address).or_else(card).ok_or_else(|| {
            let problems: String =
                self.problems.iter().map(|problem| format!("; {problem}")).collect();
            Error::new(ErrorKind::NotFound, format!("there is no GPU at {address}{problems}"))
        })
    }
}
