//! The CPU as a device.
//!
//! `polygpu-compile` builds kernel source into a shared object that
//! `kernels` loads. Each stream is a `queue` with a thread, which shares a launch's blocks with
//! the `pool`. Within a block, the image's own code runs the threads. `check` is the mode
//! that finds bugs in kernels.

mod check;
mod copies;
mod fault;
mod foreign;
mod graphs;
mod ipc;
mod kernels;
mod library;
mod limits;
mod memfd;
mod memory;
mod modules;
mod operation;
mod peers;
mod pool;
mod queue;
mod signal;
mod stacks;
mod streams;
mod vmm;
mod workspace;

use std::sync::Arc;

use polygpu_compile::Compiler;
use polygpu_compile::host_image::{self as image, ARCHITECTURE, abi};

use self::memory::{Budget, Ranges};
use super::{ContextHandle, DeviceInfo, Driver, DriverContext, FoundContext, Owner};
use crate::{Capabilities, Error, ErrorKind, HostOptions, Limits, Result, Uuid, Version, env};

/// Presents the devices that `options` describes. It starts no thread and needs no compiler.
pub(crate) fn open(options: &HostOptions) -> Result<Arc<dyn Driver>> {
    let memory = options.memory_bytes.map_or_else(machine_memory, Ok)?;
    let name = cpu_name().unwrap_or_else(|| format!("{ARCHITECTURE} CPU"));
    let device = |ordinal| DeviceInfo {
        name: name.clone(),
        architecture: ARCHITECTURE.into(),
        pci_address: None,
        uuid: Some(uuid(ordinal)),
        total_memory: memory,
        is_cpu: true,
        reads_host_in_place: false,
        captures_cooperative: true,
        warp_size: options.warp_size,
        limits: limits(options.warp_size),
        capabilities: Capabilities::all()
            - Capabilities::STREAM_PRIORITIES
            - Capabilities::FABRIC_SHARING
            - Capabilities::CLUSTERS
            - Capabilities::DEPENDENT_LAUNCH
            - Capabilities::TENSOR_MAPS,
    };
    Ok(Arc::new(HostDriver {
        devices: (0..options.devices).map(device).collect(),
        budgets: (0..options.devices).map(|_| Arc::new(Budget::new(memory))).collect(),
        ranges: Arc::default(),
        compiler: Compiler::host(options.checked),
        options: options.clone(),
    }))
}

struct HostDriver {
    devices: Vec<DeviceInfo>,
    budgets: Vec<Arc<Budget>>,
    ranges: Arc<Ranges>,
    compiler: Compiler,
    options: HostOptions,
}

/// Its objects own their own state, so the primary context is like any other.
struct HostContext {
    ordinal: usize,
    budget: Arc<Budget>,
    ranges: Arc<Ranges>,
    warp_size: u32,
    /// In checked mode a fault is a finding, and does not come here.
    fault: Arc<fault::FirstFault>,
    is_checked: bool,
    /// The one that the user gave.
    seed: Option<u64>,
}

impl Driver for HostDriver {
    fn version(&self) -> Version {
        let number = |text: &str| text.parse().unwrap_or_default();
        Version::new(
            number(env!("CARGO_PKG_VERSION_MAJOR")),
            number(env!("CARGO_PKG_VERSION_MINOR")),
        )
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn primary_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>> {
        self.create_context(ordinal)
    }

    fn create_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>> {
        let (device, budget) = (self.devices.iter().zip(&self.budgets).nth(ordinal))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no host device {ordinal}")))?;
        Ok(Box::new(HostContext {
            ordinal,
            budget: Arc::clone(budget),
            ranges: Arc::clone(&self.ranges),
            warp_size: device.warp_size,
            fault: Arc::default(),
            is_checked: self.options.checked,
            seed: self.options.seed.map_or_else(|| env::HOST_SHUFFLE.parse(), |it| Ok(Some(it)))?,
        }))
    }

    unsafe fn find_context(&self, _: ContextHandle, _: Owner) -> Result<FoundContext> {
        Err(Error::unsupported("no other library has contexts of the host backend"))
    }

    fn can_access_peer(&self, _: usize, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn compiler(&self) -> &Compiler {
        &self.compiler
    }
}

/// Those of a GPU, so that a launch which passes here passes there.
fn limits(warp_size: u32) -> Limits {
    Limits {
        max_threads_per_block: abi::MAX_THREADS,
        max_block: [abi::MAX_THREADS, abi::MAX_THREADS, 64],
        max_grid: [i32::MAX as u32, 65_535, 65_535],
        max_threads_per_axis: if warp_size == 64 { u32::MAX.into() } else { u64::MAX },
        max_shared_bytes_per_block: abi::MAX_SHARED_BYTES,
        shared_bytes_per_multiprocessor: abi::MAX_SHARED_BYTES,
        max_threads_per_multiprocessor: abi::MAX_THREADS,
        multiprocessors: *pool::CORES as u32,
    }
}

fn uuid(ordinal: usize) -> Uuid {
    let mut bytes = *b"polygpu-host\0\0\0\0";
    bytes[12..].copy_from_slice(&(ordinal as u32).to_be_bytes());
    Uuid(bytes)
}

fn cpu_name() -> Option<String> {
    use std::io::{BufRead, BufReader};
    let lines = BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned()).filter(|name| !name.is_empty())
}

fn machine_memory() -> Result<usize> {
    // SAFETY: `sysconf` takes any name, and touches no memory of ours.
    let query = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
    let (Some(pages), Some(page_bytes)) = (query(libc::_SC_PHYS_PAGES), query(libc::_SC_PAGESIZE))
    else {
        return Err(Error::io("read the machine's memory size", std::io::Error::last_os_error())
            .with_advice("set it with `HostOptions::memory_bytes`"));
    };
    Ok(pages.saturating_mul(page_bytes))
}
