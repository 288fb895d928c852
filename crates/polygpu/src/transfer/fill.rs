//! Filling memory with one value.

use bytemuck::Pod;

use super::fill_kernel::RepeatRow;
use crate::backend::{Address, DriverContext, PROMPT_UPLOAD_BYTES, Pattern, Place};
use crate::memory::{AsView, AsViewMut, Buffer, Region};
use crate::order::{Deadline, Purpose};
use crate::stream::Stream;
use crate::{ErrorKind, Result};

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
    ///
    /// It takes any element. The drivers themselves repeat 1, 2 or 4 bytes. A wider value is uploaded
    /// once and doubled by copies, which move twice the bytes. On NVIDIA, outside captures, a built-in
    /// kernel takes over for fills from 256 KiB on. It is loaded by a fill that finds the device idle,
    /// once such fills add up to 256 MiB. That takes the driver up to 70 ms, once.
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
        if !is_pinned {
            // A graph's nodes are only the user's kernels.
            let plan = || RepeatRow::plan(self.context(), target, element.len());
            return match self.recorder().is_none().then(plan).flatten() {
                Some(kernel) => self.fill_by_kernel(target, element, &kernel),
                None => self.fill_by_doubling(target, element),
            };
        }
        match self.fill_through_device(target, element) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.recorder().is_none() => {
                fill_on_host(target, element)
            }
            outcome => outcome,
        }
    }

    /// Uploads a first row of elements, which `kernel` repeats.
    fn fill_by_kernel(&self, target: Region<'_>, element: &[u8], kernel: &RepeatRow) -> Result<()> {
        let bytes = kernel.seed_bytes();
        let staged = self.stage(&element.repeat(bytes.div_ceil(element.len()))[..bytes])?;
        let seed = Region::whole(&staged, bytes, false);
        // SAFETY: both regions are tracked, the target is the longer, and the plan is for it.
        let enqueue = |driver: &dyn DriverContext, stream| unsafe {
            driver.copy(stream, target.place(), seed.place(), bytes)?;
            kernel.enqueue(driver, stream, target)
        };
        self.submit([seed.access, target.access], enqueue).map(drop)
    }

    /// Uploads a first run of elements, and doubles it on the device until it is long enough.
    fn fill_by_doubling(&self, target: Region<'_>, element: &[u8]) -> Result<()> {
        let run = element.repeat((PROMPT_UPLOAD_BYTES.min(target.bytes) / element.len()).max(1));
        let staged = self.stage(&run)?;
        let (first, start) = (Region::whole(&staged, run.len(), false), target.place());
        let enqueue = |driver: &dyn DriverContext, stream| {
            let (mut source, mut filled) = (first.place(), 0);
            while filled < target.bytes {
                let bytes = filled.max(first.bytes).min(target.bytes - filled);
                // SAFETY: both regions are tracked, and each copy writes past all that it reads.
                unsafe { driver.copy(stream, start.offset(filled), source, bytes) }?;
                (source, filled) = (start, filled + bytes);
            }
            Ok(())
        };
        self.submit([first.access, target.access], enqueue).map(drop)
    }

    /// The drivers make a copy within pinned memory on the calling thread, after a wait. So the
    /// elements are repeated in device memory, and copied from there.
    fn fill_through_device(&self, target: Region<'_>, element: &[u8]) -> Result<()> {
        let bytes = (target.bytes / MAX_COPIES).max(MIN_RUN_BYTES).next_multiple_of(element.len());
        let mut run = self.alloc::<u8>(bytes.min(target.bytes))?;
        self.fill_bytes(run.as_view_mut().region(), element)?;
        let run = run.as_view().region(false);
        let enqueue = |driver: &dyn DriverContext, stream| {
            (0..target.bytes).step_by(run.bytes).try_for_each(|offset| {
                let bytes = run.bytes.min(target.bytes - offset);
                // SAFETY: both regions are tracked, and have those bytes.
                unsafe { driver.copy(stream, target.place().offset(offset), run.place(), bytes) }
            })
        };
        self.submit_slow_copy(run, target, enqueue)
    }
}

/// Fills pinned memory on this thread, after its other uses. It takes no device memory.
fn fill_on_host(target: Region<'_>, element: &[u8]) -> Result<()> {
    let _lease = target.lease(Purpose::Copy, Deadline::Never)?;
    // SAFETY: the lease gives this thread the region, whose bytes are initialised.
    let bytes = unsafe { std::slice::from_raw_parts_mut(target.host_start::<u8>(), target.bytes) };
    bytes.chunks_exact_mut(element.len()).for_each(|it| it.copy_from_slice(element));
    Ok(())
}
