//! Device, managed, pinned and registered memory, and what the driver knows of an address.

use polygpu_sys::cuda::*;
use polygpu_sys::hip::*;

use super::device::TOTAL_MEMORY;
use super::{Args, Done, Row, State, Stop, forbid, require};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Device,
    Managed,
    Pinned,
    Registered,
    /// Physical memory in a reservation.
    Mapped,
    /// Another process's, by its IPC handle.
    Opened,
}

impl Kind {
    fn is_device(self) -> bool {
        matches!(self, Self::Device | Self::Mapped | Self::Opened)
    }

    fn is_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Registered)
    }
}

/// Aligned bytes, which start as `0xcd`.
pub(super) struct Storage {
    pub start: u64,
    pub len: usize,
    _bytes: Vec<u8>,
}

impl Storage {
    pub fn new(len: usize) -> Self {
        let mut _bytes = vec![0xcd; len + ALIGNMENT];
        let start = (_bytes.as_mut_ptr() as usize).next_multiple_of(ALIGNMENT) as u64;
        Self { start, len, _bytes }
    }
}

/// Its handle is the address at which a device reaches it.
pub(super) struct Allocation {
    pub kind: Kind,
    /// Where its bytes are.
    pub host: u64,
    pub len: usize,
    _storage: Option<Storage>,
}

impl Allocation {
    /// Over bytes that something else keeps alive.
    pub fn over(kind: Kind, host: u64, len: usize) -> Self {
        Self { kind, host, len, _storage: None }
    }
}

const ALIGNMENT: usize = 256;
/// The flags for portable and mapped, the same for both vendors.
const PORTABLE_AND_MAPPED: i32 = 3;
/// What HIP adds to registered memory's address for the device. The host cannot use the sum.
const HIP_MAPPING_OFFSET: u64 = 1 << 52;

pub(super) const CALLS: &[Row] = &[
    ("cuMemAlloc_v2 hipMalloc", |s, a| allocate(s, a, Kind::Device)),
    ("cuMemAllocManaged hipMallocManaged", |s, a| {
        forbid(a.int(2) != 1, "only global attachment is modelled")?;
        allocate(s, a, Kind::Managed)
    }),
    ("cuMemHostAlloc hipHostMalloc", |s, a| allocate(s, a, Kind::Pinned)),
    ("cuMemHostRegister_v2 hipHostRegister", register),
    ("cuMemFree_v2 hipFree", |s, a| s.free(a.word(0), &[Kind::Device, Kind::Managed])),
    ("cuMemFreeHost hipHostFree", |s, a| s.free(a.word(0), &[Kind::Pinned])),
    ("cuMemHostUnregister hipHostUnregister", |s, a| {
        s.free(a.word(0) + s.mapping_offset(), &[Kind::Registered])
    }),
    ("cuMemHostGetDevicePointer_v2 hipHostGetDevicePointer", |s, a| {
        s.current()?;
        a.put(0, s.mapped(a.word(1)).ok_or(Stop::Status(super::INVALID_VALUE))?)
    }),
    ("cuMemGetInfo_v2 hipMemGetInfo", |s, a| a.put(0, s.free_bytes()?).and(a.put(1, TOTAL_MEMORY))),
    ("cuMemGetAddressRange_v2 hipMemGetAddressRange", |s, a| {
        s.current()?;
        let start = s.known(a.word(2)).ok_or(Stop::Status(500))?;
        let Allocation { kind, len, .. } = s.memory.any(start)?.1;
        let has_base = !(s.spec.is_hip() && kind == Kind::Registered);
        a.put(0, if has_base { start } else { 0 }).and(a.put(1, len))
    }),
    ("cuPointerGetAttributes", cuda_attributes),
    ("hipPointerGetAttributes", hip_attributes),
];

fn check_request(state: &mut State, args: &Args, kind: Kind) -> Done<(u64, usize)> {
    let is_modelled = !kind.is_host() || args.int(2) == PORTABLE_AND_MAPPED;
    forbid(!is_modelled, "only portable, mapped host memory is modelled")?;
    forbid(args.size(1) == 0, "0 bytes, which gives null or an error, by vendor and call")?;
    Ok((state.current()?, args.size(1)))
}

