//! Large captures, the user's own errors in one, and other libraries' captures beside polygpu's work.

use std::ffi::c_void;
use std::ptr::null_mut;

use polygpu::{Backend, Capabilities, ErrorKind, GrowOptions, Probe, interop};
use polygpu_sys::search::Library;
use polygpu_sys::{cuda, hip};

use crate::harness::*;

tests![
    a_chain_over_forks_holds_few_temporaries,
    a_temporary_is_not_reused_on_another_branch,
    a_capture_returns_the_users_own_error,
    a_capture_begins_and_ends_by_calls_on_any_thread,
    a_capture_that_is_dropped_is_discarded,
    each_node_tells_its_own_launch_whatever_lies_between,
    a_foreign_destructor_waits_for_the_last_capture_to_end,
    a_wait_for_the_whole_device_is_refused_and_spoils_no_capture,
    a_capture_within_a_call_that_excludes_captures_is_refused,
    another_librarys_capture_survives_all_work_beside_it,
];

fn a_chain_over_forks_holds_few_temporaries(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, kernels, stream) = (fx.cache_limit(64 * MIB)?, fx.basic()?, fx.stream()?);
    let used = || fx.context.memory_cache_stats().map(|stats| stats.used_bytes);
    let (one, steps, before) = (stream.upload(&[1u32; 64])?, sized(2000, 40), used()?);
    let (graph, sum) = fx.context.capture(|capture| {
        let forks = (0..3).map(|_| capture.fork()).collect::<Result<Vec<_>, _>>()?;
        let mut sum = capture.zeros::<u32>(64)?;
        for fork in forks.iter().cycle().take(steps) {
            let mut next = fork.alloc(64)?;
            kernels.add(fork, &sum, &one, &mut next)?;
            sum = next;
        }
        Ok(sum)
    })?;
    assert!(used()? - before <= 6 * 256, "{} bytes are held", used()? - before);
    // SAFETY: the kernel stays within its buffers.
    unsafe { stream.replay(&graph.instantiate()?)? };
    assert_eq!(stream.download(&sum)?, [steps as u32; 64]);
    Ok(())
}

fn a_temporary_is_not_reused_on_another_branch(fx: &Fixture) -> Outcome {
    require(fx.backend != polygpu::Backend::Rocm, "HIP keeps the chain")?;
    let (graph, addresses) = fx.context.capture(|capture| {
        let fork = capture.fork()?;
        let first = capture.zeros::<u32>(64)?.device_ptr();
        let beside = fork.zeros::<u32>(64)?;
        Ok([first, beside.device_ptr(), capture.zeros::<u32>(64)?.device_ptr()])
    })?;
    assert_ne!(addresses[1], addresses[0], "the fork was put behind the other branch");
    assert_eq!(addresses[2], addresses[0]);
    assert_eq!(graph.nodes()?.len(), 3);
    Ok(())
}

fn a_capture_returns_the_users_own_error(fx: &Fixture) -> Outcome {
    #[derive(Debug, PartialEq)]
    enum Own {
        Device(ErrorKind),
        Shape,
    }
    impl From<polygpu::Error> for Own {
        fn from(error: polygpu::Error) -> Self {
            Self::Device(error.kind())
        }
    }
    let own = fx.context.capture_with(&Default::default(), |capture| {
        capture.zeros::<u8>(1).map_err(Own::from).and(Err::<(), _>(Own::Shape))
    });
    assert_eq!(own.unwrap_err(), Own::Shape);
    let theirs = fx
        .context
        .capture_with(&Default::default(), |capture| Ok::<_, Own>(capture.synchronize()?));
    assert_eq!(theirs.unwrap_err(), Own::Device(ErrorKind::InvalidState));
    fx.check_usable()
}

