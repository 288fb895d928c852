//! Holding clocks for a while.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::gpu::Restore;
use crate::{Error, ErrorKind, Gpu, PciAddress, Result};

/// The clocks to ask for. One that is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Clocks {
    pub(crate) core_mhz: Option<u32>,
    pub(crate) memory_mhz: Option<u32>,
}

impl Clocks {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The clock of the multiprocessors.
    pub fn core_mhz(mut self, mhz: u32) -> Self {
        self.core_mhz = Some(mhz);
        self
    }

    /// The clock of the memory.
    pub fn memory_mhz(mut self, mhz: u32) -> Self {
        self.memory_mhz = Some(mhz);
        self
    }
}

/// Restores a GPU's clocks when dropped. A process that is killed leaves them set.
#[must_use = "dropping it restores the clocks"]
pub struct ClockGuard {
    address: PciAddress,
    restore: Option<Restore>,
}

/// The GPUs with a guard. Two guards that ended in the wrong order would restore each other's clocks.
fn held() -> MutexGuard<'static, BTreeSet<PciAddress>> {
    static HELD: Mutex<BTreeSet<PciAddress>> = Mutex::new(BTreeSet::new());
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    /// Sets clocks, for every process, until the guard goes. It needs root, and each clock has to be
    /// one of the GPU's steps. A failure changes nothing.
    ///
    /// On NVIDIA these are the application clocks, or locked clocks where the driver refuses those.
    /// Locked clocks cannot be read back, so there the guard unlocks them, whoever locked them before.
    ///
    /// On AMD they are power levels in manual mode, and a GPU that is in that mode already is
    /// refused: the kernel does not tell what to restore.
    ///
    /// The core clock that an AMD GPU lists between its two levels is only a reading, and cannot be set.
    pub fn set_clocks(&self, clocks: Clocks) -> Result<ClockGuard> {
        let address = self.address;
        if clocks == Clocks::new() {
            return Err(Error::invalid("no clock was given"));
        }
        if !held().insert(address) {
            return Err(Error::new(
                ErrorKind::InvalidState,
                format!("another guard holds the clocks of {address}"),
            ));
        }
        let mut guard = ClockGuard { address, restore: None };
        guard.restore = Some(self.sensor.set_clocks(clocks)?);
        Ok(guard)
    }
}

impl ClockGuard {
    /// Restores the clocks, and tells of a failure, which dropping cannot.
    pub fn restore(mut self) -> Result<()> {
        self.restore.take().map_or(Ok(()), |restore| restore())
    }
}

impl Drop for ClockGuard {
    fn drop(&mut self) {
        let _ = self.restore.take().map(|restore| restore());
        held().remove(&self.address);
    }
}

impl fmt::Debug for ClockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClockGuard({})", self.address)
    }
}
