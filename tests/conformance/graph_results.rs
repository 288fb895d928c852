//! Buffers that leave their capture hold what the program put there, or their use is refused.

use polygpu::graph::{Capture, CaptureOptions, Executable};
use polygpu::{
    Argument, Backend, Buffer, ErrorKind, HostOptions, In, InOut, Launch, StateReason, Stream,
    Uploads, interop,
};

use crate::harness::*;

tests![
    a_result_that_another_graph_has_overwritten_is_refused,
    a_graph_is_refused_a_result_that_has_been_overwritten,
    a_result_outlasts_the_replays_of_later_graphs,
    input_in_recycled_memory_is_refused_by_every_route,
    a_kernel_may_go_on_computing_in_a_result,
    a_replay_that_would_lose_a_kernels_state_is_refused,
    a_result_that_is_written_before_it_is_read_may_be_changed,
    an_update_must_go_on_writing_a_recycled_result,
    an_update_gives_a_recycled_result_only_to_later_launches,
    input_that_another_graph_gave_stays_although_it_is_dropped,
    input_in_new_memory_stays_although_it_is_dropped,
    a_graph_keeps_the_result_that_it_reads,
    results_that_outlive_their_graph_keep_only_their_own_bytes,
    a_result_keeps_no_input_of_a_graph_that_has_gone,
    a_tiny_result_leaves_room_for_a_buffer_of_most_of_the_device,
];

const LEN: usize = 64;

fn pooled(fx: &Fixture) -> Outcome<CaptureOptions> {
    Ok(CaptureOptions::new().pool(&fx.context.graph_pool()?))
}

fn build<R>(
    fx: &Fixture,
    options: &CaptureOptions,
    record: impl FnOnce(&Capture) -> polygpu::Result<R>,
) -> Outcome<(Executable, R)> {
    let (graph, returned) = fx.context.capture_with(options, record)?;
    Ok((graph.instantiate()?, returned))
}

/// Records the use of a temporary, whose memory the next buffer gets.
fn scribble(capture: &Capture) -> polygpu::Result<()> {
    filled(capture, 666).map(drop)
}

fn filled(capture: &Capture, value: u32) -> polygpu::Result<Buffer<u32>> {
    let mut buffer = capture.alloc(LEN)?;
    capture.fill(&mut buffer, value).map(|()| buffer)
}

fn replay(stream: &Stream, executable: &Executable) -> polygpu::Result<()> {
    // SAFETY: every kernel of these graphs stays within its buffers.
    unsafe { stream.replay(executable) }
}

#[track_caller]
fn assert_refused<T>(outcome: polygpu::Result<T>) {
    let error = assert_error(outcome, ErrorKind::InvalidState, &["temporaries"]);
    assert_eq!(error.state_reason(), Some(StateReason::Overwritten));
}

fn a_result_that_another_graph_has_overwritten_is_refused(fx: &Fixture) -> Outcome {
    let (kernels, stream, options) = (fx.basic()?, fx.stream()?, pooled(fx)?);
    let (other, ()) = build(fx, &options, scribble)?;
    let (ours, result) = build(fx, &options, |capture| filled(capture, 1))?;
    let (front, back) = result.split_at(LEN / 2)?;
    let (mut copy, mut sum) = (stream.alloc(LEN / 2)?, stream.alloc(LEN / 2)?);
    assert_refused(stream.download(&front));
    replay(&stream, &ours)?;
    stream.copy(&front, &mut copy)?;
    replay(&stream, &other)?;
    assert_eq!(stream.download(&copy)?, [1; LEN / 2]);
    assert_refused(stream.download(&back));
    assert_refused(pollster::block_on(stream.download_async(&back)));
    assert_refused(stream.copy(&back, &mut copy));
    assert_refused(kernels.add(&stream, &copy, &back, &mut sum));
    replay(&stream, &ours)?;
    assert_eq!(stream.download(&back)?, [1; LEN / 2]);
    Ok(())
}

