//! What code is compiled for.

use std::fmt;
use std::str::FromStr;

use crate::{Backend, Error, Result};

/// An architecture to compile for, parsed from the vendor's name for it.
///
/// | Name | Meaning |
/// |---|---|
/// | `sm_90` | NVIDIA machine code |
/// | `sm_90a`, `sm_100f` | The same, with instructions of that architecture or family alone |
/// | `compute_80` | PTX, which the driver finishes for that architecture or any later one |
/// | `gfx942` | AMD machine code |
/// | `gfx942:sramecc+:xnack-` | The same, for a device with these features on or off |
/// | `gfx11-generic` | The same, for a whole family |
/// | `host`, `host:warp64` | The host backend on this kind of CPU, with 32 or 64 lanes |
///
/// ```
/// let target: polygpu_compile::Target = "gfx942".parse()?;
/// assert_eq!((target.backend(), target.wave_size()), (polygpu_compile::Backend::Rocm, 64));
/// # Ok::<(), polygpu_compile::Error>(())
/// ```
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

    /// The lanes in a warp of a kernel that is compiled with default options, which is always 32.
    pub fn warp_size(&self) -> u32 {
        32
    }

    /// The lanes that the hardware runs together. HIP uses 32 from gfx10 on.
    pub fn wave_size(&self) -> u32 {
        let is_wide = self.name.starts_with("gfx") && !self.name.starts_with("gfx1");
        if is_wide || self.name == WIDE_HOST { 64 } else { 32 }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// As `Device::architecture` would have it.
    pub(crate) fn architecture(&self) -> &str {
        if self.backend == Backend::Host { std::env::consts::ARCH } else { &self.name }
    }

    /// What a device runs best that has this backend, architecture and number of lanes.
    pub fn of(backend: Backend, architecture: &str, wave_size: u32) -> Self {
        match backend {
            Backend::Host => Self::host(wave_size),
            backend => Self { backend, name: architecture.into() },
        }
    }

    pub(crate) fn host(wave_size: u32) -> Self {
        let name = if wave_size == 64 { WIDE_HOST } else { HOST };
        Self { backend: Backend::Host, name: name.into() }
    }
}

const HOST: &str = "host";
const WIDE_HOST: &str = "host:warp64";

/// The parts of one of NVIDIA's names.
pub(super) struct Nvidia {
    pub is_ptx: bool,
    /// 90 for compute capability 9.0.
    pub number: u32,
    pub scope: Scope,
}

/// Which devices have the instructions that the code may use, from the most to the fewest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Later,
    Family,
    Architecture,
}

impl Nvidia {
    pub fn parse(name: &str) -> Option<Self> {
        let (kind, rest) = name.split_once('_').filter(|it| matches!(it.0, "sm" | "compute"))?;
        let (digits, scope) = match (rest.strip_suffix('a'), rest.strip_suffix('f')) {
            (Some(digits), _) => (digits, Scope::Architecture),
            (_, Some(digits)) => (digits, Scope::Family),
            _ => (rest, Scope::Later),
        };
        let number = digits.parse().ok().filter(|_| !digits.starts_with(['+', '0']))?;
        (10..1000).contains(&number).then_some(Self { is_ptx: kind == "compute", number, scope })
    }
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
        let backend = if Nvidia::parse(&name).is_some() {
            Backend::Cuda
        } else if is_amd(&name) {
            Backend::Rocm
        } else if name == HOST || name == WIDE_HOST {
            Backend::Host
        } else {
            return Err(Error::invalid(format!("`{text}` is not a target")).with_advice(
                "write it like sm_90, compute_80, gfx942, gfx942:sramecc+:xnack- or host",
            ));
        };
        Ok(Self { backend, name })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}
