//! Copies between buffers.

use bytemuck::Pod;

use super::same_length;
use crate::backend::{DriverContext, Place, Rectangle, StreamHandle};
use crate::memory::{AsView, AsViewMut, Region};
use crate::order::{Deadline, Lease, Purpose};
use crate::stream::Stream;
use crate::{Error, Result};

/// The shape of a [`Stream::copy_2d`], in elements.
///
/// A pitch is the distance from the start of one row to the start of the next.
///
/// ```
/// let stream = polygpu::Context::gpu_or_host()?.stream()?;
/// let (matrix, mut column) = (stream.upload(&[1, 2, 3, 4, 5, 6])?, stream.alloc(2)?); // 2 × 3
/// stream.copy_2d(&matrix.slice(1..)?, &mut column, polygpu::Copy2d::new(1, 2).source_pitch(3))?;
/// assert_eq!(stream.download(&column)?, [2, 5]);
/// # Ok::<(), polygpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Copy2d(pub(super) Rectangle);

impl Copy2d {
    /// `rows` rows of `width` elements, packed on both sides.
    pub fn new(width: usize, rows: usize) -> Self {
        Self(Rectangle { width, rows, source_pitch: width, target_pitch: width })
    }

    /// Sets the source's pitch.
    pub fn source_pitch(mut self, elements: usize) -> Self {
        self.0.source_pitch = elements;
        self
    }

    /// Sets the target's pitch.
    pub fn target_pitch(mut self, elements: usize) -> Self {
        self.0.target_pitch = elements;
        self
    }

    /// The shape in bytes, if it fits sides of these lengths. `None` if it is empty.
    fn check(
        self,
        element_bytes: usize,
        source_len: usize,
        target_len: usize,
    ) -> Result<Option<Rectangle>> {
        let Rectangle { width, rows, source_pitch, target_pitch } = self.0;
        if width == 0 || rows == 0 || element_bytes == 0 {
            return Ok(None);
        }
        let pitch_bytes = |side: &str, pitch: usize, len: usize| {
            let needed = (rows - 1) as u128 * pitch as u128 + width as u128;
            if pitch < width {
                Err(Error::invalid(format!(
                    "the {side}'s pitch of {pitch} is less than the width of {width}"
                )))
            } else if needed > len as u128 {
                Err(Error::invalid(format!(
                    "the copy spans {needed} elements of the {side}, which has {len}"
                )))
            } else {
                Ok(if rows == 1 { width } else { pitch } * element_bytes)
            }
        };
        let source_pitch = pitch_bytes("source", source_pitch, source_len)?;
        let target_pitch = pitch_bytes("target", target_pitch, target_len)?;
        Ok(Some(Rectangle { width: width * element_bytes, rows, source_pitch, target_pitch }))
    }
}

impl Stream {
    /// Queues a copy of `source` over `target`, which has the same length.
    ///
    /// Either may be a [`HostBuffer`](crate::HostBuffer). If both are pinned, the calling thread
    /// waits for their other uses and makes the copy itself.
    pub fn copy<T: Pod>(
        &self,
        source: &impl AsView<Element = T>,
        target: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        let (source, target) = (source.as_view(), target.as_view_mut());
        same_length(source.len(), target.len())?;
        self.copy_bytes(source.region(false), target.region())
    }

    /// Like [`copy`](Self::copy), for a rectangle at the start of each side. Slice a side to move
    /// its corner.
    ///
    /// ```
    /// let stream = polygpu::Context::gpu_or_host()?.stream()?;
    /// let matrix = stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
    /// let mut corner = stream.alloc::<i32>(4)?;
    /// stream.copy_2d(&matrix.slice(4..)?, &mut corner, polygpu::Copy2d::new(2, 2).source_pitch(3))?;
    /// assert_eq!(stream.download(&corner)?, [5, 6, 8, 9]);
    /// # Ok::<(), polygpu::Error>(())
    /// ```
    pub fn copy_2d<T: Pod>(
        &self,
        source: &impl AsView<Element = T>,
        target: &mut impl AsViewMut<Element = T>,
        shape: Copy2d,
    ) -> Result<()> {
        let (source, target) = (source.as_view(), target.as_view_mut());
        let shape = shape.check(size_of::<T>(), source.len(), target.len())?;
        self.copy_rectangle(source.region(false), target.0.region(true), shape)
    }

