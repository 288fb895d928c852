//! Waits that give up, calls that do not wait, and waiting asleep.

use std::time::Duration;

use polygpu::{ErrorKind, WaitMode};

use crate::harness::*;

tests![
    a_wait_with_a_timeout_gives_up_and_harms_nothing,
    a_timeout_covers_a_wait_that_ends_the_streams_work,
    a_guard_can_be_asked_for_without_waiting,
    waiting_asleep_gives_the_same_results,
    a_malformed_way_to_wait_is_refused_by_name,
];

const BRIEF: Duration = Duration::from_millis(5);

fn a_wait_with_a_timeout_gives_up_and_harms_nothing(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let parked = Parked::new(&fx.context)?;
        let (buffer, event) = (parked.stream.upload(&[4u8])?, parked.stream.record()?);
        let waits = |limit| {
            let all = fx.context.synchronize_timeout(limit);
            [parked.stream.synchronize_timeout(limit), event.synchronize_timeout(limit), all]
        };
        for outcome in [Duration::ZERO, BRIEF].into_iter().flat_map(waits) {
            assert_error(outcome, ErrorKind::TimedOut, &[]);
        }
        parked.release()?;
        [Duration::from_secs(1000), Duration::MAX]
            .into_iter()
            .flat_map(waits)
            .collect::<Result<(), _>>()?;
        assert_eq!(parked.stream.download(&buffer)?, [4]);
        Ok(())
    })
}

fn a_timeout_covers_a_wait_that_ends_the_streams_work(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (stream, parked) = (fx.stream()?, Parked::new(&fx.context)?);
        stream.wait_event(&parked.stream.record()?)?;
        assert_error(stream.synchronize_timeout(BRIEF), ErrorKind::TimedOut, &[]);
        parked.release()
    })
}

fn a_guard_can_be_asked_for_without_waiting(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (mut pinned, parked) = (fx.context.alloc_pinned::<u32>(2)?, Parked::new(&fx.context)?);
        pinned.try_write()?.expect("nothing uses it").fill(3);
        parked.stream.copy(&pinned, &mut parked.stream.alloc(2)?)?;
        assert_eq!(*pinned.try_read()?.expect("it is only being read"), [3; 2]);
        assert!(pinned.try_write()?.is_none());
        assert_error(pinned.write_timeout(BRIEF), ErrorKind::TimedOut, &[]);
        // No guard is left out by those that failed.
        parked.stream.fill(&mut pinned, 5)?;
        assert!(pinned.try_read()?.is_none());
        assert_error(pinned.read_timeout(BRIEF), ErrorKind::TimedOut, &[]);
        parked.release()?;
        eventually("it can be read", || pinned.try_read().is_ok_and(|guard| guard.is_some()));
        assert_eq!(*pinned.read()?, [5; 2]);
        Ok(())
    })
}

fn waiting_asleep_gives_the_same_results(fx: &Fixture) -> Outcome {
    fx.in_child(&[("POLYGPU_WAIT", "sleep")], || {
        let (kernels, stream, other) = (fx.basic()?, fx.stream()?, fx.stream()?);
        let (mut pinned, mut large) = (fx.context.alloc_pinned(1)?, stream.zeros(MIB)?);
        kernels.slow_copy(&stream, &stream.upload(&[1])?, &mut pinned)?;
        assert_eq!(*pinned.read()?, [1]);
        kernels.slow_copy(&stream, &pinned, &mut large)?;
        assert_eq!(other.download(&large)?[..2], [1, 0]);
        kernels.delay(&stream)?;
        stream.synchronize()?;
        assert!(stream.is_idle()?);
        fx.context.set_wait_mode(WaitMode::Spin);
        fx.check_usable()
    })?
    .outcome()
}

fn a_malformed_way_to_wait_is_refused_by_name(fx: &Fixture) -> Outcome {
    // The child fails before its body, in making the fixture's context.
    let ended = fx.in_child(&[("POLYGPU_WAIT", "nap")], || Ok(()))?;
    assert_eq!(ended.status.code(), Some(1), "{}", ended.output);
    assert!(ended.output.contains("POLYGPU_WAIT=nap"), "{}", ended.output);
    Ok(())
}
