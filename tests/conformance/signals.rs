//! Words that streams write and wait for.
//!
//! A test that waits is isolated. It allocates and runs each kernel before its first wait, since a
//! driver may wait for every stream when it allocates or loads code.

use std::fmt::Debug;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use polygpu::{Capabilities, DevicePtr, ErrorKind, HostOptions, Launch, Signals, Word};

use crate::harness::*;
use crate::host_buffers::Wiped;

tests![
    a_write_follows_earlier_work_and_fits_its_word,
    a_refused_batch_queues_nothing,
    signals_dropped_in_flight_are_still_written,
    a_wait_holds_its_stream_at_either_width,
    a_long_batch_runs_in_order,
    two_streams_each_write_then_wait_in_one_batch,
    a_kernel_can_end_a_wait,
    a_context_is_dropped_though_a_wait_can_never_end,
    a_context_is_waited_for_if_its_waits_can_end,
    a_wait_that_nothing_can_end_fails_its_stream_and_its_later_results,
    streams_that_wait_for_each_other_are_ended_once_the_signals_have_gone,
    a_queued_write_or_a_kernel_may_end_a_wait_after_the_drop,
    streams_that_wait_for_each_other_through_two_sets_are_ended,
    an_abandoned_request_does_not_hold_up_its_context,
    ordering_a_buffer_does_not_wait_behind_a_later_signal,
    one_threads_wait_for_an_event_does_not_block_anothers_use_of_it,
];

const LEN: usize = 64;

fn signals<T: Word>(fx: &Fixture, len: usize) -> Outcome<Signals<T>> {
    fx.require(Capabilities::SIGNALS)?;
    Ok(fx.context.signals(len)?)
}

fn all<T: Word>(signals: &Signals<T>) -> polygpu::Result<Vec<T>> {
    (0..signals.len()).map(|index| signals.load(index)).collect()
}

/// Lets a stream that is wrongly running get ahead.
fn pause() {
    thread::sleep(Duration::from_millis(20));
}

fn a_write_follows_earlier_work_and_fits_its_word(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    let (narrow, wide) = (signals::<u32>(fx, 3)?, signals::<u64>(fx, 3)?);
    assert_eq!((all(&narrow)?, all(&wide)?), (vec![0; 3], vec![0; 3]));
    narrow.store(2, 5)?;
    wide.store(2, 5 << 40)?;
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let from = stream.upload(&[7, 8])?;
    // SAFETY: both sides have two words, and outlive the synchronize.
    unsafe { kernels.hidden_slow_copy(&stream, from.device_ptr(), narrow.device_ptr(), 2)? };
    stream.signal(&[narrow.write(1, u32::MAX), wide.write(1, u64::MAX - 1)])?;
    stream.synchronize()?;
    assert_eq!(all(&narrow)?, [7, u32::MAX, 5]);
    assert_eq!(all(&wide)?, [0, u64::MAX - 1, 5 << 40]);
    Ok(())
}

fn a_refused_batch_queues_nothing(fx: &Fixture) -> Outcome {
    let (narrow, wide, stream) = (signals::<u32>(fx, 2)?, signals::<u64>(fx, 1)?, fx.stream()?);
    let foreign = host_context(&HostOptions::new())?.signals::<u32>(1)?;
    // Were these waits queued after all, they would not hang.
    narrow.store(1, 1 << 31)?;
    wide.store(0, 1 << 63)?;
    for (bad, kind, problem) in [
        (narrow.write(2, 1), ErrorKind::InvalidArgument, "no signal 2"),
        (narrow.wait_at_least(1, 1 << 31), ErrorKind::InvalidArgument, "2^31"),
        (wide.wait_at_least(0, 1 << 63), ErrorKind::InvalidArgument, "2^63"),
        (foreign.write(0, 1), ErrorKind::WrongContext, "signal"),
    ] {
        assert_error(stream.signal(&[narrow.write(0, 1), bad]), kind, &[problem]);
    }
    assert_error(narrow.load(2), ErrorKind::InvalidArgument, &["no signal 2"]);
    assert_error(narrow.store(usize::MAX, 1), ErrorKind::InvalidArgument, &["no signal"]);
    stream.signal(&[])?;
    stream.synchronize()?;
    assert_eq!(narrow.load(0)?, 0);
    Ok(())
}

