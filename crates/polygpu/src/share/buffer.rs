//! A buffer that several processes map.

use std::sync::Arc;

use bytemuck::Pod;

use super::SharedDescriptor;
use super::wire::{Kind, Record, malformed};
use crate::alloc::space::{Mapped, Reach};
use crate::memory::{Allocation, Buffer, byte_size, owner_methods};
use crate::runtime::Context;
use crate::signal::{Signals, Word};
use crate::vmm::{ExportedHandle, Location, PhysicalMemory, Transport};
use crate::{Capabilities, Error, ErrorKind, Result};

/// How [`Context::alloc_shared`] makes its buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SharedOptions {
    transport: Option<Transport>,
    location: Location,
    signals: usize,
}

impl SharedOptions {
    /// On the device, with no signals. It uses a fabric handle where that is permitted, and a file
    /// descriptor otherwise.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires this transport. If it is not to be had, that is an error.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = Some(transport);
        self
    }

    /// Puts the memory there.
    pub fn location(mut self, location: Location) -> Self {
        self.location = location;
        self
    }

    /// Adds this many [signals](SharedBuffer::signals), which every process sees.
    pub fn signals(mut self, count: usize) -> Self {
        self.signals = count;
        self
    }
}

/// A buffer that other processes can map too. It lives as long as any of them holds it.
///
/// ```no_run
/// # use polygpu::share::{SharedDescriptor, SharedOptions};
/// # fn both(context: polygpu::Context, socket: std::os::unix::net::UnixStream) -> polygpu::Result<()> {
/// // In one process:
/// let ours = context.alloc_shared::<f32>(1024, &SharedOptions::new().signals(1))?;
/// ours.export()?.send(&socket)?;
/// // In another:
/// let theirs = context.import_shared::<f32>(&SharedDescriptor::receive(&socket)?)?;
/// # Ok(()) }
/// ```
pub struct SharedBuffer<T> {
    buffer: Buffer<T>,
    memory: PhysicalMemory,
    mapped: Arc<Mapped>,
    record: Record,
    fallback: Option<Error>,
}

/// The signals take the last bytes of the memory, 8 each.
fn room_for_elements(record: &Record) -> Result<u64> {
    let room = record.signals.checked_mul(8).and_then(|signals| record.bytes.checked_sub(signals));
    room.ok_or_else(|| malformed("its signals do not fit in its memory"))
}

impl Context {
    /// A buffer of `len` zeroed elements that can be [exported](SharedBuffer::export).
    pub fn alloc_shared<T: Pod>(
        &self,
        len: usize,
        options: &SharedOptions,
    ) -> Result<SharedBuffer<T>> {
        let SharedOptions { transport, location, signals } = *options;
        let used = byte_size::<T>(len)? + byte_size::<u64>(signals)?;
        let bytes =
            used.max(1).checked_next_multiple_of(self.granularity(location)?).unwrap_or(usize::MAX);
        let create = |transport| self.alloc_physical(bytes, location, Some(transport));
        // A device may report fabric handles, and the driver still not permit them.
        let (memory, fallback) = match create(transport.unwrap_or(Transport::Fabric)) {
            Err(why)
                if transport.is_none()
                    && matches!(
                        why.kind(),
                        ErrorKind::PermissionDenied
                            | ErrorKind::Unavailable
                            | ErrorKind::Unsupported
                    ) =>
            {
                (create(Transport::Fd)?, Some(why))
            }
            outcome => (outcome?, None),
        };
        let kind = if memory.transport() == Some(Transport::Fabric) {
            Kind::SharedFabric
        } else {
            Kind::SharedFd
        };
        let record = Record {
            on_host: location == Location::Host,
            signals: signals as u64,
            ..Record::new::<T>(kind, self.device(), len, bytes)
        };
        let shared = SharedBuffer::map(self, memory, record, len, fallback)?;
        // Finished before anyone else can see it. This also hides what the pages held before.
        let (stream, mut all) =
            (self.stream()?, Buffer::<u8>::new(shared.buffer.allocation.clone(), bytes));
        stream.fill(&mut all, 0).and_then(|()| stream.synchronize()).map(|()| shared)
    }

    /// Maps the buffer that another process has exported. `T` must have the size of its elements.
    pub fn import_shared<T: Pod>(&self, descriptor: &SharedDescriptor) -> Result<SharedBuffer<T>> {
        let record = &descriptor.record;
        record.expect_usable_by(self)?;
        let (len, bytes) = (
            record.len_of::<T>(room_for_elements(record)?)?,
            usize::try_from(record.bytes).map_err(malformed)?,
        );
        let memory = self.import_physical(&descriptor.handle, bytes, descriptor.location())?;
        SharedBuffer::map(self, memory, record.clone(), len, None).map_err(|error| {
            match error.kind() {
                ErrorKind::Driver | ErrorKind::Unsupported => error
                    .with_kind(ErrorKind::InvalidArgument)
                    .context(format_args!("could not map the {bytes} bytes to import")),
                _ => error,
            }
        })
    }
}

impl<T: Pod> SharedBuffer<T> {
    fn map(
        context: &Context,
        memory: PhysicalMemory,
        record: Record,
        len: usize,
        fallback: Option<Error>,
    ) -> Result<Self> {
        let mapped = context.reserve_range(memory.bytes())?.map(
            0,
            memory.physical.clone(),
            Reach::LikeABuffer,
        )?;
        let buffer = Buffer::new(
            Allocation::mapped(context, mapped.address, memory.bytes(), mapped.clone()),
            len,
        );
        Ok(Self { buffer, memory, mapped, record, fallback })
    }

    /// A descriptor for [`Context::import_shared`] in another process.
    pub fn export(&self) -> Result<SharedDescriptor> {
        let (mut record, handle) = (self.record.clone(), self.memory.export()?);
        #[cfg_attr(
            not(unix),
            allow(irrefutable_let_patterns, reason = "only Unix has descriptors")
        )]
        if let ExportedHandle::Fabric(token) = handle {
            record.token = token;
        }
        Ok(SharedDescriptor { record, handle })
    }

    /// How its memory travels.
    pub fn transport(&self) -> Transport {
        if self.record.kind == Kind::SharedFabric { Transport::Fabric } else { Transport::Fd }
    }

    /// Why it uses a file descriptor, if the choice was left to polygpu.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.fallback.as_ref()
    }

    /// The signals that [`SharedOptions::signals`] asked for. All processes must use the same `W`.
    pub fn signals<W: Word>(&self) -> Result<Signals<W>> {
        self.context().device().require(Capabilities::SIGNALS)?;
        let address = self.mapped.address + room_for_elements(&self.record)?;
        let words = Allocation::mapped(self.context(), address, 0, self.mapped.clone());
        Ok(Signals::new(words, self.record.signals as usize))
    }
}

owner_methods!(SharedBuffer, |shared| crate::memory::AsView::as_view(&shared.buffer));
