//! A kernel and its attributes.

use std::ffi::c_int;

use polygpu::{CachePreference, Dynamic, Error, ErrorKind, Kernel};

use super::Result;
use crate::driver::sys::CUfunction_attribute_enum::{self as Attribute, *};
use crate::driver::sys::{CUfunc_cache, CUoccupancy_flags};

/// A kernel. It keeps its code loaded.
#[derive(Clone, Debug)]
pub struct CudaFunction(pub(super) Kernel<Dynamic>);

macro_rules! attributes {
    ($($name:ident: $attribute:ident),*) => {$(
        #[doc = concat!("Its `", stringify!($attribute), "`.")]
        pub fn $name(&self) -> Result<i32> {
            self.get_attribute($attribute)
        }
    )*};
}

impl CudaFunction {
    /// One of its sizes, if the device tells that.
    pub fn get_attribute(&self, attribute: Attribute) -> Result<i32> {
        let (kernel, device) = (&self.0, self.0.module().context().device());
        let (major, minor) = device.compute_capability();
        let value = match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => Some(kernel.max_threads_per_block() as i32),
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => Some(kernel.static_shared_bytes() as i32),
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => {
                kernel.local_bytes_per_thread().map(|it| it as i32)
            }
            CU_FUNC_ATTRIBUTE_NUM_REGS => kernel.registers_per_thread().map(|it| it as i32),
            CU_FUNC_ATTRIBUTE_PTX_VERSION | CU_FUNC_ATTRIBUTE_BINARY_VERSION => {
                Some((major * 10 + minor) as i32)
            }
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                Some(kernel.max_dynamic_shared_bytes() as i32)
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => None,
        };
        Ok(value
            .ok_or_else(|| Error::unsupported(format!("{attribute:?} is not known on {device}")))?)
    }

    attributes!(
        num_regs: CU_FUNC_ATTRIBUTE_NUM_REGS,
        shared_size_bytes: CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        local_size_bytes: CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
        max_threads_per_block: CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        ptx_version: CU_FUNC_ATTRIBUTE_PTX_VERSION,
        binary_version: CU_FUNC_ATTRIBUTE_BINARY_VERSION
    );

    /// Sets the share of shared memory. Its limit is only checked, since a launch may always use all.
    pub fn set_attribute(&self, attribute: Attribute, value: i32) -> Result<()> {
        let preference = match (attribute, value) {
            (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 0..)
                if value <= self.get_attribute(attribute)? =>
            {
                return Ok(());
            }
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, -1) => CachePreference::Automatic,
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 0..25) => CachePreference::L1,
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 25..75) => CachePreference::Equal,
            (CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 75..=100) => {
                CachePreference::SharedMemory
            }
            _ => {
                return Err(
                    Error::invalid(format!("{attribute:?} cannot be set to {value}")).into()
                );
            }
        };
        Ok(self.0.set_cache_preference(preference)?)
    }

    /// Says whether it gains more from shared memory or from the cache.
    pub fn set_function_cache_config(&self, config: CUfunc_cache) -> Result<()> {
        Ok(self.0.set_cache_preference(match config {
            CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE => CachePreference::Automatic,
            CUfunc_cache::CU_FUNC_CACHE_PREFER_SHARED => CachePreference::SharedMemory,
            CUfunc_cache::CU_FUNC_CACHE_PREFER_L1 => CachePreference::L1,
            CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL => CachePreference::Equal,
        })?)
    }

    /// How many such blocks a multiprocessor runs at once. That is 0 for one that cannot be launched.
    pub fn occupancy_max_active_blocks_per_multiprocessor(
        &self,
        threads: u32,
        shared_bytes: usize,
        _flags: Option<CUoccupancy_flags>,
    ) -> Result<u32> {
        match self.0.occupancy(threads, shared_bytes) {
            Err(error) if error.kind() == ErrorKind::InvalidLaunch && threads > 0 => Ok(0),
            found => Ok(found?.blocks_per_multiprocessor),
        }
    }

    /// The most shared memory that a block can have while a multiprocessor runs `blocks` of them.
    pub fn occupancy_available_dynamic_smem_per_block(
        &self,
        blocks: u32,
        threads: u32,
    ) -> Result<usize> {
        let (mut fits, mut too_much) = (0, self.0.max_dynamic_shared_bytes() + 1);
        while fits + 1 < too_much {
            let middle = fits.midpoint(too_much);
            match self.occupancy_max_active_blocks_per_multiprocessor(threads, middle, None)?
                >= blocks
            {
                true => fits = middle,
                false => too_much = middle,
            }
        }
        Ok(fits)
    }

    /// The blocks that fill the device, and their size, for the size that keeps most threads running.
    /// `shared_bytes` gives the shared memory of a block of some size, and a `limit` of 0 is none.
    pub fn occupancy_max_potential_block_size(
        &self,
        shared_bytes: extern "C" fn(c_int) -> usize,
        _constant_shared_bytes: usize,
        limit: u32,
        _flags: Option<CUoccupancy_flags>,
    ) -> Result<(u32, u32)> {
        let most = self.0.max_threads_per_block().min(if limit == 0 { u32::MAX } else { limit });
        let sizes = (0..most).step_by(self.0.warp_size() as usize).skip(1).chain([most]);
        let all = sizes.filter_map(|it| self.0.occupancy(it, shared_bytes(it as c_int)).ok());
        let best = all.max_by_key(|it| it.blocks * it.threads_per_block);
        let best =
            best.ok_or_else(|| Error::invalid("no block can have that much shared memory"))?;
        Ok((best.blocks, best.threads_per_block))
    }
}
