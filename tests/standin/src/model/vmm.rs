//! Reservations, physical memory, mappings and access. Both vendors use the same numbers here.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::addresses::{self, Leftover};
use super::device::TOTAL_MEMORY;
use super::memory::{Allocation, Kind, Storage};
use super::objects::Objects;
use super::{Args, Done, INVALID_VALUE, NOT_SUPPORTED, Row, State, Stop, forbid, require};
use crate::{Fabric, Spec};

/// Access flags.
pub(super) const READ: i32 = 1;
pub(super) const WRITE: i32 = 3;
/// Handle types.
pub(super) const FD: i32 = 1;
pub(super) const FABRIC: i32 = 8;
/// Location types.
const DEVICE: i32 = 1;
const HOST: i32 = 2;
const HOST_NUMA: i32 = 3;

const PAGE: usize = 4 << 10;
const LARGE_PAGE: usize = 2 << 20;

pub(super) struct Physical {
    pub storage: Storage,
    /// `None` for the host.
    pub device: Option<i32>,
    pub handle_type: i32,
}

struct Mapping {
    handle: u64,
    physical: Arc<Physical>,
    /// By device.
    access: HashMap<i32, i32>,
}

struct Reservation {
    len: usize,
    /// What was once mapped here, by its start. From 7.0, HIP keeps it while the CPU's mapping stays.
    held: BTreeMap<u64, (Arc<Physical>, Leftover)>,
    /// HIP has erased it, in forgetting an earlier range at its address.
    is_forgotten: bool,
    /// A failure has left it, and a drop cannot help leaking it.
    is_excused: bool,
}

pub(super) struct Virtual {
    pub handles: Objects<Arc<Physical>>,
    reservations: BTreeMap<u64, Reservation>,
    /// Each is also an allocation.
    mappings: BTreeMap<u64, Mapping>,
    /// Mappings that a failure has left, which a drop cannot help leaking.
    excused: HashSet<u64>,
    next_address: u64,
    /// Where ranges are forgotten late: those that were freed, as start and length.
    freed: Vec<(u64, usize)>,
    /// There an empty reservation is no leak, since it cannot be freed safely.
    may_keep_ranges: bool,
}

impl Virtual {
    pub fn new(spec: &Spec) -> Self {
        Self {
            handles: Objects::new("physical handle"),
            reservations: BTreeMap::new(),
            mappings: BTreeMap::new(),
            excused: HashSet::new(),
            next_address: addresses::first(spec),
            freed: Vec::new(),
            may_keep_ranges: spec.forgets_ranges_late(),
        }
    }

    pub fn kinds(&self) -> Vec<&'static str> {
        let ranges =
            self.reservations.values().filter(|range| !range.is_excused && !self.may_keep_ranges);
        let mappings = self.mappings.keys().filter(|start| !self.excused.contains(start));
        let kinds = ranges.map(|_| "reservation").chain(mappings.map(|_| "mapping"));
        kinds.chain(self.handles.kinds()).collect()
    }

    pub fn has_mappings(&self) -> bool {
        !self.mappings.is_empty()
    }

    fn is_forgotten(&self, address: u64) -> bool {
        self.reservation(address, 1).is_some_and(|start| self.reservations[&start].is_forgotten)
    }

    /// Lets what is at `address` leak.
    pub fn excuse(&mut self, address: u64) {
        if let Some((_, range)) = self.reservations.range_mut(..=address).next_back() {
            range.is_excused = true;
        }
        self.excused.extend(self.mappings.contains_key(&address).then_some(address));
    }

    /// Addresses that have never been used, and that the host cannot use. A gap follows them.
    pub fn new_addresses(&mut self, len: usize) -> u64 {
        let next = self.next_address + (len + 1).next_multiple_of(LARGE_PAGE) as u64;
        std::mem::replace(&mut self.next_address, next)
    }

    /// All physical memory that has not gone back, with repeats.
    pub fn taken(&self) -> impl Iterator<Item = &Arc<Physical>> {
        let held = self.reservations.values().flat_map(|range| range.held.values());
        (self.handles.live.values().map(|(_, physical)| physical))
            .chain(self.mappings.values().map(|mapping| &mapping.physical))
            .chain(held.filter(|(_, leftover)| leftover.is_there()).map(|(physical, _)| physical))
    }

    pub fn taken_bytes(&self, device: i32) -> usize {
        let mut seen = HashSet::new();
        let own = self.taken().filter(|it| it.device == Some(device));
        own.filter(|it| seen.insert(Arc::as_ptr(it))).map(|it| it.storage.len).sum()
    }

    /// Forbids more than `device` may do to the mapping at `start`.
    pub fn forbid_beyond_access(&self, start: u64, device: i32, needed: i32) -> Done {
        let access = self.mappings[&start].access.get(&device).copied().unwrap_or(0);
        forbid(access & needed != needed, "the device lacks that access to the mapping")
    }

    /// The start of the reservation that holds a range.
    fn reservation(&self, address: u64, len: usize) -> Option<u64> {
        let (&start, range) = self.reservations.range(..=address).next_back()?;
        ((address - start) as usize + len <= range.len).then_some(start)
    }

    /// The starts of the mappings that make up exactly this range.
    fn whole_mappings(&self, address: u64, len: usize) -> Option<Vec<u64>> {
        let (mut starts, mut next) = (Vec::new(), address);
        while next < address + len as u64 {
            starts.push(next);
            next += self.mappings.get(&next)?.len() as u64;
        }
        (next == address + len as u64).then_some(starts)
    }
}

