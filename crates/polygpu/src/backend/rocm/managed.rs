//! Copies between managed memory and the host's, which must not make the caller wait.
//!
//! HIP makes a copy from host to host on the calling thread, once the stream is idle, and counts
//! managed memory as the host's. Copies to and from device memory are only queued. So such a copy
//! goes in pieces through a block of device memory: the stream's *relay*. A stream runs in order,
//! so its relay can be used again at once, as long as the two halves of a piece stay together.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::context::Context;
use crate::Result;
use crate::backend::{Address, Memory, MemoryKind, Place, Rectangle, StreamHandle};
use crate::sync::lock;

const RELAY_BYTES: usize = 1 << 20;

/// The size of each managed allocation, by its start. Asking HIP would cost every copy two calls,
/// so a copy of another library's managed memory is not recognised, and waits.
static MANAGED: Mutex<BTreeMap<Address, usize>> = Mutex::new(BTreeMap::new());
/// Whether that has any, so that a program without managed memory takes no lock.
static ANY_MANAGED: AtomicBool = AtomicBool::new(false);

pub(super) fn note_allocated(start: Address, bytes: usize) {
    let mut managed = lock(&MANAGED);
    managed.insert(start, bytes);
    ANY_MANAGED.store(true, Relaxed);
}

pub(super) fn note_freed(start: Address) {
    let mut managed = lock(&MANAGED);
    managed.remove(&start);
    ANY_MANAGED.store(!managed.is_empty(), Relaxed);
}

/// Whether HIP takes `place` for host memory.
#[inline]
pub(super) fn is_host(place: Place) -> bool {
    let Place::Device(address) = place else { return true };
    ANY_MANAGED.load(Relaxed)
        && (lock(&MANAGED).range(..=address).next_back())
            .is_some_and(|(start, &bytes)| address - start < bytes as Address)
}

/// A context's relays. They stay until it goes, since freeing one would wait for the whole device.
#[derive(Default)]
pub(super) struct Relays(Mutex<Vec<Relay>>);

struct Relay {
    /// `None` once that stream is destroyed, when another may have the block.
    stream: Option<StreamHandle>,
    /// Locked from the first half of a piece to the second, since threads may share a stream.
    block: Arc<Mutex<Address>>,
}

impl Relays {
    /// `stream` is idle, and about to be destroyed or to serve again.
    pub fn vacate(&self, stream: StreamHandle) {
        if let Some(relay) = lock(&self.0).iter_mut().find(|relay| relay.stream == Some(stream)) {
            relay.stream = None;
        }
    }
}

impl Context {
    /// The stream's relay. `None` if the device has no room for one.
    pub(super) fn relay(&self, stream: StreamHandle) -> Result<Option<Arc<Mutex<Address>>>> {
        let mut relays = lock(&self.relays.0);
        let of = |owner| relays.iter().position(|relay| relay.stream == owner);
        if let Some(index) = of(Some(stream)).or_else(|| of(None)) {
            relays[index].stream = Some(stream);
            return Ok(Some(relays[index].block.clone()));
        }
        let block = match self.allocate(MemoryKind::Device, RELAY_BYTES) {
            Err(error) if error.kind() == crate::ErrorKind::OutOfMemory => return Ok(None),
            outcome => Arc::new(Mutex::new(outcome?)),
        };
        relays.push(Relay { stream: Some(stream), block: block.clone() });
        Ok(Some(block))
    }

    /// Copies a rectangle through the stream's relay, or else directly.
    ///
    /// # Safety
    /// As for `Copies::copy_2d`, and the stream is not capturing.
    pub(super) unsafe fn copy_by_relay(
        &self,
        stream: StreamHandle,
        target: Place,
        source: Place,
        shape: Rectangle,
    ) -> Result<()> {
        let Some(relay) = self.relay(stream)? else {
            // SAFETY: as the caller promises.
            return unsafe { self.copy_directly(stream, target, source, shape) };
        };
        let Rectangle { source_pitch, target_pitch, .. } = shape;
        let most_rows = (RELAY_BYTES / shape.width).max(1);
        for row in (0..shape.rows).step_by(most_rows) {
            for column in (0..shape.width).step_by(RELAY_BYTES) {
                let (width, rows) =
                    (RELAY_BYTES.min(shape.width - column), most_rows.min(shape.rows - row));
                let from = source.offset(row * source_pitch + column);
                let to = target.offset(row * target_pitch + column);
                let inward = Rectangle { width, rows, source_pitch, target_pitch: width };
                let outward = Rectangle { width, rows, source_pitch: width, target_pitch };
                let block = lock(&relay);
                // SAFETY: the piece is within the caller's rectangle, and fits the relay.
                unsafe {
                    self.copy_directly(stream, Place::Device(*block), from, inward)?;
                    self.copy_directly(stream, to, Place::Device(*block), outward)?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// No relay is used again.
    pub(super) unsafe fn free_relays(&self) {
        for relay in std::mem::take(&mut *lock(&self.relays.0)) {
            // SAFETY: it is ours, and HIP waits for the device before it frees.
            let _ = unsafe { self.free(MemoryKind::Device, *lock(&relay.block), RELAY_BYTES) };
        }
    }
}
