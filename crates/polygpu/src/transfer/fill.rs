//! Filling memory with one value.

use bytemuck::Pod;

use crate::Result;
use crate::backend::{Address, PROMPT_UPLOAD_BYTES, Pattern, Place};
use crate::memory::{AsViewMut, Buffer, Region};
use crate::stream::Stream;

/// A fill of pinned memory repeats a run of at least this size, in at most so many copies.
const MIN_RUN_BYTES: usize = 4 << 20;
const MAX_COPIES: usize = 64;

/// The pattern, and its width, that the drivers' own fills can repeat to make `element`s at `address`.
fn native_pattern(element: &[u8], address: Address) -> Option<(Pattern, usize)> {
    let repeats = |&width: &usize| {
        address.is_multiple_of(width as Address)
            && element.len().is_multiple_of(width)
            && element.chunks(width).all(|chunk| chunk == &element[..width])
    };
    let width = [4, 2, 1].into_iter().find(repeats)?;
    let pattern = match element[..width] {
        [a, b, c, d] => Pattern::U32(u32::from_ne_bytes([a, b, c, d])),
        [a, b] => Pattern::U16(u16::from_ne_bytes([a, b])),
        _ => Pattern::U8(element[0]),
    };
    Some((pattern, width))
}

impl Stream {
    /// A buffer of `len` zeroed elements.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }

    /// Queues a write of `value` to every element of `target`.
    pub fn fill<T: Pod>(&self, target: &mut impl AsViewMut<Element = T>, value: T) -> Result<()> {
        self.fill_bytes(target.as_view_mut().region(), bytemuck::bytes_of(&value))
    }

    pub(crate) fn fill_bytes(&self, target: Region<'_>, element: &[u8]) -> Result<()> {
        if target.bytes == 0 {
            return self.admit([target.access]);
        }
        let is_pinned = matches!(target.place(), Place::Pinned(_));
        let would_wait =
            is_pinned && self.context().native().call(|it| Ok(it.pinned_fill_waits()))?;
        if let Some((pattern, width)) =
            native_pattern(element, target.address).filter(|_| !would_wait)
        {
            let count = target.bytes / width;
            // SAFETY: the region is tracked, aligned to the pattern, and holds `count` of it.
            let filled = self.submit([target.access], |driver, stream| unsafe {
                driver.fill(stream, target.address, pattern, count)
            });
            return filled.map(drop);
        }
        if is_pinned {
            return self.fill_through_device(target, element);
        }
        // Upload a first run of elements, and double it on the device until it is long enough.
        let run = element.repeat((PROMPT_UPLOAD_BYTES.min(target.bytes) / element.len()).max(1));
        for (index, piece) in run.chunks(PROMPT_UPLOAD_BYTES).enumerate() {
            self.upload_bytes(piece, target.part(index * PROMPT_UPLOAD_BYTES, piece.len()))?;
        }
        let mut filled = run.len();
        while filled < target.bytes {
            let step = filled.min(target.bytes - filled);
            self.copy_bytes(target.part(0, step), target.part(filled, step))?;
            filled += step;
        }
        Ok(())
    }

    /// The drivers make a copy within pinned memory on the calling thread, after a wait. So the
    /// elements are repeated in device memory, and copied from there.
    fn fill_through_device(&self, target: Region<'_>, element: &[u8]) -> Result<()> {
        let bytes = (target.bytes / MAX_COPIES).max(MIN_RUN_BYTES).next_multiple_of(element.len());
        let mut run = self.alloc::<u8>(bytes.min(target.bytes))?;
        self.fill_bytes(run.as_view_mut().region(), element)?;
        (0..target.bytes).step_by(run.len()).try_for_each(|offset| {
            let bytes = run.len().min(target.bytes - offset);
            self.copy_bytes(run.slice(..bytes)?.region(false), target.part(offset, bytes))
        })
    }
}