impl Mapping {
    fn len(&self) -> usize {
        self.physical.storage.len
    }
}

pub(super) const CALLS: &[Row] = &[
    ("cuMemGetAllocationGranularity hipMemGetAllocationGranularity", |s, a| {
        s.requested(a, 1).and_then(|_| a.put(0, s.granularity()))
    }),
    ("cuMemAddressReserve hipMemAddressReserve", reserve),
    ("cuMemAddressFree hipMemAddressFree", unreserve),
    ("cuMemCreate hipMemCreate", create),
    ("cuMemRelease hipMemRelease", |s, a| {
        let context = s.current_or_dead()?;
        s.vmm.handles.remove(a.word(0), context).and(s.current().map(drop))
    }),
    ("cuMemRetainAllocationHandle hipMemRetainAllocationHandle", |s, a| {
        let (context, start) = (s.current()?, s.allocation(a.word(1), 1)?);
        let mapping = s.vmm.mappings.get(&start);
        forbid(mapping.is_none() && s.spec.is_hip(), "an ordinary allocation crashes it")?;
        let Mapping { handle, physical, .. } = mapping.ok_or(Stop::Status(INVALID_VALUE))?;
        // HIP adds no reference.
        a.put(
            0,
            if s.spec.is_hip() { *handle } else { s.vmm.handles.add(context, physical.clone()) },
        )
    }),
    ("cuMemMap hipMemMap", map),
    ("cuMemSetAccess hipMemSetAccess", set_access),
    ("cuMemUnmap hipMemUnmap", unmap),
];

impl State {
    fn granularity(&self) -> usize {
        self.spec.by_vendor(LARGE_PAGE, PAGE)
    }

    /// The device, or the host, and the handle type that an argument's properties ask for.
    fn requested(&mut self, args: &Args, index: usize) -> Done<(Option<i32>, i32)> {
        let context = self.current()?;
        let [kind, handle_type, location, id] = args.list::<[i32; 4]>(index, 1)?[0];
        let has_fabric = !self.spec.is_hip() && self.spec.version >= (12, 3);
        let is_known = [0, FD].contains(&handle_type) || handle_type == FABRIC && has_fabric;
        require(kind == 1 && is_known, INVALID_VALUE)?;
        require(handle_type == 0 || !self.spec.is_hip_in(..(6, 2)), NOT_SUPPORTED)?;
        if location == DEVICE {
            return self.gpu(id).map(|_| (Some(id), handle_type));
        }
        let (host, since) = self.spec.by_vendor((HOST_NUMA, (12, 2)), (HOST, (7, 2)));
        require(location == host && id == 0 && self.spec.version >= since, INVALID_VALUE)?;
        // HIP accepts the host, and takes the memory from the current device.
        Ok((self.spec.is_hip().then(|| self.contexts.device_of(context)), handle_type))
    }

    pub(super) fn require_fabric(&self) -> Done {
        require(self.spec.fabric != Fabric::Absent, NOT_SUPPORTED)?;
        require(self.spec.fabric == Fabric::Permitted, 800)
    }
}

fn reserve(state: &mut State, args: &Args) -> Done {
    state.current()?;
    let (len, alignment, hint) = (args.size(1), args.size(2), args.word(3));
    let is_aligned = (len | hint as usize).is_multiple_of(PAGE) && alignment.count_ones() <= 1;
    require(len > 0 && is_aligned && args.word(4) == 0, INVALID_VALUE)?;
    require(len < 1 << 47, 2)?;
    forbid(alignment > LARGE_PAGE, "so large an alignment is not modelled")?;
    let below = state.vmm.reservations.range(..hint + len as u64).next_back();
    let is_taken = below.is_some_and(|(start, range)| start + range.len as u64 > hint);
    let is_free = hint != 0 && !is_taken && !state.freed_addresses_are_taken;
    // Like the kernel, it gives out the addresses that were freed last.
    let freed = &mut state.vmm.freed;
    let reused = freed.iter().rposition(|it| len <= it.1 && (hint == 0 || is_free && hint == it.0));
    let start = match reused.map(|index| freed.remove(index)) {
        Some((start, _)) => start,
        None if is_free => hint,
        None => state.vmm.new_addresses(len),
    };
    let (held, is_forgotten) = (BTreeMap::new(), reused.is_some());
    state
        .vmm
        .reservations
        .insert(start, Reservation { len, held, is_forgotten, is_excused: false });
    args.put(0, start)
}