fn a_graph_is_refused_a_result_that_has_been_overwritten(fx: &Fixture) -> Outcome {
    let (stream, options) = (fx.stream()?, pooled(fx)?);
    let mut out = stream.zeros(LEN)?;
    let (other, ()) = build(fx, &options, scribble)?;
    let (producer, result) = build(fx, &options, |capture| filled(capture, 1))?;
    let (consumer, ()) = build(fx, &options, |capture| capture.copy(&result, &mut out))?;
    replay(&stream, &producer).and(replay(&stream, &other))?;
    assert_refused(replay(&stream, &consumer));
    replay(&stream, &producer).and(replay(&stream, &consumer))?;
    assert_eq!(stream.download(&out)?, [1; LEN]);
    Ok(())
}

fn a_result_outlasts_the_replays_of_later_graphs(fx: &Fixture) -> Outcome {
    let (stream, options) = (fx.stream()?, pooled(fx)?);
    let (ours, result) = build(fx, &options, |it| scribble(it).and_then(|()| filled(it, 1)))?;
    let (later, ()) = build(fx, &options, scribble)?;
    replay(&stream, &ours).and(replay(&stream, &later))?;
    assert_eq!(stream.download(&result)?, [1; LEN]);
    Ok(())
}

fn input_in_recycled_memory_is_refused_by_every_route(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let mut outside = stream.zeros::<u32>(LEN)?;
    for is_updated in [false, true] {
        let (graph, mut state) = build(fx, &CaptureOptions::new(), |capture| {
            let mut state = scribble(capture).and_then(|()| capture.alloc(LEN))?;
            if is_updated {
                kernels.increment(capture, &mut state)?;
            }
            capture.copy(&state, &mut outside).map(|()| state)
        })?;
        assert_refused(kernels.increment(&stream, &mut state));
        // Before any replay, and after one.
        for _ in 0..2 {
            assert_refused(stream.fill(&mut state, 1));
            assert_refused(stream.upload_into(&[1; LEN], &mut state));
            assert_refused(stream.copy(&outside, &mut state));
            assert_refused(stream.copy_across(&outside, &mut state));
            assert_refused(fx.context.capture(|capture| capture.fill(&mut state, 1)));
            let mut uploads = Uploads::new();
            uploads.slice(&[1; LEN], state.slice_mut(..)?)?;
            assert_refused(stream.upload_all(uploads));
            replay(&stream, &graph)?;
        }
        if !is_updated {
            assert_refused(kernels.increment(&stream, &mut state));
        }
    }
    Ok(())
}

fn a_kernel_may_go_on_computing_in_a_result(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let (graph, mut result) =
        build(fx, &CaptureOptions::new(), |it| scribble(it).and_then(|()| filled(it, 1)))?;
    for _ in 0..2 {
        replay(&stream, &graph)?;
        kernels.increment(&stream, &mut result)?;
        assert_eq!(stream.download(&result)?, [2; LEN]);
    }
    Ok(())
}

/// A graph that starts with a kernel on a recycled buffer, and that buffer.
fn counting(fx: &Fixture, options: &CaptureOptions) -> Outcome<(Executable, Buffer<u32>)> {
    let kernels = fx.basic()?;
    build(fx, options, |capture| {
        let mut state = scribble(capture).and_then(|()| capture.alloc(LEN))?;
        kernels.increment(capture, &mut state).map(|()| state)
    })
}

fn a_replay_that_would_lose_a_kernels_state_is_refused(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let ((graph, mut state), ones) =
        (counting(fx, &Default::default())?, stream.upload(&[1; LEN])?);
    replay(&stream, &graph)?;
    let (setting, ()) =
        build(fx, &Default::default(), |it| kernels.add(it, &ones, &ones, &mut state))?;
    for way in 0..3 {
        replay(&stream, &graph)?;
        match way {
            0 => kernels.add(&stream, &ones, &ones, &mut state)?,
            1 => replay(&stream, &setting)?,
            _ => interop::declare(&stream, &[Argument::writes(&state), Argument::writes(&ones)])?,
        }
        let before = stream.download(&state)?;
        assert_refused(replay(&stream, &graph));
        assert_eq!(stream.download(&state)?, before);
    }
    Ok(())
}

