//! Work that fails while its context lives on, or in another context: who is told, and who is not.

use polygpu::graph::CaptureOptions;
use polygpu::interop::{self, FailureReporter, Resource};
use polygpu::{
    Argument, AsView, Backend, Buffer, Capabilities, Context, Dynamic, Error, ErrorKind, InOut,
    Launch, Signals, Stream,
};
use polygpu_blas::{Blas, Gemm};
use polygpu_collective::{Communicator, Options, Reduction};

use crate::harness::*;

tests![
    every_kind_of_wait_reports_a_failure_once,
    a_failed_result_fails_every_way_to_read_it,
    what_is_computed_from_a_failed_result_fails_too,
    a_result_of_many_operations_fails_with_any_one_of_them,
    work_that_had_finished_and_unrelated_buffers_are_unharmed,
    a_buffer_is_good_again_once_it_is_written_anew,
    work_on_some_of_a_failed_result_leaves_it_failed,
    work_that_builds_on_a_reported_failure_fails,
    a_report_does_not_cover_later_uses_of_a_failed_resource,
    a_variable_passes_a_failed_result_on,
    a_pools_new_buffer_has_no_failure_of_an_old_one,
    a_replay_passes_a_failed_result_on,
    a_graphs_temporaries_keep_no_failure_but_its_inputs_do,
    the_parts_of_a_temporary_keep_no_failure,
    an_update_that_no_longer_overwrites_clears_no_failure,
    what_a_graph_may_carry_to_its_next_replay_stays_failed,
    each_replay_of_a_failed_resource_fails,
    a_failure_on_a_dropped_stream_reaches_the_context,
    a_dead_contexts_work_keeps_the_memory_that_it_can_still_reach,
    a_dead_contexts_unfinished_copy_fails_its_target,
];

/// Stands for a communicator.
pub struct Link {
    resource: Resource,
    reporter: FailureReporter,
}

impl Link {
    pub fn new(context: &Context) -> Outcome<Self> {
        let resource = Resource::new(context, || ())?;
        Ok(Self { reporter: resource.failure_reporter(), resource })
    }

    /// Queues an operation that declares a write of `target`, and leaves it as it is.
    pub fn receive(&self, stream: &Stream, target: &impl AsView<Element = u32>) -> Outcome {
        let uses = [self.resource.exclusive(), Argument::writes(target)];
        Ok(match stream.context().device().backend() {
            Backend::Host => interop::enqueue_on_cpu(stream, &uses, || ()),
            _ => interop::enqueue(stream, &uses, |_| ()),
        }?)
    }

    pub fn fail(&self) {
        self.reporter.fail(Error::new(ErrorKind::Io, "the peer has gone"));
    }
}

/// Holds a stream, so that work is queued behind an operation before that fails.
struct Hold(Signals<u32>, Link);

impl Hold {
    /// Holds `stream`, and then has it receive `target`.
    fn receive(stream: &Stream, target: &impl AsView<Element = u32>) -> Outcome<Self> {
        let (flag, link) = (stream.context().signals(1)?, Link::new(stream.context())?);
        stream.signal(&[flag.wait_equal(0, 1)])?;
        link.receive(stream, target).map(|()| Self(flag, link))
    }

    fn fail(self) -> Outcome {
        self.1.fail();
        Ok(self.0.store(0, 1)?)
    }
}

fn isolated(fx: &Fixture, body: impl FnOnce() -> Outcome) -> Outcome {
    fx.require(Capabilities::SIGNALS)?;
    require_overlap()?;
    fx.isolated(body)
}

#[track_caller]
fn assert_failed<T>(outcome: polygpu::Result<T>) {
    assert_error(outcome, ErrorKind::Io, &["the peer has gone"]);
}

/// A buffer that a failed operation has written. Nobody has been told yet.
fn failed(fx: &Fixture, len: usize) -> Outcome<(Stream, Buffer<u32>)> {
    let (stream, link) = (fx.stream()?, Link::new(&fx.context)?);
    let buffer = stream.zeros(len)?;
    link.fail();
    link.receive(&stream, &buffer).map(|()| (stream, buffer))
}

