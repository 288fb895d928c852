//! Registering without pinning, beside a GPU that is never idle.
//!
//! Unpinning waits for the whole device, so there each dropped registration would stay for good. A
//! copy in cached pinned memory can take its place, if nothing but its owner can reach the memory.

use std::any::TypeId;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::{Allocation, Buffer, HostBuffer, Region};
use crate::alloc::{ALIGNMENT, Effort, HeapId, Reuse};
use crate::backend::MemoryKind;
use crate::order::{Release, Span};
use crate::runtime::Context;
use crate::sync::lock;
use crate::{Error, Rejected, Result, StateReason};

/// Owners are copied while more dropped host memory than this waits for the device.
const BACKLOG_BYTES: usize = 256 << 20;

/// The owner that a copy stands for. All parts of the copy share it.
struct Original<O> {
    owner: Mutex<Option<O>>,
    bytes_of: fn(&mut O) -> &mut [u8],
}

impl Context {
    /// Whether to register an `O` by [copying](Self::pinned_copy) it.
    pub(super) fn prefers_pinned_copy<T: Pod, O: 'static>(&self) -> bool {
        let upstream = &self.allocator().upstream;
        let has_backlog = || upstream.retired.bytes(MemoryKind::Pinned) > BACKLOG_BYTES;
        [TypeId::of::<Vec<T>>(), TypeId::of::<Box<[T]>>()].contains(&TypeId::of::<O>())
            && align_of::<T>() <= ALIGNMENT
            && upstream.freeing == Release::WaitsForDevice
            && self.native().check().is_ok()
            && has_backlog()
            && {
                self.tidy(Effort::Idle);
                has_backlog()
            }
    }

    /// Pinned memory with the elements of `owner`, which it holds on to.
    pub(super) fn pinned_copy<T: Pod, O: AsMut<[T]> + Send + 'static>(
        &self,
        mut owner: O,
    ) -> Result<HostBuffer<T>, Rejected<O>> {
        let bytes_of: fn(&mut O) -> &mut [u8] = |owner| bytemuck::cast_slice_mut(owner.as_mut());
        let (len, source) = (owner.as_mut().len(), bytes_of(&mut owner));
        let copy = match Allocation::cached(self, HeapId::Pinned, source.len(), Reuse::Clean) {
            Ok(copy) => copy,
            Err(error) => return Err(Rejected::new(error, owner)),
        };
        let target = Region::whole(&copy, source.len(), true).host_start::<u8>();
        // SAFETY: the copy is that long, is ours alone, and no queued work uses it.
        unsafe { target.copy_from_nonoverlapping(source.as_ptr(), source.len()) };
        let original = Original { owner: Mutex::new(Some(owner)), bytes_of };
        Ok(HostBuffer(Buffer::new(copy.lend(Span::WHOLE, Some(Arc::new(original))), len)))
    }
}

/// If `part` is of a pinned copy of an `O`, gives that with the elements as they are now.
pub(super) fn take_original<O: 'static>(part: &Arc<Allocation>) -> Result<Option<O>> {
    let Some(original) = part.lender().and_then(|it| it.downcast_ref::<Original<O>>()) else {
        return Ok(None);
    };
    if [Arc::strong_count(part), part.lender().map_or(0, Arc::strong_count)] != [1, 1] {
        let message = "another part, or something else, still holds the buffer";
        return Err(Error::invalid_state(StateReason::StillShared, message));
    }
    let bytes = lock(&original.owner).as_mut().map_or(0, |it| (original.bytes_of)(it).len());
    // Work on parts that have been dropped may still be queued.
    let mut whole = HostBuffer::<u8>(Buffer::new(part.root().0.clone(), bytes));
    let (elements, mut owner) = (whole.write()?, lock(&original.owner).take());
    owner.iter_mut().for_each(|it| (original.bytes_of)(it).copy_from_slice(&elements));
    Ok(owner)
}
