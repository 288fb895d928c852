//! The skips that each backend is expected to make. Any other fails its test, so that a backend
//! which loses a capability does not stay green.
//!
//! A skip is declared by its cause: a phrase that the reason contains.

use polygpu::{Backend, Device, Version};

use super::{flag, target_runner};

/// More phrases, separated by `|`, for a machine that the lists below do not describe.
pub const VARIABLE: &str = "POLYGPU_TEST_MAY_SKIP";

const EVERYWHERE: &[&str] = &["POLYGPU_TEST_CANDLE is not set"];

const ON_GPUS: &[&str] = &[
    "only the host",
    "only host",
    "only a host",
    "only the CPU",
    "it is for the host backend",
    "it needs host with",
    "it tests how the host backend",
    "a GPU's ",
    "what a GPU counts",
    // What the machine has.
    "there is one device",
    "the devices are not peers",
    "it has no code for the device",
    "its host images are for x86-64",
    "this driver pins the same memory twice",
    "the device has too little memory",
    "BLAS is not installed",
    "rocBLAS has no kernels",
    "CCL is not installed",
];

const OFF_NVIDIA: &[&str] = &[
    "only CUDA",
    "is NVIDIA's",
    "for NVIDIA's cards",
    "is Hopper's",
    "for sm_90",
    "the device lacks Capabilities(CLUSTERS)",
    "the device lacks Capabilities(TENSOR_MAPS)",
];

const CUDA: &[&str] = &[
    "CUDA does not promise it",
    "NVIDIA's cards have their own",
    "nvcc is not installed",
    "the CUDA toolkit is not installed",
];

const ROCM: &[&str] = &[
    "HIP keeps the chain",
    "the lanes of a wave cannot wait for each other",
    "HIP maps and unmaps through its default stream",
    "HIP's virtual memory is not relied on",
    "the device lacks Capabilities(SEPARATE_CONTEXTS)",
    "the device lacks Capabilities(HOST_PHYSICAL_MEMORY)",
];

const HOST: &[&str] = &[
    "the host backend has no default stream",
    "the host backend queues its work on the heap",
    "the host backend reaches all memory",
    "no other library captures on the CPU",
    "the CPU has no FMA",
    "only a GPU's products",
];

const CHECKED_MODE: &[&str] = &["checked mode"];
const BEFORE_HOPPER: &[&str] = &["Capabilities(CLUSTERS)", "Capabilities(TENSOR_MAPS)"];
const SMALL: &[&str] =
    &["POLYGPU_TEST_SMALL", "a sanitizer", "it fills the device", "it takes over"];

/// Whether `device` is expected to skip a test for `reason`.
pub fn is_declared(device: &Device, reason: &str) -> bool {
    let [cuda, rocm, host] =
        [Backend::Cuda, Backend::Rocm, Backend::Host].map(|backend| device.backend() == backend);
    let is_before = |major, minor| device.driver_version() < Version::new(major, minor);
    let capability = device.compute_capability();
    let declared = [
        (true, EVERYWHERE),
        (!host, ON_GPUS),
        (!cuda, OFF_NVIDIA),
        (device.wave_size() == 32, &["with 64 lanes"]),
        (cuda, CUDA),
        (cuda && capability < (9, 0), BEFORE_HOPPER),
        (cuda && capability >= (9, 0), &["the device has clusters"]),
        (cuda && capability != (9, 0), &["sm_90", "is Hopper's"]),
        (cuda && is_before(12, 2), &["Capabilities(HOST_PHYSICAL_MEMORY)"]),
        (rocm, ROCM),
        (rocm && is_before(6, 2), &["Capabilities(FD_SHARING)"]),
        (rocm && is_before(7, 0), &["a fault ends the process"]),
        (rocm && is_before(7, 2), &["this HIP cannot capture one"]),
        (host, HOST),
        (host && flag("POLYGPU_HOST_CHECK"), CHECKED_MODE),
        (!cfg!(target_arch = "x86_64"), &["x86-64", "it has no code for the device"]),
        (flag("POLYGPU_TEST_SMALL"), SMALL),
        (flag("POLYGPU_TEST_SERIAL"), &["a sanitizer"]),
        (flag("POLYGPU_TEST_NO_FAULTS"), &["POLYGPU_TEST_NO_FAULTS"]),
        (target_runner().is_some(), &["the target runner"]),
    ];
    let listed = declared.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, list)| list);
    let added = std::env::var(VARIABLE).unwrap_or_default();
    let mut phrases = listed.copied().chain(added.split('|').filter(|phrase| !phrase.is_empty()));
    phrases.any(|phrase| reason.contains(phrase))
}
