//! Addresses with nothing behind them.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::physical::expect_aligned;
use super::{Location, Mapping, PhysicalMemory, Protection};
use crate::alloc::space::{Range, Reach};
use crate::alloc::{Demand, Owners};
use crate::backend::Address;
use crate::memory::{Allocation, Buffer, byte_size};
use crate::order::Deadline;
use crate::runtime::Context;
use crate::{Error, Result};

/// A range of device addresses, which takes no memory until some is mapped there. Clones share it.
#[derive(Clone)]
pub struct Reservation {
    range: Arc<Range>,
    context: Context,
}

impl Context {
    /// Reserves `bytes` of addresses: a multiple of the [granularity](Self::granularity).
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        Ok(Reservation { range: self.reserve_range(bytes)?, context: self.clone() })
    }

    pub(crate) fn reserve_range(&self, bytes: usize) -> Result<Arc<Range>> {
        self.expect_granules(bytes, Location::Device)?;
        let granularity = self.granularity(Location::Device)?;
        self.allocator()
            .with_memory(Demand::Unknown, Owners::Drop, || self.space().reserve(bytes, granularity))
    }
}

impl Reservation {
    /// Its first address.
    pub fn address(&self) -> u64 {
        self.range.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.range.bytes
    }

    fn expect_within(&self, offset: usize, bytes: usize) -> Result<()> {
        if offset.checked_add(bytes).is_some_and(|end| end <= self.bytes()) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{bytes} bytes at offset {offset} pass the end of a reservation of {}",
            self.bytes()
        )))
    }

    /// Maps all of `memory` at `offset`, and gives this context's device that `protection`.
    ///
    /// The same memory may be mapped many times. It may be that of another device which this one
    /// [can access](crate::Device::can_access).
    ///
    /// # Safety
    ///
    /// polygpu orders work by buffer, and knows nothing of protections. So:
    /// - uses of the same memory through different [buffers](Self::buffer) must be ordered by you, and
    /// - no work may exceed the protection that its device has when it runs.
    pub unsafe fn map(
        &self,
        offset: usize,
        memory: &PhysicalMemory,
        protection: Protection,
    ) -> Result<Mapping> {
        let (context, physical) = (&self.context, &memory.physical);
        expect_aligned("the offset", offset, context.granularity(physical.location)?)?;
        self.expect_within(offset, physical.bytes)?;
        if memory.context.device().runtime() != context.device().runtime() {
            context.expect_own(&memory.context, "the physical memory")?;
        }
        physical.expect_reachable_by(context.device())?;
        if self.range.is_taken(offset, physical.bytes) {
            // It may be a dropped mapping that is only waiting for its last use.
            context.allocator().release_mappings(Deadline::Never)?;
        }
        Ok(Mapping::new(
            context,
            self.range.map(offset, physical.clone(), Reach::OwnDevice(protection))?,
        ))
    }

    /// A buffer over `len` elements from byte `offset` on, all of which must be mapped.
    /// It may span mappings, and keeps them mapped.
    pub fn buffer<T: Pod>(&self, offset: usize, len: usize) -> Result<Buffer<T>> {
        self.context.native().check()?;
        let bytes = byte_size::<T>(len)?;
        self.expect_within(offset, bytes)?;
        if !offset.is_multiple_of(align_of::<T>()) {
            return Err(Error::invalid(format!(
                "offset {offset} is not aligned for `{}`",
                std::any::type_name::<T>()
            )));
        }
        let (start, mut mappings) = (self.address() + offset as Address, Vec::new());
        let mut next = start;
        while next < start + bytes as Address {
            let unmapped =
                || Error::invalid(format!("nothing is mapped at offset {}", next - self.address()));
            let mapped = self.context.space().find(next).ok_or_else(unmapped)?;
            next = mapped.address + mapped.physical.bytes as Address;
            mappings.push(mapped);
        }
        Ok(Buffer::new(Allocation::mapped(&self.context, start, bytes, mappings), len))
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reservation({} bytes at {:#x})", self.bytes(), self.address())
    }
}
