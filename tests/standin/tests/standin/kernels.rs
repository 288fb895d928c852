//! What the drivers say of a kernel and of a context: clusters, limits, and sticky statuses.

use anyhow::Result;
use polygpu::{Capabilities, Context, ErrorKind, KernelLimit, Launch, Need};
use polygpu_standin::scenario::{each, set_variable};
use polygpu_standin::{DRIVERS, Spec, scenarios};
use polygpu_sys::cuda::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED as HOST_NUMA;

use crate::jobs::*;

scenarios![
    a_kernels_own_cluster_is_checked_before_the_driver_and_bounds_a_cooperative_grid,
    stack_and_heap_limits_reach_the_driver,
    a_terminated_client_or_a_failed_external_device_kills_the_context,
    host_physical_memory_follows_its_attribute_where_the_driver_has_one,
    a_missing_compiler_names_its_package,
];

/// The stand-in gives it clusters of 3 by 4 blocks.
const CLUSTERED: &str = r#"extern "C" __global__ void clustered() {}"#;

fn a_kernels_own_cluster_is_checked_before_the_driver_and_bounds_a_cooperative_grid() -> Result<()>
{
    each_with_stream(&DRIVERS[..2], |driver, stream| {
        let kernel = stream.context().compile(CLUSTERED)?.kernel("clustered")?;
        // Each of two groups holds 32 such blocks, and so two clusters.
        assert_eq!((kernel.cluster(), kernel.occupancy(256, 0)?.blocks), (Some([3, 4, 1]), 48));
        let grid = |x: u32| Launch::new([x, 4], 256);
        for (launch, words) in [
            (grid(4), "do not divide"),
            (grid(6).cluster(2, Need::Preferred), "__cluster_dims__"),
            (grid(15).cooperative(), "is 48"),
        ] {
            refused(launch_bare(stream, &kernel, launch), ErrorKind::InvalidLaunch, &[words]);
        }
        assert_eq!(count(&driver.calls(), "LaunchKernel"), 0);
        launch_bare(stream, &kernel, grid(3))?;
        launch_bare(stream, &kernel, grid(12).cooperative())?;
        Ok(stream.synchronize()?)
    })
}

fn stack_and_heap_limits_reach_the_driver() -> Result<()> {
    each_with_stream(&DRIVERS, |_, stream| {
        let (context, both) = (stream.context(), [KernelLimit::Stack, KernelLimit::Heap]);
        context.set_kernel_limit(KernelLimit::Stack, 5000)?;
        context.set_kernel_limit(KernelLimit::Heap, 64 << 20)?;
        let too_much = context.set_kernel_limit(KernelLimit::Stack, 1 << 20);
        refused(too_much, ErrorKind::InvalidArgument, &["stack of 1048576 bytes", "KiB"]);
        assert_eq!(both.map(|limit| context.kernel_limit(limit).unwrap()), [5008, 64 << 20]);
        Ok(())
    })
}

fn a_terminated_client_or_a_failed_external_device_kills_the_context() -> Result<()> {
    let specs = [810, 911].map(|fault_status| Spec { fault_status, ..VENDORS[0] });
    each_with_stream(&specs, |driver, stream| {
        launch_bare(stream, &stream.context().compile(SOURCE)?.kernel("trap")?, Launch::linear(1))?;
        refused(stream.synchronize(), ErrorKind::DeviceFault, &["must be restarted"]);
        let (later, calls) = driver.calls_during(|| stream.context().stream());
        let error = refused(later, ErrorKind::DeviceFault, &[]);
        assert_eq!((error.native_code(), calls.len()), (Some(driver.spec().fault_status), 0));
        Ok(())
    })
}

fn host_physical_memory_follows_its_attribute_where_the_driver_has_one() -> Result<()> {
    let lacking = |spec| Spec { lacks: &[HOST_NUMA.0], ..spec };
    let specs = [Spec::cuda(12, 8), Spec::cuda(12, 9), lacking(Spec::cuda(12, 9))];
    each_with_stream(&specs, |driver, stream| {
        let capabilities = stream.context().device().capabilities();
        let has = capabilities.contains(Capabilities::HOST_PHYSICAL_MEMORY);
        assert_eq!(has, driver.spec().lacks.is_empty());
        Ok(())
    })
}

fn a_missing_compiler_names_its_package() -> Result<()> {
    each(&[DRIVERS[0], VENDORS[0], VENDORS[1]], |spec| {
        spec.force()?;
        set_variable(spec.by_vendor("POLYGPU_NVRTC_LIB", "POLYGPU_HIPRTC_LIB"), "/nowhere");
        let wheel =
            if spec.version.0 == 12 { "nvidia-cuda-nvrtc-cu12`" } else { "nvidia-cuda-nvrtc`" };
        let package = spec.by_vendor(wheel, "hip-runtime-amd");
        refused(Context::gpu()?.compile(SOURCE), ErrorKind::Unavailable, &["/nowhere", package]);
        Ok(())
    })
}
