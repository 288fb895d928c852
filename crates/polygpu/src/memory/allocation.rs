//! The untyped memory behind a buffer.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::divisible::Divisible;
use crate::alloc::{ALIGNMENT, Block, Demand, Extent, HeapId, Loan, Owners, Pinned, Reuse};
use crate::backend::{Address, MemoryKind, Owner};
use crate::order::{Effect, Pending, Release, Retired, Span, Tracker, Usage, Use};
use crate::runtime::Context;
use crate::{Error, Result, process};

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

/// Its drop tells whoever lent some bytes of an allocation that they are no longer held.
pub(crate) type Hold = Arc<dyn Any + Send + Sync>;

/// Puts off the destruction of another library's object, and keeps no context alive. A native graph has
/// one for each that it uses, since it may go back to the driver later than the graph's memory.
#[derive(Clone)]
pub(crate) struct ResourceHold {
    pub _destroy: Hold,
}

/// Where an allocation's memory comes from, and so what its drop does.
#[derive(Default)]
pub(crate) enum Backing {
    /// The drivers disagree on what allocating nothing means, so they are not asked.
    #[default]
    Empty,
    /// With the bytes that were asked for. The rest of the extent is padding.
    Cached(HeapId, Extent, usize),
    /// Cached device memory, of which some may have gone back.
    Divisible(Box<Divisible>),
    /// The user's own memory, pinned.
    Registered(Box<Pinned>),
    /// Anything else of the driver's. It lacks only its last uses. The mutex makes it `Sync`.
    Retired(Release, Box<Mutex<Retired>>),
    /// Another library's. Giving it back waits for no device, so that is done at once if it can be.
    Borrowed { owner: Owner, is_read_only: bool },
    /// Some bytes of `root`, which is no part itself.
    Part {
        root: Arc<Allocation>,
        span: Span,
        /// Shared by all parts of this part, so that its lender learns when the last has gone.
        lender: Option<Hold>,
    },
}

/// Where another library's memory is.
#[derive(Clone, Copy)]
pub(crate) struct Borrowed {
    pub kind: MemoryKind,
    /// As in [`Allocation`].
    pub address: Address,
    pub host: Address,
    /// Its owner forbids writing it, and so must whoever lends it on.
    pub is_read_only: bool,
}

impl Borrowed {
    pub fn on_device(address: Address) -> Self {
        Self { kind: MemoryKind::Device, address, host: address, is_read_only: false }
    }
}

/// Memory, and the unit in which its uses are ordered.
pub(crate) struct Allocation {
    /// A part uses its root's instead.
    pub(super) tracker: Tracker,
    pub kind: MemoryKind,
    /// It is a module's variable or a part of one, which kernels use by name and without declaring it.
    pub is_variable: bool,
    /// Where kernels reach it.
    pub address: Address,
    /// Where the host reaches it, unless it is device memory.
    host: Address,
    pub(super) backing: Backing,
    pub context: Context,
}

/// An operation's claim on an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub allocation: &'a Arc<Allocation>,
    pub usage: Usage,
    pub effect: Effect,
}

impl<'a> Access<'a> {
    #[inline]
    pub fn new(allocation: &'a Arc<Allocation>, writes: bool) -> Self {
        // Kernels may be writing a variable by name, which they declare as a read.
        let usage = if writes || allocation.is_variable { Usage::Write } else { Usage::Read };
        let effect = if writes { Effect::Patches } else { Effect::None };
        Self { allocation, usage, effect }
    }

    /// The same, as the ordering core sees it.
    #[inline(always)]
    pub fn tracked(self) -> Use<'a> {
        let (root, span) = self.allocation.root();
        Use { tracker: &root.tracker, span, usage: self.usage, effect: self.effect }
    }
}

impl Context {
    /// Fails unless this context's work may touch the memory of `accesses`.
    #[inline]
    pub(crate) fn admit<'a>(&self, accesses: impl IntoIterator<Item = Access<'a>>) -> Result<()> {
        accesses
            .into_iter()
            .try_for_each(|access| self.expect_reachable(&access.allocation.context))
    }
}

impl Allocation {
    #[inline(always)]
    pub(super) fn new(
        context: &Context,
        kind: MemoryKind,
        (address, host): (Address, Address),
        backing: Backing,
        earlier: Pending,
    ) -> Arc<Self> {
        // It is built in place, since moving a tracker that has just been written stalls the CPU.
        let (context, new) = (context.clone(), Arc::<Self>::new_uninit());
        let tracker = Tracker::new(context.native().id());
        // SAFETY: nothing else refers to the new `Arc`. `Arc::get_mut` would check that atomically.
        let slot = unsafe { &mut *Arc::as_ptr(&new).cast_mut() };
        let written =
            slot.write(Self { tracker, kind, is_variable: false, address, host, backing, context });
        if !earlier.points().is_empty() {
            written.tracker.inherit(earlier);
        }
        // SAFETY: it has just been written.
        unsafe { new.assume_init() }
    }

