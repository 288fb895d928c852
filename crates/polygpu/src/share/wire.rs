//! What crosses between processes: one record of fixed size, whose numbers are little-endian.
//! The docs of `SharedDescriptor` have the layout.

use crate::runtime::{Context, Device};
use crate::{Backend, Error, Result};

pub(super) const BYTES: usize = 160;
const MAGIC: &[u8; 8] = b"polygpu\0";
const VERSION: u8 = 1;

/// What a record stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    SharedFd = 1,
    SharedFabric = 2,
    IpcMemory = 3,
    IpcEvent = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub kind: Kind,
    pub backend: Backend,
    pub on_host: bool,
    pub element_bytes: u64,
    pub len: u64,
    pub signals: u64,
    /// Of the whole allocation.
    pub bytes: u64,
    /// What names the exporter's device in every process, as text padded with zeros.
    pub device: [u8; 48],
    pub token: [u8; 64],
}

pub(super) fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the descriptor is not valid: {problem}"))
}

/// The PCI address if there is one, since AMD's UUIDs need not be unique.
pub(super) fn identity(device: &Device) -> [u8; 48] {
    let name = device
        .pci_address()
        .map(|address| address.to_string())
        .or(device.uuid().map(|uuid| uuid.to_string()));
    let mut field = [0; 48];
    field.iter_mut().zip(name.unwrap_or_default().bytes()).for_each(|(slot, byte)| *slot = byte);
    field
}

impl Record {
    /// For `len` elements of `T`, with nothing else yet.
    pub fn new<T>(kind: Kind, device: &Device, len: usize, bytes: usize) -> Self {
        let (element_bytes, len, bytes) = (size_of::<T>() as u64, len as u64, bytes as u64);
        Self {
            kind,
            backend: device.backend(),
            on_host: false,
            element_bytes,
            len,
            signals: 0,
            bytes,
            device: identity(device),
            token: [0; 64],
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let header =
            [VERSION, self.kind as u8, self.backend as u8, self.on_host.into(), 0, 0, 0, 0];
        let numbers =
            [self.element_bytes, self.len, self.signals, self.bytes].map(u64::to_le_bytes);
        [MAGIC, &header[..], numbers.as_flattened(), &self.device, &self.token].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if !bytes.starts_with(&MAGIC[..bytes.len().min(MAGIC.len())]) {
            return Err(malformed("polygpu did not write it"));
        }
        if let Some(version) = bytes.get(8).filter(|&&version| version != VERSION) {
            return Err(malformed(format_args!(
                "it has version {version}, and this release reads {VERSION}"
            )));
        }
        if bytes.len() != BYTES {
            let how = if bytes.len() < BYTES { "cut short" } else { "too long" };
            return Err(malformed(format_args!(
                "it is {how}, at {} bytes instead of {BYTES}",
                bytes.len()
            )));
        }
        let kinds = [Kind::SharedFd, Kind::SharedFabric, Kind::IpcMemory, Kind::IpcEvent];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == bytes[9]);
        let (Some(kind), Some(&backend), &[place @ (0 | 1), 0, 0, 0, 0]) =
            (kind, Backend::ALL.get(usize::from(bytes[10])), &bytes[11..16])
        else {
            return Err(malformed("its kind, vendor or location is unknown"));
        };
        let [element_bytes, len, signals, size] =
            bytemuck::pod_read_unaligned::<[u64; 4]>(&bytes[16..48]).map(u64::from_le);
        let (device, token) = (
            std::array::from_fn(|index| bytes[48 + index]),
            std::array::from_fn(|index| bytes[96 + index]),
        );
        Ok(Self {
            kind,
            backend,
            on_host: place == 1,
            element_bytes,
            len,
            signals,
            bytes: size,
            device,
            token,
        })
    }

    pub fn device_name(&self) -> String {
        String::from_utf8_lossy(&self.device).trim_end_matches('\0').escape_debug().collect()
    }

    /// Refuses a record that `context` cannot use.
    pub fn expect_usable_by(&self, context: &Context) -> Result<()> {
        context.native().check()?;
        let ours = context.device();
        if self.backend != ours.backend() {
            return Err(Error::invalid(format!(
                "the descriptor is from the {} backend, and cannot be used on {ours}",
                self.backend
            )));
        }
        // A device that this process cannot see is left to the driver to judge.
        let home = ours.runtime().devices().find(|device| identity(device) == self.device);
        match home {
            Some(home)
                if identity(ours) != self.device
                    && !self.on_host
                    && self.kind != Kind::IpcEvent
                    && !ours.can_access(&home)? =>
            {
                Err(Error::unsupported(format!(
                    "the memory is on {home}, which {ours} cannot access"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The number of elements, if they are `T`s and fit in `room` bytes.
    pub fn len_of<T>(&self, room: u64) -> Result<usize> {
        if self.element_bytes != size_of::<T>() as u64 {
            let (theirs, name, ours) =
                (self.element_bytes, std::any::type_name::<T>(), size_of::<T>());
            return Err(Error::invalid(format!(
                "the shared elements have {theirs} bytes, but `{name}` has {ours}"
            )));
        }
        let len = usize::try_from(self.len).map_err(malformed)?;
        let fits = crate::memory::byte_size::<T>(len).is_ok_and(|bytes| bytes as u64 <= room);
        if fits { Ok(len) } else { Err(malformed("its elements do not fit in its memory")) }
    }
}
