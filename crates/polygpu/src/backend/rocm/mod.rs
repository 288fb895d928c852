//! AMD GPUs, through the HIP runtime. `docs/vendor-differences.md` lists where it is not CUDA.

#![allow(non_upper_case_globals, reason = "HIP's own names, in patterns")]

mod api;
pub(super) mod compiler;
mod context;
mod copies;
mod device;
mod foreign;
mod graphs;
mod kernels;
mod link;
mod memory;
mod modules;
mod peers;
mod sharing;
mod streams;
mod vmm;

use std::ffi::c_int;
use std::sync::Arc;

use polygpu_sys::hip::*;
use polygpu_sys::search::Library;

use self::api::Api;
use self::context::Context;
use super::vendor::search::{Search, require_symbols, require_version};
use super::vendor::{call, count, get};
use super::{ContextHandle, DeviceInfo, Driver, DriverContext, FoundContext, LazyCompiler, Owner};
use crate::{Attempt, Error, ErrorKind, Result, Version};

const OLDEST: Version = Version::new(6, 0);

struct Rocm {
    api: &'static Api,
    version: Version,
    devices: Vec<DeviceInfo>,
    compiler: LazyCompiler,
}

pub(super) fn open(attempts: &mut Vec<Attempt>) -> Result<Arc<dyn Driver>> {
    let install = "on a machine with an AMD GPU, install ROCm, or set ROCM_PATH or POLYGPU_HIP_LIB";
    let search = Search { wanted: &LIBRARY, title: "the HIP runtime", companion: None, install };
    Ok(Arc::new(search.driver("/dev/kfd", attempts, adopt)?))
}

fn adopt(library: Library, reported: &mut Option<Version>) -> Result<Rocm> {
    let (api, path) = (Api { functions: Functions::load(&library) }, library.path().to_owned());
    // Any HIP call may start the runtime's threads, so even a rejected library stays open.
    std::mem::forget(library);
    // SAFETY: these calls may come first, and their outputs are locals.
    let (number, initialise) = unsafe {
        (get!(&api, hipRuntimeGetVersion()), || {
            call!(&api, hipInit(0)).and_then(|()| get!(&api, hipGetDeviceCount()))
        })
    };
    let number = count(number?);
    let version = *reported.insert(Version::new(number / 10_000_000, number / 100_000 % 100));
    require_version("HIP", version, OLDEST, || {
        initialise().is_ok_and(|devices: c_int| devices > 0)
    })?;
    require_symbols(api.functions.missing())?;

    let devices = (0..initialise()?)
        .map(|ordinal| device::describe(&api, version, ordinal))
        .collect::<Result<Vec<_>>>()?;
    if devices.is_empty() {
        return Err(Error::new(ErrorKind::NoDevice, "no device"));
    }
    Ok(Rocm {
        api: Box::leak(Box::new(api)),
        version,
        devices,
        compiler: compiler::lazy(Some(path)),
    })
}

impl Driver for Rocm {
    fn version(&self) -> Version {
        self.version
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn primary_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>> {
        Ok(Box::new(Context {
            api: self.api,
            device: ordinal as c_int,
            imports_fd_by_value: self.version >= Version::new(7, 1),
        }))
    }

    fn create_context(&self, _: usize) -> Result<Box<dyn DriverContext>> {
        Err(Error::unsupported(
            "HIP has no separate contexts: hipCtxCreate returns the primary one",
        ))
    }

    unsafe fn find_context(&self, handle: ContextHandle, _: Owner) -> Result<FoundContext> {
        if !handle.0.is_null() {
            return Err(Error::unsupported("a HIP context is only its device").with_advice(
                "use `Device::primary_context`, or pass null for the thread's device",
            ));
        }
        // SAFETY: the output is a local.
        let ordinal = unsafe { get!(self.api, hipGetDevice()) }.map(count)? as usize;
        Ok(FoundContext { ordinal, context: None })
    }

    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool> {
        // SAFETY: the runtime counted both devices.
        unsafe { get!(self.api, hipDeviceCanAccessPeer(ordinal as c_int, peer as c_int)) }
            .map(|can| count(can) > 0)
    }

    fn compiler(&self) -> &LazyCompiler {
        &self.compiler
    }
}