fn signals_dropped_in_flight_are_still_written(fx: &Fixture) -> Outcome {
    let (flags, kernels, stream) = (signals::<u32>(fx, MIB)?, fx.basic()?, fx.stream()?);
    kernels.delay(&stream)?;
    stream.signal(&[flags.write(0, 1)])?;
    drop(flags);
    fx.context.trim()?;
    // An early free would fault, or give these the same memory.
    let later = signals::<u32>(fx, MIB)?;
    stream.synchronize()?;
    assert_eq!(later.load(0)?, 0);
    Ok(())
}

/// The values ascend.
fn check_waits<T: Word + PartialEq + Debug>(fx: &Fixture, [low, goal, high]: [T; 3]) -> Outcome {
    let (flags, passed, stream) = (signals::<T>(fx, 1)?, signals::<u32>(fx, 1)?, fx.stream()?);
    for (round, wait, holds, releases) in [
        (1, flags.wait_at_least(0, goal), low, goal),
        (2, flags.wait_at_least(0, goal), low, high),
        (3, flags.wait_equal(0, goal), high, goal),
    ] {
        flags.store(0, holds)?;
        stream.signal(&[wait])?;
        stream.signal(&[passed.write(0, round)])?;
        pause();
        let early = passed.load(0)?;
        flags.store(0, releases)?;
        stream.synchronize()?;
        assert_eq!((early, passed.load(0)?), (round - 1, round), "{holds:?}, then {releases:?}");
    }
    Ok(())
}

fn a_wait_holds_its_stream_at_either_width(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        check_waits(fx, [4, 5, u32::MAX >> 1])?;
        // These differ only in their upper halves.
        check_waits(fx, [1u64 << 32, 2 << 32, 3 << 32])
    })
}

fn a_long_batch_runs_in_order(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (flags, stream) = (signals::<u32>(fx, 2)?, fx.stream()?);
        // More than CUDA takes in one call, with a gate in the second call's part.
        let step = |count| [flags.write(0, count), flags.wait_equal(0, count)];
        let mut batch: Vec<_> = (1..=150).flat_map(step).collect();
        batch.insert(280, flags.wait_equal(1, 1));
        stream.signal(&batch)?;
        eventually("the gate is reached", || flags.load(0).is_ok_and(|count| count >= 140));
        pause();
        let early = flags.load(0)?;
        flags.store(1, 1)?;
        stream.synchronize()?;
        assert_eq!((early, flags.load(0)?), (140, 150));
        Ok(())
    })
}

fn two_streams_each_write_then_wait_in_one_batch(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (flags, streams) = (signals::<u64>(fx, 2)?, [fx.stream()?, fx.stream()?]);
        for round in 1..=20 {
            for (rank, stream) in streams.iter().enumerate() {
                stream.signal(&[flags.write(1 - rank, round), flags.wait_at_least(rank, round)])?;
            }
        }
        fx.context.synchronize()?;
        assert_eq!(all(&flags)?, [20, 20]);
        Ok(())
    })
}

