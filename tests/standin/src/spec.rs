//! What a stand-in pretends to be.

use std::fmt;
use std::ops::RangeBounds;

/// A vendor's library.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Cuda,
    Hip,
    Nvrtc,
    Hiprtc,
    Comgr,
    Nvml,
    Cublas,
    Rocblas,
    Nccl,
    Rccl,
}

/// A device.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    /// As the driver reports it.
    pub architecture: &'static str,
    /// Lanes in a warp.
    pub lanes: u32,
}

#[allow(missing_docs)]
impl Gpu {
    pub const SM_80: Self = Self { architecture: "sm_80", lanes: 32 };
    pub const SM_90: Self = Self { architecture: "sm_90", lanes: 32 };
    pub const GFX942: Self = Self { architecture: "gfx942:sramecc+:xnack-", lanes: 64 };
    pub const GFX1100: Self = Self { architecture: "gfx1100", lanes: 32 };

    /// An NVIDIA device's compute capability, times ten.
    pub(crate) fn capability(&self) -> u32 {
        self.architecture.trim_start_matches("sm_").parse().unwrap()
    }
}

/// What a CUDA driver from 12.3 on does about fabric handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    /// The device has none.
    Absent,
    /// The device reports them, but there is no IMEX channel.
    Reported,
    /// They work.
    Permitted,
}

/// The description of one library.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// Which library it is.
    pub product: Product,
    /// The CUDA or HIP release.
    pub version: (u32, u32),
    /// The 4 of HIP 7.2.4, which no call reports.
    pub patch: u32,
    /// What calls return after a kernel's fault.
    pub fault_status: i32,
    /// Its devices.
    pub gpus: &'static [Gpu],
    /// Symbols that it does not export.
    pub without: &'static [&'static str],
    /// Device attributes that read as 0.
    pub lacks: &'static [i32],
    /// Whether fabric handles work.
    pub fabric: Fabric,
    /// What initialising returns, if there is a device.
    pub init_status: i32,
    /// It is NVIDIA's stub, whose every call gives 34.
    pub stub: bool,
    /// The soname of a library that it needs, and that is nowhere.
    pub missing_dependency: Option<&'static str>,
}

/// The releases that every driver test runs on.
pub const DRIVERS: [Spec; 7] = [
    Spec::cuda(12, 0),
    Spec::cuda(13, 0),
    Spec::hip(6, 2),
    Spec::hip(6, 4),
    Spec::hip(7, 0),
    Spec::hip(7, 2),
    Spec::hip(7, 14),
];

impl Spec {
    /// A CUDA driver with one device.
    pub const fn cuda(major: u32, minor: u32) -> Self {
        Self {
            product: Product::Cuda,
            version: (major, minor),
            patch: 0,
            fault_status: 719,
            gpus: &[Gpu::SM_90],
            without: &[],
            lacks: &[],
            fabric: Fabric::Reported,
            init_status: 0,
            stub: false,
            missing_dependency: None,
        }
    }

    /// A HIP runtime with one device.
    pub const fn hip(major: u32, minor: u32) -> Self {
        Self { product: Product::Hip, gpus: &[Gpu::GFX942], ..Self::cuda(major, minor) }
    }

    /// The same driver with two devices of different architectures.
    pub fn with_two_gpus(self) -> Self {
        let gpus = self.by_vendor(&[Gpu::SM_90, Gpu::SM_80], &[Gpu::GFX942, Gpu::GFX1100]);
        Self { gpus, ..self }
    }

    /// The BLAS of this driver's release.
    pub fn blas(self) -> Self {
        Self { product: self.by_vendor(Product::Cublas, Product::Rocblas), ..self }
    }

    /// This vendor's library of collectives, at the oldest level that is supported.
    pub fn collectives(self) -> Self {
        Self { product: self.by_vendor(Product::Nccl, Product::Rccl), version: (2, 19), ..self }
    }

    /// The first for one of NVIDIA's libraries, the second for one of AMD's.
    pub fn by_vendor<T>(&self, nvidia: T, amd: T) -> T {
        if matches!(self.product, Product::Cuda | Product::Nvrtc | Product::Cublas | Product::Nccl)
        {
            nvidia
        } else {
            amd
        }
    }

    /// Its soname, which is also its usual file name.
    pub fn soname(&self) -> String {
        let major = self.version.0;
        match self.product {
            Product::Cuda => "libcuda.so.1".into(),
            Product::Hip => format!("libamdhip64.so.{major}"),
            Product::Nvrtc => format!("libnvrtc.so.{major}"),
            Product::Hiprtc => format!("libhiprtc.so.{major}"),
            Product::Cublas => format!("libcublas.so.{major}"),
            Product::Rocblas => format!("librocblas.so.{}", major - 2),
            Product::Nccl => "libnccl.so.2".into(),
            Product::Rccl => "librccl.so.1".into(),
            Product::Nvml => "libnvidia-ml.so.1".into(),
            Product::Comgr => format!("libamd_comgr.so.{}", if major < 7 { 2 } else { 3 }),
        }
    }

    pub(crate) fn is_driver(&self) -> bool {
        matches!(self.product, Product::Cuda | Product::Hip)
    }

    pub(crate) fn is_hip(&self) -> bool {
        self.product == Product::Hip
    }

    /// Whether it is a HIP runtime of one of these versions.
    pub fn is_hip_in(&self, versions: impl RangeBounds<(u32, u32)>) -> bool {
        self.is_hip() && versions.contains(&self.version)
    }

    /// Whether freeing a range of addresses spoils the next reservation there.
    pub fn forgets_ranges_late(&self) -> bool {
        self.is_hip() && (self.version, self.patch) < ((7, 2), 1)
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}.{}", self.product, self.version.0, self.version.1)
    }
}
