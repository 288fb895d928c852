//! One thread's share of a large copy. It fills or drains one slot while the device works on the other.

use std::slice::from_raw_parts_mut;
use std::sync::Arc;

use super::chunks::{Chunks, HostSide, Piece};
use super::cpu;
use super::pipeline::Direction;
use crate::Result;
use crate::alloc::{HeapId, Reuse};
use crate::backend::{Address, EventKind, Place, StreamHandle, pointer};
use crate::memory::Allocation;
use crate::order::PooledEvent;
use crate::runtime::Context;

/// Up to this size, an upload is staged with streaming stores. Its slots are not in any cache yet, and
/// only a longer job fills them often enough to gain by putting them there.
const STREAMED_BYTES: usize = 64 << 20;

/// Two slots of pinned memory, and for each an event behind its copies.
pub(super) struct Slots {
    memory: Arc<Allocation>,
    bytes: usize,
    events: [PooledEvent; 2],
}

/// Each piece of a chunk, with its place in the slot at `start`.
fn laid_out<'a>(chunk: &[Piece<'a>], start: Address) -> impl Iterator<Item = (Piece<'a>, Address)> {
    chunk.iter().scan(start, |next, &piece| {
        let staged = *next + piece.gap.unwrap_or(0) as Address;
        *next = staged + piece.bytes as Address;
        Some((piece, staged))
    })
}

/// Brings the bytes of an upload to `target`, which the host can reach.
///
/// # Safety
/// Both sides are live and initialised, and `target` is this thread's alone.
pub(super) unsafe fn fetch(piece: Piece<'_>, target: Address, copy: cpu::Copier) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        match piece.host {
            HostSide::Memory(source) => copy(target, source, piece.bytes),
            HostSide::File(file, at) => {
                file.read(at, from_raw_parts_mut(pointer(target), piece.bytes))?
            }
        }
    }
    Ok(())
}

impl Slots {
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        let event = || context.native().event(EventKind::Ordering);
        let memory = Allocation::cached(context, HeapId::Staging, 2 * bytes, Reuse::Clean)?;
        Ok(Self { memory, bytes, events: [event()?, event()?] })
    }

    /// Copies chunks until none is left or it `must_stop`, and waits for its own. It says which.
    /// After an error, copies may still be in flight.
    ///
    /// # Safety
    /// The stream and the chunks' ranges are live, and what is written is this job's alone.
    pub unsafe fn work(
        &self,
        (direction, stream): (Direction, StreamHandle),
        chunks: &Chunks<'_>,
        must_stop: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        let (native, mut is_stopped) = (self.memory.context.native(), false);
        let stage = if chunks.total_bytes <= STREAMED_BYTES { cpu::stream } else { cpu::copy };
        let mut in_flight = [None::<&[Piece<'_>]>; 2];
        for index in [0, 1].into_iter().cycle() {
            let slot =
                self.memory.host_address(self.memory.address) + (index * self.bytes) as Address;
            let event = self.events[index].handle;
            // SAFETY: a chunk fits in a slot, and the CPU touches a slot only while no copy does.
            unsafe {
                if let Some(chunk) = in_flight[index].take() {
                    native.call(|driver| driver.synchronize_event(event))?;
                    for (piece, staged) in laid_out(chunk, slot) {
                        if let (Direction::Download, HostSide::Memory(target)) =
                            (direction, piece.host)
                        {
                            cpu::stream(target, staged, piece.bytes);
                        }
                    }
                    chunks.note_done(chunk);
                }
                is_stopped = is_stopped || must_stop();
                in_flight[index] = if is_stopped { None } else { chunks.next() };
                let Some(chunk) = in_flight[index] else {
                    if in_flight[1 - index].is_none() { break } else { continue }
                };
                let mut staged = slot;
                for run in chunk.chunk_by(|_, next| next.gap.is_some()) {
                    let (device, bytes) =
                        (run[0].device, run.iter().map(|it| it.gap.unwrap_or(0) + it.bytes).sum());
                    let copy = |target, source| {
                        native.call(|driver| driver.copy(stream, target, source, bytes))
                    };
                    let fill = |start| {
                        laid_out(run, start).try_for_each(|(piece, at)| fetch(piece, at, stage))
                    };
                    match (direction, device) {
                        (Direction::Download, _) => copy(Place::Pinned(staged), device),
                        (Direction::Upload, Place::Pinned(target)) => fill(target),
                        (Direction::Upload, _) => {
                            fill(staged).and_then(|()| copy(device, Place::Pinned(staged)))
                        }
                    }?;
                    staged += bytes as Address;
                }
                native.call(|driver| driver.record_event(event, stream))?;
            }
        }
        Ok(is_stopped)
    }
}
