//! Physical memory, which has no address until it is mapped.

use std::fmt;
use std::sync::Arc;

use super::{ExportedHandle, Location, Transport};
use crate::alloc::space::Physical;
use crate::alloc::{Demand, Owners};
use crate::backend::MemoryKind;
use crate::runtime::Context;
use crate::{Capabilities, Error, ErrorKind, Result};

/// Memory without an address. Clones share it, and its mappings keep it alive.
#[derive(Clone)]
pub struct PhysicalMemory {
    pub(crate) physical: Arc<Physical>,
    pub(super) context: Context,
}

fn needs(location: Location, transport: Option<Transport>) -> Capabilities {
    let sharing = match transport {
        None => Capabilities::empty(),
        Some(Transport::Fd) => Capabilities::FD_SHARING,
        Some(Transport::Fabric) => Capabilities::FABRIC_SHARING,
    };
    let place = if location == Location::Host {
        Capabilities::HOST_PHYSICAL_MEMORY
    } else {
        Capabilities::empty()
    };
    Capabilities::VIRTUAL_MEMORY | sharing | place
}

/// Refuses a `value`, which is `what`, that is not a multiple of `granularity`.
pub(super) fn expect_aligned(what: &str, value: usize, granularity: usize) -> Result<()> {
    if value.is_multiple_of(granularity) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what} is {value}, which is not a multiple of the granularity, {granularity}"
    )))
}

impl Context {
    /// The unit of virtual memory: sizes and offsets are multiples of it. It is 2 MiB on most devices.
    pub fn granularity(&self, location: Location) -> Result<usize> {
        self.native().check()?;
        let known = &self.granularities()[location as usize];
        if let Some(&granularity) = known.get() {
            return Ok(granularity);
        }
        self.device().require(needs(location, None))?;
        let granularity = self.native().call(|driver| driver.granularity(location))?;
        Ok(*known.get_or_init(|| granularity.max(1)))
    }

    /// Checks a size that the caller chose for virtual memory.
    pub(super) fn expect_granules(&self, bytes: usize, location: Location) -> Result<()> {
        if bytes == 0 || isize::try_from(bytes).is_err() {
            return Err(Error::invalid(format!("virtual memory cannot have a size of {bytes}")));
        }
        expect_aligned("the size", bytes, self.granularity(location)?)
    }

    /// Physical memory with arbitrary contents. With a `transport`, it can be [exported](PhysicalMemory::export).
    pub fn alloc_physical(
        &self,
        bytes: usize,
        location: Location,
        transport: Option<Transport>,
    ) -> Result<PhysicalMemory> {
        self.device().require(needs(location, transport))?;
        self.expect_granules(bytes, location)?;
        let kind = if location == Location::Host { MemoryKind::Pinned } else { MemoryKind::Device };
        let create = || self.space().create(bytes, location, transport);
        let physical =
            self.allocator().with_memory(Demand::Bytes(kind, bytes), Owners::Drop, create)?;
        Ok(PhysicalMemory { physical, context: self.clone() })
    }

    /// The memory that another process has exported. A handle tells neither its size nor its
    /// location, so send those along. The memory outlives its exporter.
    pub fn import_physical(
        &self,
        exported: &ExportedHandle,
        bytes: usize,
        location: Location,
    ) -> Result<PhysicalMemory> {
        let transport = Some(exported.transport());
        self.device().require(needs(location, transport))?;
        self.expect_granules(bytes, location)?;
        let handle = self.native().call(|driver| driver.import_physical(exported, bytes)).map_err(
            |error| {
                let kind = if error.kind() == ErrorKind::Driver {
                    ErrorKind::InvalidArgument
                } else {
                    error.kind()
                };
                error
                    .with_kind(kind)
                    .context(format_args!("could not import the memory on {}", self.device()))
            },
        )?;
        Ok(PhysicalMemory {
            physical: self.space().adopt(handle, bytes, location, transport),
            context: self.clone(),
        })
    }
}

impl PhysicalMemory {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.physical.bytes
    }

    /// Where it is.
    pub fn location(&self) -> Location {
        self.physical.location
    }

    /// How it can be exported, if at all.
    pub fn transport(&self) -> Option<Transport> {
        self.physical.transport
    }

    /// A handle for [`Context::import_physical`] in another process.
    pub fn export(&self) -> Result<ExportedHandle> {
        let transport = self
            .transport()
            .ok_or_else(|| Error::invalid("the memory was created without a transport"))?;
        // SAFETY: the handle is live, and is one for this transport.
        self.physical
            .native
            .call(|driver| unsafe { driver.export_physical(self.physical.handle, transport) })
    }
}

impl PartialEq for PhysicalMemory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.physical, &other.physical)
    }
}

impl Eq for PhysicalMemory {}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PhysicalMemory({} bytes, {:?})", self.bytes(), self.location())
    }
}
