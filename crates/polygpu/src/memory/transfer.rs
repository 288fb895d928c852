//! Uploads, downloads and device copies.

use std::mem::MaybeUninit;

use bytemuck::Pod;

use super::{AsView, AsViewMut, Buffer, Region};
use crate::backend::PROMPT_UPLOAD_BYTES;
use crate::{Error, ErrorKind, Result, Stream};

fn same_length(source: usize, target: usize) -> Result<()> {
    if source == target {
        return Ok(());
    }
    Err(Error::invalid(format!("the source has {source} elements, but the target has {target}")))
}

impl Stream {
    /// A new buffer with a copy of `source`, which is finished with when the call returns.
    pub fn upload<T: Pod>(&self, source: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(source.len())?;
        self.upload_into(source, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies `source` over `target`, which has the same length.
    /// `source` is finished with when the call returns.
    pub fn upload_into<T: Pod>(
        &self,
        source: &[T],
        target: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        let target = target.as_view_mut();
        same_length(source.len(), target.len())?;
        self.upload_bytes(bytemuck::cast_slice(source), target.region())
    }

    /// Waits for the work on `source`, and returns its elements.
    pub fn download<T: Pod>(&self, source: &impl AsView<Element = T>) -> Result<Vec<T>> {
        let source = source.as_view();
        let region = source.region(false);
        let mut elements = Vec::<T>::new();
        elements.try_reserve_exact(source.len()).map_err(|_| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("could not allocate {} bytes of host memory", region.bytes),
            )
        })?;
        // SAFETY: the vector has room for the view's bytes.
        self.download_bytes(region, unsafe {
            std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), region.bytes)
        })?;
        // SAFETY: the download filled them, and any bytes make a `Pod`.
        unsafe { elements.set_len(source.len()) };
        Ok(elements)
    }

    /// Waits for the work on `source`, and copies it over `target`, which has the same length.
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

    /// Queues a copy of `source` over `target`, which has the same length.
    pub fn copy<T: Pod>(
        &self,
        source: &impl AsView<Element = T>,
        target: &mut impl AsViewMut<Element = T>,
    ) -> Result<()> {
        let (source, target) = (source.as_view(), target.as_view_mut());
        same_length(source.len(), target.len())?;
        self.copy_bytes(source.region(false), target.region())
    }

    pub(super) fn upload_bytes(&self, source: &[u8], target: Region<'_>) -> Result<()> {
        if source.is_empty() {
            return self.admit([target.access]);
        }
        // SAFETY: the region is as long as `source`, and the access keeps it alive.
        let upload = |driver: &dyn crate::backend::DriverContext, stream| unsafe {
            driver.upload(stream, target.address, source)
        };
        if source.len() <= PROMPT_UPLOAD_BYTES {
            return self.submit([target.access], upload).map(drop);
        }
        // This may wait for the stream, so it runs outside the lock: between an empty operation
        // that orders it, and one that stands for it.
        self.submit([target.access], |_, _| Ok(()))?;
        let uploaded =
            self.context().native().call(|driver| upload(driver, self.timeline().handle()));
        let entered = self.submit([target.access], |_, _| Ok(()));
        uploaded.and(entered.map(drop))
    }

    fn download_bytes(&self, source: Region<'_>, target: &mut [MaybeUninit<u8>]) -> Result<()> {
        if target.is_empty() {
            return self.admit([source.access]);
        }
        let ordered = self.submit([source.access], |_, _| Ok(()))?;
        let stream = self.timeline().handle();
        self.context()
            .native()
            // SAFETY: the region is as long as `target`, and is borrowed until the copy has finished.
            .call(|driver| unsafe { driver.download(stream, target, source.address) })?;
        self.timeline().note_finished(ordered);
        self.context().tidy();
        Ok(())
    }

    pub(super) fn copy_bytes(&self, source: Region<'_>, target: Region<'_>) -> Result<()> {
        let accesses = [source.access, target.access];
        if source.bytes == 0 {
            return self.admit(accesses);
        }
        // SAFETY: the regions are equally long and tracked, and a written one overlaps no other.
        self.submit(accesses, |driver, stream| unsafe {
            driver.copy(stream, target.address, source.address, source.bytes)
        })
        .map(drop)
    }
}
