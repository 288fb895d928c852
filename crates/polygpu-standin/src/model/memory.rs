//! Device memory and copies. All host memory is pageable.

use polygpu_sys::hip::hipPointerAttribute_t;

use super::device::TOTAL_MEMORY;
use super::{Args, Done, Row, State, Stop, forbid, require};

/// Its bytes start as `0xcd`, and its handle is their aligned address.
pub(super) struct Allocation {
    storage: Vec<u8>,
    len: usize,
}

const ALIGNMENT: usize = 256;

pub(super) const CALLS: &[Row] = &[
    ("cuMemAlloc_v2 hipMalloc", allocate),
    ("cuMemFree_v2 hipFree", |s, a| {
        let context = s.current_or_dead()?;
        s.forbid_in_use(a.word(0))?;
        s.memory.remove(a.word(0), context).and(s.current().map(drop))
    }),
    ("cuMemGetInfo_v2 hipMemGetInfo", |s, a| a.put(0, s.free_bytes()?).and(a.put(1, TOTAL_MEMORY))),
    ("cuPointerGetAttributes", |s, a| {
        forbid(a.list::<i32>(1, a.int(0) as usize)? != [2], "only the memory type is modelled")?;
        a.write(a.list(2, 1)?[0], &[s.memory_type(a.word(3))])
    }),
    ("hipPointerGetAttributes", |s, a| {
        let mut attributes = hipPointerAttribute_t { device: -2, ..Default::default() };
        attributes.kind.0 = s.memory_type(a.word(1));
        a.put(0, attributes)
    }),
    ("cuMemcpyHtoDAsync_v2 hipMemcpyHtoDAsync", |s, a| {
        store(s, a.word(0), a.list(1, a.size(2))?, a.word(3))
    }),
    ("cuMemcpyDtoHAsync_v2 hipMemcpyDtoHAsync", |s, a| {
        s.own_allocation(a.word(1), a.size(2))?;
        s.synchronize(a.word(3))?;
        a.write(a.word(0), s.bytes(a.word(1), a.size(2))?)
    }),
    ("cuMemcpyDtoDAsync_v2 hipMemcpyDtoDAsync", |s, a| {
        let (target, source, len) = (a.word(0), a.word(1), a.size(2));
        let uses = vec![s.own_allocation(target, len)?, s.own_allocation(source, len)?];
        s.enqueue(a.word(3), uses, move |s| {
            let bytes = s.bytes(source, len)?.to_vec();
            s.bytes(target, len).map(|target| target.copy_from_slice(&bytes))
        })
    }),
    ("cuMemsetD8Async hipMemsetD8Async", fill::<1>),
    ("cuMemsetD16Async hipMemsetD16Async", fill::<2>),
    ("cuMemsetD32Async hipMemsetD32Async", fill::<4>),
];

fn allocate(state: &mut State, args: &Args) -> Done {
    let (context, len) = (state.current()?, args.size(1));
    if len == 0 {
        return require(state.spec.is_hip(), super::INVALID_VALUE).and_then(|()| args.put(0, 0u64));
    }
    require(len <= state.free_bytes()?, 2)?;
    let storage = vec![0xcd; len + ALIGNMENT];
    let address = (storage.as_ptr() as usize).next_multiple_of(ALIGNMENT) as u64;
    state.memory.live.insert(address, (context, Allocation { storage, len }));
    args.put(0, address)
}

fn fill<const WIDTH: usize>(state: &mut State, args: &Args) -> Done {
    forbid(!args.size(0).is_multiple_of(WIDTH), "a misaligned address")?;
    let bytes = args.int(1).to_le_bytes()[..WIDTH].repeat(args.size(2));
    store(state, args.word(0), bytes, args.word(3))
}

fn store(state: &mut State, target: u64, bytes: Vec<u8>, stream: u64) -> Done {
    let uses = vec![state.own_allocation(target, bytes.len())?];
    state.enqueue(stream, uses, move |state| {
        state.bytes(target, bytes.len()).map(|target| target.copy_from_slice(&bytes))
    })
}

impl State {
    fn free_bytes(&mut self) -> Done<usize> {
        let context = self.current()?;
        let own = self.memory.live.values().filter(|(owner, _)| *owner == context);
        Ok(TOTAL_MEMORY - own.map(|(_, allocation)| allocation.len).sum::<usize>())
    }

    /// Both vendors give 2 for device memory, and 0 for ordinary memory.
    fn memory_type(&self, address: u64) -> i32 {
        self.allocation(address, 1).map_or(0, |_| 2)
    }

    /// The start of the allocation that holds the range.
    fn allocation(&self, address: u64, len: usize) -> Done<u64> {
        let below = self.memory.live.range(..=address).next_back();
        let holder = below.filter(|(start, (_, it))| (address - **start) as usize + len <= it.len);
        let outside = || Stop::Violation("a range outside every live allocation".into());
        holder.map(|(&start, _)| start).ok_or_else(outside)
    }

    /// The same, for an allocation that has to be the current context's.
    pub(super) fn own_allocation(&mut self, address: u64, len: usize) -> Done<u64> {
        let (context, start) = (self.current()?, self.allocation(address, len)?);
        self.memory.get(start, context).map(|_| start)
    }

    pub(super) fn bytes(&mut self, address: u64, len: usize) -> Done<&mut [u8]> {
        let start = self.allocation(address, len)?;
        let storage = &mut self.memory.any(start)?.1.storage;
        let offset = address as usize - storage.as_ptr() as usize;
        Ok(&mut storage[offset..][..len])
    }
}
