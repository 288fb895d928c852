//! Compiling for a target, with no device.

use super::pipeline::Destination;
use crate::{Bundle, CompileOptions, Error, Image, Result, Target};

impl Image {
    /// Compiles `source` as [`Context::compile`](crate::Context::compile) would for such a device.
    /// It needs the target's compiler, but no driver.
    pub fn compile(source: &str, target: &Target, options: &CompileOptions) -> Result<Self> {
        let compiled = Destination::offline(target)?.compile(source, options, false)?;
        Ok(Self::from_compiled(compiled)?.named(target))
    }
}

impl Bundle {
    /// [Compiles](Image::compile) `source` for each of `targets`.
    pub fn compile(source: &str, targets: &[Target], options: &CompileOptions) -> Result<Self> {
        if targets.is_empty() {
            return Err(Error::invalid("a bundle needs at least one target"));
        }
        let mut bundle = Self::new();
        for target in targets {
            bundle.insert(Image::compile(source, target, options)?);
        }
        Ok(bundle)
    }
}
