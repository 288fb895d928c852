//! The driver's API and the compiler, on the backend that `POLYGPU_BACKEND` names.

use std::sync::Arc;

use cudarc::driver::sys::{
    CUevent_flags, CUgraphInstantiate_flags_enum, CUresult, CUstreamCaptureMode,
    CUstreamCaptureStatus,
};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DevicePtr, DriverError, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::{Ptx, compile_ptx};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

const SOURCE: &str = r#"
struct Target { long long n; int* values; };
__device__ void slowly(int* x, int n) { for (int i = 0; i < n; ++i) ++*(volatile int*)x; }
extern "C" __global__ void count(int* x, int n) { slowly(x, n); }
extern "C" __global__ void count_within(Target target) { slowly(target.values, target.n); }"#;
const ONE: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
/// Long enough that a copy which did not wait would overtake it.
const LONG: i32 = 300_000;

/// It goes through text, as candle's own kernels and its users' do.
fn kernel(context: &Arc<CudaContext>, name: &str) -> CudaFunction {
    context
        .load_module(compile_ptx(SOURCE).unwrap().to_src().into())
        .unwrap()
        .load_function(name)
        .unwrap()
}

fn count(stream: &CudaStream, address: u64, times: i32) -> std::result::Result<(), DriverError> {
    let function = kernel(stream.context(), "count");
    // SAFETY: each caller passes the address of one `int`.
    unsafe { stream.launch_builder(&function).arg(&address).arg(&times).launch(ONE) }.map(drop)
}

#[test]
fn another_stream_sees_what_a_kernel_wrote_through_a_shared_reference() -> Result {
    let context = CudaContext::new(0)?;
    let (writer, reader, function) =
        (context.new_stream()?, context.new_stream()?, kernel(&context, "count"));
    let values = writer.alloc_zeros::<i32>(2)?;
    // SAFETY: it writes one element. The count is wider than its parameter, as candle's often are.
    unsafe {
        writer.launch_builder(&function).arg(&values.slice(1..)).arg(&(LONG as usize)).launch(ONE)
    }?;
    assert_eq!(reader.clone_dtoh(&values)?, [0, LONG]);
    Ok(())
}

#[test]
fn a_plain_address_is_ordered_after_its_guard_has_gone() -> Result {
    let context = CudaContext::new(0)?;
    let (writer, reader) = (context.new_stream()?, context.new_stream()?);
    let values = writer.alloc_zeros::<i32>(2)?;
    let address = values.slice(1..).device_ptr(&writer).0;
    assert_eq!(reader.clone_dtoh(&values)?, [0, 0]);
    count(&writer, address, LONG)?;
    assert_eq!(reader.clone_dtoh(&values)?, [0, LONG]);
    let (function, target) = (kernel(&context, "count_within"), [LONG as u64, address]);
    // SAFETY: the array has the struct's layout, and the address is that of one `int`.
    unsafe { writer.launch_builder(&function).arg(&target).launch(ONE) }?;
    assert_eq!(reader.clone_dtoh(&values)?, [0, 2 * LONG]);
    Ok(())
}

#[test]
fn copies_fill_the_front_of_a_longer_target_and_refuse_a_shorter_one() -> Result {
    let stream = CudaContext::new(0)?.default_stream();
    let mut values = stream.clone_htod(&[1u16, 2, 3, 4])?;
    stream.memcpy_htod(&[9], &mut values)?;
    let (front, mut back) = values.split_at_mut(1);
    stream.memcpy_dtod(&front, &mut back)?;
    stream.memset_zeros(&mut values.slice_mut(3..))?;
    let mut longer = [7; 5];
    stream.memcpy_dtoh(&values.try_clone()?, &mut longer)?;
    assert_eq!(longer, [9, 9, 3, 0, 7]);
    assert!(
        stream.memcpy_htod(&longer, &mut values).is_err()
            && stream.memcpy_dtoh(&values, &mut [0; 3]).is_err()
    );
    assert!(
        stream.memcpy_htod(&[1, 1], &mut values.slice_mut(..1)).is_err()
            && values.try_slice(3..5).is_none()
    );
    assert!(stream.clone_dtoh(&stream.clone_htod::<u8, _>(&[])?)?.is_empty());
    Ok(())
}

#[test]
fn the_host_waits_for_work_on_pinned_and_unified_memory() -> Result {
    let context = CudaContext::new(0)?;
    let (stream, function) = (context.new_stream()?, kernel(&context, "count"));
    // SAFETY: both are written first.
    let (mut pinned, mut unified) =
        unsafe { (context.alloc_pinned::<i32>(1)?, context.alloc_unified::<i32>(1, true)?) };
    pinned.as_mut_slice()?[0] = 5;
    stream.memcpy_htod(&pinned, &mut unified)?;
    // SAFETY: it writes one element.
    unsafe { stream.launch_builder(&function).arg(&mut unified).arg(&LONG).launch(ONE) }?;
    stream.memcpy_dtoh(&unified, &mut pinned)?;
    assert_eq!([pinned.as_slice()?, unified.as_slice()?], [[LONG + 5]; 2]);
    Ok(())
}