    fn empty(context: &Context, kind: MemoryKind) -> Arc<Self> {
        Self::new(context, kind, (0, 0), Backing::Empty, Pending::default())
    }

    /// Memory from one of the context's heaps, with arbitrary contents.
    #[inline]
    pub fn cached(
        context: &Context,
        heap_id: HeapId,
        bytes: usize,
        reuse: Reuse<'_>,
    ) -> Result<Arc<Self>> {
        context.native().check()?;
        if bytes == 0 {
            return Ok(Self::empty(context, heap_id.kind()));
        }
        match context.allocator().heap(heap_id).take_recent(bytes, reuse) {
            Some(loan) => Ok(Self::lent(context, heap_id, bytes, loan)),
            None => Self::cached_otherwise(context, heap_id, bytes, reuse),
        }
    }

    /// Apart, so that the usual loan stays in registers.
    #[inline(never)]
    fn cached_otherwise(
        context: &Context,
        heap_id: HeapId,
        bytes: usize,
        reuse: Reuse<'_>,
    ) -> Result<Arc<Self>> {
        Ok(Self::lent(context, heap_id, bytes, context.borrow_extent(heap_id, bytes, reuse)?))
    }

    /// Zeroed pinned memory from the context's heap.
    pub fn pinned(context: &Context, bytes: usize) -> Result<Arc<Self>> {
        context.native().check()?;
        if bytes == 0 {
            return Ok(Self::empty(context, MemoryKind::Pinned));
        }
        let recent = context.allocator().heap(HeapId::Pinned).take_recent(bytes, Reuse::Clean);
        let loan = recent
            .map_or_else(|| context.borrow_extent(HeapId::Pinned, bytes, Reuse::Clean), Ok)?;
        if !loan.is_zeroed {
            // SAFETY: the extent is that long, is ours alone, and no queued work uses it.
            unsafe {
                crate::backend::pointer::<u8>(loan.extent.host_address()).write_bytes(0, bytes)
            };
        }
        Ok(Self::lent(context, HeapId::Pinned, bytes, loan))
    }

    #[inline(always)]
    fn lent(
        context: &Context,
        heap_id: HeapId,
        bytes: usize,
        Loan { extent, pending, .. }: Loan,
    ) -> Arc<Self> {
        let addresses = (extent.address, extent.host_address());
        Self::new(
            context,
            heap_id.kind(),
            addresses,
            Backing::Cached(heap_id, extent, bytes),
            pending,
        )
    }

    /// Device or managed memory that is one allocation of the driver's.
    pub fn uncached(context: &Context, kind: MemoryKind, bytes: usize) -> Result<Arc<Self>> {
        context.native().check()?;
        if bytes == 0 {
            return Ok(Self::empty(context, kind));
        }
        let upstream = &context.allocator().upstream;
        // While the device is busy nothing can go back, so what is waiting to serves again.
        let attempt =
            || match upstream.retired.revive(|it: &Block| (it.kind, it.bytes) == (kind, bytes)) {
                Some(block) => Ok(*block),
                None => Block::new(context.native(), kind, bytes),
            };
        let block =
            context.allocator().with_memory(Demand::Bytes(kind, bytes), Owners::Drop, attempt)?;
        let address = block.address;
        let retired = Retired { kind, ..Retired::new(Pending::default(), bytes, block) };
        let backing = Backing::Retired(upstream.freeing, Box::new(retired.into()));
        Ok(Self::new(context, kind, (address, address), backing, Pending::default()))
    }

    /// Like [`mapped`](Self::mapped), if the drop of `keep` frees memory, and so may wait for the device.
    #[cfg(feature = "share")]
    pub fn over(
        context: &Context,
        address: Address,
        bytes: usize,
        keep: impl Any + Send,
    ) -> Arc<Self> {
        let retired = Retired::new(Pending::default(), bytes, keep);
        Self::retiring(context, address, context.allocator().upstream.freeing, retired)
    }

    /// Virtual memory at `address`, which `keep` holds until it is dropped, after the last use.
    pub fn mapped(
        context: &Context,
        address: Address,
        bytes: usize,
        keep: impl Any + Send,
    ) -> Arc<Self> {
        let retired =
            Retired { is_mapping: bytes > 0, ..Retired::new(Pending::default(), bytes, keep) };
        Self::retiring(context, address, context.allocator().upstream.unmapping, retired)
    }

    fn retiring(context: &Context, address: Address, cost: Release, retired: Retired) -> Arc<Self> {
        let backing = Backing::Retired(cost, Box::new(retired.into()));
        Self::new(context, MemoryKind::Device, (address, address), backing, Pending::default())
    }

    /// Like [`mapped`](Self::mapped), for memory of another library's.
    pub fn borrowed(context: &Context, memory: Borrowed, owner: Owner) -> Arc<Self> {
        let Borrowed { kind, address, host, is_read_only } = memory;
        let backing = Backing::Borrowed { owner, is_read_only };
        Self::new(context, kind, (address, host), backing, Pending::default())
    }

