//! NVIDIA GPUs, through the CUDA driver API.
//!
//! On a thread with no current context, the primary one stays current after a call, so that the next
//! launch only has to look. Any other context is restored.

mod api;
mod burst;
mod context;
mod copies;
mod device;
mod foreign;
mod graphs;
mod kernels;
mod limits;
mod memory;
mod modules;
mod peers;
mod sharing;
mod streams;
mod vmm;

use std::sync::Arc;

use polygpu_compile::Compiler;
use polygpu_sys::cuda::*;
use polygpu_sys::search::Library;

use self::api::Api;
use self::burst::Bursts;
use self::context::Context;
use super::vendor::search::{Search, require_symbols, require_version};
use super::vendor::{call, count, get};
use super::{ContextHandle, DeviceInfo, Driver, DriverContext, FoundContext, Owner};
use crate::{Attempt, Error, ErrorKind, Result, Version};

const OLDEST: Version = Version::new(12, 0);

struct Cuda {
    api: &'static Api,
    version: Version,
    handles: Vec<CUdevice>,
    devices: Vec<DeviceInfo>,
    compiler: Compiler,
}

pub(super) fn open(attempts: &mut Vec<Attempt>) -> Result<Arc<dyn Driver>> {
    let install = "on a machine with an NVIDIA GPU, install its driver, or set POLYGPU_CUDA_LIB";
    let search = Search { wanted: &LIBRARY, title: "the CUDA driver", companion: None, install };
    Ok(Arc::new(search.driver("/dev/nvidiactl", attempts, adopt)?))
}

/// A library that fails to initialise is closed. It has the real driver's soname, so left open it
/// would be what every other library in the process gets.
fn adopt(library: Library, reported: &mut Option<Version>) -> Result<Cuda> {
    let api = Api { functions: Functions::load(&library) };
    // SAFETY: both calls may come before any other, and the output is a local.
    let (number, initialise) =
        unsafe { (get!(&api, cuDriverGetVersion()), || call!(&api, cuInit(0))) };
    let number = count(number?);
    let version = *reported.insert(Version::new(number / 1000, number % 1000 / 10));
    let mut library = Some(library);
    // Once initialised it has threads, and must stay.
    let mut initialise = || initialise().inspect(|()| std::mem::forget(library.take()));
    require_version("CUDA", version, OLDEST, || {
        initialise().err().is_none_or(|why| why.kind() != ErrorKind::NoDevice)
    })?;
    require_symbols(api.functions.missing())?;
    initialise()?;

    // SAFETY: the driver is initialised, and each ordinal is below its count.
    let handles: Vec<CUdevice> = unsafe {
        (0..get!(&api, cuDeviceGetCount())?)
            .map(|ordinal| get!(&api, cuDeviceGet(ordinal)))
            .collect::<Result<_>>()?
    };
    if handles.is_empty() {
        return Err(Error::new(ErrorKind::NoDevice, "no device"));
    }
    let devices = handles
        .iter()
        .map(|&handle| device::describe(&api, version, handle))
        .collect::<Result<_>>()?;
    Ok(Cuda {
        api: Box::leak(Box::new(api)),
        version,
        handles,
        devices,
        compiler: Compiler::nvrtc(Some(version)),
    })
}

impl Driver for Cuda {
    fn version(&self) -> Version {
        self.version
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn primary_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>> {
        let (device, bursts) = (self.handles[ordinal], Bursts::new(&self.api.functions)?);
        // Preparing waits for running kernels. In a context that another library is using already,
        // it is left to the first load of a module, which waits for them anyway.
        let prepares = bursts.is_some() && !Context::primary_is_active(self.api, device)?;
        let mut context = Context::primary(self.api, device, &self.devices[ordinal])?;
        context.bursts = bursts;
        if prepares {
            context.prepare_bursts();
        }
        Ok(Box::new(context))
    }

    fn create_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>> {
        let mut context = Context::create(self.api, self.handles[ordinal], &self.devices[ordinal])?;
        context.bursts = Bursts::new(&self.api.functions)?;
        context.prepare_bursts();
        Ok(Box::new(context))
    }

    unsafe fn find_context(&self, handle: ContextHandle, owner: Owner) -> Result<FoundContext> {
        // SAFETY: as the caller promises.
        unsafe { self.borrow(handle, owner) }
    }

    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool> {
        // SAFETY: both devices are the driver's.
        unsafe { get!(self.api, cuDeviceCanAccessPeer(self.handles[ordinal], self.handles[peer])) }
            .map(|can| count(can) > 0)
    }

    fn compiler(&self) -> &Compiler {
        &self.compiler
    }
}
