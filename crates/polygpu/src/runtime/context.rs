//! A context: the owner of streams, modules and memory on one device.

use std::fmt;
use std::sync::Arc;

use super::{Device, probe};
use crate::backend::DriverContext;
use crate::native::Native;
use crate::order::{Pending, RetiredList, StreamSet};
use crate::{Error, ErrorKind, Result, process};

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
    retired: RetiredList,
}

/// With this many resources retired, they are released even if that waits for a busy device.
const RETIRED_BEFORE_FORCING: usize = 256;

impl Context {
    pub(super) fn new(device: Device, context: Box<dyn DriverContext>) -> Self {
        let native = Native::new(context);
        let streams = StreamSet::new(native.clone());
        Self(Arc::new(Shared { device, native, streams, retired: RetiredList::default() }))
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

    #[inline]
    pub(crate) fn native(&self) -> &Arc<Native> {
        &self.0.native
    }

    pub(crate) fn streams(&self) -> &StreamSet {
        &self.0.streams
    }

    /// Drops `resource` some time after `uses` have finished.
    pub(crate) fn retire(&self, uses: Pending, resource: impl Send + 'static) {
        self.0.retired.push(uses, resource);
    }

    /// Releases retired resources, if the streams are idle or too many have piled up.
    #[inline]
    pub(crate) fn tidy(&self) {
        let retired = &self.0.retired;
        if !retired.is_empty()
            && (retired.len() >= RETIRED_BEFORE_FORCING
                || self.streams().pending().poll().unwrap_or(false))
        {
            retired.release_finished();
        }
    }

    /// Makes a call that takes device memory. If there is none, releases what it can and retries.
    pub(crate) fn acquire<T>(&self, call: impl Fn(&dyn DriverContext) -> Result<T>) -> Result<T> {
        self.native().check()?;
        self.tidy();
        match self.native().call(&call) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.0.retired.release_all()?;
                self.native().call(&call)
            }
            outcome => outcome,
        }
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
            // If this fails the context is dead, and the list's own drop releases the rest.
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
