//! The untyped memory behind a buffer.

use std::mem::take;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use super::block::{Block, Pinned};
use super::cache::Entry;
use crate::backend::{Address, MemoryKind, Owner};
use crate::order::{Pending, Tracker};
use crate::{Context, Error, Result, Stream, process};

/// Every allocation is aligned to this.
const ALIGNMENT: usize = 256;

/// The size of `len` elements.
#[inline]
pub(crate) fn byte_size<T>(len: usize) -> Result<usize> {
    let name = std::any::type_name::<T>();
    if align_of::<T>() > ALIGNMENT {
        return Err(Error::invalid(format!(
            "`{name}` needs more alignment than the {ALIGNMENT} bytes of a buffer"
        )));
    }
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| Error::invalid(format!("the size of {len} elements of `{name}` overflows")))
}

#[derive(Default)]
pub(crate) enum Backing {
    /// The drivers disagree on what allocating nothing means, so they are not asked.
    #[default]
    Empty,
    Cached(Box<Entry>),
    Uncached(Box<Block>),
    Pinned(Box<Pinned>),
    Other(Box<Other>),
    /// Another library's. Giving it back waits for no device, so that is done at once if it can be.
    Borrowed(Box<Other>),
}

/// Device memory that `_keep` holds, `bytes` of it.
pub(crate) struct Other {
    address: Address,
    bytes: usize,
    _keep: Box<dyn Send + Sync>,
}

/// Memory, and the unit in which its uses are ordered.
pub(crate) struct Allocation {
    pub tracker: Tracker,
    /// Read-locked by a copy that runs outside a stream's lock, which the tracker does not cover.
    copying: RwLock<()>,
    pub kind: MemoryKind,
    /// Where kernels reach it.
    pub address: Address,
    pub(super) backing: Backing,
    pub context: Context,
}

impl Allocation {
    #[inline(always)]
    pub(super) fn new(
        context: &Context,
        kind: MemoryKind,
        backing: Backing,
        pending: Pending,
    ) -> Arc<Self> {
        let address = match &backing {
            Backing::Empty => 0,
            Backing::Cached(entry) => entry.block.address,
            Backing::Uncached(block) => block.address,
            Backing::Pinned(pinned) => pinned.device,
            Backing::Other(other) | Backing::Borrowed(other) => other.address,
        };
        Arc::new(Self {
            tracker: Tracker::new(pending),
            copying: RwLock::new(()),
            kind,
            address,
            backing,
            context: context.clone(),
        })
    }

    /// Device or pinned memory from the cache, for first use on `stream`.
    #[inline]
    pub fn cached(stream: &Stream, kind: MemoryKind, bytes: usize) -> Result<Arc<Self>> {
        let context = stream.context();
        if bytes == 0 {
            return Self::uncached(context, kind, 0);
        }
        context.native().check()?;
        let mut entry = context.cache(kind).take(context, stream.home(), bytes)?;
        let pending = take(&mut entry.pending);
        Ok(Self::new(context, kind, Backing::Cached(entry), pending))
    }

    pub fn uncached(context: &Context, kind: MemoryKind, bytes: usize) -> Result<Arc<Self>> {
        context.native().check()?;
        let backing = match kind {
            _ if bytes == 0 => Backing::Empty,
            MemoryKind::Pinned => Backing::Pinned(Box::new(Pinned::new(context, bytes)?)),
            _ => Backing::Uncached(Box::new(Block::new(context, kind, bytes)?)),
        };
        Ok(Self::new(context, kind, backing, Pending::default()))
    }

    /// Device memory at `address`, which `keep` holds until it is dropped, after the last use.
    pub fn over(
        context: &Context,
        address: Address,
        bytes: usize,
        keep: impl Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::new(
            context,
            MemoryKind::Device,
            Backing::Other(Box::new(Other { address, bytes, _keep: Box::new(keep) })),
            Pending::default(),
        )
    }

    /// Like [`over`](Self::over), for memory of another library's.
    pub fn borrowed(context: &Context, address: Address, bytes: usize, owner: Owner) -> Arc<Self> {
        let backing = Backing::Borrowed(Box::new(Other { address, bytes, _keep: owner }));
        Self::new(context, MemoryKind::Device, backing, Pending::default())
    }

    /// Holds [`bar`](Self::bar) off while a blocking copy runs.
    pub fn begin_copy(&self) -> Result<RwLockReadGuard<'_, ()>> {
        self.context.native().check()?;
        Ok(self.copying.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Refuses every use from now on, for this reason, and waits for the earlier ones.
    pub fn bar(&self, why: &'static str) -> Result<()> {
        let _no_copy = self.copying.write().unwrap_or_else(PoisonError::into_inner);
        self.tracker.bar(why).synchronize()
    }

    /// Where the host reaches the byte that kernels reach at `address`, unless it is device memory.
    pub fn host_address(&self, address: Address) -> Address {
        match &self.backing {
            Backing::Pinned(pinned) => address - pinned.device + pinned.host,
            _ => address,
        }
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        let (pending, context) = (self.tracker.pending_mut(), &self.context);
        match take(&mut self.backing) {
            Backing::Cached(mut entry) if process::is_live() => {
                std::mem::swap(&mut entry.pending, pending);
                context.cache(self.kind).put(context, entry);
            }
            Backing::Uncached(block) => context.retire(take(pending), block.bytes, block),
            Backing::Pinned(pinned) => context.retire(take(pending), pinned.bytes, pinned),
            Backing::Borrowed(_) if process::is_live() && pending.poll().unwrap_or(false) => {}
            Backing::Other(other) | Backing::Borrowed(other) => {
                context.retire(take(pending), other.bytes, other)
            }
            Backing::Cached(_) | Backing::Empty => {}
        }
    }
}
