//! Calls that fail, and kernels that fault.

use anyhow::Result;
use polygpu::{Backend, Context, ErrorKind, Launch, Priority, Runtime};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Gpu, Spec, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    failing_each_call_of_the_main_job_gives_an_error_and_leaks_nothing,
    failing_each_call_of_a_two_stream_job_gives_an_error_and_leaks_nothing,
    failing_each_call_in_a_created_context_gives_an_error_and_leaks_nothing,
    a_trap_is_one_error_that_later_calls_name_and_drops_are_quiet,
    a_handled_failure_leaves_no_last_error_and_a_usable_context,
    running_out_of_memory_frees_dropped_buffers_after_their_last_use,
    a_compile_error_carries_the_log,
    a_target_that_hiprtc_does_not_know_never_reaches_it,
    a_comgr_that_does_not_load_is_named_before_hiprtc_is_called,
];

fn failing_each_call_of_the_main_job_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&DRIVERS, |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, || saxpy(&Context::gpu_or_host()?))
    })
}

fn failing_each_call_of_a_two_stream_job_gives_an_error_and_leaks_nothing() -> Result<()> {
    let job = || {
        let context = Context::gpu()?;
        let mut job = Saxpy::new(&context)?;
        let second = context.stream_with_priority(Priority::High)?;
        let start = job.stream.record_timed()?;
        job.launch()?;
        second.copy(&job.y, &mut job.x)?;
        job.launch()?;
        let end = job.stream.record_timed()?;
        second.wait_event(&end)?;
        // The second launch has yet to read this one.
        job.x = second.zeros(1)?;
        assert_eq!(second.download(&job.y)?, [20.0; LEN]);
        assert!(!end.elapsed_since(&start)?.is_zero());
        Ok(())
    };
    each(&DRIVERS, |spec| fail_each_call(spec, PINNED_ALLOCATION, job))
}

fn failing_each_call_in_a_created_context_gives_an_error_and_leaks_nothing() -> Result<()> {
    let job = || saxpy(&Runtime::load(Backend::Cuda)?.device(0)?.create_context()?);
    fail_each_call(Spec::cuda(13, 0), PINNED_ALLOCATION, job)
}

fn a_trap_is_one_error_that_later_calls_name_and_drops_are_quiet() -> Result<()> {
    each(&fault_survivors(), |spec| {
        spec.force()?;
        let context = Context::gpu()?;
        let mut job = Saxpy::new(&context)?;
        launch_bare(&job.stream, &job.kernel.module().kernel("trap")?, Launch::linear(1))?;
        job.launch()?;
        let first = refused(job.stream.synchronize(), ErrorKind::DeviceFault, &["719"]);
        let named = ["earlier fault", first.call().unwrap()];
        refused(job.launch(), ErrorKind::DeviceFault, &named);
        refused(job.stream.download(&job.y), ErrorKind::DeviceFault, &named);
        refused(context.stream(), ErrorKind::DeviceFault, &named);
        Ok(())
    })
}

fn a_handled_failure_leaves_no_last_error_and_a_usable_context() -> Result<()> {
    each(&DRIVERS, |spec| {
        let driver = spec.force()?.driver;
        let mut job = Saxpy::new(&Context::gpu()?)?;
        assert!(!job.stream.is_idle()?);
        assert_eq!(driver.unread_errors(), []);
        driver.fail_call(driver.calls().len() + 1, 701);
        refused(job.launch(), ErrorKind::InvalidLaunch, &["LaunchKernel", "701"]);
        assert_eq!(driver.unread_errors(), []);
        job.launch()?;
        job.expect(5.0)
    })
}

fn running_out_of_memory_frees_dropped_buffers_after_their_last_use() -> Result<()> {
    each(&DRIVERS, |spec| {
        spec.force()?;
        let context = Context::gpu()?;
        let (stream, most) = (context.stream()?, context.free_memory()? / 4 * 3);
        let mut first = stream.alloc::<u8>(most)?;
        stream.fill(&mut first.slice_mut(..16)?, 1)?;
        refused(stream.alloc::<u8>(most), ErrorKind::OutOfMemory, &[&most.to_string()]);
        drop(first);
        assert_eq!(stream.alloc::<u8>(most)?.len(), most);
        Ok(())
    })
}

fn a_compile_error_carries_the_log() -> Result<()> {
    each(&VENDORS, |spec| {
        spec.force()?;
        let outcome = Context::gpu()?.compile("extern \"C\" __global__ void unknown() {}");
        let error = refused(outcome, ErrorKind::Compile, &[]);
        assert_eq!(error.log(), Some("error: the stand-in has no script for `unknown`"));
        Ok(())
    })
}

fn a_comgr_that_does_not_load_is_named_before_hiprtc_is_called() -> Result<()> {
    each(&[Spec::hip(6, 4), Spec::hip(7, 2)], |spec| {
        let hiprtc = spec.force()?.compiler;
        let comgr = if spec.version < (7, 0) { "libamd_comgr.so.2" } else { "libamd_comgr.so.3" };
        std::fs::write(hiprtc.path().with_file_name(comgr), "damaged")?;
        refused(Context::gpu()?.compile(SOURCE), ErrorKind::Unavailable, &[comgr]);
        assert_eq!(count(&hiprtc.calls(), "CreateProgram"), 0);
        Ok(())
    })
}

fn a_target_that_hiprtc_does_not_know_never_reaches_it() -> Result<()> {
    each(&[Spec::hip(6, 4), Spec::hip(7, 2)], |spec| {
        Spec { gpus: &[Gpu { architecture: "gfx950", lanes: 64 }], ..spec }.force()?;
        refused(Context::gpu()?.compile(SOURCE), ErrorKind::Unsupported, &["gfx950", "gfx942"]);
        Ok(())
    })
}
