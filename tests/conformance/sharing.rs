//! Memory, signals and events that two processes share.

use polygpu::share::{IpcHandle, SharedDescriptor, SharedOptions};
use polygpu::vmm::{Location, Transport};
use polygpu::{Capabilities, ErrorKind};

use crate::harness::*;

tests![
    two_processes_exchange_through_device_memory,
    two_processes_exchange_through_host_memory,
    the_importer_survives_the_exporter_being_killed,
    an_automatic_transport_says_why_it_is_not_fabric,
    a_shared_buffer_starts_zeroed_and_its_signals_outlive_it,
    plain_ipc_memory_and_events_cross_processes,
    an_ipc_event_orders_every_round_and_holds_up_only_the_stream,
    an_ipc_event_that_was_never_recorded_holds_nothing_up,
    a_plain_handle_of_the_wrong_sort_is_refused,
];

const LEN: usize = 1001;

/// Each rank writes into the other's buffer, and signals there.
fn check_exchange(fx: &Fixture, location: Location) -> Outcome {
    const FULL: usize = 0;
    const TAKEN: usize = 1;
    const ROUNDS: usize = 8;
    fx.require(Capabilities::FD_SHARING | Capabilities::SIGNALS)?;
    fx.on_two_ranks(|rank, link| {
        let (kernels, stream) = (fx.basic()?.hurried(1 + 9 * rank as u32), fx.stream()?);
        let options = SharedOptions::new().location(location).signals(2);
        let ours = fx.context.alloc_shared::<u32>(LEN, &options)?;
        ours.export()?.send(&link.0)?;
        let descriptor = SharedDescriptor::receive(&link.0)?;
        assert_eq!((descriptor.backend(), descriptor.location()), (fx.backend, location));
        let mut theirs = fx.context.import_shared::<u32>(&descriptor)?;
        let (our_flags, their_flags) = (ours.signals::<u64>()?, theirs.signals::<u64>()?);
        let data = |rank| words(150 + rank as u64, ROUNDS * LEN);
        let (sent, mut received) = (stream.upload(&data(rank))?, stream.zeros(ROUNDS * LEN)?);
        kernels.delay(&stream)?;
        stream.copy(&ours, &mut received.slice_mut(..LEN)?)?;
        stream.synchronize()?;

        for round in 0..ROUNDS {
            let (part, count) = (round * LEN..(round + 1) * LEN, round as u64 + 1);
            let meet = |flag| {
                stream
                    .signal(&[their_flags.write(flag, count), our_flags.wait_at_least(flag, count)])
            };
            kernels.slow_copy(&stream, &sent.slice(part.clone())?, &mut theirs)?;
            meet(FULL)?;
            stream.copy(&ours, &mut received.slice_mut(part)?)?;
            meet(TAKEN)?;
        }
        stream.synchronize()?;
        assert_same(&stream.download(&received)?, &data(1 - rank));

        their_flags.store(FULL, (rank as u64 + 1) << 40)?;
        link.meet()?;
        assert_eq!(our_flags.load(FULL)?, (2 - rank as u64) << 40);
        Ok(())
    })
}

fn two_processes_exchange_through_device_memory(fx: &Fixture) -> Outcome {
    check_exchange(fx, Location::Device)
}

fn two_processes_exchange_through_host_memory(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::HOST_PHYSICAL_MEMORY)?;
    check_exchange(fx, Location::Host)
}

fn the_importer_survives_the_exporter_being_killed(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::FD_SHARING)?;
    let (exporter, link) = fx.beside(|link: &Link| {
        let options = SharedOptions::new().transport(Transport::Fd);
        let (mut shared, stream) = (fx.context.alloc_shared::<u32>(LEN, &options)?, fx.stream()?);
        stream.fill(&mut shared, 7)?;
        stream.synchronize()?;
        shared.export()?.send(&link.0)?;
        // It is killed here.
        link.meet()
    })?;
    let descriptor = match SharedDescriptor::receive(&link.0) {
        Ok(descriptor) => descriptor,
        Err(error) => return Err(Stop::Failed(format!("{error}\n{}", exporter.kill()?.output))),
    };
    let mut shared = fx.context.import_shared::<u32>(&descriptor)?;
    drop(descriptor);
    let ended = exporter.kill()?;
    assert_eq!(ended.status.code(), None, "{}", ended.output);
    let stream = fx.stream()?;
    fx.basic()?.increment(&stream, &mut shared)?;
    assert_same(&stream.download(&shared)?, &[8; LEN]);
    Ok(())
}

fn an_automatic_transport_says_why_it_is_not_fabric(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::FD_SHARING)?;
    let alloc = |options| fx.context.alloc_shared::<u32>(LEN, &options);
    let chosen = alloc(SharedOptions::new().transport(Transport::Fd))?;
    assert!(chosen.transport() == Transport::Fd && chosen.fallback_reason().is_none());
    let automatic = alloc(SharedOptions::new())?;
    assert_eq!(automatic.export()?.transport(), automatic.transport());
    match (alloc(SharedOptions::new().transport(Transport::Fabric)), automatic.fallback_reason()) {
        (Ok(_), None) => assert_eq!(automatic.transport(), Transport::Fabric),
        (Err(refusal), Some(reason)) => {
            assert_eq!((automatic.transport(), reason.kind()), (Transport::Fd, refusal.kind()));
            assert!(matches!(reason.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied));
        }
        (required, reason) => panic!("required: {required:?}; automatic: {reason:?}"),
    }
    Ok(())
}