fn every_kind_of_wait_reports_a_failure_once(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let stream = fx.stream()?;
        for wait in WAITS {
            let (before, buffer) = (stream.record()?, stream.zeros(1)?);
            let hold = Hold::receive(&stream, &buffer)?;
            let after = stream.record()?;
            hold.fail()?;
            assert_failed(wait(&stream));
            WAITS.iter().try_for_each(|wait| wait(&stream))?;
            before.synchronize()?;
            assert_failed(after.synchronize());
        }
        Ok(())
    })
}

fn a_failed_result_fails_every_way_to_read_it(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let elsewhere = host_context(&polygpu::HostOptions::new())?.stream()?;
        for len in [1, MIB / 8, MIB] {
            let ((stream, buffer), other) = (failed(fx, len)?, fx.stream()?);
            let (mut pinned, mut second) =
                (fx.context.alloc_pinned(len)?, fx.context.alloc_pinned(len)?);
            other.copy(&buffer, &mut pinned)?;
            for stream in [&stream, &other, &stream] {
                assert_failed(stream.download(&buffer));
                assert_failed(stream.download(&pinned));
                assert_failed(pollster::block_on(stream.download_async(&buffer)));
                assert_failed(pollster::block_on(stream.download_async(&pinned)));
            }
            assert_failed(pinned.read());
            assert_failed(pinned.try_read());
            assert_failed(pinned.write());
            assert_failed(stream.copy(&pinned, &mut second));
            assert_failed(elsewhere.copy_across(&buffer, &mut elsewhere.alloc(len)?));
        }
        Ok(())
    })
}

fn what_is_computed_from_a_failed_result_fails_too(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (kernels, [first, second, third]) =
            (fx.basic()?, [fx.stream()?, fx.stream()?, fx.stream()?]);
        let (mut received, ones) = (first.zeros(4)?, first.upload(&[1; 4])?);
        let (mut sum, mut copy) = (first.zeros(4)?, first.zeros(4)?);
        kernels.check(&first)?;
        let hold = Hold::receive(&first, &received)?;
        kernels.increment(&first, &mut received)?;
        kernels.add(&second, &received, &ones, &mut sum)?;
        second.copy(&sum, &mut copy)?;
        third.wait_event(&second.record()?)?;
        hold.fail()?;
        assert_failed(third.synchronize());
        let (front, back) = copy.split_at(2)?;
        for buffer in [received, sum, front, back] {
            assert_failed(third.download(&buffer));
        }
        assert_eq!(third.download(&ones)?, [1; 4]);
        Ok(())
    })
}

fn a_result_of_many_operations_fails_with_any_one_of_them(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, reader) = (fx.stream()?, fx.stream()?);
        for failing in 0..4 {
            let links = (0..4).map(|_| Link::new(&fx.context)).collect::<Outcome<Vec<_>>>()?;
            let [first, second, both] =
                [stream.zeros(1)?, stream.zeros(1)?, stream.zeros::<u32>(1)?];
            let flag = fx.context.signals::<u32>(1)?;
            stream.signal(&[flag.wait_equal(0, 1)])?;
            // Some go into each buffer alone, and some into both, in another order.
            links[..3].iter().try_for_each(|link| link.receive(&stream, &first))?;
            links[1..].iter().rev().try_for_each(|link| link.receive(&stream, &second))?;
            let uses = [Argument::reads(&first), Argument::reads(&second), Argument::writes(&both)];
            interop::declare(&stream, &uses)?;
            links[failing].fail();
            flag.store(0, 1)?;
            assert_failed(stream.synchronize());
            assert_failed(reader.download(&both));
            let has_failed = [&first, &second].map(|buffer| reader.download(buffer).is_err());
            assert_eq!(has_failed, [failing < 3, failing > 0]);
        }
        Ok(())
    })
}