fn a_capture_begins_and_ends_by_calls_on_any_thread(fx: &Fixture) -> Outcome {
    let (kernels, stream) = (fx.basic()?, fx.stream()?);
    let (mut values, capture) = (stream.zeros(2)?, fx.context.begin_capture(&Default::default())?);
    let (as_stream, fork) = (polygpu::Stream::clone(&capture), capture.fork()?);
    kernels.increment(&as_stream, &mut values).and(kernels.increment(&fork, &mut values))?;
    assert_error(fork.end(), ErrorKind::InvalidArgument, &["fork"]);
    let graph = std::thread::spawn(|| capture.end()).join().expect("it does not panic")?;
    assert_error(as_stream.fill(&mut values, 9), ErrorKind::InvalidState, &["ended"]);
    // SAFETY: the kernel stays within its buffer.
    unsafe { stream.replay(&graph.instantiate()?)? };
    assert_eq!(stream.download(&values)?, [2, 2]);
    Ok(())
}

fn a_capture_that_is_dropped_is_discarded(fx: &Fixture) -> Outcome {
    let capture = fx.context.begin_capture(&Default::default())?;
    let fork = capture.fork()?;
    drop(capture);
    assert_error(fork.zeros::<u8>(1), ErrorKind::InvalidState, &["ended"]);
    Ok(interop::synchronize(&fx.context)?)
}

fn each_node_tells_its_own_launch_whatever_lies_between(fx: &Fixture) -> Outcome {
    let increment = fx.module(BASIC)?.kernel::<(polygpu::InOut<u32>, u32)>("increment")?;
    let mut values = fx.stream()?.zeros::<u32>(32)?;
    let capture = fx.context.begin_capture(&Default::default())?;
    for count in 1..=16 {
        let launch = polygpu::Launch::new(1, count);
        // SAFETY: nothing is replayed.
        unsafe {
            match count {
                3 => capture.launch_with_token(&increment, launch, (&mut values, count)).map(drop),
                14 => capture.fork()?.launch(&increment, launch, (&mut values, count)),
                _ => capture.launch(&increment, launch, (&mut values, count)),
            }?;
        }
        match count {
            6 => capture.fill(&mut values, 0)?,
            9 => _ = interop::stream_handle(&capture)?,
            _ => {}
        }
    }
    let kernels: Vec<_> = capture.end()?.nodes()?.into_iter().filter_map(|it| it.kernel).collect();
    assert_eq!(kernels.len(), 16);
    for kernel in kernels {
        assert_eq!(kernel.name.as_deref(), Some("increment"));
        assert_eq!(kernel.arguments.expect("it is ours")[1], kernel.block[0].to_ne_bytes());
    }
    Ok(())
}

fn a_foreign_destructor_waits_for_the_last_capture_to_end(fx: &Fixture) -> Outcome {
    let (sender, destroyed) = std::sync::mpsc::channel();
    let handle =
        interop::Resource::new(&fx.context, move || sender.send(()).expect("it is heard"))?;
    let captures = [(); 2].map(|()| fx.context.begin_capture(&Default::default()));
    drop(handle);
    for capture in captures {
        fx.context.trim()?;
        assert!(destroyed.try_recv().is_err(), "it ran beside a capture");
        capture?.end()?;
    }
    fx.context.trim()?;
    Ok(destroyed.try_recv()?)
}

fn a_wait_for_the_whole_device_is_refused_and_spoils_no_capture(fx: &Fixture) -> Outcome {
    let (graph, sevens) = fx.context.capture(|capture| {
        assert_error(interop::synchronize(&fx.context), ErrorKind::InvalidState, &["capture"]);
        capture.upload(&[7u32; 2])
    })?;
    let stream = fx.stream()?;
    // SAFETY: the graph has no kernel.
    unsafe { stream.replay(&graph.instantiate()?)? };
    interop::synchronize(&fx.context)?;
    assert_eq!(stream.download(&sevens)?, [7; 2]);
    Ok(())
}