fn unreserve(state: &mut State, args: &Args) -> Done {
    state.current_or_dead()?;
    let (vmm, start, len) = (&mut state.vmm, args.word(0), args.size(1));
    let is_exact = vmm.reservations.get(&start).is_some_and(|range| range.len == len);
    forbid(!is_exact, "not exactly one live reservation")?;
    for (mapping, _) in vmm.mappings.range(start..start + len as u64) {
        forbid(!vmm.excused.contains(mapping), "something is still mapped in it")?;
    }
    require(vmm.mappings.range(start..start + len as u64).next().is_none(), INVALID_VALUE)?;
    vmm.reservations.remove(&start);
    vmm.freed.extend(vmm.may_keep_ranges.then_some((start, len)));
    state.current().map(drop)
}

fn create(state: &mut State, args: &Args) -> Done {
    let (context, len, (device, handle_type)) =
        (state.current()?, args.size(1), state.requested(args, 2)?);
    let is_granular = len > 0 && len.is_multiple_of(state.granularity());
    require(is_granular && args.word(3) == 0, INVALID_VALUE)?;
    if handle_type == FABRIC {
        state.require_fabric()?;
    }
    let is_elsewhere = device.is_some_and(|device| device != state.contexts.device_of(context));
    forbid(is_elsewhere, "the memory's device is not current")?;
    require(len <= if device.is_some() { state.free_bytes()? } else { TOTAL_MEMORY }, 2)?;
    let physical = Arc::new(Physical { storage: Storage::new(len), device, handle_type });
    args.put(0, state.vmm.handles.add(context, physical))
}

fn map(state: &mut State, args: &Args) -> Done {
    let (context, start, len, handle) =
        (state.current()?, args.word(0), args.size(1), args.word(3));
    let physical = state.vmm.handles.any(handle)?.1.clone();
    let is_granular = (start as usize | len).is_multiple_of(state.granularity());
    require(is_granular && args.word(2) == 0 && args.word(4) == 0, INVALID_VALUE)?;
    forbid(state.vmm.reservation(start, len).is_none(), "a range outside every reservation")?;
    let below = state.vmm.mappings.range(..start + len as u64).next_back();
    forbid(below.is_some_and(|(at, it)| at + it.len() as u64 > start), "it overlaps a mapping")?;
    if len != physical.storage.len || state.vmm.is_forgotten(start) {
        // HIP reports success, and the failure shows when access is set.
        return require(state.spec.is_hip(), NOT_SUPPORTED);
    }
    // The CPU's new mapping replaces those that were left there.
    if let Some((_, range)) = state.vmm.reservations.range_mut(..=start).next_back() {
        range.held.retain(|at, _| !(start..start + len as u64).contains(at));
    }
    let allocation = Allocation::over(Kind::Mapped, physical.storage.start, len);
    state.memory.live.insert(start, (context, allocation));
    state.vmm.mappings.insert(start, Mapping { handle, physical, access: HashMap::new() });
    Ok(())
}

fn set_access(state: &mut State, args: &Args) -> Done {
    state.current()?;
    let (address, len) = (args.word(0), args.size(1));
    let starts = state.vmm.whole_mappings(address, len).filter(|starts| !starts.is_empty());
    let is_partial = starts.is_none() && state.allocation(address, 1).is_ok();
    forbid(is_partial, "part of a mapping, which only some releases accept")?;
    let starts = starts.ok_or(Stop::Status(INVALID_VALUE))?;
    if state.spec.is_hip_in((7, 2)..=(7, 2)) {
        let Virtual { mappings, .. } = &state.vmm;
        let base = state.vmm.reservation(address, len).unwrap_or(address);
        let own = mappings[&address].len();
        require(mappings.range(base..address).all(|(_, it)| it.len() == own), INVALID_VALUE)?;
    }
    for [location, device, flags] in args.list::<[i32; 3]>(2, args.size(3))? {
        require(location == DEVICE && [0, READ, WRITE].contains(&flags), INVALID_VALUE)?;
        state.gpu(device)?;
        for &start in &starts {
            state.vmm.mappings.entry(start).and_modify(|it| _ = it.access.insert(device, flags));
        }
    }
    Ok(())
}

fn unmap(state: &mut State, args: &Args) -> Done {
    let (context, start, len) = (state.current_or_dead()?, args.word(0), args.size(1));
    forbid(state.vmm.is_forgotten(start), "a crash: HIP has forgotten the reservation")?;
    // This is how a map that failed unseen is undone.
    require(!state.spec.is_hip() || state.allocation(start, 1).is_ok(), INVALID_VALUE)?;
    let is_exact = state.vmm.mappings.get(&start).is_some_and(|mapping| mapping.len() == len);
    forbid(!is_exact, "not exactly one mapping")?;
    state.forbid_in_use(start)?;
    state.memory.remove(start, context)?;
    let held = state.vmm.mappings.remove(&start).filter(|_| state.spec.is_hip_in((7, 0)..));
    if let Some((_, range)) = state.vmm.reservations.range_mut(..=start).next_back() {
        range.held.extend(held.map(|it| (start, (it.physical, Leftover::new(start, len)))));
    }
    state.vmm.excused.remove(&start);
    state.current().map(drop)
}
