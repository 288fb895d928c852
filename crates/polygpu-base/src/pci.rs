//! Addresses on the PCI bus.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Where a device sits on the PCI bus. Unlike an ordinal, it is the same in every process.
///
/// It prints and parses as `0000:03:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// Its domain, bus, device and function.
    pub fn parts(self) -> [u32; 4] {
        [self.domain, self.bus.into(), self.device.into(), self.function.into()]
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (domain, rest) = text.trim().split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            Some(Self {
                domain: u32::from_str_radix(domain, 16).ok()?,
                bus: byte(bus)?,
                device: byte(device)?,
                function: byte(function)?,
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!("`{text}` is not a PCI address like 0000:03:00.0"))
        })
    }
}
