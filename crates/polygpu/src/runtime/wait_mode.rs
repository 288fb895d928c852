//! Whether a thread spins or sleeps while it waits for the device.

use std::str::FromStr;

use super::Context;
use crate::{Error, Result};

/// What a thread does while it waits for the device, for [`Context::set_wait_mode`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitMode {
    /// What the driver does. A GPU's spins, which returns soonest and takes a whole core.
    #[default]
    Spin,
    /// It sleeps between queries. A wait returns up to an eighth late, and at most a millisecond.
    Sleep,
}

impl FromStr for WaitMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.trim().to_ascii_lowercase() {
            "spin" => Ok(Self::Spin),
            "sleep" => Ok(Self::Sleep),
            _ => Err(Error::invalid(format!("`{name}` is not a way to wait; use spin or sleep"))),
        }
    }
}

impl Context {
    /// Sets how synchronizing, downloads and host guards wait, on all its streams.
    /// The default comes from `POLYGPU_WAIT`, which is `spin` or `sleep`.
    pub fn set_wait_mode(&self, mode: WaitMode) {
        self.native().set_waits_asleep(mode == WaitMode::Sleep);
    }
}
