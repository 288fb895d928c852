//! Graphs that share their temporaries, and graphs that span contexts.

use polygpu::graph::{CaptureOptions, Executable, GraphPool};
use polygpu::{Buffer, ErrorKind, Stream};

use crate::harness::*;

tests![
    smaller_graphs_need_no_more_than_the_largest,
    a_rising_series_needs_a_few_times_the_largest,
    replays_on_two_streams_run_one_after_the_other,
    a_result_keeps_its_memory_from_later_captures,
    a_pool_sleeps_and_wakes,
    a_pool_of_another_context_is_refused,
    a_copy_between_contexts_is_captured,
];

/// A graph that sets `out` to `value + 1`, by way of two temporaries of `len`.
fn step(
    fx: &Fixture,
    options: &CaptureOptions,
    len: usize,
    value: u32,
) -> Outcome<(Executable, Buffer<u32>)> {
    let (kernels, mut out) = (fx.basic()?.hurried(10), fx.stream()?.zeros(4)?);
    let (graph, ()) = fx.context.capture_with(options, |capture| {
        let (mut first, mut second) = (capture.alloc(len)?, capture.alloc(2 * len)?);
        capture.fill(&mut first.slice_mut(..4)?, value)?;
        kernels.slow_copy(capture, &first.slice(..4)?, &mut second)?;
        drop(first);
        kernels.increment(capture, &mut second.slice_mut(..4)?)?;
        capture.copy(&second.slice(..4)?, &mut out)
    })?;
    Ok((graph.instantiate()?, out))
}

fn replay(stream: &Stream, executable: &Executable) -> polygpu::Result<()> {
    // SAFETY: every kernel of these graphs stays within its buffers.
    unsafe { stream.replay(executable) }
}

fn of(pool: &GraphPool) -> CaptureOptions {
    CaptureOptions::new().pool(pool)
}

fn smaller_graphs_need_no_more_than_the_largest(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, stream) = (fx.cache_limit(16 * MIB)?, fx.stream()?);
    let used = || fx.context.memory_cache_stats().map(|stats| stats.used_bytes);
    fx.context.synchronize()?;
    let before = used()?;
    for infers in [false, true] {
        let pool = fx.context.graph_pool()?;
        let graph = |batch| step(fx, &of(&pool).infer_edges(infers), 1024 * batch as usize, batch);
        let graphs = (1..=sized(16, 4)).rev().map(graph).collect::<Outcome<Vec<_>>>()?;
        assert_eq!(pool.held_bytes(), 3 * 4096 * graphs.len());
        drop(pool);
        for (batch, (executable, out)) in (1..).zip(graphs.iter().rev()) {
            replay(&stream, executable)?;
            assert_eq!(stream.download(out)?, [batch + 1; 4]);
        }
    }
    assert_eq!(used()?, before);
    Ok(())
}

fn a_rising_series_needs_a_few_times_the_largest(fx: &Fixture) -> Outcome {
    let (pool, count) = (fx.context.graph_pool()?, sized(100, 12));
    let _graphs =
        (1..=count).map(|it| step(fx, &of(&pool), 1024 * it, 0)).collect::<Outcome<Vec<_>>>()?;
    assert!(pool.held_bytes() <= 4 * 3 * 4096 * count, "{} bytes", pool.held_bytes());
    Ok(())
}

fn replays_on_two_streams_run_one_after_the_other(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (pool, stream) = (fx.context.graph_pool()?, fx.stream()?);
        let [first, second] = [step(fx, &of(&pool), 64, 10)?, step(fx, &of(&pool), 64, 20)?];
        // It has no temporary, and still takes its turn.
        let mut own = stream.zeros::<u32>(1)?;
        let (third, ()) =
            fx.context.capture_with(&of(&pool), |capture| capture.fill(&mut own, 1))?;
        let (third, parked) = (third.instantiate()?, Parked::new(&fx.context)?);
        replay(&parked.stream, &first.0)?;
        replay(&stream, &third)?;
        assert_error(
            stream.synchronize_timeout(std::time::Duration::from_millis(20)),
            ErrorKind::TimedOut,
            &[],
        );
        replay(&stream, &second.0)?;
        parked.release()?;
        assert_eq!([stream.download(&first.1)?, stream.download(&second.1)?], [[11; 4], [21; 4]]);
        Ok(())
    })
}

fn a_result_keeps_its_memory_from_later_captures(fx: &Fixture) -> Outcome {
    let (kernels, pool, stream) = (fx.basic()?, fx.context.graph_pool()?, fx.stream()?);
    let (first, result) =
        fx.context.capture_with(&of(&pool), |capture| capture.upload(&[1u32, 2]))?;
    let (second, sum) = fx.context.capture_with(&of(&pool), |capture| {
        let mut sum = capture.zeros(2)?;
        kernels.add(capture, &result, &result, &mut sum).map(|()| sum)
    })?;
    replay(&stream, &first.instantiate()?)?;
    replay(&fx.stream()?, &second.instantiate()?)?;
    assert_eq!(stream.download(&sum)?, [2, 4]);
    Ok(())
}

fn a_pool_sleeps_and_wakes(fx: &Fixture) -> Outcome {
    let (page, stream, sleeping) = (fx.page()?, fx.stream()?, fx.context.sleeping_pool()?);
    let pool = sleeping.graph_pool("graphs")?;
    sleeping.discard(&["graphs"])?;
    let (executable, out) = step(fx, &of(&pool), 64, 5)?;
    assert_eq!((pool.held_bytes(), sleeping.stats()?.device_bytes), (page, page));
    replay(&stream, &executable)?;
    sleeping.sleep(&[])?;
    assert_eq!(sleeping.stats()?.device_bytes, 0);
    assert_error(replay(&stream, &executable), ErrorKind::InvalidState, &["asleep"]);
    sleeping.wake(&["graphs"])?;
    replay(&stream, &executable)?;
    assert_eq!(stream.download(&out)?, [6; 4]);
    Ok(())
}

fn a_pool_of_another_context_is_refused(fx: &Fixture) -> Outcome {
    let options = of(&fx.other_context()?.graph_pool()?);
    assert_error(fx.context.capture_with(&options, |_| Ok(())), ErrorKind::WrongContext, &["pool"]);
    Ok(())
}

fn a_copy_between_contexts_is_captured(fx: &Fixture) -> Outcome {
    let (kernels, ours, theirs) = (fx.basic()?, fx.stream()?, fx.other_context()?.stream()?);
    // The larger is made of pages, where there are any.
    for len in [4, sized(MIB, 8)] {
        let (mut far, mut near) = (theirs.zeros::<u32>(len)?, ours.zeros(len)?);
        let mut pinned = theirs.context().alloc_pinned(len)?;
        let (graph, ()) = fx.context.capture(|capture| {
            capture.copy_across(&far, &mut near)?;
            kernels.increment(capture, &mut near)?;
            capture.copy_across(&near, &mut far)?;
            capture.copy_across(&near, &mut pinned)
        })?;
        let executable = graph.instantiate()?;
        theirs.fill(&mut far, 10)?;
        (0..2).try_for_each(|_| replay(&ours, &executable))?;
        assert_same(&theirs.download(&far)?, &vec![12; len]);
        assert_same(&pinned.read()?, &vec![12; len]);
    }
    Ok(())
}