fn work_that_had_finished_and_unrelated_buffers_are_unharmed(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, reader, link) = (fx.stream()?, fx.stream()?, Link::new(&fx.context)?);
        let (flags, mut unrelated) = (fx.context.signals::<u32>(2)?, stream.zeros::<u32>(1)?);
        let (early, late) = stream.upload(&[1, 2])?.split_at(1)?;
        link.receive(&stream, &early)?;
        // Nothing asks about the stream, so polygpu does not know how far it has got.
        stream.signal(&[flags.write(1, 1), flags.wait_equal(0, 1)])?;
        link.receive(&stream, &late)?;
        stream.fill(&mut unrelated, 3)?;
        eventually("the first has finished", || flags.load(1).is_ok_and(|it| it == 1));
        Hold(flags, link).fail()?;
        assert_eq!((reader.download(&early)?, reader.download(&unrelated)?), (vec![1], vec![3]));
        assert_failed(reader.download(&late));
        Ok(())
    })
}

fn a_buffer_is_good_again_once_it_is_written_anew(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (kernels, stream) = (fx.basic()?, fx.stream()?);
        let (ones, fives) = (stream.upload(&[1; 2])?, stream.upload(&[5; 2])?);
        type Replace<'a> = &'a dyn Fn(&mut Buffer<u32>) -> polygpu::Result<()>;
        let replacements: [Replace<'_>; 3] = [
            &|buffer| stream.fill(buffer, 5),
            &|buffer| stream.upload_into(&[5; 2], &mut buffer.slice_mut(..)?),
            &|buffer| stream.copy(&fives, buffer),
        ];
        for replace in replacements {
            let (_, mut buffer) = failed(fx, 2)?;
            replace(&mut buffer)?;
            assert_eq!(stream.download(&buffer)?, [5; 2]);
        }
        let (_, mut buffer) = failed(fx, 2)?;
        assert_failed(stream.download(&buffer));
        stream.fill(&mut buffer.slice_mut(..1)?, 5)?;
        assert_failed(stream.download(&buffer));
        // A kernel may read what it writes, although the program knows of the failure by now.
        kernels.increment(&stream, &mut buffer)?;
        assert_failed(stream.download(&buffer));
        interop::declare(&stream, &[Argument::overwrites(&buffer)])?;
        kernels.add(&stream, &ones, &ones, &mut buffer)?;
        assert_eq!(stream.download(&buffer)?, [2; 2]);
        Ok(())
    })
}

/// Like [`failed`], once a wait has given the error.
fn reported(fx: &Fixture, len: usize) -> Outcome<(Stream, Buffer<u32>)> {
    failed(fx, len).inspect(|(stream, _)| assert_failed(stream.synchronize()))
}

fn replay_once(stream: &Stream, record: impl FnOnce(&Stream) -> polygpu::Result<()>) -> Outcome {
    let graph = stream.context().capture(|capture| record(capture))?.0.instantiate()?;
    // SAFETY: these graphs have no kernel.
    Ok(unsafe { stream.replay(&graph) }?)
}

fn work_on_some_of_a_failed_result_leaves_it_failed(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let ((stream, mut buffer), reader) = (reported(fx, 2)?, fx.stream()?);
        interop::declare(&stream, &[Argument::overwrites(buffer.slice(..1)?)])?;
        assert_failed(stream.download(&buffer));
        replay_once(&stream, |it| it.fill(&mut buffer.slice_mut(..1)?, 5))?;
        assert_failed(stream.download(&buffer));
        replay_once(&stream, |it| it.fill(&mut buffer, 5))?;
        assert_eq!(reader.download(&buffer)?, [5; 2]);
        Ok(())
    })
}

