//! Small pieces of pinned memory, each of which knows when a stream is finished with it.
//!
//! A slot is a word and some bytes. The host sets the word when it takes the slot, and the stream
//! clears it behind the work that needs the slot. So asking costs no call, and stays possible after
//! the stream is destroyed, where asking an event would make HIP read that stream.
//!
//! Slots are cut from slabs, which stay until the context goes, since freeing one would wait for
//! the whole device. They number a small multiple of the most that were ever in flight.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use polygpu_sys::hip::*;

use super::context::Context;
use crate::Result;
use crate::backend::vendor::within;
use crate::backend::{Address, Memory, MemoryKind, StreamHandle, pointer};
use crate::sync::lock;

/// The word has a cache line to itself.
const HEADER_BYTES: usize = 64;
const SLAB_BYTES: usize = 256 << 10;
/// How many slots are tried before a new slab is cut. A few may belong to a stream that is stuck.
const TRIES: usize = 8;

#[derive(Default)]
pub(super) struct Slots(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    slabs: Vec<Address>,
    /// By their room, with the one that was given back longest ago in front.
    idle: HashMap<usize, VecDeque<Slot>>,
}

/// It must not outlive its context.
pub(super) struct Slot {
    start: Address,
    room: usize,
}

impl Slot {
    /// Where its bytes are.
    pub fn bytes(&self) -> Address {
        self.start + HEADER_BYTES as Address
    }

    /// Whether the stream has reached the point that [`Context::mark`] queued.
    pub fn is_reached(&self) -> bool {
        self.word().load(Ordering::Acquire) == 0
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: the slab is live and aligned, and the host touches the word only through this.
        unsafe { AtomicU64::from_ptr(pointer(self.start)) }
    }
}

impl Context {
    /// A slot with room for `bytes`, which no stream uses.
    pub(super) fn take_slot(&self, bytes: usize) -> Result<Slot> {
        let room = bytes.max(HEADER_BYTES).next_power_of_two();
        let mut pool = lock(&self.slots.0);
        let Pool { slabs, idle } = &mut *pool;
        let idle = idle.entry(room).or_default();
        for _ in 0..TRIES {
            match idle.pop_front() {
                Some(slot) if slot.is_reached() => return Ok(slot),
                busy => idle.extend(busy),
            }
        }
        let stride = HEADER_BYTES + room;
        let count = SLAB_BYTES.div_ceil(stride);
        let slab = self.allocate(MemoryKind::Pinned, count * stride)?;
        slabs.push(slab);
        let cut = |index: usize| {
            let slot = Slot { start: slab + (index * stride) as Address, room };
            slot.word().store(0, Ordering::Relaxed);
            slot
        };
        (1..count).for_each(|index| idle.push_front(cut(index)));
        Ok(cut(0))
    }

    /// Keeps `slot` from being reached, or taken again, until the stream's work so far is done.
    /// After a failure that is for ever.
    ///
    /// # Safety
    /// The stream is live, and not capturing.
    pub(super) unsafe fn mark(&self, slot: &Slot, stream: StreamHandle) -> Result<()> {
        slot.word().store(1, Ordering::Release);
        let (stream, word) = (hipStream_t(stream.0), pointer(slot.start));
        // SAFETY: the word is aligned, and its slab is freed only once the device is idle.
        unsafe { within!(self, call!(hipStreamWriteValue64(stream, word, 0, 0))) }
    }

    /// The slot need not have been reached yet.
    pub(super) fn give_slot(&self, slot: Slot) {
        lock(&self.slots.0).idle.entry(slot.room).or_default().push_back(slot);
    }

    /// # Safety
    /// No slot is used again.
    pub(super) unsafe fn free_slots(&self) {
        for slab in std::mem::take(&mut *lock(&self.slots.0)).slabs {
            // SAFETY: it is ours, and HIP waits for the device before it frees.
            let _ = unsafe { self.free(MemoryKind::Pinned, slab, 0) };
        }
    }
}
