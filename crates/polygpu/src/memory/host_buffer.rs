//! Memory that both the host and a device can reach.

use std::sync::Arc;

use bytemuck::Pod;

use super::allocation::{Allocation, Backing, byte_size};
use super::block::Pinned;
use super::view::owner_methods;
use super::{Buffer, HostRead, HostWrite};
use crate::backend::{MemoryKind, address};
use crate::order::Pending;
use crate::sync::lock;
use crate::{AsView, Capabilities, Context, Error, ErrorKind, Rejected, Result};

/// An array in pinned or managed memory. It works wherever a [`Buffer`] does, and the host reaches
/// it through [`read`](Self::read) and [`write`](Self::write), which wait for the device.
///
/// [`Stream::copy`](crate::Stream::copy) between it and a device buffer returns at once, and runs
/// at the link's full speed beside other work.
///
/// ```
/// let context = polygpu::Context::gpu_or_host()?;
/// let stream = context.stream()?;
/// let (mut pinned, mut buffer) = (context.alloc_pinned::<u32>(4)?, stream.alloc(4)?);
/// pinned.write()?.copy_from_slice(&[1, 2, 3, 4]);
/// stream.copy(&pinned, &mut buffer)?;
/// pinned.write()?.fill(0); // waits for the copy
/// assert_eq!(stream.download(&buffer)?, [1, 2, 3, 4]);
/// # Ok::<(), polygpu::Error>(())
/// ```
pub struct HostBuffer<T>(Buffer<T>);

impl Context {
    /// `len` zeroed elements of pinned host memory.
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        Ok(HostBuffer(Buffer::new(
            Allocation::uncached(self, MemoryKind::Pinned, byte_size::<T>(len)?)?,
            len,
        )))
    }

    /// `len` elements with arbitrary contents, which the driver moves to whichever side uses them.
    /// It needs [`Capabilities::MANAGED_MEMORY`], and is refused past the device's total memory.
    pub fn alloc_managed<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        self.device().require(Capabilities::MANAGED_MEMORY)?;
        Ok(HostBuffer(Buffer::new(
            Allocation::uncached(self, MemoryKind::Managed, byte_size::<T>(len)?)?,
            len,
        )))
    }

    /// Pins the memory of `owner` where it is: a `Vec`, a boxed slice, a writable mapped file.
    /// It needs [`Capabilities::HOST_REGISTRATION`].
    ///
    /// A failure gives `owner` back, and so does [`HostBuffer::into_owner`].
    pub fn register<T: Pod, O: AsMut<[T]> + Send + 'static>(
        &self,
        owner: O,
    ) -> Result<HostBuffer<T>, Rejected<O>> {
        // An owner such as an array holds its elements inline. In a `Vec` it stays put, and
        // moving the `Vec`, unlike a `Box`, leaves pointers to it valid.
        let mut owner = vec![owner];
        let elements = owner[0].as_mut();
        let (len, bytes, start) =
            (elements.len(), size_of_val(elements), address(elements.as_mut_ptr()));
        let mut pinned = Box::new(Pinned::unpinned(start, bytes, Box::new(owner)));
        let allowed = self
            .native()
            .check()
            .and_then(|()| self.device().require(Capabilities::HOST_REGISTRATION));
        // SAFETY: nothing touches the owner again until the memory is unpinned.
        match allowed.and_then(|()| if bytes > 0 { unsafe { pinned.pin(self) } } else { Ok(()) }) {
            Ok(()) => {
                let allocation = Allocation::new(
                    self,
                    MemoryKind::Pinned,
                    Backing::Pinned(pinned),
                    Pending::default(),
                );
                Ok(HostBuffer(Buffer::new(allocation, len)))
            }
            Err(error) => {
                Err(Rejected::new(error, take_owner(&pinned).expect("it was just stored")))
            }
        }
    }
}

fn take_owner<O: 'static>(pinned: &Pinned) -> Option<O> {
    lock(&pinned.owner).downcast_mut::<Vec<O>>()?.pop()
}

impl<T: Pod> HostBuffer<T> {
    /// Whether it is pinned or managed.
    pub fn kind(&self) -> MemoryKind {
        self.0.allocation.kind
    }

    /// Waits for the queued work that writes it, and gives the elements.
    pub fn read(&self) -> Result<HostRead<'_, T>> {
        HostRead::new(self.as_view().region(false), self.len())
    }

    /// Waits for all queued work on it, and gives the elements.
    pub fn write(&mut self) -> Result<HostWrite<'_, T>> {
        HostWrite::new(self.as_view().region(true), self.len())
    }

    /// Waits for all queued work on it, unpins it, and gives back the `O` that was
    /// [registered](Context::register).
    pub fn into_owner<O: 'static>(mut self) -> Result<O, Rejected<Self>> {
        let owner = self.write().map(drop).and_then(|()| {
            let in_use =
                || Error::new(ErrorKind::InvalidState, "something else still holds the buffer");
            let allocation = Arc::get_mut(&mut self.0.allocation).ok_or_else(in_use)?;
            let Backing::Pinned(pinned) = &allocation.backing else { return Ok(None) };
            Ok(take_owner(pinned).inspect(|_| allocation.backing = Backing::Empty))
        });
        let other = || {
            Error::invalid(format!(
                "the buffer was not registered from a `{}`",
                std::any::type_name::<O>()
            ))
        };
        owner.and_then(|owner| owner.ok_or_else(other)).map_err(|error| Rejected::new(error, self))
    }
}

owner_methods!(HostBuffer, |buffer| buffer.0.as_view());
