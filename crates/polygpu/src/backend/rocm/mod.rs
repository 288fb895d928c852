//! AMD GPUs, through the HIP runtime. `docs/vendor-differences.md` lists what programs can notice.
//!
//! What depends on HIP's version is in the table of `quirks`.
//!
//! # What the backend absorbs on every release
//!
//! | HIP's behaviour | What polygpu does |
//! |---|---|
//! | Context calls isolate nothing, and popping does not restore the device. | Sets the device around each call, and restores it. |
//! | With another device current, a launch fails (7.2) and a function look-up aborts (6.4). | The same |
//! | A failure, or "not ready" in 6.4, stays in `hipGetLastError` for another library to find. | Clears it. |
//! | `hipGetDeviceProperties` fills the HIP 5 layout on every version. | Calls `hipGetDevicePropertiesR0600`. |
//! | `SharedMemPerMultiprocessor` is the whole device's total in 6.4. | Reads `MaxSharedMemoryPerMultiprocessor`. |
//! | Status 719 from a launch can mean only that launch bounds were exceeded. | Checks the bounds first, and takes 719 for a fault only from other calls. |
//! | A cut-short code object crashes the load call. | Checks the ELF bounds first. |
//! | hipRTC 6.3 crashes on a target that it does not know. | Asks comgr for its targets first. |
//! | Allocating 0 bytes gives null or an error, depending on the call. | Never asks for 0 bytes. |
//! | Fills accept a misaligned address. | Picks a pattern width that suits the address. |
//! | The singular pointer query fails on ordinary memory, and the plural one on null. | Uses the plural one, and answers for null itself. |
//! | Registered memory may have another address on the device than on the host. | Gives kernels and fills the device's address, and copies and `read` the host's. |
//! | `hipCtxEnablePeerAccess` succeeds, and enables nothing. | Calls `hipDeviceEnablePeerAccess`. |
//! | Enabling peer access again is an error, which stays in `hipGetLastError`. | Takes it for success, and clears it. |
//! | A peer copy names devices, where CUDA's names contexts. | Passes the ordinals. |
//! | A peer copy refuses a module's variable. | Copies through the host. |
//! | `hipMemGetAddressRange` writes through a null output before 7.13. | Always passes both outputs. |
//! | The granularity is reported as 4 KiB. | Uses at least 2 MiB. |
//! | Unmapping half a mapping, or two at once, succeeds in 6.4 without doing it properly. | Keeps its own table, and unmaps exactly one mapping a call. |
//! | `hipMemRetainAllocationHandle` adds no reference before 7.12. | Never calls it: the table has the handle. |
//! | `hipMemMap` can report success after failing. | Sets access at once, and undoes the map if that fails. |
//! | An imported handle has no size or location. | Sends both in the descriptor, and checks the size against the fd's. |
//! | In a batch of stream operations, a write overtakes a wait in 6.4, and 7.2 refuses every batch. | Makes one call for each operation. |
//! | A wait takes a mask. | Passes all ones. |
//! | A wait for "at least" compares plainly, where CUDA's is cyclic. | Refuses a value with its top bit set. |
//! | Querying or waiting for an event reads the stream that recorded it, even a destroyed one. | Takes the events of a destroyed stream for done, without asking. |
//! | Destroying a stream waits for the others in its hardware queue. | Uses a dropped stream again, and destroys it once the device is idle. |
//! | `hipEventSynchronize` holds the event's lock, so other threads' calls on that event block. | Polls the event instead. |
//! | A 2D copy that spans mappings is refused in 6.4. | Copies it row by row. |
//! | hipRTC crashes if its comgr does not load. | Loads the comgr beside it first, and reports why that failed. A comgr that is absent, or one of two there, is not checked. |
//! | The search for the best block size ignores `__launch_bounds__`. | Searches by itself. |
//! | A stream stays unusable after a failed capture, and a captured stream write runs at once. | Captures on streams of its own, restores one with an empty capture, and refuses signals there. |
//! | Ending a capture recurses for ever if its forks have waited for each other. | Records all forks on one stream. |
//! | The first stream of a process starts LLVM, whose teardown at exit crashes calls that other threads are making. | Has the exit wait for those calls first. An exit during that first creation, or during a compilation, can still crash. |
//! | Any call may start the runtime's threads. | Never closes a HIP library, and tries HIP 5 last. |
//! | Recording an IPC event never reaches the other process before 7.0. Later, a wait is refused before the first record, and from the 33rd. | Makes events of its own, in `shared_event`. |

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
