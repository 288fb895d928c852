//! The drivers' plain IPC handles.

use std::fmt;

use bytemuck::Pod;

use super::wire::{Kind, Record, malformed};
use crate::alloc::{Demand, Owners};
use crate::backend::{DriverContext, EventHandle, MemoryKind, StreamHandle};
use crate::memory::{Allocation, Buffer, Token, byte_size, owner_methods};
use crate::order::{OnDrop, Pending};
use crate::runtime::Context;
use crate::stream::Stream;
use crate::{Capabilities, Result};

/// Names an [`IpcBuffer`] or an [`IpcEvent`] to another process on the same machine, as plain bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IpcHandle(Record);

impl IpcHandle {
    /// Its bytes, to send any way you like.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.encode()
    }

    /// Reads [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let record = Record::decode(bytes)?;
        if matches!(record.kind, Kind::IpcMemory | Kind::IpcEvent) {
            Ok(Self(record))
        } else {
            Err(malformed("it is a shared buffer's"))
        }
    }

    fn record_for(&self, kind: Kind, context: &Context) -> Result<&Record> {
        context.device().require(Capabilities::IPC)?;
        if self.0.kind != kind {
            return Err(malformed(if kind == Kind::IpcEvent {
                "it is a buffer's, not an event's"
            } else {
                "it is an event's, not a buffer's"
            }));
        }
        self.0.expect_usable_by(context).map(|()| &self.0)
    }
}

/// A buffer that other processes open by its [`IpcHandle`]. Its creator must keep it while they do.
pub struct IpcBuffer<T> {
    buffer: Buffer<T>,
    handle: IpcHandle,
}

/// An event that other processes open by its [`IpcHandle`]. Unlike an [`Event`](crate::Event), it
/// is recorded again and again. Once dropped, it lasts until the work that was queued with it has finished.
///
/// On ROCm an IPC event is polygpu's own, since HIP's are right in no release: signal words in 4 KiB of
/// System V shared memory, which goes with the last process that has it. Up to 255 records may be
/// unfinished at once, and one more waits on the calling thread. Both processes must be of one user and
/// one IPC namespace, and releasing it waits for every stream of the device.
pub struct IpcEvent {
    event: EventHandle,
    /// No memory, but kept by all work with the event, which it destroys after the last.
    uses: Token,
    handle: IpcHandle,
}

impl Context {
    /// A buffer of `len` elements with arbitrary contents. It needs [`Capabilities::IPC`].
    pub fn alloc_ipc<T: Pod>(&self, len: usize) -> Result<IpcBuffer<T>> {
        self.device().require(Capabilities::IPC)?;
        // CUDA shares whole blocks of 2 MiB, and would put other buffers in the rest of one.
        let bytes = byte_size::<T>(len)?.max(1).next_multiple_of(2 << 20);
        let (address, token) = self.allocator().with_memory(
            Demand::Bytes(MemoryKind::Device, bytes),
            Owners::Drop,
            || self.native().call(|driver| driver.allocate_ipc(bytes)),
        )?;
        // SAFETY: an allocation's memory is dropped only after its last use has finished.
        let free =
            OnDrop::new(self.native(), move |driver| unsafe { driver.free_ipc(address, bytes) });
        let handle = IpcHandle(Record {
            token,
            ..Record::new::<T>(Kind::IpcMemory, self.device(), len, bytes)
        });
        Ok(IpcBuffer {
            buffer: Buffer::new(Allocation::over(self, address, bytes, free), len),
            handle,
        })
    }

