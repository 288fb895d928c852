//! The vendors' software that the checks use, and the packages it comes from.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, thread};

use anyhow::{Result, anyhow};
use polygpu_sys::{
    Abi, comgr, cublas, cuda, hip, hiprtc, nccl, nvjitlink, nvrtc, nvtx, rocblas, roctx,
};
use xtask::package::{CANDLE, MISTRAL_ATTENTION, MISTRAL_QUANT, Package, Source, debian_mirror};

const fn wheel(
    folder: &'static str,
    requirement: &'static str,
    files: &'static [&'static str],
) -> Package {
    Package { folder, source: Source::Wheel { requirement, files } }
}

const fn conda(
    folder: &'static str,
    specs: &'static [&'static str],
    dependencies: bool,
) -> Package {
    Package { folder, source: Source::Conda { specs, dependencies } }
}

const CUDA_FILES: &[&str] = &["*/include/cuda.h"];
const NVRTC_FILES: &[&str] = &["*/nvrtc.h", "*/libnvrtc.so.*", "*/libnvrtc-builtins.so.*"];
// Triton ships AMD's headers, which neither PyPI nor conda-forge has by themselves.
const HIP_FILES: &[&str] = &["triton/backends/amd/include/hip/*"];

const CUDA_12_0: Package = wheel("cuda-12.0", "nvidia-cuda-runtime-cu12==12.0.146", CUDA_FILES);
const CUDA_13_5: Package = wheel("cuda-13.5", "nvidia-cuda-runtime==13.5.76", CUDA_FILES);
const NVRTC_12_0: Package = wheel("nvrtc-12.0", "nvidia-cuda-nvrtc-cu12==12.0.140", NVRTC_FILES);
const NVRTC_12_9: Package = wheel("nvrtc-12.9", "nvidia-cuda-nvrtc-cu12==12.9.86", NVRTC_FILES);
const NVRTC_13_5: Package = wheel("nvrtc-13.5", "nvidia-cuda-nvrtc==13.5.79", NVRTC_FILES);
const NVJITLINK_13_5: Package =
    wheel("nvjitlink-13.5", "nvidia-nvjitlink==13.5.79", &["*/nvJitLink.h", "*/libnvJitLink.so.*"]);
const STUB_12_0: Package = conda("stub-12.0", &["cuda-driver-dev_linux-64=12.0.107"], false);
const STUB_13_2: Package = conda("stub-13.2", &["cuda-driver-dev_linux-64=13.2.75"], false);
const HIP_6_1: Package = wheel("hip-6.1", "triton==3.0.0", HIP_FILES);
const HIP_7_1: Package = wheel("hip-7.1", "triton==3.6.0", HIP_FILES);
const ROCM_6_3: Package = conda("rocm-6.3", &["hip-runtime-amd=6.3.3", "rocm-comgr=6.3.3"], true);

const CUBLAS_12_0: Package = conda("cublas-12.0", &["libcublas-dev=12.0.1.189"], false);
const CUBLAS_13_3: Package = conda("cublas-13.3", &["libcublas-dev=13.3.0.5"], false);
// No package has NCCL's header alone, and the oldest supported wheel is also the smallest.
const NCCL_2_18: Package = wheel("nccl-2.18", "nvidia-nccl-cu12==2.18.1", &["*/nccl.h"]);
const NVTX_13_5: Package = wheel("nvtx-13.5", "nvidia-nvtx==13.5.76", &["*/nvtx3/*"]);
/// rocBLAS of ROCm 5.5, RCCL at NCCL's level 2.13, and ROCTx of ROCm 5.7.
const AMD_LIBRARIES: Package = Package {
    folder: "amd-libraries",
    source: Source::Debian {
        suite: "trixie",
        names: &["librocblas-dev", "librccl-dev", "libroctx-dev", "libroctx64-4"],
    },
};

const CLANG: Package = conda("clang-21", &["clang-tools=21.1.8", "llvm-tools=21.1.8"], true);

pub const CUPY: Package = wheel("cupy", "cupy-cuda12x==14.3.0", &["*/_cccl/*"]);

pub const DFDX: Package =
    Package { folder: "dfdx", source: Source::Crate { name: "dfdx", version: "0.13.0" } };

