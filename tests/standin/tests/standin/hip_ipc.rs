//! Events between processes, where HIP's own cannot be relied on.

use anyhow::Result;
use polygpu::share::{IpcEvent, IpcHandle};
use polygpu::{Context, ErrorKind, Stream};
use polygpu_standin::scenario::fork;
use polygpu_standin::{Spec, Standin, scenarios};
use polygpu_sys::hip::hipDeviceAttributeCanUseStreamWaitValue;

use crate::jobs::*;

scenarios![
    an_event_orders_every_round_and_only_the_stream_waits,
    a_wait_is_for_the_latest_record_in_whatever_order_records_finish,
    an_event_orders_on_a_device_without_signals,
    a_record_that_fails_changes_nothing,
    a_handle_of_a_dropped_event_or_of_other_memory_is_refused,
    an_event_leaves_nothing_behind_when_its_process_is_killed,
];

/// Where the driver's handle is among the bytes of ours.
const TOKEN: std::ops::RangeFrom<usize> = 96..;

fn open(context: &Context, handle: &IpcHandle) -> polygpu::Result<IpcEvent> {
    Standin::driver().become_another_process();
    // SAFETY: the creator keeps the event, or else the handle is refused.
    unsafe { context.open_ipc_event(handle) }
}

/// In each round, `second` reads by its handle a buffer that `first` fills. `between` gets the
/// record and the wait to make.
fn rounds(
    first: &Stream,
    [recorded, awaited]: [&IpcEvent; 2],
    rounds: u32,
    between: impl Fn(&mut dyn FnMut() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let (context, second) = (first.context(), first.context().stream()?);
    let mut buffer = context.alloc_ipc::<u32>(1)?;
    Standin::driver().become_another_process();
    // SAFETY: the handle is unaltered, and what is opened is given back first.
    let opened = unsafe { context.open_ipc::<u32>(buffer.handle()) }?;
    awaited.wait_on(&second)?;
    second.synchronize()?;
    for round in 1..=rounds {
        between(&mut || {
            first.fill(&mut buffer, round)?;
            Ok(recorded.record(first).and_then(|()| awaited.wait_on(&second))?)
        })?;
        assert_eq!(second.download(&opened)?, [round]);
    }
    drop(opened);
    Ok(context.trim()?)
}

fn an_event_orders_every_round_and_only_the_stream_waits() -> Result<()> {
    each_with_stream(&hip_releases(), |_, stream| {
        let ours = stream.context().ipc_event()?;
        let theirs = open(stream.context(), ours.handle())?;
        rounds(stream, [&ours, &theirs], 40, |step| while_held(stream, step))?;
        // Either side may record, and more often than there are counters.
        rounds(stream, [&theirs, &ours], 300, |step| step())
    })
}

fn a_wait_is_for_the_latest_record_in_whatever_order_records_finish() -> Result<()> {
    each_with_stream(&[Spec::hip(6, 4), Spec::hip(7, 2)], |_, slow| {
        let context = slow.context();
        let (fast, early, late) = (context.stream()?, context.stream()?, context.stream()?);
        let event = context.ipc_event()?;
        while_held(slow, || {
            event.record(slow).and_then(|()| event.wait_on(&early))?;
            for _ in 0..300 {
                event.record(&fast).and_then(|()| event.wait_on(&late))?;
                late.synchronize()?;
            }
            assert!(is_held(&early));
            Ok(())
        })?;
        early.synchronize()?;
        // The first record has finished last.
        Ok(event.wait_on(&late).and_then(|()| late.synchronize())?)
    })
}

fn an_event_orders_on_a_device_without_signals() -> Result<()> {
    let spec = Spec { lacks: &[hipDeviceAttributeCanUseStreamWaitValue.0], ..Spec::hip(6, 4) };
    each_with_stream(&[spec], |driver, stream| {
        let ours = stream.context().ipc_event()?;
        rounds(stream, [&ours, &open(stream.context(), ours.handle())?], 40, |step| step())?;
        assert_eq!(count(&driver.calls(), "WaitValue"), 0);
        Ok(())
    })
}

fn a_record_that_fails_changes_nothing() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 2)], |driver, stream| {
        let event = stream.context().ipc_event()?;
        driver.fail_every(&["hipStreamWriteValue64"], 999);
        (0..300).for_each(|_| drop(refused(event.record(stream), ErrorKind::Driver, &[])));
        driver.fail_every(&[], 0);
        rounds(stream, [&event, &event], 2, |step| step())
    })
}

fn a_handle_of_a_dropped_event_or_of_other_memory_is_refused() -> Result<()> {
    each_with_stream(&[Spec::hip(7, 2)], |_, stream| {
        let context = stream.context();
        let (live, dropped) = (context.ipc_event()?, context.ipc_event()?.handle().clone());
        context.trim()?;
        refused(open(context, &dropped), ErrorKind::InvalidArgument, &["dropped"]);
        // The prefix, the top of the page's number, and the stamp.
        for (offset, mention) in [(0, "names no event"), (23, "names no event"), (24, "dropped")] {
            let mut bytes = live.handle().to_bytes();
            bytes[TOKEN][offset] ^= 1;
            let damaged = open(context, &IpcHandle::from_bytes(&bytes)?);
            refused(damaged, ErrorKind::InvalidArgument, &[mention]);
        }
        Ok(())
    })
}

fn an_event_leaves_nothing_behind_when_its_process_is_killed() -> Result<()> {
    Spec::hip(7, 2).force()?;
    let killed = fork(|| {
        let event = Context::gpu()?.ipc_event()?;
        std::fs::write("handle", event.handle().to_bytes())?;
        // SAFETY: it ends only this process.
        unsafe { libc::raise(libc::SIGKILL) };
        Ok(())
    });
    assert!(killed.is_err());
    let handle = IpcHandle::from_bytes(&std::fs::read("handle")?)?;
    refused(open(&Context::gpu()?, &handle), ErrorKind::InvalidArgument, &["dropped"]);
    Ok(())
}