fn a_context_is_dropped_though_a_wait_can_never_end(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::SIGNALS | Capabilities::HOST_REGISTRATION)?;
    require_overlap()?;
    fx.isolated(|| {
        let owners = Arc::new(());
        let leave_early = |context: polygpu::Context| -> polygpu::Result<()> {
            let (stream, other, flags) =
                (context.stream()?, context.stream()?, context.signals(2)?);
            let mut values = context.register(Wiped(vec![0; 1024], owners.clone()))?;
            stream.signal(&[flags.wait_at_least(0, 2u32), flags.write(1, 1)])?;
            other.signal(&[flags.wait_at_least(0, 1)])?;
            stream.copy(&other.zeros(1024)?, &mut values)?;
            flags.store(0, 1)?;
            flags.store(2, 2)
        };
        assert_error(leave_early(fx.other_context()?), ErrorKind::InvalidArgument, &["signal 2"]);
        assert_eq!(Arc::strong_count(&owners), 1, "the context was leaked");
        Ok(())
    })
}

fn a_wait_that_nothing_can_end_fails_its_stream_and_its_later_results(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (stream, reader) = (fx.stream()?, fx.stream()?);
        for is_exposed in [false, true] {
            let (flags, earlier) = (signals::<u64>(fx, 1)?, stream.upload(&[1u32])?);
            let mut later = stream.zeros::<u32>(1)?;
            is_exposed.then(|| flags.device_ptr());
            stream.signal(&[flags.wait_equal(0, 3), flags.wait_equal(0, 1 << 40)])?;
            stream.fill(&mut later, 2)?;
            drop(flags);
            assert_error(stream.synchronize(), ErrorKind::InvalidState, &["signal", "dropped"]);
            assert_error(reader.download(&later), ErrorKind::InvalidState, &["signal"]);
            assert_eq!(reader.download(&earlier)?, [1]);
            fx.basic()?.check(&stream)?;
        }
        Ok(())
    })
}

fn streams_that_wait_for_each_other_are_ended_once_the_signals_have_gone(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (flags, streams) = (signals::<u32>(fx, 2)?, [fx.stream()?, fx.stream()?]);
        for (rank, stream) in streams.iter().enumerate() {
            stream.signal(&[flags.wait_equal(rank, 1)])?;
            stream.signal(&[flags.write(1 - rank, 1)])?;
        }
        drop(flags);
        for stream in streams {
            assert_error(stream.synchronize(), ErrorKind::InvalidState, &["signal"]);
        }
        Ok(())
    })
}

fn a_queued_write_or_a_kernel_may_end_a_wait_after_the_drop(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    require_overlap()?;
    fx.isolated(|| {
        let publish =
            fx.module(BASIC)?.kernel::<(u32, DevicePtr<u32>, DevicePtr<u32>)>("publish")?;
        let (written, published) = (signals::<u32>(fx, 1)?, signals::<u32>(fx, 1)?);
        let (streams, word) = ([fx.stream()?, fx.stream()?], fx.stream()?.zeros::<u32>(1)?);
        fx.context.synchronize()?;
        let writer = Parked::new(&fx.context)?;
        writer.stream.signal(&[written.write(0, 1)])?;
        let arguments = (7, word.device_ptr(), published.device_ptr());
        // SAFETY: each address has a word, which outlives the waits below.
        unsafe { writer.stream.launch(&publish, Launch::new(1, 1), arguments)? };
        streams[0].signal(&[written.wait_equal(0, 1)])?;
        streams[1].signal(&[published.wait_equal(0, 1)])?;
        drop((written, published));
        // Longer than a wait that cannot end is given.
        thread::sleep(Duration::from_millis(500));
        assert!(!streams[0].is_idle()? && !streams[1].is_idle()?);
        writer.release()?;
        Ok(fx.context.synchronize()?)
    })
}

fn streams_that_wait_for_each_other_through_two_sets_are_ended(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        for calls_of in [1, 2] {
            let sets = [signals::<u32>(fx, 1)?, signals::<u32>(fx, 1)?];
            for rank in 0..2 {
                let steps = [sets[rank].wait_equal(0, 1), sets[1 - rank].write(0, 1)];
                let stream = fx.stream()?;
                steps.chunks(calls_of).try_for_each(|call| stream.signal(call))?;
            }
            drop(sets);
            // A dropped stream's failure is told to nobody, so only the end of the wait shows.
            fx.context.synchronize_timeout(std::time::Duration::from_secs(30))?;
        }
        Ok(())
    })
}