#[test]
fn a_leaked_slice_lives_until_it_is_taken_back() -> Result {
    let stream = CudaContext::new(0)?.new_stream()?;
    let address = stream.clone_htod(&[1, 2, 3])?.leak();
    let _other = stream.clone_htod(&[4, 5, 6])?;
    // SAFETY: it has three elements.
    assert_eq!(Vec::try_from(unsafe { stream.upgrade_device_ptr::<i32>(address, 3) })?, [1, 2, 3]);
    Ok(())
}

#[test]
fn kernels_of_one_module_share_its_variables_and_two_modules_do_not() -> Result {
    let source = r#"__device__ int total;
        extern "C" __global__ void one() { total += 1; }
        extern "C" __global__ void ten() { total += 10; }"#;
    let (context, text) = (CudaContext::new(0)?, compile_ptx(source)?.to_src());
    let stream = context.new_stream()?;
    for _ in 0..2 {
        let module = context.load_module(Ptx::from_src(&text))?;
        for name in ["one", "ten"] {
            // SAFETY: it has no parameters.
            unsafe { stream.launch_builder(&module.load_function(name)?).launch(ONE) }?;
        }
        assert_eq!(stream.clone_dtoh(&module.get_global("total", &stream)?)?, 11i32.to_ne_bytes());
    }
    Ok(())
}

#[test]
fn a_capture_takes_the_streams_that_join_it_and_lets_them_go() -> Result {
    let context = CudaContext::new(0)?;
    let (first, second) = (context.new_stream()?, context.new_stream()?);
    let values = first.alloc_zeros::<i32>(1)?;
    let address = values.device_ptr(&first).0;
    count(&first, address, 1)?;
    first.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    second.join(&first)?;
    count(&first, address, 10).and(count(&second, address, 100)).and(first.join(&second))?;
    assert!(
        first.synchronize().is_err()
            && second.end_capture(CUgraphInstantiate_flags_enum(0)).is_err()
    );
    let graph = first.end_capture(CUgraphInstantiate_flags_enum(0))?.unwrap();
    assert_eq!(second.capture_status()?, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
    assert_eq!(second.clone_dtoh(&values)?, [1]);
    graph.launch().and(graph.launch())?;
    assert_eq!(second.clone_dtoh(&values)?, [221]);
    Ok(())
}

#[test]
fn events_round_a_launch_give_its_time() -> Result {
    let context = CudaContext::new(0)?;
    let (stream, function) = (context.new_stream()?, kernel(&context, "count"));
    let (values, mut launch) = (stream.alloc_zeros::<i32>(1)?, stream.launch_builder(&function));
    launch.arg(&values).arg(&LONG).record_kernel_launch(CUevent_flags::CU_EVENT_DEFAULT);
    // SAFETY: it writes one element.
    let (start, end) = unsafe { launch.launch(ONE) }?.unwrap();
    assert!(start.elapsed_ms(&end)? > 0.0 && end.is_complete());
    Ok(())
}

#[test]
fn an_error_has_its_code_and_polygpus_text() -> Result {
    let context = CudaContext::new(0)?;
    let missing = context
        .load_module(compile_ptx(SOURCE)?.to_src().into())?
        .load_function("cuont")
        .unwrap_err();
    assert_eq!(missing, DriverError(CUresult::CUDA_ERROR_NOT_FOUND));
    let elsewhere = std::thread::spawn(move || format!("{missing:?}")).join().unwrap();
    assert!(missing.to_string().contains("cuont") && elsewhere.contains("cuont"), "{missing}");
    let log = compile_ptx("\n__global__ void it() { misspelt(); }").unwrap_err().to_string();
    assert!(log.contains("misspelt") && log.contains('2'), "{log}");
    assert_eq!(CudaContext::new(999).unwrap_err().0, CUresult::CUDA_ERROR_INVALID_DEVICE);
    assert_eq!(
        context.default_stream().alloc_zeros::<u64>(usize::MAX).unwrap_err().0,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY
    );
    Ok(())
}

#[test]
fn real_ptx_loads_on_nvidia_and_is_refused_by_name_elsewhere() -> Result {
    let ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }\n";
    let loaded = CudaContext::new(0)?.load_module(ptx.into());
    match polygpu::Runtime::gpu()?.backend() {
        polygpu::Backend::Cuda => drop(loaded?.load_function("nothing")?),
        _ => assert!(loaded.unwrap_err().to_string().contains("nvcc")),
    }
    Ok(())
}