    pub(crate) fn copy_bytes(&self, source: Region<'_>, target: Region<'_>) -> Result<()> {
        let width = source.bytes;
        self.copy_rectangle(source, target, (width > 0).then_some(Copy2d::new(width, 1).0))
    }

    fn copy_rectangle(
        &self,
        source: Region<'_>,
        target: Region<'_>,
        shape: Option<Rectangle>,
    ) -> Result<()> {
        self.admit([source.access, target.access])?;
        let Some(shape) = shape else { return Ok(()) };
        let (from, to) = (source.place(), target.place());
        let rows = (0..shape.rows).map(|row| {
            (to.offset(row * shape.target_pitch), from.offset(row * shape.source_pitch))
        });
        let enqueue = |driver: &dyn DriverContext, stream| {
            // SAFETY: every row is within its tracked region, and a written one overlaps no other.
            unsafe {
                if shape.rows > 1
                    && i32::try_from(shape.source_pitch.max(shape.target_pitch)).is_ok()
                {
                    return driver.copy_2d(stream, to, from, shape);
                }
                rows.clone().try_for_each(|(to, from)| driver.copy(stream, to, from, shape.width))
            }
        };
        match (from, to) {
            (Place::Pinned(_), Place::Pinned(_)) => {
                self.timeline()?;
                copy_on_host(source, target, shape)
            }
            (Place::Pinned(_), _) | (_, Place::Pinned(_)) => {
                self.submit_slow_copy(source, target, enqueue)
            }
            _ => self.submit([source.access, target.access], enqueue).map(drop),
        }
    }

    /// Queues a slow copy with a fence on each side, so that neither those who wait for the
    /// work before it nor those who wait for it need wait for more.
    pub(super) fn submit_slow_copy(
        &self,
        source: Region<'_>,
        target: Region<'_>,
        enqueue: impl Fn(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        if self.recorder().is_some() {
            return self.submit([source.access, target.access], enqueue).map(drop);
        }
        let timeline = self.home();
        timeline.fence_latest()?;
        self.submit_admitted(
            [source.access.tracked(), target.access.tracked()].into_iter(),
            enqueue,
        )?;
        timeline.fence_latest()
    }

    /// Queues a copy that is not empty, and not between two pinned regions.
    pub(super) fn enqueue_copy(&self, source: Region<'_>, target: Region<'_>) -> Result<()> {
        let enqueue = |driver: &dyn DriverContext, stream| {
            // SAFETY: the regions are equally long and tracked, and a written one overlaps no other.
            unsafe { driver.copy(stream, target.place(), source.place(), source.bytes) }
        };
        self.submit([source.access, target.access], enqueue).map(drop)
    }
}

/// Waits for the conflicting uses of both sides of a copy, and keeps new ones off until the result
/// is dropped.
pub(super) fn lease_both<'a>(source: Region<'a>, target: Region<'a>) -> Result<Vec<Lease<'a>>> {
    // Waiting first, with no lease, holds nobody up who would end the wait.
    for region in [source, target] {
        region.lease(Purpose::Copy, Deadline::Never)?;
    }
    let uses = [source.access.tracked(), target.access.tracked()].into_iter();
    let (leases, earlier) = Lease::take_all(uses, Purpose::Copy)?;
    earlier.wait(Deadline::Never).map(|()| leases)
}

/// Copies between two pinned regions on this thread, after their other uses.
pub(super) fn copy_on_host(source: Region<'_>, target: Region<'_>, shape: Rectangle) -> Result<()> {
    let _leases = lease_both(source, target)?;
    let (from, to) = (source.host_start::<u8>(), target.host_start::<u8>());
    for row in 0..shape.rows {
        // SAFETY: every row is within its region, a written one overlaps no other, and the leases
        // give both regions to this thread.
        unsafe {
            let (from, to) = (from.add(row * shape.source_pitch), to.add(row * shape.target_pitch));
            to.copy_from_nonoverlapping(from, shape.width);
        }
    }
    Ok(())
}
