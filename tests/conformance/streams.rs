//! Streams and events.

use std::time::{Duration, Instant};

use polygpu::{ErrorKind, Priority, Stream};

use crate::harness::*;

tests![
    work_on_a_stream_runs_in_order,
    every_priority_gives_a_working_stream,
    synchronize_leaves_a_stream_idle,
    polling_sees_work_finish,
    a_context_waits_for_all_its_streams,
    a_stream_waits_for_an_event,
    an_event_outlives_its_stream,
    events_time_the_work_between_them,
    timing_needs_timed_events_in_order,
];

/// Makes buffers, calls `before`, and queues slow work on `stream`.
fn keep_busy<T>(fx: &Fixture, stream: &Stream, before: impl FnOnce() -> T) -> Outcome<T> {
    let (kernels, from, mut to) = (fx.basic()?, stream.zeros(1)?, stream.zeros(1)?);
    let result = before();
    kernels.slow_copy(stream, &from, &mut to)?;
    Ok(result)
}

fn busy_stream(fx: &Fixture) -> Outcome<Stream> {
    let stream = fx.stream()?;
    keep_busy(fx, &stream, || ())?;
    Ok(stream)
}

fn work_on_a_stream_runs_in_order(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let (mut a, mut b) = (stream.upload(&[1; 8])?, stream.zeros(8)?);
    kernels.slow_copy(&stream, &a, &mut b)?;
    stream.fill(&mut a, 10)?;
    kernels.increment(&stream, &mut b)?;
    stream.copy(&b.slice(..4)?, &mut a.slice_mut(4..)?)?;
    stream.upload_into(&[7], &mut a.slice_mut(7..)?)?;
    assert_eq!(stream.download(&a)?, [10, 10, 10, 10, 2, 2, 2, 7]);
    Ok(())
}

fn every_priority_gives_a_working_stream(fx: &Fixture) -> Outcome {
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let stream = fx.context.stream_with_priority(priority)?;
        assert_eq!(stream.priority(), priority);
        fx.basic()?.check(&stream)?;
    }
    Ok(())
}

fn synchronize_leaves_a_stream_idle(fx: &Fixture) -> Outcome {
    assert!(fx.stream()?.is_idle()?);
    let stream = busy_stream(fx)?;
    let event = stream.record()?;
    stream.synchronize()?;
    assert!(event.is_done()? && stream.is_idle()?);
    Ok(())
}

fn polling_sees_work_finish(fx: &Fixture) -> Outcome {
    let stream = busy_stream(fx)?;
    let event = stream.record()?;
    while !stream.is_idle()? {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(event.is_done()?);
    Ok(())
}

fn a_context_waits_for_all_its_streams(fx: &Fixture) -> Outcome {
    let kept = busy_stream(fx)?;
    let on_dropped = busy_stream(fx)?.record()?;
    fx.context.synchronize()?;
    assert!(kept.is_idle()? && on_dropped.is_done()?);
    Ok(())
}

/// The streams share no buffer, so only the event orders them.
fn a_stream_waits_for_an_event(fx: &Fixture) -> Outcome {
    let (first, second) = (fx.stream()?, fx.stream()?);
    let mut unrelated = second.zeros::<u32>(1)?;
    keep_busy(fx, &first, || ())?;
    let event = first.record()?;
    first.wait_event(&event)?;
    second.wait_event(&event)?;
    second.fill(&mut unrelated, 1)?;
    second.synchronize()?;
    assert!(event.is_done()?);
    Ok(())
}

fn an_event_outlives_its_stream(fx: &Fixture) -> Outcome {
    let event = busy_stream(fx)?.record()?;
    event.synchronize()?;
    assert!(event.is_done()?);
    let later = fx.stream()?;
    later.wait_event(&event)?;
    fx.basic()?.check(&later)
}

fn events_time_the_work_between_them(fx: &Fixture) -> Outcome {
    let (stream, clock) = (fx.stream()?, Instant::now());
    let start = keep_busy(fx, &stream, || stream.record_timed())??;
    let elapsed = stream.record_timed()?.elapsed_since(&start)?;
    // Bounds that hold at any speed, and that a wrong unit breaks.
    let possible = Duration::from_micros(50)..2 * clock.elapsed();
    assert!(possible.contains(&elapsed), "{elapsed:?} is not in {possible:?}");
    Ok(())
}

fn timing_needs_timed_events_in_order(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let start = keep_busy(fx, &stream, || stream.record_timed())??;
    let (untimed, end) = (stream.record()?, stream.record_timed()?);
    assert_error(untimed.elapsed_since(&start), ErrorKind::InvalidArgument, &["record_timed"]);
    assert_error(end.elapsed_since(&untimed), ErrorKind::InvalidArgument, &["record_timed"]);
    assert_error(start.elapsed_since(&end), ErrorKind::InvalidArgument, &["after"]);
    Ok(())
}