fn work_that_builds_on_a_reported_failure_fails(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, mut buffer) = reported(fx, 2)?;
        let mut copy = stream.zeros(2)?;
        interop::declare(&stream, &[Argument::writes(&buffer)])?;
        assert_failed(stream.download(&buffer));
        replay_once(&stream, |it| it.copy(&buffer, &mut copy).and(it.fill(&mut buffer, 0)))?;
        assert_failed(stream.download(&copy));
        if fx.backend == Backend::Host {
            let (blas, a) = (Blas::new(&fx.context)?, stream.upload(&[1f32])?);
            let (mut c, product) = (copy.split_at(1)?.0.cast::<f32>()?, Gemm::row_major(1, 1, 1));
            blas.gemm(&stream, &product.beta(1.0), &a, &a, &mut c)?;
            assert_failed(stream.download(&c));
            let rank =
                Communicator::for_contexts(std::slice::from_ref(&fx.context), &Options::new())?;
            rank[0].all_reduce_in_place(&stream, &mut c, Reduction::Sum)?;
            assert_failed(stream.download(&c));
            blas.gemm(&stream, &Gemm::row_major(1, 1, 1), &a, &a, &mut c)?;
            assert_eq!(stream.download(&c)?, [1.0]);
        }
        Ok(())
    })
}

fn a_report_does_not_cover_later_uses_of_a_failed_resource(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (kernels, stream, link) = (fx.basic()?, fx.stream()?, Link::new(&fx.context)?);
        link.fail();
        for _ in 0..2 {
            let mut received = stream.zeros(1)?;
            link.receive(&stream, &received)?;
            kernels.increment(&stream, &mut received)?;
            assert_failed(fx.stream()?.download(&received));
        }
        Ok(())
    })
}

fn a_variable_passes_a_failed_result_on(fx: &Fixture) -> Outcome {
    const SOURCE: &str = r#"__device__ unsigned scale;
        extern "C" __global__ void get(unsigned* out) { *out = scale; }"#;
    isolated(fx, || {
        let (module, (stream, buffer)) = (fx.context.compile(SOURCE)?, failed(fx, 1)?);
        let (get, mut scale) = (module.kernel::<(InOut<u32>,)>("get")?, module.global("scale")?);
        let through_a_kernel = || {
            let reader = fx.context.stream()?;
            let mut out = reader.zeros(1)?;
            // SAFETY: the kernel writes one element.
            unsafe { reader.launch(&get, Launch::new(1, 1), (&mut out,))? };
            reader.download(&out)
        };
        stream.copy(&buffer, &mut scale)?;
        assert_failed(through_a_kernel());
        assert_failed(fx.stream()?.download(&scale));
        stream.fill(&mut scale, 3)?;
        assert_eq!(through_a_kernel()?, [3]);
        Ok(())
    })
}

fn a_pools_new_buffer_has_no_failure_of_an_old_one(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::VIRTUAL_MEMORY)?;
    isolated(fx, || {
        let (pool, (stream, source)) = (fx.context.sleeping_pool()?, failed(fx, 2)?);
        let (_neighbour, mut old) = (pool.alloc::<u32>("a", 2)?, pool.alloc("a", 2)?);
        stream.copy(&source, &mut old)?;
        assert_failed(stream.synchronize());
        let address = old.device_ptr().address();
        drop(old);
        let mut new = pool.alloc::<u32>("a", 2)?;
        assert_eq!(new.device_ptr().address(), address);
        stream.fill(&mut new.slice_mut(..1)?, 5)?;
        assert_eq!(stream.download(&new.slice(..1)?)?, [5]);
        Ok(())
    })
}

fn a_graphs_temporaries_keep_no_failure_but_its_inputs_do(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (kernels, (stream, mut outside)) = (fx.basic()?, reported(fx, 2)?);
        let mut out = stream.zeros(2)?;
        let (graph, mut state) = fx.context.capture(|capture| {
            let (mut state, mut sum) = (capture.alloc(2)?, capture.alloc(2)?);
            kernels.increment(capture, &mut state)?;
            kernels.add(capture, &outside, &state, &mut sum)?;
            capture.copy(&sum, &mut out).map(|()| state)
        })?;
        let graph = graph.instantiate()?;
        // SAFETY: every buffer of the graph has two elements.
        let replay = || unsafe { stream.replay(&graph) }.and_then(|()| stream.download(&out));
        stream.fill(&mut state, 0)?;
        assert_failed(replay());
        stream.copy(&outside, &mut state)?;
        stream.fill(&mut outside, 5)?;
        assert_failed(replay());
        stream.fill(&mut state, 0)?;
        assert_eq!(replay()?, [6; 2]);
        Ok(())
    })
}