fn a_result_that_is_written_before_it_is_read_may_be_changed(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let ones = stream.upload(&[1; LEN])?;
    let (graph, mut result) =
        build(fx, &CaptureOptions::new().writes_before_reading(true), |it| {
            let mut result = scribble(it).and_then(|()| it.alloc(LEN))?;
            kernels.add(it, &ones, &ones, &mut result).map(|()| result)
        })?;
    for _ in 0..3 {
        replay(&stream, &graph)?;
        kernels.increment(&stream, &mut result)?;
        assert_eq!(stream.download(&result)?, [3; LEN]);
    }
    Ok(())
}

fn an_update_must_go_on_writing_a_recycled_result(fx: &Fixture) -> Outcome {
    const SOURCE: &str = "__global__ void set(unsigned* to, unsigned value) { *to = value; }";
    let set = fx.context.compile(SOURCE)?.kernel::<(InOut<u32>, u32)>("set")?;
    let (stream, one) = (fx.stream()?, Launch::new(1, 1));
    let mut outside = stream.zeros(1)?;
    let (mut graph, (token, mut result)) = build(fx, &CaptureOptions::new(), |it| {
        let mut result = scribble(it).and_then(|()| it.alloc(1))?;
        // SAFETY: the kernel writes one element.
        unsafe { it.launch_with_token(&set, one, (&mut result, 1)) }.map(|token| (token, result))
    })?;
    // SAFETY: as above.
    unsafe {
        assert_refused(graph.update(&token, one, (&mut outside, 2)));
        graph.update(&token, one, (&mut result, 3))?;
        replay(&stream, &graph)?;
        assert_eq!(stream.download(&result)?, [3]);
        drop(result);
        graph.update(&token, one, (&mut outside, 4))?;
    }
    replay(&stream, &graph)?;
    assert_eq!(stream.download(&outside)?, [4]);
    Ok(())
}

fn an_update_gives_a_recycled_result_only_to_later_launches(fx: &Fixture) -> Outcome {
    const SOURCE: &str =
        "__global__ void pass(const unsigned* from, unsigned* to) { *to = *from; }";
    let pass = fx.context.compile(SOURCE)?.kernel::<(In<u32>, InOut<u32>)>("pass")?;
    let (stream, one) = (fx.stream()?, Launch::new(1, 1));
    let (input, mut out) = (stream.zeros(1)?, stream.zeros(1)?);
    let (mut graph, (early, mut result, late)) = build(fx, &CaptureOptions::new(), |it| {
        // SAFETY: the kernel touches one element of each buffer.
        let mut launch = || unsafe { it.launch_with_token(&pass, one, (&input, &mut out)) };
        scribble(it)?;
        Ok((launch()?, filled(it, 1)?, launch()?))
    })?;
    replay(&stream, &graph)?;
    // SAFETY: as above.
    unsafe {
        assert_refused(graph.update(&early, one, (&result, &mut out)));
        assert_refused(graph.update(&early, one, (&input, &mut result)));
        graph.update(&late, one, (&result, &mut out))?;
    }
    replay(&stream, &graph)?;
    assert_eq!(stream.download(&out)?, [1]);
    Ok(())
}

fn input_that_another_graph_gave_stays_although_it_is_dropped(fx: &Fixture) -> Outcome {
    let (stream, options) = (fx.stream()?, pooled(fx)?);
    let mut out = stream.zeros::<u32>(LEN)?;
    let (ours, mut input) = build(fx, &options, |capture| {
        let input = capture.alloc(LEN)?;
        capture.copy(&input, &mut out).map(|()| input)
    })?;
    replay(&stream, &build(fx, &CaptureOptions::new(), |it| it.fill(&mut input, 1))?.0)?;
    drop(input);
    let (later, ()) = build(fx, &options, scribble)?;
    replay(&stream, &later).and(replay(&stream, &ours))?;
    assert_eq!(stream.download(&out)?, [1; LEN]);
    Ok(())
}

fn input_in_new_memory_stays_although_it_is_dropped(fx: &Fixture) -> Outcome {
    let (stream, options) = (fx.stream()?, pooled(fx)?);
    let mut out = stream.zeros::<u32>(LEN)?;
    let (ours, ()) = build(fx, &options, |capture| {
        let mut input = capture.alloc(LEN)?;
        stream.fill(&mut input, 1)?;
        capture.copy(&input, &mut out)?;
        drop(input);
        scribble(capture)
    })?;
    let (later, ()) = build(fx, &options, scribble)?;
    [&ours, &later, &ours].into_iter().try_for_each(|graph| replay(&stream, graph))?;
    assert_eq!(stream.download(&out)?, [1; LEN]);
    Ok(())
}

