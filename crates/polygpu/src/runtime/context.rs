//! A context: the owner of streams, modules and memory on one device.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::{Device, probe};
use crate::backend::{DriverContext, MemoryKind};
use crate::memory::Cache;
use crate::order::Native;
use crate::order::{RetiredList, StreamSet};
use crate::transfer::Pipeline;
use crate::vmm::Mapper;
use crate::vmm::space::Space;
use crate::{Error, ErrorKind, Result, TransferOptions, env, process};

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
    streams: StreamSet,
    pub(super) retired: RetiredList,
    device_cache: Cache,
    /// For the blocks that downloads bounce through.
    pinned_cache: Cache,
    pipeline: Pipeline,
    space: Arc<Space>,
    /// By `Location`.
    granularities: [OnceLock<usize>; 2],
    mapper: Mapper,
    /// A stream has waited for a signal or for another process.
    pub(super) has_open_ended_waits: AtomicBool,
    /// How many captures are under way.
    pub(super) captures: AtomicUsize,
    pub(super) peers: Mutex<Vec<Weak<Shared>>>,
}

const PINNED_CACHE_BYTES: usize = 16 << 20;

impl Context {
    pub(crate) fn new(device: Device, context: Box<dyn DriverContext>) -> Result<Self> {
        let (native, total) = (Native::new(context), device.total_memory());
        let cache_limit = env::parse("POLYGPU_MEMORY_CACHE_BYTES")?.unwrap_or(total / 4);
        let pipeline = Pipeline::new(TransferOptions::from_env()?);
        Ok(Self(Arc::new(Shared {
            space: Space::new(native.clone(), device.ordinal()),
            granularities: Default::default(),
            mapper: Mapper::default(),
            has_open_ended_waits: AtomicBool::new(false),
            device,
            streams: StreamSet::new(native.clone()),
            native,
            retired: RetiredList::new(total / 16),
            device_cache: Cache::new(MemoryKind::Device, cache_limit),
            pinned_cache: Cache::new(MemoryKind::Pinned, PINNED_CACHE_BYTES),
            pipeline,
            captures: AtomicUsize::new(0),
            peers: Mutex::default(),
        })))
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

    /// The device's free memory, in bytes, as its driver counts it.
    pub fn free_memory(&self) -> Result<usize> {
        self.native().call(|driver| driver.free_memory())
    }

    /// Waits for the work queued on all of this context's streams, dropped ones too.
    pub fn synchronize(&self) -> Result<()> {
        self.native().check()?;
        self.streams().pending().synchronize()?;
        self.streams().close_abandoned();
        self.tidy();
        Ok(())
    }

    /// The cache of pinned memory, or else of device memory.
    #[inline]
    pub(crate) fn cache(&self, kind: MemoryKind) -> &Cache {
        if kind == MemoryKind::Pinned { &self.0.pinned_cache } else { &self.0.device_cache }
    }

    pub(crate) fn pipeline(&self) -> &Pipeline {
        &self.0.pipeline
    }

    #[inline]
    pub(crate) fn native(&self) -> &Arc<Native> {
        &self.0.native
    }

    pub(crate) fn streams(&self) -> &StreamSet {
        &self.0.streams
    }

    pub(crate) fn space(&self) -> &Arc<Space> {
        &self.0.space
    }

    pub(crate) fn granularities(&self) -> &[OnceLock<usize>; 2] {
        &self.0.granularities
    }

    pub(crate) fn mapper(&self) -> &Mapper {
        &self.0.mapper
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
        if process::is_live() {
            self.streams.close_all();
            self.device_cache.wait_out();
            // If this fails, the list's own drop releases the rest.
            let _ = self.retired.release_all();
        }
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
