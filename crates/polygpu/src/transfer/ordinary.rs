//! Uploads from and downloads to ordinary memory, and the choice of their route.

use std::mem::MaybeUninit;
use std::sync::Arc;

use bytemuck::Pod;

use super::chunks::Piece;
use super::pipeline::Direction;
use super::same_length;
use crate::alloc::{HeapId, Reuse, advise_huge_pages};
use crate::backend::{Address, DriverContext, PROMPT_UPLOAD_BYTES, Place, address, pointer};
use crate::memory::{Access, Allocation, AsView, AsViewMut, Buffer, Region};
use crate::order::{Deadline, Lease, Purpose};
use crate::stream::Stream;
use crate::{Error, ErrorKind, Result};

/// Up to this size, a download through a pinned block of our own beats the driver's staging.
const BOUNCED_BYTES: usize = 256 << 10;

/// A vector with room for `len` elements.
fn empty_vec<T>(len: usize) -> Result<Vec<T>> {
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
    /// `source` is finished with when the call returns. Up to 64 KiB it is only queued. A larger
    /// one may wait for the stream, and from 4 MiB on is copied by [several threads](crate::TransferOptions).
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
    ///
    /// It always waits for the stream. Up to 256 KiB passes through a cached pinned block, and from 2
    /// MiB on several threads copy.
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
        if self.recorder().is_some() {
            return self.enqueue_copy_of(source, target);
        }
        if let Place::Pinned(_) = target.place() {
            return self.upload_to_pinned(source, target);
        }
        // SAFETY: the region is as long as `source`, and the access keeps it alive.
        let upload = |driver: &dyn DriverContext, stream| unsafe {
            driver.upload(stream, target.address, source)
        };
        if source.len() <= PROMPT_UPLOAD_BYTES {
            let staging = self.driver_staging();
            if self.context().device().info().reads_host_in_place
                || !staging.admits(self.home().progress(), source.len())
            {
                return self.enqueue_copy_of(source, target);
            }
            return self.submit([target.access], upload).map(|it| staging.note(it));
        }
        let host = address(source.as_ptr());
        let is_parallel = self.is_for_pipeline(Direction::Upload, host, source.len());
        let _lease = self.begin_blocking_copy(target.access, is_parallel)?;
        // SAFETY: both ranges are borrowed, and an upload only reads the host's.
        if is_parallel && unsafe { self.run_pipeline(Direction::Upload, host, target) }? {
            return Ok(());
        }
        let uploaded = self.home().call_blocking(upload);
        // The driver returns before the last of it has arrived, so an operation has to stand for it.
        uploaded.and(self.order(target.access).map(drop))
    }

    /// A copy of `source` in pinned memory of polygpu's own, which a graph keeps for its replays.
    pub(super) fn stage(&self, source: &[u8]) -> Result<Arc<Allocation>> {
        let staged =
            Allocation::cached(self.context(), HeapId::Staging, source.len(), Reuse::Clean)?;
        let start = Region::whole(&staged, source.len(), true).host_start::<u8>();
        // SAFETY: the memory is that long, is ours alone, and no queued work uses it.
        unsafe { start.copy_from_nonoverlapping(source.as_ptr(), source.len()) };
        Ok(staged)
    }

    /// Queues a copy of `source`, by way of [staging memory](Self::stage).
    fn enqueue_copy_of(&self, source: &[u8], target: Region<'_>) -> Result<()> {
        let kept = self.stage(source)?;
        let kept = Region::whole(&kept, source.len(), false);
        match target.place() {
            Place::Device(_) => self.enqueue_copy(kept, target),
            // The drivers would make a copy within pinned memory on this thread, after a wait.
            Place::Pinned(_) => {
                let mut passing = self.alloc::<u8>(source.len())?;
                self.enqueue_copy(kept, passing.as_view_mut().region())?;
                self.copy_bytes(passing.as_view().region(false), target)
            }
        }
    }

    fn upload_to_pinned(&self, source: &[u8], target: Region<'_>) -> Result<()> {
        let copy = |deadline| {
            // SAFETY: the lease gives this thread the region, so `source` is not in it.
            target.lease(Purpose::Copy, deadline).map(|_lease| unsafe {
                target.host_start::<u8>().copy_from_nonoverlapping(source.as_ptr(), source.len())
            })
        };
        if source.len() > PROMPT_UPLOAD_BYTES {
            return copy(Deadline::Never);
        }
        let queued = match copy(Deadline::Now) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.enqueue_copy_of(source, target)
            }
            outcome => return outcome,
        };
        match queued {
            // A queued copy passes through the device, which is full.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => copy(Deadline::Never),
            outcome => outcome,
        }
    }

    /// Fills `target`, which is as long as `source`.
    pub(crate) fn download_bytes(
        &self,
        source: Region<'_>,
        target: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        self.timeline()?;
        self.admit([source.access])?;
        if target.is_empty() {
            return Ok(());
        }
        let downloaded = self.download_admitted(source, target);
        // A download of a failed result tells the stream's failure too, unless the context is gone.
        match self.context().native().check() {
            Ok(()) => self.conclude_wait().and(downloaded),
            refusal => downloaded.and(refusal),
        }
    }

    pub(super) fn download_admitted(
        &self,
        source: Region<'_>,
        target: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        self.download_by_any_route(source, target).and_then(|()| source.expect_untainted())
    }

    fn download_by_any_route(
        &self,
        source: Region<'_>,
        target: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let (timeline, bytes) = (self.home(), target.len());
        // SAFETY: each caller passes `bytes` of pinned memory that nothing writes meanwhile.
        let mut take_from =
            |host| unsafe { target.as_mut_ptr().copy_from_nonoverlapping(pointer(host), bytes) };
        if let Place::Pinned(host) = source.place() {
            timeline.synchronize(Deadline::Never)?;
            return source.lease(Purpose::Copy, Deadline::Never).map(|_lease| take_from(host));
        }
        if bytes <= BOUNCED_BYTES
            && let Ok(bounce) = self.allocation(HeapId::Staging, bytes)
        {
            self.enqueue_copy(source, Region::whole(&bounce, bytes, true))?;
            timeline.synchronize(Deadline::Never)?;
            take_from(bounce.host_address(bounce.address));
            return Ok(());
        }
        let host = address(target.as_mut_ptr());
        let _lease = self.begin_blocking_copy(source.access, true)?;
        let ordered = timeline.submitted();
        // SAFETY: both ranges are borrowed until the copy has finished, the host's exclusively.
        unsafe {
            if !(self.is_for_pipeline(Direction::Download, host, bytes)
                && self.run_pipeline(Direction::Download, host, source)?)
            {
                timeline.call_blocking(|driver, it| driver.download(it, target, source.address))?;
            }
        }
        timeline.progress().note_finished(ordered);
        Ok(())
    }

    /// Readies the stream for a copy that may block, and so runs outside the stream's lock: takes
    /// a lease, and puts the stream behind the conflicting work.
    ///
    /// A copy that `will_wait` for the stream does most of that before it takes the lease. It then
    /// holds nobody up who would end the wait.
    fn begin_blocking_copy<'a>(&self, access: Access<'a>, will_wait: bool) -> Result<Lease<'a>> {
        self.context().native().check()?;
        let timeline = self.home();
        if will_wait {
            let before = timeline.submitted();
            // With a fence and a wait in between, the empty operation's number is not the next.
            let had_to_wait = self.order(access)? > before + 1;
            if had_to_wait || !timeline.progress().has_finished(before) {
                timeline.synchronize(Deadline::Never)?;
            }
        }
        let lease = Lease::take_for_stream(access.tracked(), Purpose::Copy)?;
        self.order(access).map(|_| lease)
    }

    /// Queues an empty operation with this access.
    fn order(&self, access: Access<'_>) -> Result<u64> {
        self.submit([access], |_, _| Ok(()))
    }

    /// Whether it is large, and needs staging. Memory that is pinned throughout does not.
    fn is_for_pipeline(&self, direction: Direction, host: Address, bytes: usize) -> bool {
        let is_pinned = || {
            let known = self.context().pointer_info(host).ok().flatten();
            known.is_some_and(|known| known.range.contains(&(host + bytes as u64 - 1)))
        };
        bytes >= direction.parallel_bytes() && !is_pinned()
    }

    /// Makes the copy in parallel once the stream is idle, unless the driver's route is better.
    ///
    /// # Safety
    /// As for `Pipeline::try_run`.
    unsafe fn run_pipeline(
        &self,
        direction: Direction,
        host: Address,
        region: Region<'_>,
    ) -> Result<bool> {
        self.home().synchronize(Deadline::Never)?;
        let piece = Piece::of_memory(host, region.place(), region.bytes);
        // SAFETY: as the caller promises.
        unsafe { self.context().pipeline().try_run(self.context(), direction, piece) }
    }
}
