//! Options for the driver's compiler.

use crate::{Error, Result};

/// How the driver finishes PTX, for [`Context::load_bundle`](crate::Context::load_bundle).
/// Machine code is loaded as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct JitOptions {
    pub(crate) max_registers: Option<u32>,
    pub(crate) optimization_level: Option<u32>,
    pub(crate) line_info: bool,
    pub(crate) debug_info: bool,
    pub(crate) verbose: bool,
}

impl JitOptions {
    /// The driver's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most registers that a thread may use, from 1 to 255.
    pub fn max_registers(mut self, count: u32) -> Self {
        self.max_registers = Some(count);
        self
    }

    /// From 0 to 4, which is the default.
    pub fn optimization_level(mut self, level: u32) -> Self {
        self.optimization_level = Some(level);
        self
    }

    /// Keeps the PTX's line numbers, for profilers and sanitizers.
    pub fn line_info(mut self, wanted: bool) -> Self {
        self.line_info = wanted;
        self
    }

    /// Makes code for a debugger.
    pub fn debug_info(mut self, wanted: bool) -> Self {
        self.debug_info = wanted;
        self
    }

    /// Puts each kernel's use of registers and memory in the [log](crate::Module::log).
    pub fn verbose(mut self, wanted: bool) -> Self {
        self.verbose = wanted;
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        match (self.max_registers, self.optimization_level) {
            (Some(count @ (0 | 256..)), _) => {
                Err(Error::invalid(format!("a thread has 1 to 255 registers, not {count}")))
            }
            (_, Some(level @ 5..)) => {
                Err(Error::invalid(format!("optimization levels go from 0 to 4, not {level}")))
            }
            _ => Ok(()),
        }
    }
}
