//! AMD GPUs, through the HIP runtime. `docs/vendor-differences.md` lists where it is not CUDA.
//!
//! What depends on HIP's version is in the table of `quirks`.

#![allow(non_upper_case_globals, reason = "HIP's own names, in patterns")]

mod api;
mod captures;
mod context;
mod copies;
mod device;
mod executable;
mod foreign;
mod graphs;
mod kernels;
mod limits;
mod link;
mod managed;
mod memory;
mod modules;
mod peers;
mod quirks;
mod ranges;
mod shared_event;
mod shared_page;
mod sharing;
mod slots;
mod streams;
mod vmm;

use std::ffi::c_int;
use std::sync::Arc;

use polygpu_compile::Compiler;
use polygpu_sys::hip::*;
use polygpu_sys::search::Library;

use self::api::Api;
use self::context::Context;
use self::quirks::Quirks;
use super::vendor::search::{Search, require_symbols, require_version};
use super::vendor::{call, count, get};
use super::{ContextHandle, DeviceInfo, Driver, DriverContext, FoundContext, Owner};
use crate::{Attempt, Capabilities, Error, ErrorKind, Result, Version};

const OLDEST: Version = Version::new(6, 0);

struct Rocm {
    api: &'static Api,
    version: Version,
    devices: Vec<DeviceInfo>,
    compiler: Compiler,
}

pub(super) fn open(attempts: &mut Vec<Attempt>) -> Result<Arc<dyn Driver>> {
    let install = "on a machine with an AMD GPU, install ROCm, or set ROCM_PATH or POLYGPU_HIP_LIB";
    let search = Search { wanted: &LIBRARY, title: "the HIP runtime", companion: None, install };
    Ok(Arc::new(search.driver("/dev/kfd", attempts, adopt)?))
}

fn adopt(library: Library, reported: &mut Option<Version>) -> Result<Rocm> {
    let mut api = Api { functions: Functions::load(&library), quirks: Quirks::default() };
    let path = library.path().to_owned();
    // SAFETY: that is its type. It is found in ROCr, on which the runtime depends.
    let hsa_init = unsafe { library.function::<unsafe extern "C" fn() -> c_int>("hsa_init") };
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

    let quirks = Quirks::of(version, &path);
    let devices = (0..initialise()?)
        .map(|ordinal| device::describe(&api, quirks, ordinal))
        .collect::<Result<Vec<_>>>()?;
    if devices.is_empty() {
        return Err(Error::new(ErrorKind::NoDevice, "no device"));
    }
    api.quirks = quirks;
    // ROCr shuts down when its last user leaves. As one more, who never does, we prevent that.
    if let Some(hsa_init) = hsa_init.filter(|_| quirks.shutdown_at_exit_crashes) {
        // SAFETY: it takes nothing, and only counts, since HIP has started ROCr.
        unsafe { hsa_init() };
    }
    Ok(Rocm {
        api: Box::leak(Box::new(api)),
        version,
        devices,
        compiler: Compiler::hiprtc(Some(path)),
    })
}

impl Driver for Rocm {
    fn waits_spoil_all_captures(&self) -> bool {
        true
    }

    fn version(&self) -> Version {
        self.version
    }

    fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }

    fn primary_context(&self, ordinal: usize) -> Result<Box<dyn DriverContext>> {
        let needed = Capabilities::SIGNALS | Capabilities::HOST_REGISTRATION;
        Ok(Box::new(Context {
            api: self.api,
            device: ordinal as c_int,
            signals_on_host_pages: self.devices[ordinal].capabilities.contains(needed),
            slots: Default::default(),
            relays: Default::default(),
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

    fn compiler(&self) -> &Compiler {
        &self.compiler
    }
}
