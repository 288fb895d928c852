//! Memory that both the host and a device can reach.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::allocation::{Allocation, Backing, byte_size};
use super::pinned_copy::take_original;
use super::view::owner_methods;
use super::{AsView, Buffer, HostRead, HostWrite};
use crate::alloc::{Demand, Owners, Pinned};
use crate::backend::{MemoryKind, address};
use crate::order::{Deadline, Pending};
use crate::runtime::Context;
use crate::sync::lock;
use crate::{Capabilities, Error, ErrorKind, Rejected, Result, StateReason};

/// An array in pinned or managed memory. It works wherever a [`Buffer`] does, and the host reaches
/// it through [`read`](Self::read) and [`write`](Self::write), which wait for the device.
///
/// [`Stream::copy`](crate::Stream::copy) between it and a device buffer returns at once, and runs
/// at the link's full speed beside other work.
///
/// | Guard | Waits for | While it is out, `InvalidState` for |
/// |---|---|---|
/// | `read()` | Queued writes | Writes |
/// | `write()` | All queued uses | Any other use |
///
/// `try_read` and `try_write` give `None` instead of waiting, and `read_timeout` and `write_timeout`
/// give up after a time. A guard that is passed to `mem::forget` stays out for good.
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
pub struct HostBuffer<T>(pub(super) Buffer<T>);

impl Context {
    /// `len` zeroed elements of pinned host memory, from the context's
    /// [cache](Self::set_pinned_cache_limit) of it.
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let bytes = self.with_gap(byte_size::<T>(len)?);
        Ok(HostBuffer(Buffer::new(Allocation::pinned(self, bytes)?, len)))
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
    ///
    /// A GPU unpins only while it is idle. While over 256 MiB wait for that, a `Vec` or a boxed slice is
    /// copied to cached pinned memory instead, and `into_owner` copies it back.
    pub fn register<T: Pod, O: AsMut<[T]> + Send + 'static>(
        &self,
        owner: O,
    ) -> Result<HostBuffer<T>, Rejected<O>> {
        if self.prefers_pinned_copy::<T, O>() {
            return self.pinned_copy(owner);
        }
        // An owner such as an array holds its elements inline. In a `Vec` it stays put, and
        // moving the `Vec`, unlike a `Box`, leaves pointers to it valid.
        let mut owner = vec![owner];
        let elements = owner[0].as_mut();
        let (len, bytes, start) =
            (elements.len(), size_of_val(elements), address(elements.as_mut_ptr()));
        let pinned = RefCell::new(Pinned::unpinned(self.native(), start, bytes, Box::new(owner)));
        // SAFETY: nothing touches the owner again until the memory is unpinned.
        let pin = || if bytes > 0 { unsafe { pinned.borrow_mut().pin() } } else { Ok(()) };
        let outcome = (self.native().check())
            .and_then(|()| self.device().require(Capabilities::HOST_REGISTRATION))
            .and_then(|()| {
                self.allocator().with_memory(
                    Demand::Bytes(MemoryKind::Pinned, 0),
                    Owners::Drop,
                    pin,
                )
            });
        let pinned = pinned.into_inner();
        if let Err(error) = outcome {
            return Err(Rejected::new(error, take_owner(&pinned).expect("it was just stored")));
        }
        let (addresses, backing) = ((pinned.device, start), Backing::Registered(Box::new(pinned)));
        let allocation =
            Allocation::new(self, MemoryKind::Pinned, addresses, backing, Pending::default());
        Ok(HostBuffer(Buffer::new(allocation, len)))
    }
}

fn take_owner<O: 'static>(pinned: &Pinned) -> Option<O> {
    lock(&pinned.owner).as_mut()?.downcast_mut::<Vec<O>>()?.pop()
}

/// Takes the owner out of `allocation`, whose own uses have finished, if that is an `O`.
fn unpin<O: 'static>(allocation: &mut Arc<Allocation>) -> Result<Option<O>> {
    if let Some(original) = take_original(allocation)? {
        return Ok(Some(original));
    }
    let in_use = |what| {
        Error::invalid_state(StateReason::StillShared, format!("{what} still holds the buffer"))
    };
    let allocation = Arc::get_mut(allocation).ok_or_else(|| in_use("something else"))?;
    match &mut allocation.backing {
        Backing::Registered(pinned) => {
            Ok(take_owner(pinned).inspect(|_| allocation.backing = Backing::Empty))
        }
        Backing::Part { root, .. } => {
            let Backing::Registered(pinned) = &root.backing else { return Ok(None) };
            let bytes = pinned.bytes;
            Arc::get_mut(root).ok_or_else(|| in_use("another part, or something else,"))?;
            // Work on parts that have been dropped may still be queued.
            HostBuffer::<u8>(Buffer::new(root.clone(), bytes)).write()?;
            unpin(root)
        }
        _ => Ok(None),
    }
}

impl<T: Pod> HostBuffer<T> {
    /// Whether it is pinned or managed.
    pub fn kind(&self) -> MemoryKind {
        self.0.allocation.kind
    }

    /// Waits for the queued work that writes it, and gives the elements.
    ///
    /// Like all guards, it fails while they are a result of [failed work](crate::interop::FailureReporter).
    pub fn read(&self) -> Result<HostRead<'_, T>> {
        HostRead::new(self.as_view().region(false), self.len(), Deadline::Never)
    }

    /// Waits for all queued work on it, and gives the elements.
    pub fn write(&mut self) -> Result<HostWrite<'_, T>> {
        HostWrite::new(self.as_view().region(true), self.len(), Deadline::Never)
    }

    /// [`read`](Self::read), or `None` if that would have to wait.
    pub fn try_read(&self) -> Result<Option<HostRead<'_, T>>> {
        unless_timed_out(self.read_timeout(Duration::ZERO))
    }

    /// [`write`](Self::write), or `None` if that would have to wait.
    pub fn try_write(&mut self) -> Result<Option<HostWrite<'_, T>>> {
        unless_timed_out(self.write_timeout(Duration::ZERO))
    }

    /// [`read`](Self::read), which fails with [`ErrorKind::TimedOut`] after `timeout`.
    pub fn read_timeout(&self, timeout: Duration) -> Result<HostRead<'_, T>> {
        HostRead::new(self.as_view().region(false), self.len(), Deadline::after(timeout))
    }

    /// [`write`](Self::write), which fails with [`ErrorKind::TimedOut`] after `timeout`.
    pub fn write_timeout(&mut self, timeout: Duration) -> Result<HostWrite<'_, T>> {
        HostWrite::new(self.as_view().region(true), self.len(), Deadline::after(timeout))
    }

    /// Waits for all queued work on it, unpins it, and gives back the `O` that was
    /// [registered](Context::register). On a GPU, unpinning waits for all other work too.
    ///
    /// A [part](Self::into_parts) gives the whole `O`, once the other parts are joined to it or dropped.
    pub fn into_owner<O: 'static>(mut self) -> Result<O, Rejected<Self>> {
        let owner = self.write().map(drop).and_then(|()| unpin(&mut self.0.allocation));
        let other = || {
            Error::invalid(format!(
                "the buffer was not registered from a `{}`",
                std::any::type_name::<O>()
            ))
        };
        owner.and_then(|owner| owner.ok_or_else(other)).map_err(|error| Rejected::new(error, self))
    }
}

fn unless_timed_out<G>(guard: Result<G>) -> Result<Option<G>> {
    match guard {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        guard => guard.map(Some),
    }
}

owner_methods!(HostBuffer, |buffer| buffer.0.as_view());
