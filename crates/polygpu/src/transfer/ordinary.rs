//! Uploads from and downloads to ordinary memory, and the choice of their route.

use std::mem::MaybeUninit;

use bytemuck::Pod;

use super::pipeline::{Direction, Transfer};
use super::same_length;
use crate::backend::{DriverContext, MemoryKind, PROMPT_UPLOAD_BYTES, Place, address, pointer};
use crate::memory::{Allocation, Region, advise_huge_pages};
use crate::order::Access;
use crate::{AsView, AsViewMut, Buffer, Error, ErrorKind, HostWrite, Result, Stream};

/// Up to this size, a download through a pinned block of our own beats the driver's staging.
const BOUNCED_BYTES: usize = 256 << 10;

/// A vector with room for `len` elements.
pub(super) fn empty_vec<T>(len: usize) -> Result<Vec<T>> {
    let (mut elements, bytes) = (Vec::<T>::new(), len * size_of::<T>());
    let too_large = |_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("could not allocate {bytes} bytes of host memory"),
        )
    };
    elements.try_reserve_exact(len).map_err(too_large)?;
    advise_huge_pages(elements.as_mut_ptr().cast(), bytes);
    Ok(elements)
}

/// A new vector of `len` elements, whose bytes `fill` writes.
///
/// # Safety
/// If `fill` succeeds, it has initialised them all.
pub(super) unsafe fn filled_vec<T: Pod>(
    len: usize,
    fill: impl FnOnce(&mut [MaybeUninit<u8>]) -> Result<()>,
) -> Result<Vec<T>> {
    let (mut elements, bytes) = (empty_vec::<T>(len)?, len * size_of::<T>());
    // SAFETY: the vector has room for these bytes, and any bytes make a `Pod`.
    unsafe {
        fill(std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), bytes))?;
        elements.set_len(len);
    }
    Ok(elements)
}

