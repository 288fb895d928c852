//! Two devices, and two vendors.

use anyhow::Result;
use polygpu::{AsView, AsViewMut, Context, ErrorKind, GrowOptions, Runtime};
use polygpu_standin::scenario::each;
use polygpu_standin::{DRIVERS, Spec, Standin, fail_each_call, scenarios};

use crate::jobs::*;

scenarios![
    launches_on_a_peers_memory_are_ordered_across_devices,
    peer_access_holds_in_one_direction_and_may_be_enabled_again,
    a_peers_context_may_go_while_its_memory_is_in_use,
    a_copy_between_devices_is_queued_and_needs_no_peer_access,
    a_captured_copy_between_devices_opens_their_virtual_memory,
    a_copy_between_vendors_passes_through_the_host,
    failing_each_call_of_a_two_device_job_gives_an_error_and_leaks_nothing,
];

fn on_two_devices(body: impl Fn(&Standin, [Saxpy; 2]) -> Result<()>) -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| body(spec.force()?.driver, two_jobs(spec)?))
}

fn two_jobs(spec: Spec) -> Result<[Saxpy; 2]> {
    let [first, second] = both_contexts(spec)?;
    Ok([Saxpy::new(&first)?, Saxpy::new(&second)?])
}

fn enable(ours: &Saxpy, theirs: &Saxpy) -> polygpu::Result<()> {
    ours.stream.context().enable_peer_access(theirs.stream.context())
}

/// Queues adding thrice the `y` of `theirs` to that of `ours`.
fn read_from(ours: &mut Saxpy, theirs: &Saxpy) -> polygpu::Result<()> {
    add_thrice(&ours.stream, &ours.kernel, theirs.y.as_view(), ours.y.as_view_mut())
}

/// Takes the `y` of `theirs` from 2 to 8, and that of `ours` from 2 to 17.
fn share(ours: &mut Saxpy, theirs: &mut Saxpy) -> Result<()> {
    enable(ours, theirs)?;
    theirs.launch()?;
    read_from(ours, theirs)?;
    theirs.launch()?;
    theirs.expect(8.0).and_then(|()| ours.expect(17.0))
}

/// Copies the `y` of `from`, which holds `value`, between two launches that change it.
fn send(from: &mut Saxpy, to: &mut Saxpy, value: f32, is_pushed: bool) -> Result<()> {
    from.launch()?;
    to.launch()?;
    let stream = if is_pushed { &from.stream } else { &to.stream };
    stream.copy_across(&from.y, &mut to.y)?;
    from.launch()?;
    from.expect(value + 6.0).and_then(|()| to.expect(value + 3.0))
}

fn launches_on_a_peers_memory_are_ordered_across_devices() -> Result<()> {
    on_two_devices(|_, [mut ours, mut theirs]| {
        share(&mut ours, &mut theirs)?;
        add_thrice(&ours.stream, &ours.kernel, ours.x.as_view(), theirs.y.as_view_mut())?;
        theirs.expect(11.0)
    })
}

fn peer_access_holds_in_one_direction_and_may_be_enabled_again() -> Result<()> {
    on_two_devices(|driver, [mut ours, mut theirs]| {
        refused(read_from(&mut ours, &theirs), ErrorKind::WrongContext, &["enable_peer_access"]);
        for _ in 0..2 {
            enable(&ours, &theirs)?;
            assert_eq!(driver.unread_errors(), []);
        }
        assert_eq!(count(&driver.calls(), "EnablePeerAccess"), 2);
        refused(read_from(&mut theirs, &ours), ErrorKind::WrongContext, &[]);
        read_from(&mut ours, &theirs)?;
        ours.expect(8.0)
    })
}

fn a_peers_context_may_go_while_its_memory_is_in_use() -> Result<()> {
    on_two_devices(|_, [mut ours, theirs]| {
        enable(&ours, &theirs)?;
        read_from(&mut ours, &theirs)?;
        drop(theirs);
        ours.expect(8.0)
    })
}

fn a_copy_between_devices_is_queued_and_needs_no_peer_access() -> Result<()> {
    on_two_devices(|driver, [mut from, mut to]| {
        send(&mut from, &mut to, 2.0, true)?;
        send(&mut from, &mut to, 8.0, false)?;
        let (outcome, calls) = driver.calls_during(|| to.stream.copy_across(&from.x, &mut to.y));
        outcome?;
        assert_eq!((count(&calls, "MemcpyPeer"), count(&calls, "Synchronize")), (1, 0));
        to.expect(1.0)
    })
}

fn a_captured_copy_between_devices_opens_their_virtual_memory() -> Result<()> {
    on_two_devices(|_, [ours, theirs]| {
        let mapped = |job: &Saxpy| -> Result<_> {
            let mut buffer = job.stream.context().alloc_growable(LEN, &GrowOptions::new())?;
            buffer.resize(LEN)?;
            Ok(buffer)
        };
        let (mut near, mut far) = (mapped(&ours)?, mapped(&theirs)?);
        let (graph, ()) = ours.stream.context().capture(|it| it.copy_across(&far, &mut near))?;
        theirs.stream.fill(&mut far, 7u32)?;
        // SAFETY: the graph has no kernel.
        unsafe { ours.stream.replay(&graph.instantiate()?) }?;
        assert_eq!(ours.stream.download(&near)?, [7; LEN]);
        Ok(())
    })
}

fn a_copy_between_vendors_passes_through_the_host() -> Result<()> {
    each(&DRIVERS, |spec| {
        let specs = [spec, spec.by_vendor(VENDORS[1], VENDORS[0])];
        specs.iter().try_for_each(|spec| spec.force().map(drop))?;
        let open = |spec| -> Result<Context> {
            Ok(Runtime::load(backend(spec))?.device(0)?.primary_context()?)
        };
        let (mut from, mut to) = (Saxpy::new(&open(specs[0])?)?, Saxpy::new(&open(specs[1])?)?);
        refused(enable(&from, &to), ErrorKind::Unsupported, &["copy_across"]);
        send(&mut from, &mut to, 2.0, true)?;
        send(&mut from, &mut to, 8.0, false)?;
        // One vendor's registered memory is ordinary memory to the other.
        let mut registered = from.stream.context().register(vec![0.0f32; LEN])?;
        from.stream.copy(&from.y, &mut registered)?;
        to.stream.copy_across(&registered, &mut to.y)?;
        to.launch()?;
        to.stream.copy_across(&to.y, &mut registered)?;
        assert_eq!(*registered.read()?, [17.0; LEN]);
        Ok(())
    })
}

fn failing_each_call_of_a_two_device_job_gives_an_error_and_leaks_nothing() -> Result<()> {
    each(&DRIVERS.map(Spec::with_two_gpus), |spec| {
        fail_each_call(spec, PINNED_ALLOCATION, || {
            let [mut first, mut second] = two_jobs(spec)?;
            share(&mut first, &mut second)?;
            send(&mut second, &mut first, 8.0, true)
        })
    })
}