/// The headers of one CUDA toolkit, which PyPI has in three parts.
pub struct Toolkit {
    pub nvrtc: &'static Release,
    /// Each with its folders of headers.
    parts: [(Package, &'static [&'static str]); 3],
}

impl Toolkit {
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.parts.iter().flat_map(|(package, folders)| folders.iter().map(|it| package.path(it)))
    }
}

const ALL_HEADERS: &[&str] = &["*/include/*"];
const CUDA_13_INCLUDE: &str = "nvidia/cu13/include";

pub static TOOLKITS: [Toolkit; 2] = [
    Toolkit {
        nvrtc: &NVRTC[1],
        parts: [
            (
                wheel("runtime-12.9", "nvidia-cuda-runtime-cu12==12.9.79", ALL_HEADERS),
                &["nvidia/cuda_runtime/include"],
            ),
            (
                wheel("crt-12.9", "nvidia-cuda-nvcc-cu12==12.9.86", ALL_HEADERS),
                &["nvidia/cuda_nvcc/include"],
            ),
            (
                wheel("cccl-12.9", "nvidia-cuda-cccl-cu12==12.9.27", ALL_HEADERS),
                &["nvidia/cuda_cccl/include"],
            ),
        ],
    },
    Toolkit {
        nvrtc: &NVRTC[2],
        parts: [
            (
                wheel("runtime-13.5", "nvidia-cuda-runtime==13.5.76", ALL_HEADERS),
                &[CUDA_13_INCLUDE],
            ),
            (wheel("crt-13.5", "nvidia-cuda-crt==13.5.79", ALL_HEADERS), &[CUDA_13_INCLUDE]),
            (
                wheel("cccl-13.3", "nvidia-cuda-cccl==13.3.5.0.6", ALL_HEADERS),
                &[CUDA_13_INCLUDE, "nvidia/cu13/include/cccl"],
            ),
        ],
    },
];

pub fn bundler() -> PathBuf {
    CLANG.path("bin/clang-offload-bundler")
}

pub fn disassembler() -> PathBuf {
    CLANG.path("bin/llvm-objdump")
}

/// One file of one release: a folder of headers, or a library.
pub struct Release {
    /// The module of `polygpu-sys` that declares it.
    pub module: &'static str,
    pub abi: Abi,
    pub version: (u32, u32),
    package: &'static Package,
    file: &'static str,
}

impl Release {
    pub fn path(&self) -> PathBuf {
        self.package.path(self.file)
    }

    /// The folders of the headers that its own include.
    pub fn dependencies(&self) -> Vec<PathBuf> {
        match self.module {
            "nccl" if self.is_from_debian() => vec![HIP_6_1.path("triton/backends/amd/include")],
            "cublas" | "nccl" => TOOLKITS[usize::from(self.version.0 == 13)].folders().collect(),
            _ => Vec::new(),
        }
    }

    pub fn is_from_debian(&self) -> bool {
        matches!(self.package.source, Source::Debian { .. })
    }

    /// Why this machine cannot fetch it.
    pub fn absence(&self) -> Option<String> {
        static HAS_DEBIAN: LazyLock<bool> = LazyLock::new(|| debian_mirror().is_some());
        // Asking apt is slow, and every check's process comes through here.
        (self.is_from_debian() && !self.path().exists() && !*HAS_DEBIAN)
            .then(|| "apt has no mirror of Debian".into())
    }

    pub fn name(&self) -> String {
        format!("{}-{}.{}", self.module, self.version.0, self.version.1)
    }
}

macro_rules! release {
    ($module:ident, $version:expr, $package:ident, $file:expr) => {
        Release {
            module: stringify!($module),
            abi: $module::ABI,
            version: $version,
            package: &$package,
            file: $file,
        }
    };
}

