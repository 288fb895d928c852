//! A device, and what is fixed about it.

use std::fmt;
use std::sync::Arc;

use super::{Captures, Context, Runtime};
use crate::alloc::DeviceAllocators;
use crate::backend::DeviceInfo;
use crate::sync::lock;
use crate::{
    Backend, Capabilities, Error, Limits, PciAddress, Result, Target, Uuid, Version, process,
};

/// A GPU, or the CPU as the host backend presents it. It prints as `cuda:0 NVIDIA H100 (sm_90)`.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let device = context.device();
/// println!("{device} has {} bytes, and {} lanes in a warp", device.total_memory(), device.warp_size());
/// assert!(device.limits().max_threads_per_block >= 256);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    runtime: Runtime,
    ordinal: usize,
}

impl Device {
    pub(super) fn new(runtime: Runtime, ordinal: usize) -> Self {
        Self { runtime, ordinal }
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        &self.runtime.driver().devices()[self.ordinal]
    }

    pub(super) fn allocators(&self) -> &Arc<DeviceAllocators> {
        &self.runtime.0.allocators[self.ordinal]
    }

    pub(crate) fn captures(&self) -> &Arc<Captures> {
        &self.runtime.0.captures[self.ordinal]
    }

    /// The runtime that it belongs to.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Which backend drives it.
    pub fn backend(&self) -> Backend {
        self.runtime.backend()
    }

    /// The [version](Runtime::version) of its driver.
    pub fn driver_version(&self) -> Version {
        self.runtime.version()
    }

    /// Its number among the runtime's visible devices.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The product name.
    pub fn name(&self) -> &str {
        &self.info().name
    }

    /// What code is compiled for: `sm_90`, `gfx942:sramecc+:xnack-`, `x86_64`.
    pub fn architecture(&self) -> &str {
        &self.info().architecture
    }

    /// Its major and minor number, which source sees in `__CUDA_ARCH__`.
    /// AMD's devices and the CPU present themselves as 9.0.
    pub fn compute_capability(&self) -> (u32, u32) {
        let number = self.architecture().strip_prefix("sm_").and_then(|it| it.parse::<u32>().ok());
        number.map_or((9, 0), |number| (number / 10, number % 10))
    }

    /// What to [compile](crate::Bundle::compile) for, to run on exactly this kind of device.
    pub fn target(&self) -> Target {
        Target::of(self.backend(), self.architecture(), self.wave_size())
    }

    /// Where it sits on the bus. Host devices have no address.
    pub fn pci_address(&self) -> Option<PciAddress> {
        self.info().pci_address
    }

    /// The driver's identifier for it, if it has one.
    pub fn uuid(&self) -> Option<Uuid> {
        self.info().uuid
    }

    /// All of its memory, in bytes. See also [`Context::free_memory`].
    pub fn total_memory(&self) -> usize {
        self.info().total_memory
    }

    /// The lanes in a warp of a kernel that is compiled with default options, which is always 32.
    /// For any other kernel, see [`Kernel::warp_size`](crate::Kernel::warp_size).
    pub fn warp_size(&self) -> u32 {
        32
    }

    /// The lanes that the hardware runs together: 64 on AMD's data-centre cards, and otherwise 32.
    pub fn wave_size(&self) -> u32 {
        self.info().warp_size
    }

    /// The bounds on a launch.
    pub fn limits(&self) -> &Limits {
        &self.info().limits
    }

    /// What it can do beyond the basics, with the driver that is installed.
    pub fn capabilities(&self) -> Capabilities {
        self.info().capabilities
    }

    /// The context that the device shares with every other library in the process.
    /// Each call gives the same one.
    pub fn primary_context(&self) -> Result<Context> {
        process::check()?;
        let mut slot = lock(&self.runtime.0.primaries[self.ordinal]);
        if let Some(shared) = slot.upgrade() {
            return Ok(Context(shared));
        }
        let context =
            Context::new(self.clone(), self.runtime.driver().primary_context(self.ordinal)?)?;
        *slot = Arc::downgrade(&context.0);
        Ok(context)
    }

    /// A context of its own. It needs [`Capabilities::SEPARATE_CONTEXTS`], which HIP lacks.
    pub fn create_context(&self) -> Result<Context> {
        process::check()?;
        self.require(Capabilities::SEPARATE_CONTEXTS)?;
        Context::new(self.clone(), self.runtime.driver().create_context(self.ordinal)?)
    }

    pub(crate) fn require(&self, needed: Capabilities) -> Result<()> {
        match needed.difference(self.capabilities()).iter().next() {
            None => Ok(()),
            Some(missing) => {
                let (what, who) = missing.describe();
                let version = self.driver_version();
                Err(Error::unsupported(format!("{self} with driver {version} has no {what}"))
                    .with_advice(who))
            }
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} {} ({})", self.backend(), self.ordinal, self.name(), self.architecture())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