fn the_parts_of_a_temporary_keep_no_failure(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, mut outside) = reported(fx, 2)?;
        let mut out = stream.zeros(1)?;
        let (graph, ()) = fx.context.capture(|capture| {
            let mut both = capture.alloc(2)?;
            capture.copy(&outside, &mut both)?;
            capture.copy(&both.split_at(1)?.0, &mut out)
        })?;
        let graph = graph.instantiate()?;
        // SAFETY: the graph has no kernel.
        let replay = || unsafe { stream.replay(&graph) }.and_then(|()| stream.download(&out));
        assert_failed(replay());
        stream.fill(&mut outside, 5)?;
        assert_eq!(replay()?, [5]);
        Ok(())
    })
}

fn an_update_that_no_longer_overwrites_clears_no_failure(fx: &Fixture) -> Outcome {
    const SOURCE: &str = r#"extern "C" __global__ void set(unsigned* to) { *to = 5; }"#;
    isolated(fx, || {
        let set = fx.context.compile(SOURCE)?.kernel::<Dynamic>("set")?;
        let ((stream, buffer), one) = (reported(fx, 1)?, Launch::new(1, 1));
        // SAFETY: the kernel writes one element.
        let (graph, token) = fx.context.capture(|it| unsafe {
            it.launch_with_token(&set, one, &[Argument::overwrites(&buffer)])
        })?;
        let replay_with = |argument| {
            let mut executable = graph.instantiate()?;
            // SAFETY: as above.
            unsafe { executable.update(&token, one, &[argument]).and(stream.replay(&executable)) }?;
            stream.download(&buffer)
        };
        assert_failed(replay_with(Argument::writes(&buffer)));
        assert_eq!(replay_with(Argument::overwrites(&buffer))?, [5]);
        Ok(())
    })
}

fn what_a_graph_may_carry_to_its_next_replay_stays_failed(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        for is_promised in [false, true] {
            let (kernels, (stream, mut input)) = (fx.basic()?, reported(fx, 2)?);
            let options = CaptureOptions::new().writes_before_reading(is_promised);
            let (graph, mut kept) = fx.context.capture_with(&options, |capture| {
                let mut kept = capture.alloc(2)?;
                kernels.add(capture, &input, &input, &mut kept).map(|()| kept)
            })?;
            let graph = graph.instantiate()?;
            // SAFETY: both buffers have two elements.
            let replay = || unsafe { stream.replay(&graph) };
            replay()?;
            stream.fill(&mut input, 2)?;
            replay()?;
            if !is_promised {
                assert_failed(stream.download(&kept));
                stream.fill(&mut kept, 0).and_then(|()| replay())?;
            }
            assert_eq!(fx.stream()?.download(&kept)?, [4; 2]);
        }
        Ok(())
    })
}

fn each_replay_of_a_failed_resource_fails(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, link) = (fx.stream()?, Link::new(&fx.context)?);
        let mut received = stream.zeros(1)?;
        let capture = fx.context.begin_capture(&Default::default())?;
        capture.fill(&mut received, 7)?;
        link.receive(&capture, &received)?;
        let graph = capture.end()?.instantiate()?;
        // SAFETY: the graph has no kernel.
        let replay = || unsafe { stream.replay(&graph) }.and_then(|()| stream.download(&received));
        assert_eq!(replay()?, [7]);
        link.fail();
        (0..2).for_each(|_| assert_failed(replay()));
        Ok(())
    })
}

