//! What the host backend presents.

use crate::{Error, Result, env};

/// The devices that the host backend presents, for [`Runtime::host`](crate::Runtime::host).
///
/// ```
/// use polygpu::{HostOptions, Runtime};
///
/// # if !cfg!(feature = "host") { return Ok(()); }
/// let runtime = Runtime::host(&HostOptions::new().devices(2).warp_size(64))?;
/// assert_eq!(runtime.device(1)?.wave_size(), 64);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct HostOptions {
    pub(crate) devices: usize,
    pub(crate) warp_size: u32,
    pub(crate) memory_bytes: Option<usize>,
    pub(crate) checked: bool,
    pub(crate) seed: Option<u64>,
}

impl Default for HostOptions {
    fn default() -> Self {
        Self { devices: 1, warp_size: 32, memory_bytes: None, checked: false, seed: None }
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

    /// Looks for bugs in the kernels that its contexts compile, which then run several times slower.
    ///
    /// It finds races, reads of memory that nothing has written, accesses that are out of bounds,
    /// misaligned or undeclared, divergent barriers, wrong warp masks, and arguments of the wrong
    /// type. `docs/testing-kernels.md` has the whole list, and says what it misses.
    ///
    /// A finding, a failed `assert` or a trap is a [`DeviceFault`](crate::ErrorKind::DeviceFault)
    /// from the next wait. It spoils only the kernel's stream: the context lives on.
    ///
    /// ```
    /// use polygpu::{ErrorKind, HostOptions, InOut, Launch, Runtime};
    ///
    /// let context = Runtime::host(&HostOptions::new().checked(true))?.device(0)?.primary_context()?;
    /// let module = context.compile("__global__ void clear(float* x) { x[threadIdx.x] = 0; }")?;
    /// let (clear, stream) = (module.kernel::<(InOut<f32>,)>("clear")?, context.stream()?);
    /// let mut x = stream.alloc(31)?;
    /// // SAFETY: checked mode stops the last thread before it writes.
    /// unsafe { stream.launch(&clear, Launch::new(1, 32), (&mut x,))? };
    /// let error = stream.synchronize().unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::DeviceFault);
    /// assert!(error.to_string().contains("at offset 124 of argument 0"));
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn checked(mut self, checked: bool) -> Self {
        self.checked = checked;
        self
    }

    /// Chooses the shuffled order of a graph's nodes, and in [checked](Self::checked) mode of
    /// threads and blocks. The default comes from `POLYGPU_HOST_SHUFFLE`.
    ///
    /// With a seed, a checked launch runs its blocks one after another, so that it replays exactly.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The defaults, as the `POLYGPU_HOST_` variables change them.
    pub(crate) fn from_env() -> Result<Self> {
        let defaults = Self::default();
        Ok(Self {
            devices: env::HOST_DEVICES.parse()?.unwrap_or(defaults.devices),
            warp_size: env::HOST_WARP_SIZE.parse()?.unwrap_or(defaults.warp_size),
            checked: env::HOST_CHECK.switch()?.unwrap_or(defaults.checked),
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