/// Both ends of the supported range, as far as there are packages. None has `hiprtc.h` of HIP 7.
pub static HEADERS: [Release; 16] = [
    release!(cuda, (12, 0), CUDA_12_0, "nvidia/cuda_runtime/include"),
    release!(cuda, (13, 5), CUDA_13_5, "nvidia/cu13/include"),
    release!(nvrtc, (12, 0), NVRTC_12_0, "nvidia/cuda_nvrtc/include"),
    release!(nvrtc, (13, 5), NVRTC_13_5, "nvidia/cu13/include"),
    release!(nvjitlink, (13, 5), NVJITLINK_13_5, "nvidia/cu13/include"),
    release!(hip, (6, 1), HIP_6_1, "triton/backends/amd/include"),
    release!(hip, (7, 1), HIP_7_1, "triton/backends/amd/include"),
    release!(hiprtc, (6, 1), HIP_6_1, "triton/backends/amd/include"),
    release!(comgr, (6, 3), ROCM_6_3, "include"),
    release!(cublas, (12, 0), CUBLAS_12_0, "targets/x86_64-linux/include"),
    release!(cublas, (13, 3), CUBLAS_13_3, "targets/x86_64-linux/include"),
    release!(rocblas, (5, 5), AMD_LIBRARIES, "usr/include"),
    release!(nccl, (2, 18), NCCL_2_18, "nvidia/nccl/include"),
    // This one is RCCL.
    release!(nccl, (2, 13), AMD_LIBRARIES, "usr/include"),
    release!(nvtx, (3, 0), NVTX_13_5, "nvidia/cu13/include"),
    release!(roctx, (5, 7), AMD_LIBRARIES, "usr/include"),
];

const STUB_FILE: &str = "targets/x86_64-linux/lib/stubs/libcuda.so.1";

pub static STUBS: [Release; 2] =
    [release!(cuda, (12, 0), STUB_12_0, STUB_FILE), release!(cuda, (13, 2), STUB_13_2, STUB_FILE)];
pub static NVRTC: [Release; 3] = [
    release!(nvrtc, (12, 0), NVRTC_12_0, "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
    release!(nvrtc, (12, 9), NVRTC_12_9, "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
    release!(nvrtc, (13, 5), NVRTC_13_5, "nvidia/cu13/lib/libnvrtc.so.13"),
];
pub static NVJITLINK: Release =
    release!(nvjitlink, (13, 5), NVJITLINK_13_5, "nvidia/cu13/lib/libnvJitLink.so.13");
pub static HIP: Release = release!(hip, (6, 3), ROCM_6_3, "lib/libamdhip64.so.6");
pub static HIPRTC: Release = release!(hiprtc, (6, 3), ROCM_6_3, "lib/libhiprtc.so.6");
static COMGR: Release = release!(comgr, (6, 3), ROCM_6_3, "lib/libamd_comgr.so.2");

static ROCTX: Release =
    release!(roctx, (5, 7), AMD_LIBRARIES, "usr/lib/x86_64-linux-gnu/libroctx64.so.4");

pub fn libraries() -> impl Iterator<Item = &'static Release> {
    STUBS.iter().chain(&NVRTC).chain([&NVJITLINK, &HIP, &HIPRTC, &COMGR, &ROCTX])
}

/// Fetches every package that is not there yet.
pub fn fetch() -> Result<()> {
    // Runs of micromamba lock their shared cache, so each registry gets one thread.
    let (environments, wheels): (Vec<_>, Vec<_>) = (HEADERS.iter().chain(libraries()))
        .filter(|release| release.absence().is_none())
        .map(|release| release.package)
        .chain(TOOLKITS.iter().flat_map(|toolkit| &toolkit.parts).map(|(package, _)| package))
        .chain([&CANDLE, &MISTRAL_QUANT, &MISTRAL_ATTENTION, &DFDX, &CUPY, &CLANG])
        .partition(|package| matches!(package.source, Source::Conda { .. }));
    let fetch_all = |packages: Vec<&Package>| packages.into_iter().try_for_each(Package::fetch);
    let conda = thread::spawn(move || fetch_all(environments));
    let wheels = fetch_all(wheels);
    conda.join().map_err(|_| anyhow!("fetching from conda-forge panicked"))?.and(wheels)?;

    // The stub comes as `libcuda.so`. Build images link it under the driver's name.
    for stub in STUBS.iter().map(Release::path).filter(|stub| !stub.exists()) {
        fs::hard_link(stub.with_extension(""), stub)?;
    }
    Ok(())
}
