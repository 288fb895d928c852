//! What graphs keep alive, and what a capture that goes wrong leaves behind.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use polygpu::ErrorKind;

use crate::graphs::replay;
use crate::harness::*;

tests![
    buffer_module_graph_and_executable_drop_in_any_order,
    drops_during_a_capture_are_harmless,
    trimming_during_a_capture_is_harmless,
    a_check_for_an_idle_device_spoils_no_capture_that_is_beginning,
    other_streams_work_during_a_capture,
    dropped_graphs_give_their_memory_back,
    a_graph_replays_after_its_pool_has_slept,
    a_call_that_waits_is_refused_and_the_capture_goes_on,
    an_error_or_a_panic_discards_the_capture,
    a_stream_that_outlives_its_capture_is_refused,
    a_graph_does_not_mix_with_another_context,
];

fn buffer_module_graph_and_executable_drop_in_any_order(fx: &Fixture) -> Outcome {
    let (stream, data) = (fx.stream()?, words(1, 100));
    for order in (0..24).step_by(sized(1, 5)) {
        let kernels = Basic::new(&fx.context.compile(BASIC)?)?.hurried(20);
        let (source, mut target) = (stream.upload(&data)?, stream.zeros(100)?);
        let (graph, ()) =
            fx.context.capture(|capture| kernels.slow_copy(capture, &source, &mut target))?;
        let executable = graph.instantiate()?;
        let mut others: Vec<Box<dyn Any + Send>> =
            vec![Box::new(source), Box::new(kernels), Box::new(graph)];
        others.rotate_left(order % 3);
        others.swap(0, order / 3 % 2);
        let drop_one = |object| {
            if order % 2 == 0 {
                drop(object)
            } else {
                thread::scope(|scope| _ = scope.spawn(move || drop(object)))
            }
        };

        // The executable goes last, or before one, two or all three, and always in flight.
        let after = others.split_off(order / 6);
        others.into_iter().for_each(drop_one);
        fx.context.trim()?;
        let _overwritten = stream.zeros::<u32>(100)?;
        replay(&stream, &executable)?;
        drop_one(Box::new(executable));
        after.into_iter().for_each(drop_one);
        let _overwritten = fx.stream()?.zeros::<u32>(100)?;
        assert_same(&stream.download(&target)?, &data);
    }
    fx.check_usable()
}

fn drops_during_a_capture_are_harmless(fx: &Fixture) -> Outcome {
    let (stream, data, kernels) =
        (fx.stream()?, words(2, 100), Basic::new(&fx.context.compile(BASIC)?)?);
    let (source, mut target) = (stream.upload(&data)?, stream.zeros(100)?);
    let (unrelated, busy) = (fx.context.alloc_uncached::<u8>(MIB)?, fx.stream()?);
    let (older, ()) = fx.context.capture(|capture| kernels.delay(capture))?;
    let in_flight = older.instantiate()?;
    replay(&busy, &in_flight)?;
    let (graph, ()) = fx.context.capture(|capture| {
        kernels.slow_copy(capture, &source, &mut target)?;
        drop((source, older));
        thread::scope(|scope| _ = scope.spawn(move || drop((kernels, in_flight, unrelated, busy))));
        fx.context.synchronize()?;
        stream.zeros::<u32>(100).map(drop)
    })?;
    replay(&stream, &graph.instantiate()?)?;
    assert_same(&stream.download(&target)?, &data);
    fx.check_usable()
}

fn trimming_during_a_capture_is_harmless(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?);
    let mut count = stream.zeros(1)?;
    let litter = || -> polygpu::Result<()> {
        drop((fx.context.alloc_uncached::<u8>(MIB)?, fx.context.alloc_pinned::<u8>(MIB)?));
        // Under compute-sanitizer, the driver's own `cuModuleUnload` invalidates every capture.
        if require_overlap().is_ok() {
            drop(fx.context.compile(BASIC)?);
        }
        fx.context.trim()
    };
    let (graph, ()) = fx.context.capture(|capture| {
        kernels.increment(capture, &mut count)?;
        litter()?;
        thread::scope(|scope| scope.spawn(litter).join().expect("it does not panic"))?;
        kernels.increment(capture, &mut count)
    })?;
    replay(&stream, &graph.instantiate()?)?;
    assert_eq!(stream.download(&count)?, [2]);
    Ok(())
}

fn a_check_for_an_idle_device_spoils_no_capture_that_is_beginning(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let mut value = stream.zeros::<u32>(1)?;
    let mut capture = |round| fx.context.capture(|capture| capture.fill(&mut value, round));
    let (last, ()) = thread::scope(|scope| {
        let captures =
            scope.spawn(|| (0..sized(3000, 100)).try_fold(capture(0)?, |_, it| capture(it + 1)));
        while !captures.is_finished() {
            // It is freed only while the device is idle.
            drop(fx.context.alloc_uncached::<u8>(1)?);
            fx.context.try_trim()?;
        }
        captures.join().expect("it does not panic")
    })?;
    replay(&stream, &last.instantiate()?)?;
    assert_eq!(stream.download(&value)?, [sized(3000, 100)]);
    Ok(())
}

fn other_streams_work_during_a_capture(fx: &Fixture) -> Outcome {
    let (stream, kernels, large) = (fx.stream()?, fx.basic()?, pattern(3, sized(8 * MIB, 1000)));
    let (source, mut values) = (stream.upload(&[5])?, stream.zeros(1)?);
    kernels.slow_copy(&stream, &source, &mut values)?;
    let (graph, ()) = fx.context.capture(|capture| {
        kernels.increment(capture, &mut values)?;
        assert_eq!(fx.context.stream()?.download(&values)?, [5]);
        assert_same(&stream.download(&stream.upload(&large)?)?, &large);
        stream.fill(&mut values, 10)?;
        kernels.increment(capture, &mut values)
    })?;
    assert_eq!(graph.nodes()?.len(), 2);
    replay(&stream, &graph.instantiate()?)?;
    assert_eq!(stream.download(&values)?, [12]);
    Ok(())
}