fn a_capture_within_a_call_that_excludes_captures_is_refused(fx: &Fixture) -> Outcome {
    let begin = || fx.context.begin_capture(&Default::default());
    let within = interop::outside_captures(&fx.context, begin)?;
    assert_error(within, ErrorKind::InvalidState, &["outside_captures"]);
    Ok(begin()?.end().map(drop)?)
}

/// Captures on `stream` in the global mode, as PyTorch does, while `beside` runs on another thread.
/// Gives the status of the capture's end.
fn capture_globally(
    fx: &Fixture,
    stream: *mut c_void,
    beside: impl FnOnce() -> Outcome + Send,
) -> Outcome<i32> {
    let path = Probe::of(fx.backend)?.library().expect("the backend has loaded").path();
    let run = || std::thread::scope(|scope| scope.spawn(beside).join().expect("the work panicked"));
    // SAFETY: polygpu has the library open for good, the stream is live, and 0 is the global mode.
    unsafe {
        let library = Library::open_file(path)?;
        if fx.backend == Backend::Cuda {
            let (api, stream) = (cuda::Functions::load(&library), cuda::CUstream(stream));
            assert_eq!(
                api.cuStreamBeginCapture.expect("it has it")(stream, Default::default()).0,
                0
            );
            let (ran, mut graph) = (run(), cuda::CUgraph(null_mut()));
            let ended = api.cuStreamEndCapture.expect("it has it")(stream, &mut graph).0;
            ran.map(|()| ended)
        } else {
            let (api, stream) = (hip::Functions::load(&library), hip::hipStream_t(stream));
            assert_eq!(
                api.hipStreamBeginCapture.expect("it has it")(stream, Default::default()).0,
                0
            );
            let (ran, mut graph) = (run(), hip::hipGraph_t(null_mut()));
            let ended = api.hipStreamEndCapture.expect("it has it")(stream, &mut graph).0;
            ran.map(|()| ended)
        }
    }
}

fn another_librarys_capture_survives_all_work_beside_it(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Host, "no other library captures on the CPU")?;
    fx.require(Capabilities::VIRTUAL_MEMORY)?;
    fx.isolated(|| {
        let (context, kernels, theirs, ours) =
            (&fx.context, fx.basic()?, fx.stream()?, fx.stream()?);
        let (pool, small) = (context.sleeping_pool()?, ours.zeros::<u32>(4)?);
        let _weights = pool.alloc::<u8>("weights", MIB)?;
        let chores: [(&str, &(dyn Fn() -> Outcome + Sync)); 11] = [
            ("launch", &|| kernels.check(&ours)),
            ("allocate", &|| Ok(ours.alloc::<u8>(37 * MIB).map(drop)?)),
            ("pin", &|| Ok(context.alloc_pinned::<u8>(3 * MIB).map(drop)?)),
            ("copy", &|| Ok(ours.download(&ours.upload(&vec![1u8; 16 * MIB])?).map(drop)?)),
            ("release", &|| {
                drop(context.alloc_uncached::<u8>(MIB)?);
                Ok(ours.synchronize()?)
            }),
            ("stream", &|| Ok(context.stream()?.download(&small).map(drop)?)),
            ("await", &|| Ok(kernels.delay(&ours).and_then(|()| pollster::block_on(&ours))?)),
            ("compile", &|| Basic::new(&context.compile(BASIC)?).map(drop)),
            ("sleep", &|| Ok(pool.sleep(&["weights"]).and_then(|()| pool.wake_all())?)),
            ("grow", &|| {
                Ok(context.alloc_growable::<u8>(MIB, &GrowOptions::new())?.resize(MIB)?)
            }),
            ("trim", &|| Ok(context.try_trim().map(drop)?)),
        ];
        for (name, chore) in chores {
            // polygpu has work on that stream, and does not know that it has finished.
            drop(theirs.zeros::<u8>(1)?);
            let ended =
                interop::enqueue(&theirs, &[], |stream| capture_globally(fx, stream, chore))??;
            assert_eq!(ended, 0, "`{name}` spoiled the capture");
        }
        Ok(())
    })
}
