//! What code is compiled for.

use std::fmt;
use std::str::FromStr;

use crate::{Backend, Error, Result};

/// A GPU architecture to compile for, parsed from the vendor's name for it.
///
/// | Name | Meaning |
/// |---|---|
/// | `sm_90` | NVIDIA machine code |
/// | `sm_90a`, `sm_100f` | The same, with instructions of that architecture or family alone |
/// | `compute_80` | PTX, which the driver finishes for that architecture or any later one |
/// | `gfx942` | AMD machine code |
/// | `gfx942:sramecc+:xnack-` | The same, for a device with these features on or off |
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    backend: Backend,
    name: String,
}

impl Target {
    /// The backend that runs its code.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Lanes in a warp. HIP uses 32 from gfx10 on.
    pub fn warp_size(&self) -> u32 {
        if self.name.starts_with("gfx") && !self.name.starts_with("gfx1") { 64 } else { 32 }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

fn is_nvidia(name: &str) -> bool {
    let number = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"));
    let digits = number.map(|number| number.strip_suffix(['a', 'f']).unwrap_or(number));
    digits.is_some_and(|digits| {
        matches!(digits.len(), 2 | 3) && digits.bytes().all(|c| c.is_ascii_digit())
    })
}

fn is_amd(name: &str) -> bool {
    let (processor, features) = name.split_at(name.find(':').unwrap_or(name.len()));
    let without = |features: &'_ str, feature: &str| {
        let rest = features.strip_prefix(feature).and_then(|rest| rest.strip_prefix(['+', '-']));
        rest.unwrap_or(features).to_owned()
    };
    let is_processor = processor.strip_prefix("gfx").is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit())
            && rest.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
    });
    is_processor && without(&without(features, ":sramecc"), ":xnack").is_empty()
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let backend = if is_nvidia(&name) {
            Backend::Cuda
        } else if is_amd(&name) {
            Backend::Rocm
        } else {
            return Err(Error::invalid(format!("`{text}` is not a target"))
                .with_advice("write it like sm_90, compute_80, gfx942 or gfx942:sramecc+:xnack-"));
        };
        Ok(Self { backend, name })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}