fn dropped_graphs_give_their_memory_back(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let cycle = || -> Outcome {
        let (graph, ()) = fx.context.capture(|capture| {
            // Five of either size are more than `assert_free` overlooks.
            capture.fill(&mut capture.alloc::<u8>(sized(64, 4) * MIB)?.slice_mut(..1000)?, 0)
        })?;
        Ok(replay(&stream, &graph.instantiate()?)?)
    };
    cycle()?;
    let free = fx.settled_memory()?;
    (0..5).try_for_each(|_| cycle())?;
    fx.settled_memory()?;
    fx.assert_free(free);
    Ok(())
}

fn a_graph_replays_after_its_pool_has_slept(fx: &Fixture) -> Outcome {
    fx.page()?;
    let (stream, kernels, pool) = (fx.stream()?, fx.basic()?, fx.context.sleeping_pool()?);
    let mut weights = pool.alloc("weights", 1000)?;
    stream.fill(&mut weights, 0)?;
    let (graph, ()) = fx.context.capture(|capture| {
        kernels.delay(capture)?;
        kernels.increment(capture, &mut weights)
    })?;
    let executable = graph.instantiate()?;
    for round in 1..=2 {
        replay(&stream, &executable)?;
        pool.sleep(&["weights"])?;
        assert_error(replay(&stream, &executable), ErrorKind::InvalidState, &["asleep"]);
        pool.wake_all()?;
        assert_same(&stream.download(&weights)?, &[round; 1000]);
    }
    Ok(())
}

fn a_call_that_waits_is_refused_and_the_capture_goes_on(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?);
    let (mut count, event) = (stream.zeros(1)?, stream.record()?);
    let (signals, empty) =
        (fx.context.signals::<u32>(1), fx.context.capture(|_| Ok(()))?.0.instantiate()?);
    let (graph, ()) = fx.context.capture(|capture| {
        kernels.increment(capture, &mut count)?;
        let mut outcomes = vec![
            capture.synchronize(),
            capture.is_idle().map(drop),
            capture.download(&count).map(drop),
            capture.record().map(drop),
            capture.wait_event(&event),
            replay(capture, &empty),
        ];
        outcomes.extend(signals.iter().map(|signals| capture.signal(&[signals.write(0, 1)])));
        for outcome in outcomes {
            assert_error(outcome, ErrorKind::InvalidState, &["graph"]);
        }
        kernels.increment(capture, &mut count)
    })?;
    replay(&stream, &graph.instantiate()?)?;
    assert_eq!(stream.download(&count)?, [2]);
    Ok(())
}

fn an_error_or_a_panic_discards_the_capture(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?);
    let mut count = stream.zeros(1)?;
    let failed = fx.context.capture(|capture| {
        kernels.increment(&*capture.fork()?, &mut count)?;
        capture.alloc::<u8>(usize::MAX / 4)
    });
    assert_error(failed, ErrorKind::OutOfMemory, &[]);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        fx.context.capture::<()>(|capture| {
            kernels.increment(&*capture.fork()?, &mut count)?;
            std::panic::resume_unwind(Box::new("on purpose"))
        })
    }));
    assert!(panicked.is_err());
    kernels.increment(&stream, &mut count)?;
    let (graph, ()) = fx.context.capture(|capture| kernels.increment(capture, &mut count))?;
    replay(&stream, &graph.instantiate()?)?;
    assert_eq!(stream.download(&count)?, [2]);
    Ok(())
}

fn a_stream_that_outlives_its_capture_is_refused(fx: &Fixture) -> Outcome {
    let (kernels, mut count) = (fx.basic()?, fx.stream()?.zeros(1)?);
    let (graph, (fork, clone)) =
        fx.context.capture(|capture| Ok((capture.fork()?, polygpu::Stream::clone(capture))))?;
    let executable = graph.instantiate()?;
    for escaped in [&*fork, &clone] {
        for outcome in [
            kernels.increment(escaped, &mut count),
            escaped.fill(&mut count, 1),
            escaped.upload(&[1u32]).map(drop),
            escaped.download(&count).map(drop),
            escaped.record().map(drop),
            escaped.synchronize(),
            replay(escaped, &executable),
        ] {
            let error = assert_error(outcome, ErrorKind::InvalidState, &["ended"]);
            assert_eq!(error.state_reason(), Some(polygpu::StateReason::CaptureEnded));
        }
    }
    assert_error(fork.fork(), ErrorKind::InvalidState, &["ended"]);
    assert_error(
        fx.context.capture(|capture| capture.wait_for(&fork)),
        ErrorKind::InvalidArgument,
        &["captures"],
    );
    fx.check_usable()
}

fn a_graph_does_not_mix_with_another_context(fx: &Fixture) -> Outcome {
    let (other, kernels) = (fx.other_context()?.stream()?, fx.basic()?);
    let mut theirs = other.zeros(1)?;
    let captured = fx.context.capture(|capture| kernels.increment(capture, &mut theirs));
    assert_error(captured, ErrorKind::WrongContext, &[]);
    let executable = fx.context.capture(|_| Ok(()))?.0.instantiate()?;
    assert_error(replay(&other, &executable), ErrorKind::WrongContext, &["graph"]);
    Ok(())
}