fn allocate(state: &mut State, args: &Args, kind: Kind) -> Done {
    let (context, len) = check_request(state, args, kind)?;
    require(len <= if kind == Kind::Device { state.free_bytes()? } else { TOTAL_MEMORY }, 2)?;
    let storage = Storage::new(len);
    let (host, _storage) = (storage.start, Some(storage));
    state.memory.live.insert(host, (context, Allocation { kind, host, len, _storage }));
    args.put(0, host)
}

fn register(state: &mut State, args: &Args) -> Done {
    let (kind, host) = (Kind::Registered, args.word(0));
    let (context, len) = check_request(state, args, kind)?;
    let overlaps = |it: &Allocation| it.host < host + len as u64 && host < it.host + it.len as u64;
    require(!state.memory.live.values().any(|(_, it)| overlaps(it)), 712)?;
    let allocation = Allocation::over(kind, host, len);
    state.memory.live.insert(host + state.mapping_offset(), (context, allocation));
    Ok(())
}

fn cuda_attributes(state: &mut State, args: &Args) -> Done {
    let (found, count) = (state.describe(args.word(3)), args.int(0) as usize);
    for (attribute, output) in args.list(1, count)?.into_iter().zip(args.list(2, count)?) {
        let value = match (CUpointer_attribute(attribute), found) {
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Some((kind, _))) => 2 - i32::from(kind.is_host()),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, Some((kind, _))) => (kind == Kind::Managed).into(),
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE | CU_POINTER_ATTRIBUTE_IS_MANAGED, None) => 0,
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, _) => found.map_or(-2, |(_, device)| device),
            (other, _) => return forbid(true, &format!("{other:?} is not modelled")),
        };
        args.write(output, &[value])?;
    }
    Ok(())
}

fn hip_attributes(state: &mut State, args: &Args) -> Done {
    require(args.word(1) != 0, super::INVALID_VALUE)?;
    let mut attributes = hipPointerAttribute_t { device: -2, ..Default::default() };
    if let Some((kind, device)) = state.describe(args.word(1)) {
        (attributes.device, attributes.isManaged) = (device, (kind == Kind::Managed).into());
        attributes.kind = match kind {
            Kind::Device | Kind::Mapped | Kind::Opened => hipMemoryType(2),
            Kind::Managed => hipMemoryTypeManaged,
            Kind::Pinned | Kind::Registered => hipMemoryTypeHost,
        };
    }
    args.put(0, attributes)
}

impl State {
    fn mapping_offset(&self) -> u64 {
        self.spec.by_vendor(0, HIP_MAPPING_OFFSET)
    }

    pub(super) fn free(&mut self, start: u64, kinds: &[Kind]) -> Done {
        let context = self.current_or_dead()?;
        self.forbid_in_use(start)?;
        let kind = self.memory.get(start, context)?.kind;
        forbid(!kinds.contains(&kind), "memory of another kind")?;
        self.sharing.give_back(start)?;
        self.memory.remove(start, context).and(self.current().map(drop))
    }

    pub(super) fn free_bytes(&mut self) -> Done<usize> {
        let context = self.current()?;
        let all = self.memory.live.values();
        let own = all.filter(|(owner, it)| *owner == context && it.kind == Kind::Device);
        let physical = self.vmm.taken_bytes(self.contexts.device_of(context));
        let arguments = self.graphs.argument_bytes(context);
        Ok(TOTAL_MEMORY
            - physical
            - arguments
            - own.map(|(_, allocation)| allocation.len).sum::<usize>())
    }

    /// Where a device reaches the host's byte at `host`, unless that is pageable.
    pub(super) fn mapped(&self, host: u64) -> Option<u64> {
        self.memory.live.iter().find_map(|(start, (_, it))| {
            let offset = host.checked_sub(it.host).filter(|&offset| offset < it.len as u64)?;
            (!it.kind.is_device()).then_some(start + offset)
        })
    }

