//! A context: the owner of streams, modules and memory on one device.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::services::Services;
use super::{Device, TransferOptions, probe};
use crate::alloc::Allocator;
use crate::alloc::space::Space;
use crate::backend::DriverContext;
use crate::order::{Native, StreamSet};
use crate::{Error, ErrorKind, Result, env, process};

/// The owner of streams, modules and memory on one device. Clones share it.
///
/// Everything made from a context keeps it alive. When the last of them goes, the context waits
/// for the work that is still queued, and gives all its resources back.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// println!("running on {}", context.device());
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(pub(super) Arc<Shared>);

pub(super) struct Shared {
    device: Device,
    native: Arc<Native>,
    allocator: Arc<Allocator>,
    services: Services,
    transfer_options: Mutex<TransferOptions>,
    /// Each set of signals whose address has been handed out holds a clone.
    exposed_signals: Arc<()>,
    /// By `Location`.
    granularities: [OnceLock<usize>; 2],
    pub(super) peers: Mutex<Vec<Weak<Shared>>>,
}

impl Context {
    pub(crate) fn new(device: Device, context: Box<dyn DriverContext>) -> Result<Self> {
        let (native, options) = (Native::new(context), TransferOptions::from_env()?);
        let about = (device.to_string(), device.ordinal(), device.info());
        let context = Self(Arc::new(Shared {
            allocator: Allocator::new(&native, about, device.allocators(), options.staging_bytes)?,
            exposed_signals: Arc::default(),
            granularities: Default::default(),
            device,
            native,
            services: Services::default(),
            transfer_options: Mutex::new(options),
            peers: Mutex::default(),
        }));
        context.set_wait_mode(env::WAIT.parse()?.unwrap_or_default());
        Ok(context)
    }

    /// The primary context of the first GPU: NVIDIA's if there is one, or else AMD's.
    ///
    /// It never falls back to the CPU. `POLYGPU_BACKEND` overrides the choice, and may name `host`.
    pub fn gpu() -> Result<Self> {
        probe::choose(false)?.device(0)?.primary_context()
    }

    /// Like [`gpu`](Self::gpu), but on the CPU where there is no GPU.
    /// A GPU whose driver is broken is still an error.
    pub fn gpu_or_host() -> Result<Self> {
        probe::choose(true)?.device(0)?.primary_context()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether it is in the host backend's [checked mode](crate::HostOptions::checked).
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.native().is_checked()
    }

    /// The device's free memory, in bytes, as its driver counts it.
    pub fn free_memory(&self) -> Result<usize> {
        self.native().call(|driver| driver.free_memory())
    }

    #[inline]
    pub(crate) fn allocator(&self) -> &Arc<Allocator> {
        &self.0.allocator
    }

    pub(crate) fn services(&self) -> &Services {
        &self.0.services
    }

    #[inline]
    pub(crate) fn native(&self) -> &Arc<Native> {
        &self.0.native
    }

    pub(crate) fn streams(&self) -> &Arc<StreamSet> {
        &self.0.allocator.upstream.streams
    }

    pub(crate) fn space(&self) -> &Arc<Space> {
        &self.0.allocator.upstream.space
    }

    /// While the result lives, any kernel may be waiting for a signal.
    pub(crate) fn expose_signals(&self) -> Arc<()> {
        self.0.exposed_signals.clone()
    }

    #[inline]
    pub(crate) fn has_exposed_signals(&self) -> bool {
        Arc::strong_count(&self.0.exposed_signals) > 1
    }

    pub(crate) fn granularities(&self) -> &[OnceLock<usize>; 2] {
        &self.0.granularities
    }

    pub(crate) fn transfer_options(&self) -> &Mutex<TransferOptions> {
        &self.0.transfer_options
    }

    /// Fails unless `owner`, the context of `what`, is this one.
    #[inline]
    pub(crate) fn expect_own(&self, owner: &Context, what: &str) -> Result<()> {
        if self == owner { Ok(()) } else { Err(self.foreign(owner, what)) }
    }

    #[cold]
    fn foreign(&self, owner: &Context, what: &str) -> Error {
        let (theirs, ours) = (owner.device(), self.device());
        Error::new(
            ErrorKind::WrongContext,
            format!("{what} belongs to a context on {theirs}, not to this one on {ours}"),
        )
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !process::is_live() {
            // It has the user's owners, and memory that a copy may still be using.
            return std::mem::forget(self.allocator.clone());
        }
        self.allocator.upstream.streams.close_all();
        // Peers' work on its memory is not over when its own is. If this fails, the rest goes anyway.
        let _ = self.allocator.trim();
        self.allocator.upstream.retired.drop_owners(true);
    }
}

impl PartialEq for Context {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.device())
    }
}
