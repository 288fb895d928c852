//! Backends, their devices, and contexts on those.

mod captures;
mod collector;
mod context;
mod device;
mod peers;
mod probe;
mod reclaim;
mod services;
mod transfer_options;
mod wait_mode;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

pub(crate) use captures::{Captures, OpenCapture};
pub use context::Context;
pub use device::Device;
pub use probe::Probe;
pub(crate) use services::Service;
pub use transfer_options::TransferOptions;
pub use wait_mode::WaitMode;

use crate::alloc::DeviceAllocators;
use crate::backend::{self, Driver};
use crate::{Backend, Error, ErrorKind, HostOptions, Result, Version, process};

/// One loaded backend. Several can be live in a process.
///
/// ```
/// use polygpu::{Backend, Runtime};
///
/// for &backend in Backend::ALL {
///     match Runtime::load(backend) {
///         Ok(runtime) => runtime.devices().for_each(|device| println!("{device}")),
///         Err(reason) => println!("no {backend}: {reason}"),
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    backend: Backend,
    driver: Arc<dyn Driver>,
    /// The primary context of each device, while anything uses it.
    primaries: Vec<Mutex<Weak<context::Shared>>>,
    /// What the contexts of each device hold.
    allocators: Vec<Arc<DeviceAllocators>>,
    /// The captures that a wait for each device would spoil.
    captures: Vec<Arc<Captures>>,
}

impl Runtime {
    fn new(backend: Backend, driver: Arc<dyn Driver>) -> Self {
        let primaries = driver.devices().iter().map(|_| Mutex::default()).collect();
        let allocators = driver.devices().iter().map(|_| Arc::default()).collect();
        let shared = driver.waits_spoil_all_captures().then(Arc::default);
        let captures =
            driver.devices().iter().map(|_| shared.clone().unwrap_or_default()).collect();
        Self(Arc::new(Shared { backend, driver, primaries, allocators, captures }))
    }

    /// The runtime of `backend`, or why it is unusable. The search runs once in a process.
    pub fn load(backend: Backend) -> Result<Self> {
        Probe::of(backend)?.runtime()
    }

    /// The one that [`Context::gpu`](crate::Context::gpu) takes. This makes no context, so it suits a
    /// program that is going to use another device than the first.
    pub fn gpu() -> Result<Self> {
        probe::choose(false)
    }

    /// A host runtime of its own, with the devices that `options` describes.
    pub fn host(options: &HostOptions) -> Result<Self> {
        process::check()?;
        let driver = backend::open_host(options)?;
        static WATCH: std::sync::Once = std::sync::Once::new();
        WATCH.call_once(process::watch);
        Ok(Self::new(Backend::Host, driver))
    }

    /// Which backend this is.
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The version of the CUDA driver API, of the HIP runtime, or of polygpu for the host backend.
    pub fn version(&self) -> Version {
        self.0.driver.version()
    }

    /// The devices, by ordinal. There is at least one.
    pub fn devices(&self) -> impl ExactSizeIterator<Item = Device> + '_ {
        (0..self.0.primaries.len()).map(|ordinal| Device::new(self.clone(), ordinal))
    }

    /// The device with this ordinal.
    pub fn device(&self, ordinal: usize) -> Result<Device> {
        self.devices().nth(ordinal).ok_or_else(|| {
            let (backend, count) = (self.backend(), self.devices().len());
            Error::new(
                ErrorKind::NotFound,
                format!("there is no {backend} device {ordinal}; there are {count}"),
            )
        })
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }
}

impl PartialEq for Runtime {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Runtime {}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runtime({} {})", self.backend(), self.version())
    }
}
