//! Describing a device.

use std::ffi::{c_char, c_int};

use polygpu_sys::hip::*;

use super::api::Api;
use super::quirks::Quirks;
use crate::backend::DeviceInfo;
use crate::backend::vendor::{call, count, get, if_supported, text};
use crate::{Capabilities, Limits, Result, Uuid};

fn attribute(api: &Api, device: c_int, attribute: hipDeviceAttribute_t) -> Result<u32> {
    // SAFETY: the runtime checks the device and the attribute.
    unsafe { get!(api, hipDeviceGetAttribute(attribute, device)) }.map(count)
}

pub(super) fn describe(api: &Api, quirks: Quirks, device: c_int) -> Result<DeviceInfo> {
    let read = |name| attribute(api, device, name);
    let mut bus_id = [0 as c_char; 32];
    // SAFETY: the buffer is as long as the runtime is told, and the table holds the `R0600`
    // symbol, which fills this layout. The plain symbol fills an older one on every version.
    let properties: hipDeviceProp_tR0600 = unsafe {
        if_supported(call!(
            api,
            hipDeviceGetPCIBusId(bus_id.as_mut_ptr(), bus_id.len() as c_int, device)
        ))?;
        get!(api, hipGetDeviceProperties(device))?
    };
    // A card without a serial number reports "XX".
    let uuid: [u8; 16] = bytemuck::cast(properties.uuid.bytes);
    Ok(DeviceInfo {
        name: text(&properties.name),
        architecture: text(&properties.gcnArchName),
        pci_address: text(&bus_id).parse().ok(),
        uuid: (uuid != [0; 16] && !uuid.starts_with(b"XX")).then_some(Uuid(uuid)),
        total_memory: properties.totalGlobalMem,
        is_cpu: false,
        reads_host_in_place: false,
        captures_cooperative: !quirks.cooperative_launch_escapes_capture,
        warp_size: count(properties.warpSize),
        limits: Limits {
            max_threads_per_block: read(hipDeviceAttributeMaxThreadsPerBlock)?,
            max_block: [
                read(hipDeviceAttributeMaxBlockDimX)?,
                read(hipDeviceAttributeMaxBlockDimY)?,
                read(hipDeviceAttributeMaxBlockDimZ)?,
            ],
            max_grid: [
                read(hipDeviceAttributeMaxGridDimX)?,
                read(hipDeviceAttributeMaxGridDimY)?,
                read(hipDeviceAttributeMaxGridDimZ)?,
            ],
            max_threads_per_axis: u32::MAX.into(),
            max_shared_bytes_per_block: read(hipDeviceAttributeMaxSharedMemoryPerBlock)? as usize,
            // In 6.4 the attribute without `Max` is the whole device's total.
            shared_bytes_per_multiprocessor: read(
                hipDeviceAttributeMaxSharedMemoryPerMultiprocessor,
            )? as usize,
            max_threads_per_multiprocessor: read(hipDeviceAttributeMaxThreadsPerMultiProcessor)?,
            multiprocessors: read(hipDeviceAttributeMultiprocessorCount)?,
        },
        capabilities: capabilities(api, quirks, device)?,
    })
}

fn capabilities(api: &Api, quirks: Quirks, device: c_int) -> Result<Capabilities> {
    let has = |name| attribute(api, device, name).map(|value| value != 0);
    let exports =
        |names: &[&str]| !api.functions.missing().any(|function| names.contains(&function.name));
    let vmm = exports(&[
        "hipMemAddressReserve",
        "hipMemAddressFree",
        "hipMemCreate",
        "hipMemRelease",
        "hipMemMap",
        "hipMemUnmap",
        "hipMemSetAccess",
        "hipMemGetAllocationGranularity",
    ]) && has(hipDeviceAttributeVirtualMemoryManagementSupported)?;
    let sharing = vmm
        && !quirks.refuses_fd_handles
        && exports(&["hipMemExportToShareableHandle", "hipMemImportFromShareableHandle"]);
    let ipc = exports(&["hipIpcGetMemHandle", "hipIpcOpenMemHandle", "hipIpcCloseMemHandle"]);
    let signals = exports(&[
        "hipStreamWaitValue32",
        "hipStreamWaitValue64",
        "hipStreamWriteValue32",
        "hipStreamWriteValue64",
    ]);
    let graphs = exports(&[
        "hipStreamBeginCapture",
        "hipStreamEndCapture",
        "hipStreamGetCaptureInfo_v2",
        "hipStreamUpdateCaptureDependencies",
        "hipGraphDestroy",
        "hipGraphGetNodes",
        "hipGraphInstantiateWithFlags",
        "hipGraphExecDestroy",
        "hipGraphLaunch",
    ]);
    let cooperative = exports(&[
        "hipModuleLaunchCooperativeKernel",
        "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
    ]);
    // Physical memory on the host is absent. HIP accepts the location from 7.2, and then takes the
    // memory from the device.
    let table = [
        (Capabilities::GRAPHS, graphs),
        (
            Capabilities::COOPERATIVE_LAUNCH,
            cooperative && has(hipDeviceAttributeCooperativeLaunch)?,
        ),
        (Capabilities::VIRTUAL_MEMORY, vmm),
        (Capabilities::FD_SHARING, cfg!(unix) && sharing),
        (Capabilities::IPC, cfg!(unix) && ipc),
        (Capabilities::SIGNALS, signals && has(hipDeviceAttributeCanUseStreamWaitValue)?),
        (Capabilities::STREAM_PRIORITIES, exports(&["hipDeviceGetStreamPriorityRange"])),
        (
            Capabilities::HOST_REGISTRATION,
            exports(&["hipHostRegister", "hipHostUnregister", "hipHostGetDevicePointer"]),
        ),
        (
            Capabilities::MANAGED_MEMORY,
            exports(&["hipMallocManaged"]) && has(hipDeviceAttributeManagedMemory)?,
        ),
    ];
    Ok(table
        .into_iter()
        .filter_map(|(capability, present)| present.then_some(capability))
        .collect())
}
