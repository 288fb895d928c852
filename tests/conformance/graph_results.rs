//! Buffers that leave their capture hold what the program put there, or their use is refused.

use polygpu::graph::{Capture, CaptureOptions, Executable};
use polygpu::{Buffer, ErrorKind, InOut, Launch, StateReason, Stream, Uploads};

use crate::harness::*;

tests![
    a_result_that_another_graph_has_overwritten_is_refused,
    a_graph_is_refused_a_result_that_has_been_overwritten,
    a_result_outlasts_the_replays_of_later_graphs,
    input_in_recycled_memory_is_refused_by_every_route,
    a_kernel_may_go_on_computing_in_a_result,
    a_replay_that_would_lose_a_kernels_state_is_refused,
    a_kernel_may_use_a_result_as_scratch_for_another,
    input_that_another_graph_gave_stays_although_it_is_dropped,
    input_in_new_memory_stays_although_it_is_dropped,
    a_graph_keeps_the_result_that_it_reads,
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
fn counting(fx: &Fixture) -> Outcome<(Executable, Buffer<u32>)> {
    let kernels = fx.basic()?;
    build(fx, &CaptureOptions::new(), |capture| {
        let mut state = scribble(capture).and_then(|()| capture.alloc(LEN))?;
        kernels.increment(capture, &mut state).map(|()| state)
    })
}

fn a_replay_that_would_lose_a_kernels_state_is_refused(fx: &Fixture) -> Outcome {
    let (kernels, stream, (graph, mut state)) = (fx.basic()?, fx.stream()?, counting(fx)?);
    let ones = stream.upload(&[1; LEN])?;
    replay(&stream, &graph)?;
    kernels.add(&stream, &ones, &ones, &mut state)?;
    assert_refused(replay(&stream, &graph));
    assert_eq!(stream.download(&state)?, [2; LEN]);
    // Values that have been read have served their purpose.
    kernels.increment(&stream, &mut state)?;
    assert_eq!(stream.download(&state)?, [3; LEN]);
    Ok(replay(&stream, &graph)?)
}

fn a_kernel_may_use_a_result_as_scratch_for_another(fx: &Fixture) -> Outcome {
    const SOURCE: &str = r#"extern "C" __global__ void pick(unsigned* scratch, unsigned* count) {
        *scratch = 0;
        ++*count;
    }"#;
    let pick = fx.context.compile(SOURCE)?.kernel::<(InOut<u32>, InOut<u32>)>("pick")?;
    let (stream, (graph, mut result)) = (fx.stream()?, counting(fx)?);
    let mut count = stream.zeros(1)?;
    for _ in 0..3 {
        replay(&stream, &graph)?;
        // SAFETY: the kernel writes the first element of each.
        unsafe { stream.launch(&pick, Launch::new(1, 1), (&mut result, &mut count))? };
    }
    assert_eq!(stream.download(&count)?, [3]);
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
