//! The compute capability, by which build scripts choose their files and macros.

use std::{env, fmt};

use crate::{Error, Result};

const VARIABLE: &str = "CUDA_COMPUTE_CAP";
/// The device is not known before the program runs, and AMD's and the CPU present themselves as this.
const DEFAULT: usize = 90;

/// A compute capability, such as 80 or `90a`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuArch {
    /// Ten times the major number, plus the minor.
    pub base: usize,
    /// The letters after that.
    pub suffix: Option<String>,
}

impl GpuArch {
    /// One without a suffix.
    pub fn new(base: usize) -> Self {
        Self { base, suffix: None }
    }

    /// One with a suffix.
    pub fn with_suffix(base: usize, suffix: &str) -> Self {
        Self { base, suffix: Some(suffix.into()) }
    }

    /// Reads `80`, `8.6`, `90a` or `sm_90a`.
    pub fn parse(text: &str) -> Result<Self> {
        let plain = text.trim().trim_start_matches("sm_").replace('.', "");
        let digits = plain.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let wrong =
            |_| Error::invalid(format!("`{text}` is no compute capability, such as 80 or 90a"));
        let suffix = Some(plain[digits.len()..].to_owned()).filter(|it| !it.is_empty());
        Ok(Self { base: digits.parse().map_err(wrong)?, suffix })
    }

    /// The number without its suffix.
    pub fn base(&self) -> usize {
        self.base
    }

    /// Its name, such as `sm_90a`.
    pub fn to_nvcc_arch(&self) -> String {
        self.to_string()
    }
}

impl From<usize> for GpuArch {
    fn from(base: usize) -> Self {
        Self::new(base)
    }
}

impl fmt::Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.base, self.suffix.as_deref().unwrap_or_default())
    }
}

/// What `CUDA_COMPUTE_CAP` says, or else 90. It steers only the build script that asks.
pub fn detect_compute_cap() -> Result<GpuArch> {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let Some(text) = env::var_os(VARIABLE) else { return Ok(DEFAULT.into()) };
    GpuArch::parse(&text.to_string_lossy()).map_err(|error| Error(error.0.context(VARIABLE)))
}