    /// A clone of the resource that it holds, if that is a `K`.
    pub fn kept<K: Any + Clone>(&self) -> Option<K> {
        let Backing::Retired(_, retired) = &self.backing else { return None };
        crate::sync::lock(retired).resource.as_ref()?.downcast_ref().cloned()
    }

    /// Whether it was [borrowed](Borrowed) as read-only.
    #[cfg_attr(not(feature = "dlpack"), allow(dead_code))]
    pub fn is_read_only(self: &Arc<Self>) -> bool {
        matches!(self.root().0.backing, Backing::Borrowed { is_read_only: true, .. })
    }

    /// The allocation whose tracker orders it, and which of that one's bytes it has.
    #[inline(always)]
    pub fn root(self: &Arc<Self>) -> (&Arc<Self>, Span) {
        match &self.backing {
            Backing::Part { root, span, .. } => (root, *span),
            _ => (self, Span::WHOLE),
        }
    }

    /// The tracker of an allocation that is no part.
    #[inline]
    pub fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    /// The `bytes` from `offset` on, which are ordered apart from the rest.
    pub fn part(self: &Arc<Self>, offset: usize, bytes: usize) -> Arc<Self> {
        let start = self.root().1.start + offset;
        self.lend(Span { start, end: start + bytes }, self.lender().cloned())
    }

    /// Its hold on its bytes, if they are [lent](Self::lend).
    #[inline]
    pub fn lender(&self) -> Option<&Hold> {
        if let Backing::Part { lender, .. } = &self.backing { lender.as_ref() } else { None }
    }

    /// `span` of the root, as a part that keeps `lender`.
    pub fn lend(self: &Arc<Self>, span: Span, lender: Option<Hold>) -> Arc<Self> {
        let root = self.root().0.clone();
        let addresses = (root.address + span.start as Address, root.host + span.start as Address);
        let backing = Backing::Part { root, span, lender };
        let mut part = Self::new(&self.context, self.kind, addresses, backing, Pending::default());
        if self.is_variable {
            Arc::get_mut(&mut part).expect("it is new").is_variable = true;
        }
        part
    }

    /// Whether `next` is a part of the same buffer that starts where this part ends.
    pub fn adjoins(&self, next: &Self) -> bool {
        let (
            Backing::Part { root, span, lender },
            Backing::Part { root: its_root, span: its_span, lender: its_lender },
        ) = (&self.backing, &next.backing)
        else {
            return false;
        };
        let id = |lender: &Option<Hold>| lender.as_ref().map(|it| Arc::as_ptr(it).addr());
        Arc::ptr_eq(root, its_root) && span.end == its_span.start && id(lender) == id(its_lender)
    }

    /// Its padding, if `next` starts where that ends and one copy may span the two.
    pub fn padding_before(&self, next: &Self) -> Option<Range<Address>> {
        let (
            Backing::Cached(HeapId::Device, extent, bytes),
            Backing::Cached(HeapId::Device, following, _),
        ) = (&self.backing, &next.backing)
        else {
            return None;
        };
        extent.adjoins(following).then(|| self.address + *bytes as Address..next.address)
    }

    /// Where the host reaches the byte that kernels reach at `address`, unless it is device memory.
    #[inline]
    pub fn host_address(&self, address: Address) -> Address {
        address - self.address + self.host
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        if !process::is_live() {
            // A copy may still be running at exit, and a forked child must not run its parent's drops.
            return std::mem::forget(std::mem::take(&mut self.backing));
        }
        let after = self.tracker.take_pending();
        match self.backing {
            Backing::Cached(heap_id, extent, bytes) => {
                self.context.allocator().heap(heap_id).put(extent, bytes, after)
            }
            _ => self.retire(after),
        }
    }
}

impl Allocation {
    #[inline(never)]
    fn retire(&mut self, after: Pending) {
        let upstream = &self.context.allocator().upstream;
        match std::mem::take(&mut self.backing) {
            Backing::Retired(cost, retired) => {
                let retired = retired.into_inner().unwrap_or_else(PoisonError::into_inner);
                upstream.retired.push(cost, Retired { after, ..retired });
            }
            Backing::Divisible(divisible) => {
                divisible.put_rest(self.context.allocator().heap(HeapId::Device), &after)
            }
            Backing::Registered(pinned) => {
                let (owner, kind) = (pinned.take_owner().map(|it| it as _), MemoryKind::Pinned);
                let retired = Retired { owner, kind, ..Retired::new(after, pinned.bytes, pinned) };
                upstream.retired.push(upstream.freeing, retired);
            }
            Backing::Borrowed { owner, .. } if !after.is_over() => {
                let (owner, resource) = (Some(owner as _), None);
                let retired =
                    Retired { owner, resource, kind: self.kind, ..Retired::new(after, 0, ()) };
                upstream.retired.push(Release::Prompt, retired);
                if self.context.device().info().is_cpu {
                    self.context.collect_owners_later();
                }
            }
            Backing::Borrowed { .. }
            | Backing::Part { .. }
            | Backing::Cached(..)
            | Backing::Empty => {}
        }
    }
}