    /// Whether HIP takes the memory at a device address for the host's.
    pub(super) fn counts_as_host(&self, address: u64) -> Done<bool> {
        Ok(!self.memory.live[&self.allocation(address, 1)?].1.kind.is_device())
    }

    pub(super) fn is_managed(&self, address: u64) -> Done<bool> {
        Ok(matches!(self.memory.live[&self.allocation(address, 1)?].1.kind, Kind::Managed))
    }

    /// The allocation that holds a byte, given by either side's address.
    fn known(&self, address: u64) -> Option<u64> {
        self.allocation(self.mapped(address).unwrap_or(address), 1).ok()
    }

    /// The kind and the device of the memory at `address`.
    fn describe(&self, address: u64) -> Option<(Kind, i32)> {
        let (owner, allocation) = &self.memory.live[&self.known(address)?];
        Some((allocation.kind, self.contexts.device_of(*owner)))
    }

    /// The start of the allocation that holds a range of device addresses.
    pub(super) fn allocation(&self, address: u64, len: usize) -> Done<u64> {
        let below = self.memory.live.range(..=address).next_back();
        let holder = below.filter(|(start, (_, it))| (address - **start) as usize + len <= it.len);
        let outside = || Stop::Violation("a range outside every live allocation".into());
        holder.map(|(&start, _)| start).ok_or_else(outside)
    }

    /// The parts of a range of device addresses, each with the start of its allocation and with
    /// the host's addresses. Only adjoining mappings make more than one.
    fn parts(&self, address: u64, len: usize) -> Done<Vec<(u64, u64, usize)>> {
        let (mut parts, mut done) = (Vec::new(), 0);
        while done < len || parts.is_empty() {
            let at = address + done as u64;
            let start = self.allocation(at, len.min(1))?;
            let (it, offset) = (&self.memory.live[&start].1, at - start);
            let part = (len - done).min(it.len - offset as usize);
            if it.kind != Kind::Mapped {
                self.allocation(address, len)?;
            }
            parts.push((start, it.host + offset, part));
            done += part;
        }
        Ok(parts)
    }

    /// The allocations that hold a range, to which the current context must have `access`.
    pub(super) fn reachable(&mut self, address: u64, len: usize, access: i32) -> Done<Vec<u64>> {
        self.current().and_then(|context| self.reachable_by(context, address, len, access))
    }

    pub(super) fn is_mapped(&self, address: u64) -> Done<bool> {
        let start = self.parts(address, 1)?[0].0;
        Ok(self.memory.live[&start].1.kind == Kind::Mapped)
    }

    pub(super) fn reachable_by(
        &mut self,
        context: u64,
        address: u64,
        len: usize,
        access: i32,
    ) -> Done<Vec<u64>> {
        let starts: Vec<_> = self.parts(address, len)?.iter().map(|part| part.0).collect();
        for &start in &starts {
            let (owner, Allocation { kind, .. }) = self.memory.live[&start];
            // Peer access leaves mappings out.
            if kind == Kind::Mapped {
                self.vmm.forbid_beyond_access(start, self.contexts.device_of(context), access)?;
            } else if kind.is_device() && !self.contexts.peers.contains(&(context, owner)) {
                self.memory.get(start, context)?;
            }
        }
        Ok(starts)
    }

    pub(super) fn read(&self, address: u64, len: usize) -> Done<Vec<u8>> {
        let parts = self.parts(address, len)?.into_iter().map(|(_, host, len)| {
            // SAFETY: it is within a live allocation, whose bytes are kept alive.
            unsafe { std::slice::from_raw_parts(host as *const u8, len) }
        });
        Ok(parts.collect::<Vec<_>>().concat())
    }

    pub(super) fn write(&mut self, address: u64, mut bytes: &[u8]) -> Done {
        for (_, host, len) in self.parts(address, bytes.len())? {
            // SAFETY: as in `read`, and the parts are as long as `bytes` together.
            unsafe { (host as *mut u8).copy_from(bytes.as_ptr(), len) };
            bytes = &bytes[len..];
        }
        Ok(())
    }
}
