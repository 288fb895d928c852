//! A context's table of mappings, and the owners of the driver's objects.
//!
//! The table is ours because HIP's answers cannot be used: retaining a handle adds no reference,
//! and only an exact mapping unmaps properly. The types here free at once when dropped, and refer
//! to no `Context`, so that they can be retired.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use smallvec::{SmallVec, smallvec};

use crate::backend::{Address, Grant, Location, PhysicalHandle, Protection, Transport};
use crate::order::Native;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, StateReason, process};

/// Who may use a new mapping.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    /// Only the context's device, in this way.
    OwnDevice(Protection),
    /// The context's device may read and write it, and so may its peers, also those that come later.
    LikeABuffer,
}

pub(crate) struct Space {
    pub native: Arc<Native>,
    ordinal: usize,
    table: Mutex<Table>,
    /// The size of each [`Range`], by its address.
    ranges: Mutex<BTreeMap<Address, usize>>,
}

#[derive(Default)]
struct Table {
    mappings: BTreeMap<Address, Entry>,
    /// The devices with peer access to the context.
    peers: Vec<usize>,
}

type Grants = SmallVec<[Grant; 2]>;

struct Entry {
    bytes: usize,
    reservation: Address,
    mapped: Weak<Mapped>,
    grants: Grants,
    /// It is a tool's, so it is open to peers like any other buffer.
    follows_peers: bool,
}

/// Reserved addresses.
pub(crate) struct Range {
    space: Arc<Space>,
    pub address: Address,
    pub bytes: usize,
    /// [`flush`](Self::flush) freed it, and could not take it again.
    lost: Mutex<bool>,
}

/// Physical memory.
pub(crate) struct Physical {
    pub native: Arc<Native>,
    pub handle: PhysicalHandle,
    pub bytes: usize,
    pub location: Location,
    pub transport: Option<Transport>,
    /// The device that it was created for, or imported by.
    pub ordinal: usize,
}

/// Physical memory at an address.
pub(crate) struct Mapped {
    pub range: Arc<Range>,
    pub physical: Arc<Physical>,
    pub address: Address,
}

impl Table {
    /// The start of the unbroken run of mappings before `address` that have these grants.
    fn alike_from(&self, reservation: Address, address: Address, grants: &[Grant]) -> Address {
        let mut from = address;
        for (&start, entry) in self.mappings.range(reservation..address).rev() {
            if start + entry.bytes as Address != from || entry.grants[..] != *grants {
                break;
            }
            from = start;
        }
        from
    }
}

impl Space {
    pub fn new(native: Arc<Native>, ordinal: usize) -> Arc<Self> {
        Arc::new(Self { native, ordinal, table: Mutex::default(), ranges: Mutex::default() })
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize, alignment: usize) -> Result<Arc<Range>> {
        let address = self.native.call(|driver| driver.reserve(bytes, alignment, 0));
        let address = address.map_err(|error| {
            error.context(format_args!("could not reserve {bytes} bytes of addresses"))
        })?;
        lock(&self.ranges).insert(address, bytes);
        Ok(Arc::new(Range { space: self.clone(), address, bytes, lost: Mutex::new(false) }))
    }

    pub fn create(
        &self,
        bytes: usize,
        location: Location,
        transport: Option<Transport>,
    ) -> Result<Arc<Physical>> {
        let handle = self.native.call(|driver| driver.create_physical(bytes, location, transport));
        let handle = handle.map_err(|error| {
            error.context(format_args!("could not create {bytes} bytes of physical memory"))
        })?;
        Ok(self.adopt(handle, bytes, location, transport))
    }

    pub fn adopt(
        &self,
        handle: PhysicalHandle,
        bytes: usize,
        location: Location,
        transport: Option<Transport>,
    ) -> Arc<Physical> {
        Arc::new(Physical {
            native: self.native.clone(),
            handle,
            bytes,
            location,
            transport,
            ordinal: self.ordinal,
        })
    }

    /// Whether `address` is in one of its ranges, mapped or not. The drivers know only of mappings.
    pub fn is_reserved(&self, address: Address) -> bool {
        let ranges = lock(&self.ranges);
        let last = ranges.range(..=address).next_back();
        last.is_some_and(|(start, &bytes)| address - start < bytes as Address)
    }