fn a_graph_keeps_the_result_that_it_reads(fx: &Fixture) -> Outcome {
    let (stream, options) = (fx.stream()?, pooled(fx)?);
    let mut out = stream.zeros(LEN)?;
    let (producer, result) = build(fx, &options, |capture| filled(capture, 1))?;
    let (consumer, ()) = build(fx, &options, |capture| capture.copy(&result, &mut out))?;
    drop(result);
    let (later, ()) = build(fx, &options, scribble)?;
    [&producer, &later, &consumer].into_iter().try_for_each(|graph| replay(&stream, graph))?;
    assert_eq!(stream.download(&out)?, [1; LEN]);
    Ok(())
}

fn results_that_outlive_their_graph_keep_only_their_own_bytes(fx: &Fixture) -> Outcome {
    require_cache()?;
    let (stream, large) = (fx.stream()?, sized(8 * MIB, MIB));
    let used = || fx.context.trim().and_then(|()| Ok(fx.context.memory_cache_stats()?.used_bytes));
    let before = used()?;
    // With no pool, with one that goes with its graph, and with one that stays.
    let staying = pooled(fx)?;
    for options in [CaptureOptions::new(), pooled(fx)?, staying.clone()] {
        let (graph, (small, middle)) = build(fx, &options, |capture| {
            drop(capture.zeros::<u32>(large)?);
            Ok((filled(capture, 1)?, capture.zeros::<u32>(large / 4)?))
        })?;
        replay(&stream, &graph)?;
        drop((graph, options));
        // These get the memory that has gone back, and must come after the replay.
        let mut next = [stream.alloc::<u32>(large / 2)?, stream.alloc(LEN)?];
        next.iter_mut().try_for_each(|buffer| stream.fill(buffer, 7))?;
        assert_eq!(stream.download(&small)?, [1; LEN]);
        assert_same(&stream.download(&next[0])?, &vec![7; large / 2]);
        drop(next);
        assert!((large..large + MIB / 4).contains(&(used()? - before)));
        drop(middle);
        assert!((4 * LEN..MIB / 4).contains(&(used()? - before)));
        drop(small);
        assert_eq!(used()?, before);
    }
    Ok(())
}

fn a_result_keeps_no_input_of_a_graph_that_has_gone(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let used = || fx.context.trim().and_then(|()| Ok(fx.context.memory_cache_stats()?.used_bytes));
    let before = used()?;
    let (graph, (mut early, mut late, result)) = build(fx, &CaptureOptions::new(), |capture| {
        let (early, late) = (capture.alloc::<u32>(MIB)?, capture.alloc::<u32>(MIB)?);
        let mut result = capture.alloc(LEN)?;
        capture.copy(&early.slice(..LEN)?, &mut result).map(|()| (early, late, result))
    })?;
    stream.fill(&mut early, 1)?;
    replay(&stream, &graph)?;
    drop((early, graph));
    stream.fill(&mut late, 2)?;
    drop(late);
    assert_eq!(stream.download(&result)?, [1; LEN]);
    assert!(used()? - before < MIB / 4);
    Ok(())
}

fn a_tiny_result_leaves_room_for_a_buffer_of_most_of_the_device(fx: &Fixture) -> Outcome {
    require_cache()?;
    require(fx.backend == Backend::Host, "only the host has devices of a chosen size")?;
    let context = host_context(&HostOptions::new().memory_bytes(64 * MIB))?;
    let stream = context.stream()?;
    let (graph, result) =
        context.capture(|it| it.alloc::<u8>(40 * MIB).map(drop).and_then(|()| filled(it, 1)))?;
    replay(&stream, &graph.instantiate()?)?;
    drop(graph);
    stream.alloc::<u8>(50 * MIB)?;
    assert_eq!(stream.download(&result)?, [1; LEN]);
    Ok(())
}