fn a_shared_buffer_starts_zeroed_and_its_signals_outlive_it(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::FD_SHARING | Capabilities::SIGNALS)?;
    // The elements reach right up to the signals.
    let (len, stream) = (fx.page()? / 4 - 4, fx.stream()?);
    let mut shared = fx.context.alloc_shared::<u32>(len, &SharedOptions::new().signals(2))?;
    let flags = shared.signals::<u32>()?;
    flags.store(0, 5)?;
    assert_same(&stream.download(&shared)?, &vec![0; len]);
    stream.fill(&mut shared, u32::MAX)?;
    drop(shared);
    fx.context.trim()?;
    assert_eq!((flags.len(), flags.load(0)?, flags.load(1)?), (2, 5, 0));
    Ok(())
}

fn plain_ipc_memory_and_events_cross_processes(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::IPC)?;
    fx.on_two_ranks(|rank, link| {
        let (context, stream) = (&fx.context, fx.stream()?);
        let kernels = fx.basic()?.hurried(1 + 99 * rank as u32);
        let (ours, our_event) = (context.alloc_ipc::<u32>(LEN)?, context.ipc_event()?);
        let swap = |handle: &IpcHandle| -> Outcome<_> {
            Ok(IpcHandle::from_bytes(&link.swap(handle.to_bytes())?)?)
        };
        let (memory, event) = (swap(ours.handle())?, swap(our_event.handle())?);
        // SAFETY: the handles are as they were sent, and their creator waits at the last meeting.
        let (mut theirs, their_event) =
            unsafe { (context.open_ipc::<u32>(&memory)?, context.open_ipc_event(&event)?) };
        let data = |rank| words(152 + rank as u64, LEN);
        let sent = stream.upload(&data(rank))?;
        link.meet()?;
        kernels.slow_copy(&stream, &sent, &mut theirs)?;
        our_event.record(&stream)?;
        link.meet()?;
        their_event.wait_on(&stream)?;
        assert_same(&stream.download(&ours)?, &data(1 - rank));
        drop((theirs, their_event));
        context.trim()?;
        link.meet()
    })
}

fn an_ipc_event_orders_every_round_and_holds_up_only_the_stream(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::IPC | Capabilities::SIGNALS)?;
    fx.on_two_ranks(|rank, link| {
        let (context, stream) = (&fx.context, fx.stream()?);
        let (mut ours, our_event) = (context.alloc_ipc::<u32>(1)?, context.ipc_event()?);
        let memory = IpcHandle::from_bytes(&link.swap(ours.handle().to_bytes())?)?;
        let event = IpcHandle::from_bytes(&link.swap(our_event.handle().to_bytes())?)?;
        // SAFETY: the handles are as they were sent, and their creator waits at the last meeting.
        let (theirs, their_event) =
            unsafe { (context.open_ipc::<u32>(&memory)?, context.open_ipc_event(&event)?) };
        let gate = context.signals::<u32>(1)?;
        // A first fill may load code, for which a driver may wait for every stream.
        stream.fill(&mut ours, 0).and_then(|()| stream.synchronize())?;
        // HIP's own events have 32 slots. Each record is held back until the wait for it has returned.
        for round in 1..=40 {
            if rank == 0 {
                stream.signal(&[gate.wait_at_least(0, round)])?;
                stream.fill(&mut ours, round)?;
                our_event.record(&stream)?;
                link.meet().and_then(|()| link.meet())?;
                gate.store(0, round)?;
            } else {
                link.meet()?;
                their_event.wait_on(&stream)?;
                link.meet()?;
                assert_eq!(stream.download(&theirs)?, [round]);
            }
            link.meet()?;
        }
        drop((theirs, their_event));
        context.trim()?;
        link.meet()
    })
}

fn an_ipc_event_that_was_never_recorded_holds_nothing_up(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::IPC)?;
    fx.isolated(|| {
        let stream = fx.stream()?;
        fx.context.ipc_event()?.wait_on(&stream)?;
        fx.basic()?.check(&stream)
    })
}

fn a_plain_handle_of_the_wrong_sort_is_refused(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::IPC)?;
    let (context, invalid) = (&fx.context, ErrorKind::InvalidArgument);
    let (memory, event) = (context.alloc_ipc::<u32>(LEN)?, context.ipc_event()?);
    // SAFETY: the handles are unaltered, and their objects are alive.
    unsafe {
        assert_error(context.open_ipc::<u32>(event.handle()), invalid, &["an event's"]);
        assert_error(context.open_ipc_event(memory.handle()), invalid, &["a buffer's"]);
        assert_error(context.open_ipc::<u64>(memory.handle()), invalid, &["4 bytes", "u64"]);
    }
    let bytes = memory.handle().to_bytes();
    assert_error(IpcHandle::from_bytes(&bytes[..100]), invalid, &["cut short"]);
    assert_error(SharedDescriptor::from_bytes(&bytes), invalid, &["plain IPC"]);
    Ok(())
}
