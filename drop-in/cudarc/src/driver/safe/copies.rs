//! Copies and fills. A target may be longer than its source.

use std::slice;
use std::sync::Arc;

use polygpu::{Error, ErrorKind};

use super::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, HostSlice, Reached, Result,
    ValidAsZeroBits,
};
use crate::types::bytes_of;

impl CudaStream {
    /// Sets all of `target` to zero.
    pub fn memset_zeros<T: DeviceRepr + ValidAsZeroBits, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        target: &mut Dst,
    ) -> Result<()> {
        Ok(self.queue().fill(&mut Reached::of_mut(target, self)?.view_mut()?, 0)?)
    }

    /// Copies from the host to the device.
    pub fn memcpy_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        source: &Src,
        target: &mut Dst,
    ) -> Result<()> {
        let mut target = Reached::of_mut(target, self)?;
        if let Some(pinned) = source.pinned() {
            return Ok(self.queue().copy_across(&pinned, &mut target.front_mut(pinned.len())?)?);
        }
        // SAFETY: an upload has finished with its source when it returns.
        let (elements, _guard) = unsafe { source.stream_synced_slice(self) };
        Ok(self
            .queue()
            .upload_into(bytes_of(elements), &mut target.front_mut(size_of_val(elements))?)?)
    }

    /// A new slice with the host's elements.
    pub fn clone_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        source: &Src,
    ) -> Result<CudaSlice<T>> {
        // SAFETY: the copy fills it.
        let mut target = unsafe { self.alloc(source.len()) }?;
        self.memcpy_htod(source, &mut target).map(|()| target)
    }

    /// Another name of [`clone_htod`](Self::clone_htod).
    pub fn memcpy_stod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        source: &Src,
    ) -> Result<CudaSlice<T>> {
        self.clone_htod(source)
    }

    /// Copies from the device to the host. It waits for that, unless the target is pinned.
    pub fn memcpy_dtoh<T: DeviceRepr, Src: DevicePtr<T>, Dst: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        source: &Src,
        target: &mut Dst,
    ) -> Result<()> {
        let (len, bytes, source) = (source.len(), source.num_bytes(), Reached::of(source, self)?);
        let room = target.len();
        let too_short = || Error::invalid(format!("{len} elements do not fit in {room}"));
        if let Some(pinned) = target.pinned() {
            // SAFETY: the target is borrowed exclusively.
            let mut front = unsafe { pinned.slice(..bytes).map_err(|_| too_short())?.assume_mut() };
            self.queue().copy_across(&source.view()?, &mut front)?;
        } else {
            // SAFETY: a download has finished when it returns.
            let (elements, _guard) = unsafe { target.stream_synced_mut_slice(self) };
            let front = elements.get_mut(..len).ok_or_else(too_short)?;
            // SAFETY: they are the same bytes, and they get elements of the same type.
            let front =
                unsafe { slice::from_raw_parts_mut(front.as_mut_ptr().cast(), size_of_val(front)) };
            self.queue().download_into(&source.view()?, front)?;
        }
        self.context().check_err()
    }

    /// Waits for the elements, and gives them.
    pub fn clone_dtoh<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        source: &Src,
    ) -> Result<Vec<T>> {
        let (mut elements, len) = (Vec::<T>::new(), source.len());
        let too_many = |_| {
            Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {len} elements"))
        };
        elements.try_reserve_exact(len).map_err(too_many)?;
        // SAFETY: the vector has that much room. A download only writes its target, and all of it.
        unsafe {
            let bytes =
                slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), len * size_of::<T>());
            self.queue().download_into(&Reached::of(source, self)?.view()?, bytes)?;
            elements.set_len(len);
        }
        self.context().check_err().map(|()| elements)
    }

    /// Another name of [`clone_dtoh`](Self::clone_dtoh).
    pub fn memcpy_dtov<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        source: &Src,
    ) -> Result<Vec<T>> {
        self.clone_dtoh(source)
    }

    /// Copies within a device, or from one to another.
    pub fn memcpy_dtod<T, Src: DevicePtr<T>, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        source: &Src,
        target: &mut Dst,
    ) -> Result<()> {
        let (source, mut target) = (Reached::of(source, self)?, Reached::of_mut(target, self)?);
        let source = source.view()?;
        Ok(self.queue().copy_across(&source, &mut target.front_mut(source.len())?)?)
    }

    /// A new slice on this stream's device, with the elements of one on any.
    pub fn clone_dtod<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        source: &Src,
    ) -> Result<CudaSlice<T>> {
        // SAFETY: the copy fills it.
        let mut target = unsafe { self.alloc(source.len()) }?;
        self.memcpy_dtod(source, &mut target).map(|()| target)
    }
}
