//! What a backend implements to run kernels. The rules of `traits` hold here too.

use std::ffi::c_void;

use super::{Address, Checking, FunctionHandle, ModuleHandle, StreamHandle};
use crate::{Error, Result};

/// A launch that is within the device's and the kernel's limits, and not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub attributes: Attributes,
}

/// What a launch asks for beyond the plain one. The device has the capability for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    /// All blocks run at once. The grid is small enough for that.
    pub cooperative: bool,
    /// It may start before the kernel ahead of it has finished.
    pub early_start: bool,
    /// Blocks in a cluster, on each axis. They divide the grid.
    pub cluster: Option<[u8; 3]>,
}

/// What a loaded kernel needs, and allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FunctionInfo {
    /// After `__launch_bounds__` and register use.
    pub max_threads_per_block: u32,
    pub static_shared_bytes: usize,
    pub registers: Option<u32>,
    pub local_bytes: Option<usize>,
}

/// How a multiprocessor should split its on-chip memory while a kernel runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CachePreference {
    /// The driver decides.
    #[default]
    Automatic,
    /// More shared memory, and less L1 cache.
    SharedMemory,
    /// More L1 cache, and less shared memory.
    L1,
    /// As much of each.
    Equal,
}

/// How the rows of a tile are permuted in shared memory, against bank conflicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Not at all.
    #[default]
    None,
    /// Within spans of 32 bytes.
    Bytes32,
    /// Within spans of 64 bytes.
    Bytes64,
    /// Within spans of 128 bytes.
    Bytes128,
}

/// The elements of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Signed,
    Unsigned,
    Float,
    #[cfg_attr(not(feature = "half"), allow(dead_code))]
    BrainFloat,
    Float8E4M3,
    Float8E5M2,
}

/// A tensor and its tiles, within the limits of the hardware. The innermost axis comes first.
#[derive(Debug)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Tiled {
    pub address: Address,
    pub number: Number,
    pub element_bytes: usize,
    pub sizes: Vec<u64>,
    /// In bytes, and without the innermost.
    pub strides: Vec<u64>,
    pub tile: Vec<u32>,
    pub swizzle: Swizzle,
}

/// Kernels and launches.
pub(crate) trait Kernels {
    /// Looks up a kernel that `load_module` listed, ready to launch with as much dynamic shared
    /// memory as the device's limit leaves beside its static use.
    unsafe fn function(
        &self,
        module: ModuleHandle,
        name: &str,
    ) -> Result<(FunctionHandle, FunctionInfo)>;
    /// Queues a launch. `arguments` points to one value of the right size for each of the
    /// kernel's parameters; the values need not be aligned, and are copied before the return.
    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
    ) -> Result<()>;
    /// [`launch`](Self::launch), which may give the driver the launch a little later, together with
    /// others. No call of these traits can tell. `sizes` has the bytes of each argument. The stream
    /// is not a capture's, and the kernel has no cluster of its own.
    unsafe fn launch_or_defer(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
        _sizes: &[usize],
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch(stream, function, shape, arguments) }
    }
    /// `Some` in checked mode, where it takes every launch.
    fn checking(&self) -> Option<&dyn Checking> {
        None
    }
    /// How many such blocks one multiprocessor holds at once. Both are within the kernel's limits.
    unsafe fn resident_blocks(
        &self,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32>;
    /// The cluster that the kernel was compiled for, if it was: blocks on each axis. Every launch
    /// then has such clusters, whether or not its attributes say so.
    unsafe fn own_cluster(&self, _: FunctionHandle) -> Result<Option<[u8; 3]>> {
        Ok(None)
    }
    /// How many clusters of such blocks the whole device holds at once. Called only for devices
    /// with `Capabilities::CLUSTERS`.
    unsafe fn resident_clusters(
        &self,
        _: FunctionHandle,
        _cluster: [u8; 3],
        _threads: u32,
        _shared_bytes: u32,
    ) -> Result<u32> {
        Err(Error::unsupported("this backend has no clusters"))
    }
    /// It is a hint, which a device with a fixed split ignores.
    unsafe fn prefer_cache(&self, _: FunctionHandle, _: CachePreference) -> Result<()> {
        Ok(())
    }
    /// Called only for devices with `Capabilities::TENSOR_MAPS`.
    unsafe fn encode_tensor_map(&self, _: &Tiled) -> Result<[u64; 16]> {
        Err(Error::unsupported("this backend has no tensor maps"))
    }
}
