//! Kernels and launches.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use polygpu_sys::cuda::*;
use smallvec::SmallVec;

use super::context::Context;
use super::{burst, device};
use crate::backend::vendor::{c_string, call, count, get, within};
use crate::backend::{
    Attributes, CachePreference, FunctionHandle, FunctionInfo, Kernels, LaunchShape, ModuleHandle,
    Number, StreamHandle, Swizzle, Tiled, pointer,
};
use crate::{Error, Result};

impl Kernels for Context {
    unsafe fn function(
        &self,
        module: ModuleHandle,
        name: &str,
    ) -> Result<(FunctionHandle, FunctionInfo)> {
        self.await_bursts();
        let (_current, name) = (self.enter()?, c_string(name)?);
        let shared_limit = device::attribute(
            self.api,
            self.device,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?;
        // SAFETY: the module is live, and so the function is.
        unsafe {
            let function: CUfunction =
                get!(self.api, cuModuleGetFunction(CUmodule(module.0), name.as_ptr()))
                    .map_err(explain_look_up)?;
            let ask =
                |attribute| get!(self.api, cuFuncGetAttribute(attribute, function)).map(count);
            let read = |attribute| match ask(attribute) {
                // It failed to load with its module. Only another try tells why, or succeeds.
                Err(error) if error.native_code() == Some(FUNCTION_NOT_LOADED) => {
                    let loaded = call!(self.api, cuFuncLoad(function));
                    loaded.and_then(|()| ask(attribute)).map_err(explain_look_up)
                }
                outcome => outcome,
            };
            let static_shared = read(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            // Without this, a launch may ask for only 48 KiB.
            let dynamic_shared = shared_limit.saturating_sub(static_shared) as c_int;
            call!(
                self.api,
                cuFuncSetAttribute(
                    function,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    dynamic_shared
                )
            )?;
            let info = FunctionInfo {
                max_threads_per_block: read(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                static_shared_bytes: static_shared as usize,
                registers: Some(read(CU_FUNC_ATTRIBUTE_NUM_REGS)?),
                local_bytes: Some(read(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize),
            };
            Ok((FunctionHandle(function.0), info))
        }
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch_now(self.flushed(stream)?, function, shape, arguments) }
    }

    unsafe fn launch_or_defer(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
        sizes: &[usize],
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            // An overwritten node would keep its old attributes.
            if shape.attributes != Attributes::default() {
                return self.launch(stream, function, shape, arguments);
            }
            self.launch_in_burst(stream, function, shape, arguments, sizes)
        }
    }

    unsafe fn resident_blocks(
        &self,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        let (function, threads, shared) =
            (CUfunction(function.0), threads as c_int, shared_bytes as usize);
        // SAFETY: the function is live.
        unsafe {
            within!(
                self,
                get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared))
            )
        }
        .map(count)
    }