fn an_abandoned_request_does_not_hold_up_its_context(fx: &Fixture) -> Outcome {
    require_overlap()?;
    fx.isolated(|| {
        let (stream, flags) = (fx.stream()?, signals::<u32>(fx, 1)?);
        stream.signal(&[flags.wait_equal(0, 1)])?;
        drop((stream, flags));
        fx.context.synchronize()?;
        // They may have the same memory, which nothing stores to any more.
        let later = signals::<u32>(fx, 1)?;
        pause();
        assert_eq!(later.load(0)?, 0);
        Ok(())
    })
}

fn a_context_is_waited_for_if_its_waits_can_end(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::SIGNALS | Capabilities::HOST_REGISTRATION)?;
    fx.isolated(|| {
        let (context, owners) = (fx.other_context()?, Arc::new(()));
        let held = context.register(Wiped(vec![0; 1024], owners.clone()))?;
        let (stream, flags) = (context.stream()?, context.signals::<u32>(2)?);
        stream.signal(&[flags.wait_equal(0, 1), flags.write(1, 1), flags.wait_equal(1, 1)])?;
        flags.store(0, 1)?;
        drop((held, flags, stream, context));
        assert_eq!(Arc::strong_count(&owners), 1, "the context was leaked");
        Ok(())
    })
}

fn a_kernel_can_end_a_wait(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    fx.isolated(|| {
        let (flags, writer, reader) = (signals::<u32>(fx, 1)?, fx.stream()?, fx.stream()?);
        let publish =
            fx.module(BASIC)?.kernel::<(u32, DevicePtr<u32>, DevicePtr<u32>)>("publish")?;
        let (word, mut seen) = (reader.zeros::<u32>(1)?, reader.zeros(1)?);
        let launch = |value| {
            let arguments = (value, word.device_ptr(), flags.device_ptr());
            // SAFETY: each address has a word, which outlives the last download.
            unsafe { writer.launch(&publish, Launch::new(1, 1), arguments) }
        };
        reader.copy(&word, &mut seen)?;
        reader.synchronize()?;
        launch(1)?;
        writer.synchronize()?;
        flags.store(0, 0)?;

        reader.signal(&[flags.wait_equal(0, 1)])?;
        reader.copy(&word, &mut seen)?;
        pause();
        launch(42)?;
        assert_eq!(reader.download(&seen)?, [42]);
        Ok(())
    })
}

fn ordering_a_buffer_does_not_wait_behind_a_later_signal(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (flags, a, b) = (signals::<u32>(fx, 1)?, fx.stream()?, fx.stream()?);
        let (kernels, data) = (fx.basic()?, words(140, LEN));
        let (from, mut x, mut y) = (a.upload(&data)?, a.zeros(LEN)?, b.zeros(LEN)?);
        kernels.slow_copy(&b, &x, &mut y)?;
        fx.context.synchronize()?;

        kernels.slow_copy(&a, &from, &mut x)?;
        a.signal(&[flags.wait_equal(0, 1)])?;
        kernels.slow_copy(&b, &x, &mut y)?;
        b.signal(&[flags.write(0, 1)])?;
        assert_same(&a.download(&y)?, &data);
        Ok(())
    })
}

fn one_threads_wait_for_an_event_does_not_block_anothers_use_of_it(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (flags, held, other) = (signals::<u32>(fx, 1)?, fx.stream()?, fx.stream()?);
        held.signal(&[flags.wait_equal(0, 1)])?;
        let event = held.record()?;
        thread::scope(|scope| {
            let waiter = scope.spawn(|| event.synchronize());
            pause();
            let (early, ordered) = (event.is_done(), other.wait_event(&event));
            flags.store(0, 1)?;
            assert!(!early?);
            Ok(ordered.and(waiter.join().expect("waiting does not panic"))?)
        })
    })
}
