//! Describing a device.

use std::ffi::{c_char, c_int};

use polygpu_sys::cuda::*;

use super::api::Api;
use crate::backend::DeviceInfo;
use crate::backend::vendor::{call, count, get, if_supported, text};
use crate::{Capabilities, Limits, Result, Uuid, Version};

pub(super) fn attribute(api: &Api, device: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
    // SAFETY: the driver checks the device and the attribute.
    unsafe { get!(api, cuDeviceGetAttribute(attribute, device)) }.map(count)
}

pub(super) fn describe(api: &Api, version: Version, device: CUdevice) -> Result<DeviceInfo> {
    let read = |name| attribute(api, device, name);
    let (mut name, mut bus_id) = ([0 as c_char; 256], [0 as c_char; 32]);
    // SAFETY: each buffer is as long as the driver is told.
    let (uuid, total_memory): (Option<CUuuid>, usize) = unsafe {
        call!(api, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
        if_supported(call!(
            api,
            cuDeviceGetPCIBusId(bus_id.as_mut_ptr(), bus_id.len() as c_int, device)
        ))?;
        (if_supported(get!(api, cuDeviceGetUuid(device)))?, get!(api, cuDeviceTotalMem(device))?)
    };
    let (major, minor) = (
        read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    );
    Ok(DeviceInfo {
        name: text(&name),
        architecture: format!("sm_{major}{minor}"),
        pci_address: text(&bus_id).parse().ok(),
        uuid: uuid.map(|uuid| Uuid(bytemuck::cast(uuid.bytes))),
        total_memory,
        is_cpu: false,
        reads_host_in_place: read(
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
        )? != 0,
        captures_cooperative: true,
        warp_size: read(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        limits: Limits {
            max_threads_per_block: read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_block: [
                read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_grid: [
                read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            max_threads_per_axis: u64::MAX,
            max_shared_bytes_per_block: read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
            shared_bytes_per_multiprocessor: read(
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )? as usize,
            max_threads_per_multiprocessor: read(
                CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
            )?,
            multiprocessors: read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        },
        capabilities: capabilities(api, version, device)?,
    })
}

fn capabilities(api: &Api, version: Version, device: CUdevice) -> Result<Capabilities> {
    let has = |name| attribute(api, device, name).map(|value| value != 0);
    let exports =
        |names: &[&str]| !api.functions.missing().any(|function| names.contains(&function.name));
    let vmm = exports(&[
        "cuMemAddressReserve",
        "cuMemAddressFree",
        "cuMemCreate",
        "cuMemRelease",
        "cuMemMap",
        "cuMemUnmap",
        "cuMemSetAccess",
        "cuMemGetAllocationGranularity",
    ]) && has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)?;
    let sharing =
        vmm && exports(&["cuMemExportToShareableHandle", "cuMemImportFromShareableHandle"]);
    let ipc = exports(&[
        "cuIpcGetMemHandle",
        "cuIpcOpenMemHandle",
        "cuIpcCloseMemHandle",
        "cuIpcGetEventHandle",
        "cuIpcOpenEventHandle",
    ]);
    let graphs = exports(&[
        "cuStreamBeginCapture",
        "cuStreamEndCapture",
        "cuStreamGetCaptureInfo",
        "cuGraphDestroy",
        "cuGraphInstantiateWithFlags",
        "cuGraphExecDestroy",
        "cuGraphLaunch",
    ]);
    let attributes = exports(&["cuLaunchKernelEx"]);
    let table = [
        (Capabilities::GRAPHS, graphs),
        (
            Capabilities::COOPERATIVE_LAUNCH,
            attributes
                && exports(&["cuOccupancyMaxActiveBlocksPerMultiprocessor"])
                && has(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?,
        ),
        (Capabilities::CLUSTERS, attributes && has(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?),
        (
            Capabilities::DEPENDENT_LAUNCH,
            attributes
                && attribute(api, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? >= 9,
        ),
        (
            Capabilities::TENSOR_MAPS,
            exports(&["cuTensorMapEncodeTiled"])
                && has(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED)?,
        ),
        (Capabilities::VIRTUAL_MEMORY, vmm),
        // A driver before 12.9 cannot be asked, and says so only when the memory is created.
        (
            Capabilities::HOST_PHYSICAL_MEMORY,
            vmm && version >= Version::new(12, 2)
                && (version < Version::new(12, 9)
                    || has(CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)?),
        ),
        (
            Capabilities::FD_SHARING,
            cfg!(unix)
                && sharing
                && has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)?,
        ),
        (
            Capabilities::FABRIC_SHARING,
            sharing
                && version >= Version::new(12, 3)
                && has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)?,
        ),
        (Capabilities::IPC, ipc && has(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)?),
        (
            Capabilities::SIGNALS,
            exports(&["cuStreamBatchMemOp"])
                && has(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)?,
        ),
        (
            Capabilities::SEPARATE_CONTEXTS,
            exports(&["cuCtxCreate", "cuCtxDestroy", "cuCtxPopCurrent"]),
        ),
        (
            Capabilities::STREAM_PRIORITIES,
            exports(&["cuCtxGetStreamPriorityRange"])
                && has(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED)?,
        ),
        (
            Capabilities::HOST_REGISTRATION,
            exports(&["cuMemHostRegister", "cuMemHostUnregister", "cuMemHostGetDevicePointer"])
                && has(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)?,
        ),
        // Without concurrent access, the host faults on managed memory while any kernel runs.
        (
            Capabilities::MANAGED_MEMORY,
            exports(&["cuMemAllocManaged"]) && has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?,
        ),
    ];
    Ok(table
        .into_iter()
        .filter_map(|(capability, present)| present.then_some(capability))
        .collect())
}