fn a_replay_passes_a_failed_result_on(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        let (stream, link) = (fx.stream()?, Link::new(&fx.context)?);
        // So many that a replay is not entered in each one's tracker.
        let mut outputs = (0..40).map(|_| stream.zeros(1)).collect::<Result<Vec<_>, _>>()?;
        let mut received = stream.upload(&[7])?;
        let (graph, ()) = fx.context.capture(|capture| {
            outputs.iter_mut().try_for_each(|output| capture.copy(&received, output))
        })?;
        let graph = graph.instantiate()?;
        // SAFETY: the graph has no kernel.
        let replay = || (0..3).try_for_each(|_| unsafe { stream.replay(&graph) });
        replay()?;
        link.fail();
        link.receive(&stream, &received)?;
        replay()?;
        outputs.iter().for_each(|output| assert_failed(stream.download(output)));
        stream.fill(&mut received, 8)?;
        replay()?;
        assert_eq!(stream.download(&outputs[39])?, [8]);
        Ok(())
    })
}

fn a_failure_on_a_dropped_stream_reaches_the_context(fx: &Fixture) -> Outcome {
    isolated(fx, || {
        drop(failed(fx, 1)?);
        assert_failed(fx.context.synchronize());
        Ok(fx.context.synchronize()?)
    })
}

/// Kills `context`, while `stream` of it is inside a call that lasts until the result is dropped.
fn kill_during_a_call(
    stream: &Stream,
    uses: &[Argument<'_>],
    meanwhile: impl FnOnce() -> polygpu::Result<()>,
) -> Outcome<std::sync::mpsc::Sender<()>> {
    let (entered, has_entered) = std::sync::mpsc::channel();
    let (leave, may_leave) = std::sync::mpsc::channel::<()>();
    let may_leave = std::sync::Mutex::new(may_leave);
    let call = move || _ = (entered.send(()), may_leave.lock().map(|it| it.recv()));
    interop::enqueue_on_cpu(stream, uses, call)?;
    meanwhile()?;
    has_entered.recv()?;
    let other = stream.context().stream()?;
    interop::enqueue_on_cpu(&other, &[], || panic!("on purpose"))?;
    assert_error(other.synchronize(), ErrorKind::DeviceFault, &["panicked"]);
    Ok(leave)
}

fn a_dead_contexts_work_keeps_the_memory_that_it_can_still_reach(fx: &Fixture) -> Outcome {
    require(
        fx.backend == Backend::Host,
        "only the host has work that outlives its context's fault",
    )?;
    fx.isolated(|| {
        let (dying, healthy) = two_devices(fx)?;
        dying.enable_peer_access(&healthy)?;
        let (stream, free) = (dying.stream()?, healthy.free_memory()?);
        let source = healthy.alloc_uncached::<u8>(8 * MIB)?;
        let call = kill_during_a_call(&stream, &[Argument::reads(&source)], || Ok(()))?;
        drop((source, stream));
        healthy.synchronize()?;
        assert!(!healthy.try_trim()? && healthy.free_memory()? == free - 8 * MIB);
        drop(call);
        healthy.trim()?;
        assert_eq!(healthy.free_memory()?, free);
        Ok(())
    })
}

fn a_dead_contexts_unfinished_copy_fails_its_target(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only the host has one context die alone")?;
    fx.isolated(|| {
        let (dying, healthy) = two_devices(fx)?;
        let (theirs, ours, reader) = (dying.stream()?, healthy.stream()?, healthy.stream()?);
        let (mut result, input) = (theirs.zeros::<u32>(1)?, ours.upload(&[3u32])?);
        let (mut pushed, mut pulled) = (ours.zeros::<u32>(1)?, ours.zeros::<u32>(1)?);
        let call = kill_during_a_call(&theirs, &[], || {
            theirs.copy_across(&input, &mut result)?;
            theirs.copy_across(&result, &mut pushed)?;
            ours.copy_across(&result, &mut pulled)
        })?;
        drop((call, theirs, result, dying));
        for target in [&mut pushed, &mut pulled] {
            assert_error(reader.download(target), ErrorKind::DeviceFault, &["panicked"]);
            reader.copy(&input, target)?;
            assert_eq!(reader.download(target)?, [3]);
        }
        Ok(())
    })
}