    /// The mapping that has `address` in it.
    pub fn find(&self, address: Address) -> Option<Arc<Mapped>> {
        let table = lock(&self.table);
        let (start, entry) = table.mappings.range(..=address).next_back()?;
        (address - start < entry.bytes as Address).then(|| entry.mapped.upgrade())?
    }

    /// Opens the tools' memory to device `ordinal`, now and from now on. The drivers' own peer
    /// access leaves virtual memory out.
    pub fn admit_peer(&self, ordinal: usize) -> Result<()> {
        let mut table = lock(&self.table);
        if !table.peers.contains(&ordinal) {
            let open: Vec<_> = table
                .mappings
                .iter()
                .filter(|(_, entry)| entry.follows_peers)
                .map(|(&start, _)| start)
                .collect();
            open.into_iter().try_for_each(|start| {
                self.grant(&mut table, start, (ordinal, Protection::ReadWrite))
            })?;
            table.peers.push(ordinal);
        }
        Ok(())
    }

    fn grant(&self, table: &mut Table, address: Address, grant: Grant) -> Result<()> {
        let Some(entry) = table.mappings.get(&address) else { return Ok(()) };
        let mut grants = entry.grants.clone();
        grants.retain(|known| known.0 != grant.0);
        grants.insert(grants.partition_point(|known| known.0 < grant.0), grant);
        self.set_access(table, entry.reservation, address, entry.bytes, &grants)?;
        table.mappings.entry(address).and_modify(|entry| entry.grants = grants);
        Ok(())
    }

    fn set_access(
        &self,
        table: &Table,
        reservation: Address,
        address: Address,
        bytes: usize,
        grants: &[Grant],
    ) -> Result<()> {
        let alike_from = || table.alike_from(reservation, address, grants);
        // SAFETY: the range is one whole mapping, and the locked table keeps it and its neighbours.
        self.native.call(|driver| unsafe { driver.set_access(address, bytes, grants, &alike_from) })
    }
}

impl Range {
    /// Whether any of `bytes` from `offset` on are mapped.
    pub fn is_taken(&self, offset: usize, bytes: usize) -> bool {
        self.overlaps(&lock(&self.space.table), offset, bytes)
    }

    fn overlaps(&self, table: &Table, offset: usize, bytes: usize) -> bool {
        let start = self.address + offset as Address;
        let last = table.mappings.range(self.address..start + bytes as Address).next_back();
        last.is_some_and(|(&other, entry)| other + entry.bytes as Address > start)
    }

    /// Maps `physical`, which must fit at this aligned offset.
    pub fn map(
        self: &Arc<Self>,
        offset: usize,
        physical: Arc<Physical>,
        reach: Reach,
    ) -> Result<Arc<Mapped>> {
        let (space, address, bytes) =
            (&self.space, self.address + offset as Address, physical.bytes);
        self.regain(&mut lock(&self.lost))?;
        let mut table = lock(&space.table);
        if self.overlaps(&table, offset, bytes) {
            return Err(Error::invalid(format!(
                "{bytes} bytes at offset {offset} overlap a mapping"
            )));
        }
        let mut grants: Grants = match reach {
            Reach::OwnDevice(protection) => smallvec![(space.ordinal, protection)],
            Reach::LikeABuffer => (table.peers.iter().chain([&space.ordinal]))
                .map(|&it| (it, Protection::ReadWrite))
                .collect(),
        };
        grants.sort();
        // SAFETY: the addresses are reserved and free, and the memory is live.
        space.native.call(|driver| unsafe { driver.map(address, bytes, physical.handle) })?;
        space.set_access(&table, self.address, address, bytes, &grants).inspect_err(|_| {
            // SAFETY: it was just mapped, and nobody has seen it.
            space.native.release(|driver| unsafe { driver.undo_map(address, bytes) });
        })?;
        let mapped = Arc::new(Mapped { range: self.clone(), physical, address });
        let entry = Entry {
            bytes,
            reservation: self.address,
            mapped: Arc::downgrade(&mapped),
            grants,
            follows_peers: matches!(reach, Reach::LikeABuffer),
        };
        table.mappings.insert(address, entry);
        Ok(mapped)
    }