    unsafe fn own_cluster(&self, function: FunctionHandle) -> Result<Option<[u8; 3]>> {
        let (_current, function) = (self.enter()?, CUfunction(function.0));
        // SAFETY: the function is live.
        let read = |attribute| unsafe { get!(self.api, cuFuncGetAttribute(attribute, function)) };
        let width = read(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?;
        if width == 0 {
            return Ok(None);
        }
        let height = read(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?;
        let depth = read(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?;
        let cluster = [width, height, depth].map(|blocks: c_int| blocks.clamp(1, 255) as u8);
        // SAFETY: as above.
        unsafe { self.allow_cluster(function, cluster) }.map(|()| Some(cluster))
    }

    unsafe fn resident_clusters(
        &self,
        function: FunctionHandle,
        cluster: [u8; 3],
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        let shape = LaunchShape {
            grid: cluster.map(u32::from),
            block: [threads, 1, 1],
            shared_bytes,
            attributes: Attributes { cluster: Some(cluster), ..Attributes::default() },
        };
        let function = CUfunction(function.0);
        // SAFETY: the function is live, and the driver only reads the configuration.
        unsafe {
            self.with_config(CUstream::NULL, function, &shape, |config| {
                get!(self.api, cuOccupancyMaxActiveClusters(function, config)).map(count)
            })
        }
    }

    unsafe fn prefer_cache(
        &self,
        function: FunctionHandle,
        preference: CachePreference,
    ) -> Result<()> {
        let config = match preference {
            CachePreference::Automatic => CU_FUNC_CACHE_PREFER_NONE,
            CachePreference::SharedMemory => CU_FUNC_CACHE_PREFER_SHARED,
            CachePreference::L1 => CU_FUNC_CACHE_PREFER_L1,
            CachePreference::Equal => CU_FUNC_CACHE_PREFER_EQUAL,
        };
        // SAFETY: the function is live.
        unsafe { within!(self, call!(cuFuncSetCacheConfig(CUfunction(function.0), config))) }
            .map(|()| burst::forget_kernels())
    }

    unsafe fn encode_tensor_map(&self, tiled: &Tiled) -> Result<[u64; 16]> {
        let element = match (tiled.number, tiled.element_bytes) {
            (Number::BrainFloat, _) => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            (Number::Float, 2) => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
            (Number::Float, 4) => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
            (Number::Float, _) => CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
            (Number::Signed, 4) => CU_TENSOR_MAP_DATA_TYPE_INT32,
            (Number::Signed, 8) => CU_TENSOR_MAP_DATA_TYPE_INT64,
            (_, 1) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            (_, 2) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            (_, 4) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        };
        let swizzle = match tiled.swizzle {
            Swizzle::None => CU_TENSOR_MAP_SWIZZLE_NONE,
            Swizzle::Bytes32 => CU_TENSOR_MAP_SWIZZLE_32B,
            Swizzle::Bytes64 => CU_TENSOR_MAP_SWIZZLE_64B,
            Swizzle::Bytes128 => CU_TENSOR_MAP_SWIZZLE_128B,
        };
        // Never empty, so that a tensor of one axis passes a real pointer too.
        let (strides, steps) = ([&tiled.strides[..], &[0]].concat(), [1; 5]);
        // SAFETY: each list is as long as the rank needs, and the tensor is live.
        let map: CUtensorMap = unsafe {
            within!(
                self,
                get!(cuTensorMapEncodeTiled(
                    element,
                    tiled.sizes.len() as u32,
                    pointer(tiled.address),
                    tiled.sizes.as_ptr(),
                    strides.as_ptr(),
                    tiled.tile.as_ptr(),
                    steps.as_ptr(),
                    CU_TENSOR_MAP_INTERLEAVE_NONE,
                    swizzle,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
                ))
            )
        }?;
        Ok(map.opaque)
    }
}

/// `CUDA_ERROR_FUNCTION_NOT_LOADED`, which older headers lack.
const FUNCTION_NOT_LOADED: i32 = 913;

/// The driver takes a relocatable cubin, and finds out only here that a kernel in it is not whole.
fn explain_look_up(error: Error) -> Error {
    if ![CUDA_ERROR_INVALID_IMAGE.0, FUNCTION_NOT_LOADED].map(Some).contains(&error.native_code()) {
        return error;
    }
    error.with_kind(crate::ErrorKind::InvalidImage).with_advice(
        "code from `nvcc -dc` or `-rdc=true` has to be linked: use `Unit::from_bytes` and `Context::link`",
    )
}

/// A larger cluster has to be asked for, and not every device grants it.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

impl Context {
    /// # Safety
    /// As for [`Kernels::launch`], and the stream is flushed.
    #[inline]
    pub(super) unsafe fn launch_now(
        &self,
        stream: CUstream,
        function: FunctionHandle,
        shape: &LaunchShape,
        arguments: &[*const c_void],
    ) -> Result<()> {
        let LaunchShape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, .. } = *shape;
        let (function, arguments) = (CUfunction(function.0), arguments.as_ptr().cast_mut().cast());
        // SAFETY: the handles are live, and the driver only reads the arguments.
        unsafe {
            if shape.attributes != Attributes::default() {
                return self.launch_with_attributes(stream, function, shape, arguments);
            }
            let _current = self.enter_to_queue()?;
            call!(
                self.api,
                cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    arguments,
                    null_mut()
                )
            )
        }
    }

    /// # Safety
    /// As for [`Kernels::launch`].
    #[inline(never)]
    unsafe fn launch_with_attributes(
        &self,
        stream: CUstream,
        function: CUfunction,
        shape: &LaunchShape,
        arguments: *mut *mut c_void,
    ) -> Result<()> {
        // SAFETY: the handles are live, and the driver only reads the rest.
        unsafe {
            self.with_config(stream, function, shape, |config| {
                call!(self.api, cuLaunchKernelEx(config, function, arguments, null_mut()))
            })
        }
    }

    /// Lets `function` have clusters of this size.
    ///
    /// # Safety
    /// The function is live, and the context is current.
    unsafe fn allow_cluster(&self, function: CUfunction, cluster: [u8; 3]) -> Result<()> {
        if cluster.map(u32::from).iter().product::<u32>() <= PORTABLE_CLUSTER_BLOCKS {
            return Ok(());
        }
        let allowed = CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
        // SAFETY: as the caller promises.
        unsafe { call!(self.api, cuFuncSetAttribute(function, allowed, 1)) }
    }

    /// Runs `then` on `shape` as the driver takes it, with the context current.
    ///
    /// # Safety
    /// The function is live.
    unsafe fn with_config<T>(
        &self,
        stream: CUstream,
        function: CUfunction,
        shape: &LaunchShape,
        then: impl FnOnce(&CUlaunchConfig) -> Result<T>,
    ) -> Result<T> {
        let Attributes { cooperative, early_start, cluster } = shape.attributes;
        let cluster = cluster.map(|blocks| blocks.map(u32::from));
        // A flag is an `int` at the start of the same union as a cluster's size.
        let wanted = [
            (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, cooperative.then_some([1, 0, 0])),
            (
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                early_start.then_some([1, 0, 0]),
            ),
            (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster),
        ];
        let attribute = |(id, value): (_, Option<[u32; 3]>)| {
            let value =
                value.map(|[x, y, z]| CUlaunchAttributeValue { x, y, z, ..Default::default() })?;
            Some(CUlaunchAttribute { id, value, ..Default::default() })
        };
        let mut attributes: SmallVec<[_; 3]> = wanted.into_iter().filter_map(attribute).collect();
        let config = CUlaunchConfig {
            gridDimX: shape.grid[0],
            gridDimY: shape.grid[1],
            gridDimZ: shape.grid[2],
            blockDimX: shape.block[0],
            blockDimY: shape.block[1],
            blockDimZ: shape.block[2],
            sharedMemBytes: shape.shared_bytes,
            hStream: stream,
            numAttrs: attributes.len() as u32,
            attrs: attributes.as_mut_ptr(),
        };
        let _current = self.enter()?;
        if let Some(cluster) = shape.attributes.cluster {
            // SAFETY: the function is live, and the context is current.
            unsafe { self.allow_cluster(function, cluster) }?;
        }
        then(&config)
    }
}
