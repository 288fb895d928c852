//! What another process needs to import a shared buffer.

use super::wire::{Kind, Record, malformed};
use crate::vmm::{ExportedHandle, Location, Transport};
use crate::{Backend, Result};

/// A [`SharedBuffer`](super::SharedBuffer) on its way to another process: its vendor, device, size
/// and location, and the handle of its memory.
///
/// One that was received is untrusted, and [importing](crate::Context::import_shared) checks it.
///
/// ```
/// use polygpu::share::{SharedDescriptor, SharedOptions};
///
/// # #[cfg(unix)] {
/// let context = polygpu::Context::gpu_or_host()?;
/// let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
/// let buffer = context.alloc_shared::<f32>(16, &SharedOptions::new())?;
/// buffer.export()?.send(&ours)?;
/// // In the other process:
/// let imported = context.import_shared::<f32>(&SharedDescriptor::receive(&theirs)?)?;
/// assert_eq!(imported.len(), 16);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Format
///
/// `SharedDescriptor` and `IpcHandle` are 160 bytes, with little-endian numbers. A file descriptor goes
/// beside them, as `SCM_RIGHTS`.
///
/// | Offset | Bytes | Field |
/// |---|---|---|
/// | 0 | 8 | `polygpu\0` |
/// | 8 | 1 | Version: 1 |
/// | 9 | 1 | Kind: 1 shared by fd, 2 shared by fabric, 3 IPC memory, 4 IPC event |
/// | 10 | 1 | Backend: 0 CUDA, 1 ROCm, 2 host |
/// | 11 | 1 | Location: 0 device, 1 host. |
/// | 12 | 4 | Zero |
/// | 16 | 8 | Bytes in an element |
/// | 24 | 8 | Elements, from the start of the memory |
/// | 32 | 8 | Signals. They are packed from 8 times that many bytes before the memory's end. |
/// | 40 | 8 | Bytes of memory |
/// | 48 | 48 | The exporter's device as text, padded with zeros: its PCI address, or else its UUID |
/// | 96 | 64 | The fabric or IPC handle; zero with a file descriptor. For an event on ROCm, `polygpu/event/2/`, and then 8 bytes each for the number of its shared memory and for a random stamp. |
///
/// A shared buffer's descriptor is checked as untrusted input. One that is cut short, is from another
/// backend, has sizes that do not fit, or comes with a missing or foreign file descriptor is
/// `InvalidArgument`. There is no checksum: damage that leaves a valid descriptor is not noticed.
#[derive(Debug)]
pub struct SharedDescriptor {
    pub(super) record: Record,
    pub(super) handle: ExportedHandle,
}

impl SharedDescriptor {
    /// The backend that made it.
    pub fn backend(&self) -> Backend {
        self.record.backend
    }

    /// The exporter's device: its PCI address, or else its UUID.
    pub fn device(&self) -> String {
        self.record.device_name()
    }

    /// The size of the memory, with its signals and padding.
    pub fn bytes(&self) -> u64 {
        self.record.bytes
    }

    /// Where the memory is.
    pub fn location(&self) -> Location {
        if self.record.on_host { Location::Host } else { Location::Device }
    }

    /// How the memory travels.
    pub fn transport(&self) -> Transport {
        self.handle.transport()
    }

    /// All of it but a file descriptor, for a channel of your own.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.record.encode()
    }

    /// Reads [`to_bytes`](Self::to_bytes) of a descriptor with [`Transport::Fabric`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let record = Record::decode(bytes)?;
        match record.kind {
            Kind::SharedFabric => Ok(Self { handle: ExportedHandle::Fabric(record.token), record }),
            Kind::SharedFd => Err(malformed("its file descriptor is missing")),
            _ => Err(malformed("it is a plain IPC handle")),
        }
    }

    /// The file descriptor that must travel with the bytes, with [`Transport::Fd`].
    #[cfg(unix)]
    pub fn fd(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        let ExportedHandle::Fd(fd) = &self.handle else { return None };
        Some(std::os::fd::AsFd::as_fd(fd))
    }

    /// Puts [`to_bytes`](Self::to_bytes) and [`fd`](Self::fd) together again.
    #[cfg(unix)]
    pub fn from_bytes_and_fd(bytes: &[u8], fd: std::os::fd::OwnedFd) -> Result<Self> {
        let record = Record::decode(bytes)?;
        if record.kind != Kind::SharedFd {
            return Err(malformed("it came with a file descriptor, and takes none"));
        }
        Ok(Self { record, handle: ExportedHandle::Fd(fd) })
    }
}