    /// Maps new device memory, like a buffer's.
    pub fn map_new(self: &Arc<Self>, offset: usize, bytes: usize) -> Result<Arc<Mapped>> {
        self.map(offset, self.space.create(bytes, Location::Device, None)?, Reach::LikeABuffer)
    }

    /// With nothing mapped, sees to it that the memory which was has really gone back.
    pub fn flush(&self) -> Result<()> {
        let (native, mut lost) = (&self.space.native, lock(&self.lost));
        if !*lost
            && native.call(|driver| Ok(driver.holds_memory_until_unreserved()))?
            && !self.is_taken(0, self.bytes)
        {
            // SAFETY: the reservation is live and empty.
            native.call(|driver| unsafe { driver.unreserve(self.address, self.bytes) })?;
            *lost = true;
        }
        self.regain(&mut lost)
    }

    fn regain(&self, lost: &mut bool) -> Result<()> {
        if !*lost {
            return Ok(());
        }
        let native = &self.space.native;
        let address = native.call(|driver| driver.reserve(self.bytes, 0, self.address))?;
        if address != self.address {
            // SAFETY: the reservation is new and empty.
            native.release(|driver| unsafe { driver.unreserve(address, self.bytes) });
            let message = format!("something else has taken the addresses at {:#x}", self.address);
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        *lost = false;
        Ok(())
    }
}

impl Mapped {
    pub fn grant(&self, grant: Grant) -> Result<()> {
        let space = &self.range.space;
        space.grant(&mut lock(&space.table), self.address, grant)
    }

    pub fn is_mapped(&self) -> bool {
        self.is_in(&lock(&self.range.space.table))
    }

    fn is_in(&self, table: &Table) -> bool {
        table
            .mappings
            .get(&self.address)
            .is_some_and(|entry| std::ptr::eq(entry.mapped.as_ptr(), self))
    }

    pub fn protection(&self, ordinal: usize) -> Protection {
        let table = lock(&self.range.space.table);
        let grant = table
            .mappings
            .get(&self.address)
            .and_then(|entry| entry.grants.iter().find(|grant| grant.0 == ordinal));
        grant.map_or(Protection::NoAccess, |grant| grant.1)
    }

    /// Unmaps it now, if it is still mapped. After a failure it is.
    ///
    /// # Safety
    /// No queued work uses it, and none will.
    pub unsafe fn unmap(&self) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.unmap_from(&mut lock(&self.range.space.table)) }
    }

    /// The same, but refused while anything else holds it.
    ///
    /// # Safety
    /// No queued work uses it, except through another holder.
    pub unsafe fn unmap_if_sole(self: &Arc<Self>) -> Result<()> {
        // New holders come from `find`, which this lock keeps out until the entry is gone.
        let mut table = lock(&self.range.space.table);
        if Arc::strong_count(self) > 1 {
            let message = "a buffer over the mapping is still alive";
            return Err(Error::invalid_state(StateReason::StillShared, message));
        }
        // SAFETY: there is no other holder, and the caller vouches for the rest.
        unsafe { self.unmap_from(&mut table) }
    }

    unsafe fn unmap_from(&self, table: &mut Table) -> Result<()> {
        let space = &self.range.space;
        if self.is_in(table) {
            space
                .native
                // SAFETY: it is one whole mapping, and the caller says that it is unused.
                .call(|driver| unsafe { driver.unmap(self.address, self.physical.bytes) })?;
            table.mappings.remove(&self.address);
        }
        Ok(())
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let space = &self.range.space;
        space.native.release(|driver| {
            let mut table = lock(&space.table);
            if !self.is_in(&table) {
                return Ok(());
            }
            table.mappings.remove(&self.address);
            // SAFETY: it is one whole mapping, dropped only after its last use has finished.
            unsafe { driver.unmap(self.address, self.physical.bytes) }
        });
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: every mapping of it holds it, so none is left.
        self.native.release(|driver| unsafe { driver.release_physical(self.handle) });
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        if !process::is_live() {
            return;
        }
        lock(&self.space.ranges).remove(&self.address);
        if !*lock(&self.lost) {
            // SAFETY: every mapping in it holds it, so none is left.
            self.space
                .native
                .release(|driver| unsafe { driver.unreserve(self.address, self.bytes) });
        }
    }
}