impl Stream {
    /// A new buffer with a copy of `source`. See [`upload_into`](Self::upload_into).
    pub fn upload<T: Pod>(&self, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(source.len())?;
        self.upload_into(source, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies `source` over `target`, which has the same length.
    ///
    /// `source` is finished with when the call returns. Up to 64 KiB it is only queued, except on
    /// a GPU that shares the host's page tables, such as Grace Hopper. A larger
    /// one may wait for the stream, and from 12 MiB on is copied by [several threads](crate::TransferOptions).
    pub fn upload_into<T: Pod>(
        &self,
        source: &[T],
        target: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        let target = target.as_view_mut();
        same_length(source.len(), target.len())?;
        self.upload_bytes(bytemuck::cast_slice(source), target.region())
    }

    /// Waits for the stream and for the work on `source`, and returns its elements.
    pub fn download<T: Pod>(&self, source: &impl AsView<Element = T>) -> Result<Vec<T>> {
        let source = source.as_view();
        // SAFETY: a download fills its target.
        unsafe {
            filled_vec(source.len(), |target| self.download_bytes(source.region(false), target))
        }
    }

    /// Like [`download`](Self::download), but over `target`, which has the same length.
    pub fn download_into<T: Pod>(
        &self,
        source: &impl AsView<Element = T>,
        target: &mut [T],
    ) -> Result<()> {
        let source = source.as_view();
        same_length(source.len(), target.len())?;
        // SAFETY: the same bytes; a download writes only initialised ones, and any make a `Pod`.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(target.as_mut_ptr().cast(), size_of_val(target))
        };
        self.download_bytes(source.region(false), bytes)
    }

    /// `target` is as long as `source`.
    pub(crate) fn upload_bytes(&self, source: &[u8], target: Region<'_>) -> Result<()> {
        self.admit([target.access])?;
        if source.is_empty() {
            return Ok(());
        }
        if self.lane().is_some() {
            return self.capture_upload(source, target);
        }
        if let Place::Pinned(host) = target.place() {
            // SAFETY: the hold gives this thread the region, so `source` is not in it.
            return target.hold().map(|_hold| unsafe {
                pointer::<u8>(host).copy_from_nonoverlapping(source.as_ptr(), source.len())
            });
        }
        // SAFETY: the region is as long as `source`, and the access keeps it alive.
        let upload = |driver: &dyn DriverContext, stream| unsafe {
            driver.upload(stream, target.address, source)
        };
        if source.len() <= PROMPT_UPLOAD_BYTES
            && !self.context().device().info().reads_host_in_place
        {
            return self.submit([target.access], upload).map(drop);
        }
        // This may wait for the stream, so it runs outside the lock: between an empty operation
        // that orders it, and one that stands for it.
        let _copying = target.access.allocation.begin_copy()?;
        self.order(target.access)?;
        let transfer = Transfer {
            direction: Direction::Upload,
            host: address(source.as_ptr()),
            device: target.address,
            bytes: source.len(),
        };
        // SAFETY: both ranges are borrowed, and an upload only reads the host's.
        if unsafe { self.try_pipeline(transfer) }? {
            return Ok(());
        }
        let uploaded =
            self.context().native().call(|driver| upload(driver, self.timeline()?.handle()));
        uploaded.and(self.order(target.access).map(drop))
    }

    /// Keeps `source` in pinned memory of the graph's own, which each replay copies from.
    fn capture_upload(&self, source: &[u8], target: Region<'_>) -> Result<()> {
        let kept = Allocation::cached(self, MemoryKind::Pinned, source.len())?;
        let writable = Region::whole(&kept, source.len(), true);
        HostWrite::new(writable, source.len())?.copy_from_slice(source);
        self.copy_bytes(Region::whole(&kept, source.len(), false), target)
    }

    /// Fills `target`, which is as long as `source`.
    pub(crate) fn download_bytes(
        &self,
        source: Region<'_>,
        target: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let timeline = self.timeline()?;
        self.admit([source.access])?;
        let bytes = target.len();
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: each caller passes `bytes` of pinned memory that nothing writes meanwhile.
        let mut take_from =
            |host| unsafe { target.as_mut_ptr().copy_from_nonoverlapping(pointer(host), bytes) };
        if let Place::Pinned(host) = source.place() {
            return self.synchronize().and_then(|()| source.hold()).map(|_hold| take_from(host));
        }
        if bytes <= BOUNCED_BYTES
            && let Ok(bounce) = Allocation::cached(self, MemoryKind::Pinned, bytes)
        {
            self.enqueue_copy(source, Region::whole(&bounce, bytes, true))?;
            return self.synchronize().map(|()| take_from(bounce.address));
        }
        let _copying = source.access.allocation.begin_copy()?;
        let ordered = self.order(source.access)?;
        let transfer = Transfer {
            direction: Direction::Download,
            host: address(target.as_mut_ptr()),
            device: source.address,
            bytes,
        };
        // SAFETY: both ranges are borrowed until the copy has finished, the host's exclusively.
        unsafe {
            if !self.try_pipeline(transfer)? {
                self.context()
                    .native()
                    .call(|driver| driver.download(timeline.handle(), target, source.address))?;
            }
        }
        timeline.note_finished(ordered);
        self.context().tidy();
        Ok(())
    }

    /// Queues an empty operation with this access.
    fn order(&self, access: Access<'_>) -> Result<u64> {
        self.submit([access], |_, _| Ok(()))
    }

    /// Makes the copy in parallel once the stream is idle, and says so, if that is the best route.
    ///
    /// # Safety
    /// As for `Pipeline::run`.
    unsafe fn try_pipeline(&self, transfer: Transfer) -> Result<bool> {
        let context = self.context();
        // Memory that is pinned throughout needs no staging.
        let is_pinned = || {
            let known = context.pointer_info(transfer.host).ok().flatten();
            known.is_some_and(|known| {
                known.range.contains(&(transfer.host + transfer.bytes as u64 - 1))
            })
        };
        if transfer.bytes < transfer.direction.parallel_bytes() || is_pinned() {
            return Ok(false);
        }
        self.timeline()?.synchronize()?;
        // SAFETY: as the caller promises.
        unsafe { context.pipeline().run(context, transfer) }
    }
}
