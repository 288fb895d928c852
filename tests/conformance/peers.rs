//! Peer access, and copies between contexts.

use polygpu::{Context, ErrorKind, HostOptions};

use crate::harness::*;

tests![
    copies_cross_between_two_devices,
    copies_cross_between_two_contexts,
    copies_cross_to_and_from_another_runtime,
    a_long_copy_between_runtimes_is_exact,
    a_target_context_may_go_while_a_copy_is_queued,
    a_mistaken_copy_across_changes_nothing,
    peer_access_opens_one_direction_and_is_ordered,
    peer_access_needs_another_device_of_the_runtime,
];

const LEN: usize = 1001;

fn another_runtime() -> Outcome<Context> {
    host_context(&HostOptions::new())
}

/// Copies to `far` and back, on either side's stream, between slow writes and reads on `near`.
fn check_across(near: &Context, far: &Context) -> Outcome {
    let kernels = Basic::new(&near.compile(BASIC)?)?.hurried(2);
    let (slow, here, there) = (near.stream()?, near.stream()?, far.stream()?);
    for (seed, stream) in [(80, &here), (81, &there)] {
        let (data, other) = (words(seed, LEN), words(seed + 10, LEN));
        let (mut ours, mut saved) = (here.zeros(LEN)?, here.zeros(LEN)?);
        let mut theirs = there.zeros(LEN + 2)?;
        kernels.slow_copy(&slow, &here.upload(&data)?, &mut ours)?;
        stream.copy_across(&ours, &mut theirs.slice_mut(1..=LEN)?)?;
        assert_same(&there.download(&theirs)?, &[&[0], &data[..], &[0]].concat());

        kernels.slow_copy(&slow, &ours, &mut saved)?;
        stream.copy_across(&there.upload(&other)?, &mut ours)?;
        assert_same(&here.download(&ours)?, &other);
        assert_same(&here.download(&saved)?, &data);

        let mut pinned = far.alloc_pinned(LEN)?;
        stream.copy_across(&saved, &mut pinned)?;
        stream.copy_across(&pinned, &mut ours)?;
        pinned.write()?.fill(0);
        assert_same(&here.download(&ours)?, &data);
        stream.copy_across(&ours.slice(..0)?, &mut theirs.slice_mut(..0)?)?;
    }
    Ok(())
}

fn copies_cross_between_two_devices(fx: &Fixture) -> Outcome {
    let (near, far) = two_devices(fx)?;
    check_across(&near, &far)
}

fn copies_cross_between_two_contexts(fx: &Fixture) -> Outcome {
    check_across(&fx.context, &fx.other_context()?)
}

fn copies_cross_to_and_from_another_runtime(fx: &Fixture) -> Outcome {
    check_across(&fx.context, &another_runtime()?)
}

fn a_long_copy_between_runtimes_is_exact(fx: &Fixture) -> Outcome {
    // More than passes through the host at a time, in a pattern that does not divide it.
    let data = words(82, LEN).repeat(sized(17_000, 600));
    let (here, there) = (fx.stream()?, another_runtime()?.stream()?);
    let (mut theirs, mut back) = (there.zeros(data.len())?, here.zeros(data.len())?);
    here.copy_across(&here.upload(&data)?, &mut theirs)?;
    here.copy_across(&theirs, &mut back)?;
    assert_same(&here.download(&back)?, &data);
    Ok(())
}

fn a_target_context_may_go_while_a_copy_is_queued(fx: &Fixture) -> Outcome {
    let (kernels, stream, far) = (fx.basic()?, fx.stream()?, fx.other_context()?);
    // Large enough that the host backend unmaps it, so that a late write would fault.
    let (ours, mut theirs) = (stream.zeros::<u8>(1 << 20)?, far.stream()?.alloc(1 << 20)?);
    kernels.delay(&stream)?;
    stream.copy_across(&ours, &mut theirs)?;
    drop((theirs, far));
    kernels.check(&stream)
}

fn a_mistaken_copy_across_changes_nothing(fx: &Fixture) -> Outcome {
    let (here, there) = (fx.stream()?, another_runtime()?.stream()?);
    let (ours, mut theirs) = (here.upload(&[1u32; 4])?, there.zeros(4)?);
    assert_error(here.copy(&ours, &mut theirs), ErrorKind::WrongContext, &["copy_across"]);
    assert_error(
        here.copy_across(&ours.slice(1..)?, &mut theirs),
        ErrorKind::InvalidArgument,
        &["3", "4"],
    );
    let third = another_runtime()?.stream()?;
    assert_error(third.copy_across(&ours, &mut theirs), ErrorKind::WrongContext, &[]);
    assert_eq!(there.download(&theirs)?, [0; 4]);
    Ok(())
}

fn peer_access_opens_one_direction_and_is_ordered(fx: &Fixture) -> Outcome {
    let (near, far) = two_devices(fx)?;
    require(near.device().can_access(far.device())?, "the devices are not peers")?;
    let (kernels, here, there) =
        (Basic::new(&near.compile(BASIC)?)?, near.stream()?, far.stream()?);
    let data = words(83, LEN);
    let (ours, mut theirs) = (here.upload(&data)?, there.zeros(LEN)?);
    assert_error(
        kernels.increment(&here, &mut theirs),
        ErrorKind::WrongContext,
        &["enable_peer_access"],
    );
    near.enable_peer_access(&far)?;
    near.enable_peer_access(&far)?;
    kernels.slow_copy(&here, &ours, &mut theirs)?;
    assert_same(&there.download(&theirs)?, &data);
    assert_error(there.download(&ours), ErrorKind::WrongContext, &[]);
    Ok(())
}

fn peer_access_needs_another_device_of_the_runtime(fx: &Fixture) -> Outcome {
    for other in [fx.context.clone(), another_runtime()?] {
        assert!(!fx.device().can_access(other.device())?);
        assert_error(
            fx.context.enable_peer_access(&other),
            ErrorKind::Unsupported,
            &["copy_across"],
        );
    }
    Ok(())
}
