//! Children keep their parents alive, and work in flight keeps alive what it uses.

use std::thread;

use polygpu::{Backend, ErrorKind, Launch, Version};

use crate::harness::*;

tests![
    an_input_dropped_in_flight_is_still_read,
    an_output_dropped_in_flight_damages_no_later_buffer,
    a_module_dropped_in_flight_still_runs,
    a_stream_dropped_in_flight_still_finishes,
    children_outlive_their_context,
    objects_can_be_dropped_on_another_thread,
    a_fault_is_never_silent,
];

const LEN: usize = 64;

fn an_input_dropped_in_flight_is_still_read(fx: &Fixture) -> Outcome {
    let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let data = words(30, LEN);
    let (from, mut to) = (first.upload(&data)?, first.zeros(LEN)?);
    kernels.slow_copy(&first, &from, &mut to)?;
    drop(from);
    // An early free would give these the same memory.
    let _later = [second.upload(&[7u32; LEN])?, second.upload(&[8u32; LEN])?];
    assert_same(&first.download(&to)?, &data);
    Ok(())
}

fn an_output_dropped_in_flight_damages_no_later_buffer(fx: &Fixture) -> Outcome {
    let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (from, mut to) = (first.upload(&words(31, LEN))?, first.zeros(LEN)?);
    kernels.slow_copy(&first, &from, &mut to)?;
    drop(to);
    let later = second.upload(&[7u32; LEN])?;
    first.synchronize()?;
    assert_same(&second.download(&later)?, &[7; LEN]);
    Ok(())
}

fn a_module_dropped_in_flight_still_runs(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let kernels = Basic::new(&fx.context.compile(BASIC)?)?;
    let (from, mut to) = (stream.upload(&[5; LEN])?, stream.zeros(LEN)?);
    kernels.slow_copy(&stream, &from, &mut to)?;
    kernels.increment(&stream, &mut to)?;
    drop(kernels);
    assert_same(&fx.stream()?.download(&to)?, &[6; LEN]);
    Ok(())
}

fn a_stream_dropped_in_flight_still_finishes(fx: &Fixture) -> Outcome {
    let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let data = words(32, LEN);
    let (from, mut to) = (first.upload(&data)?, first.zeros(LEN)?);
    kernels.slow_copy(&first, &from, &mut to)?;
    drop(first);
    assert_same(&second.download(&to)?, &data);
    Ok(())
}

fn children_outlive_their_context(fx: &Fixture) -> Outcome {
    let context = fx.other_context()?;
    let stream = context.stream()?;
    let kernels = Basic::new(&context.compile(BASIC)?)?;
    let mut values = stream.upload(&[5; LEN])?;
    drop(context);
    kernels.increment(&stream, &mut values)?;
    drop(kernels);
    assert_same(&stream.download(&values)?, &[6; LEN]);
    // The buffer goes last, with work in flight.
    stream.fill(&mut values, 1)?;
    drop(stream);
    Ok(())
}

fn objects_can_be_dropped_on_another_thread(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let data = words(33, LEN);
    let (from, mut to) = (stream.upload(&data)?, stream.zeros(LEN)?);
    kernels.slow_copy(&stream, &from, &mut to)?;
    let event = stream.record()?;
    thread::spawn(|| drop((stream, from, event, kernels))).join().expect("a drop panicked");
    assert_same(&fx.stream()?.download(&to)?, &data);
    Ok(())
}

fn a_fault_is_never_silent(fx: &Fixture) -> Outcome {
    require(!flag("POLYGPU_TEST_NO_FAULTS"), "POLYGPU_TEST_NO_FAULTS is set")?;
    require(!fx.is_checked(), "in checked mode the context lives on, as its own tests show")?;
    const LAUNCHING: &str = "launching the kernel that traps";
    let ended = fx.in_child(&[], || {
        let (trap, stream) = (fx.module(BASIC)?.kernel::<()>("trap")?, fx.stream()?);
        eprintln!("{LAUNCHING}");
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch(&trap, Launch::new(1, 1), ())? };
        let first =
            assert_error(stream.synchronize(), ErrorKind::DeviceFault, &["in flight", "`trap`"]);
        let name = first.native_name().expect("the driver names the fault");
        assert_error(stream.upload(&[1u32]), ErrorKind::DeviceFault, &[name, "`trap`"]);
        Ok(())
    })?;
    let ends_the_process =
        fx.backend == Backend::Rocm && fx.device().driver_version() < Version::new(7, 0);
    if !ends_the_process {
        return ended.outcome();
    }
    assert!(ended.output.contains(LAUNCHING), "{}", ended.output);
    assert!(!matches!(ended.status.code(), Some(0 | 1)), "{}: {}", ended.status, ended.output);
    Ok(())
}