    /// Opens another process's [`IpcBuffer`]. `T` must have the size of its elements.
    ///
    /// The result is closed some time after its drop, so call `Context::trim` before telling the creator
    /// that it may go. The host backend opens the handle through the creator's `/proc/PID/fd`, so both must
    /// be the same user in the same PID namespace.
    ///
    /// # Safety
    /// The handle is unaltered, and its creator keeps the buffer until all work on this one has finished.
    pub unsafe fn open_ipc<T: Pod>(&self, handle: &IpcHandle) -> Result<IpcBuffer<T>> {
        let record = handle.record_for(Kind::IpcMemory, self)?;
        let (len, bytes) =
            (record.len_of::<T>(record.bytes)?, usize::try_from(record.bytes).map_err(malformed)?);
        let address = self.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
            // SAFETY: the caller vouches for the handle.
            self.native().call(|driver| unsafe { driver.open_ipc(&record.token, bytes) })
        })?;
        // SAFETY: an allocation's memory is dropped only after its last use has finished.
        let close =
            OnDrop::new(self.native(), move |driver| unsafe { driver.close_ipc(address, bytes) });
        Ok(IpcBuffer {
            buffer: Buffer::new(Allocation::over(self, address, 0, close), len),
            handle: handle.clone(),
        })
    }

    /// An event that other processes can open. It needs [`Capabilities::IPC`].
    pub fn ipc_event(&self) -> Result<IpcEvent> {
        self.device().require(Capabilities::IPC)?;
        let (event, token) = self.allocator().with_memory(Demand::Unknown, Owners::Drop, || {
            self.native().call(|driver| driver.create_ipc_event())
        })?;
        Ok(IpcEvent::new(
            self,
            event,
            IpcHandle(Record { token, ..Record::new::<()>(Kind::IpcEvent, self.device(), 0, 0) }),
        ))
    }

    /// Opens another process's [`IpcEvent`].
    ///
    /// # Safety
    /// The handle is unaltered, and its creator keeps the event as long as this one is used.
    pub unsafe fn open_ipc_event(&self, handle: &IpcHandle) -> Result<IpcEvent> {
        let token = &handle.record_for(Kind::IpcEvent, self)?.token;
        // SAFETY: the caller vouches for the handle.
        let event = self.native().call(|driver| unsafe { driver.open_ipc_event(token) })?;
        Ok(IpcEvent::new(self, event, handle.clone()))
    }
}

impl<T> IpcBuffer<T> {
    /// What [`Context::open_ipc`] takes.
    pub fn handle(&self) -> &IpcHandle {
        &self.handle
    }
}

owner_methods!(IpcBuffer, |ipc| crate::memory::AsView::as_view(&ipc.buffer));

impl IpcEvent {
    fn new(context: &Context, event: EventHandle, handle: IpcHandle) -> Self {
        // SAFETY: this is dropped only after the work that was queued with the event.
        let destroy =
            OnDrop::new(context.native(), move |driver| unsafe { driver.destroy_ipc_event(event) });
        let uses = Token::of_object(context, context.allocator().upstream.freeing, destroy);
        Self { event, uses, handle }
    }

    /// Queues an operation with the event. It `waits` if it may hold its stream up.
    fn submit(
        &self,
        stream: &Stream,
        waits: bool,
        enqueue: impl FnOnce(&dyn DriverContext, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        stream.context().expect_own(self.uses.context(), "the event")?;
        let (timeline, mut queued) = (stream.timeline()?, Pending::default());
        stream.context().native().check()?;
        let outcome =
            timeline.submit_untracked(waits.then_some(&[]), |driver, it, _| enqueue(driver, it));
        queued.add(timeline.progress().clone(), timeline.submitted());
        self.uses.tracker().keep_until(queued);
        outcome
    }

    /// What [`Context::open_ipc_event`] takes.
    pub fn handle(&self) -> &IpcHandle {
        &self.handle
    }

    /// Puts it behind the work queued on `stream` so far.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        self.submit(stream, false, |driver, stream| unsafe {
            driver.record_ipc_event(self.event, stream)
        })
    }

    /// Makes the later work of `stream` wait for the latest [`record`](Self::record) in any
    /// process. That call must have returned already, so tell this process when it has.
    ///
    /// The calling thread does not wait, and before the first record neither does the stream.
    /// The exception is a ROCm device without [`Capabilities::SIGNALS`]: there this and `record` wait
    /// on the calling thread.
    pub fn wait_on(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        self.submit(stream, true, |driver, stream| unsafe {
            driver.wait_ipc_event(stream, self.event)
        })
    }
}

impl fmt::Debug for IpcEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IpcEvent({})", self.uses.context().device())
    }
}
