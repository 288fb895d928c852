//! What the host backend presents.

use crate::{Error, Result};

/// The devices that the host backend presents, for [`Runtime::host`](crate::Runtime::host).
///
/// ```
/// use polygpu::{HostOptions, Runtime};
///
/// # if !cfg!(feature = "host") { return Ok(()); }
/// let runtime = Runtime::host(&HostOptions::new().devices(2).warp_size(64))?;
/// assert_eq!(runtime.device(1)?.warp_size(), 64);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct HostOptions {
    pub(crate) devices: usize,
    pub(crate) warp_size: u32,
    pub(crate) memory_bytes: Option<usize>,
}

impl Default for HostOptions {
    fn default() -> Self {
        Self { devices: 1, warp_size: 32, memory_bytes: None }
    }
}

impl HostOptions {
    const MAX_DEVICES: usize = 64;

    /// One device with 32 lanes and as much memory as the machine has.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many devices there are, from 1 to 64. They share the CPU's cores.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Lanes in a warp: 32 as on NVIDIA, or 64 as on AMD's data-centre cards.
    pub fn warp_size(mut self, lanes: u32) -> Self {
        self.warp_size = lanes;
        self
    }

    /// The memory of each device. Allocating past it is an out-of-memory error.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = Some(bytes);
        self
    }

    /// The defaults, as `POLYGPU_HOST_DEVICES` and `POLYGPU_HOST_WARP_SIZE` change them.
    pub(crate) fn from_env() -> Result<Self> {
        let defaults = Self::default();
        Ok(Self {
            devices: crate::env::parse("POLYGPU_HOST_DEVICES")?.unwrap_or(defaults.devices),
            warp_size: crate::env::parse("POLYGPU_HOST_WARP_SIZE")?.unwrap_or(defaults.warp_size),
            ..defaults
        })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if !(1..=Self::MAX_DEVICES).contains(&self.devices) {
            let (max, asked) = (Self::MAX_DEVICES, self.devices);
            return Err(Error::invalid(format!(
                "the host backend presents 1 to {max} devices, not {asked}"
            )));
        }
        if !matches!(self.warp_size, 32 | 64) {
            return Err(Error::invalid(format!(
                "a host warp has 32 or 64 lanes, not {}",
                self.warp_size
            )));
        }
        Ok(())
    }
}
