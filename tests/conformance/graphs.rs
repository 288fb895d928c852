//! Capturing, inspecting, replaying and updating graphs.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use polygpu::graph::{Executable, NodeKind};
use polygpu::{Argument, Backend, Copy2d, Dynamic, ErrorKind, In, InOut, Launch, Stream};

use crate::harness::*;

tests![
    nothing_runs_until_a_replay,
    an_empty_graph_replays,
    uploads_copies_and_fills_are_replayed,
    a_pinned_buffer_feeds_each_replay,
    a_replay_is_ordered_with_other_streams,
    forks_are_ordered_only_where_they_share_a_buffer,
    a_fork_can_wait_for_what_polygpu_cannot_see,
    nodes_have_their_kinds_and_parameters,
    a_token_changes_arguments_and_dimensions,
    queued_replays_keep_their_arguments,
    an_updated_launch_orders_its_new_buffer,
    a_refused_update_changes_nothing,
    temporaries_are_reused_within_a_capture_and_by_nobody_else,
    threads_can_capture_and_replay_at_once,
];

/// A replay of a graph whose launches came from `Basic`, or are justified where they are captured.
pub fn replay(stream: &Stream, executable: &Executable) -> polygpu::Result<()> {
    // SAFETY: none of the suite's captured kernels takes an index or a size from a buffer.
    unsafe { stream.replay(executable) }
}

fn nothing_runs_until_a_replay(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?);
    let mut values = stream.upload(&[10, 20])?;
    let (graph, ()) = fx
        .context
        .capture(|capture| (0..3).try_for_each(|_| kernels.increment(capture, &mut values)))?;
    let executable = graph.instantiate()?;
    assert_eq!(stream.download(&values)?, [10, 20]);
    (0..100).try_for_each(|_| replay(&stream, &executable))?;
    assert_eq!(stream.download(&values)?, [310, 320]);
    Ok(())
}

fn an_empty_graph_replays(fx: &Fixture) -> Outcome {
    let (graph, returned) = fx.context.capture(|_| Ok(7))?;
    assert_eq!((graph.nodes()?.len(), returned), (0, 7));
    let stream = fx.stream()?;
    replay(&stream, &graph.instantiate()?)?;
    fx.basic()?.check(&stream)
}

fn uploads_copies_and_fills_are_replayed(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let (mut out, mut wide) = (stream.zeros::<u32>(12)?, stream.zeros::<[u32; 3]>(5)?);
    let (graph, ()) = fx.context.capture(|capture| {
        let mut data = [1, 2, 3, 4];
        let uploaded = capture.upload(&data)?;
        data.fill(0);
        capture.fill(&mut out, 0x0102_0304)?;
        capture.fill(&mut wide, [7, 8, 9])?;
        capture.copy(&uploaded, &mut out.slice_mut(..4)?)?;
        capture.copy_2d(&uploaded, &mut out.slice_mut(4..)?, Copy2d::new(2, 2).target_pitch(4))
    })?;
    let (executable, f) = (graph.instantiate()?, 0x0102_0304);
    for _ in 0..2 {
        replay(&stream, &executable)?;
        assert_eq!(stream.download(&out)?, [1, 2, 3, 4, 1, 2, f, f, 3, 4, f, f]);
        assert_eq!(stream.download(&wide)?, [[7, 8, 9]; 5]);
        stream.fill(&mut out, 0)?;
        stream.fill(&mut wide, [0; 3])?;
    }
    Ok(())
}

fn a_pinned_buffer_feeds_each_replay(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?.hurried(10));
    let (mut input, mut output) =
        (fx.context.alloc_pinned::<u32>(1)?, fx.context.alloc_pinned::<u32>(1)?);
    let (graph, ()) = fx.context.capture(|capture| {
        let mut value = capture.alloc(1)?;
        kernels.delay(capture)?;
        capture.copy(&input, &mut value)?;
        kernels.increment(capture, &mut value)?;
        capture.copy(&value, &mut output)
    })?;
    let executable = graph.instantiate()?;
    for round in [10, 20] {
        input.write()?[0] = round;
        replay(&stream, &executable)?;
        input.write()?[0] = 0;
        assert_eq!(*output.read()?, [round + 1]);
    }
    let _guard = input.write()?;
    assert_error(replay(&stream, &executable), ErrorKind::InvalidState, &[]);
    Ok(())
}

fn a_replay_is_ordered_with_other_streams(fx: &Fixture) -> Outcome {
    let (kernels, data) = (fx.basic()?, words(1, 100));
    let [before, during, writer, reader] = [fx.stream()?, fx.stream()?, fx.stream()?, fx.stream()?];
    let (source, mut input, mut output) =
        (before.upload(&data)?, before.zeros(100)?, before.zeros(100)?);
    let (graph, ()) =
        fx.context.capture(|capture| kernels.slow_copy(capture, &input, &mut output))?;
    let executable = graph.instantiate()?;
    kernels.delay(&before)?;
    kernels.slow_copy(&before, &source, &mut input)?;
    replay(&during, &executable)?;
    writer.fill(&mut input, 0)?;
    assert_same(&reader.download(&output)?, &data);
    Ok(())
}

fn forks_are_ordered_only_where_they_share_a_buffer(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?.hurried(10));
    let mut source = stream.upload(&[1, 2])?;
    let (mut left, mut right, mut sum) = (stream.zeros(2)?, stream.zeros(2)?, stream.zeros(2)?);
    let (graph, ()) = fx.context.capture(|main| {
        kernels.increment(main, &mut source)?;
        let (side, last) = (main.fork()?, main.fork()?);
        kernels.slow_copy(main, &source, &mut left)?;
        kernels.slow_copy(&side, &source, &mut right)?;
        kernels.add(&last, &left, &right, &mut sum)
    })?;
    let nodes = graph.nodes()?;
    let copies = nodes.iter().filter(|node| {
        node.kernel.as_ref().is_some_and(|kernel| kernel.name.as_deref() == Some("slow_copy"))
    });
    let firsts: Vec<_> = copies.map(|node| &node.dependencies).collect();
    // Before 7.2, HIP gets a chain, since it may crash on branches.
    let is_chain = fx.backend == Backend::Rocm;
    assert!(firsts.len() == 2 && firsts.iter().all(|nodes| nodes.len() == 1), "{nodes:?}");
    assert_eq!(firsts[0] != firsts[1], is_chain, "{nodes:?}");
    let executable = graph.instantiate()?;
    for expected in [[4, 6], [6, 8]] {
        replay(&stream, &executable)?;
        assert_eq!(stream.download(&sum)?, expected);
    }
    Ok(())
}

fn a_fork_can_wait_for_what_polygpu_cannot_see(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    let (stream, kernels) = (fx.stream()?, fx.basic()?);
    let (source, mut target) = (stream.upload(&[5])?, stream.zeros(1)?);
    let (graph, ()) = fx.context.capture(|main| {
        let side = main.fork()?;
        // SAFETY: both have one element, and outlive the download.
        unsafe { kernels.hidden_slow_copy(&side, source.device_ptr(), target.device_ptr(), 1)? };
        main.wait_for(&side)?;
        kernels.increment(main, &mut target)
    })?;
    replay(&stream, &graph.instantiate()?)?;
    assert_eq!(stream.download(&target)?, [6]);
    Ok(())
}

fn nodes_have_their_kinds_and_parameters(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let increment = fx.module(BASIC)?.kernel::<(InOut<u32>, u32)>("increment")?;
    let (mut a, mut b) = (stream.alloc(64)?, stream.alloc(64)?);
    let (graph, ()) = fx.context.capture(|capture| {
        capture.fill(&mut a, 1)?;
        // SAFETY: the buffer has 64 elements.
        unsafe { capture.launch(&increment, Launch::new(2, 32).shared_bytes(16), (&mut a, 64))? };
        capture.copy(&a, &mut b)
    })?;
    let nodes = graph.nodes()?;
    let find =
        |kind| nodes.iter().position(|node| node.kind == kind).expect("there is one of each");
    let (fill, launch, copy) = (find(NodeKind::Fill), find(NodeKind::Kernel), find(NodeKind::Copy));
    assert_eq!(nodes.len(), 3);
    assert_eq!(
        [fill, launch, copy].map(|at| &nodes[at].dependencies[..]),
        [&[][..], &[fill], &[launch]]
    );
    let kernel = nodes[launch].kernel.as_ref().expect("a launch has parameters");
    assert_eq!(kernel.name.as_deref(), Some("increment"));
    assert_eq!((kernel.grid, kernel.block, kernel.shared_bytes), ([2, 1, 1], [32, 1, 1], 16));
    let arguments =
        vec![a.device_ptr().address().to_ne_bytes().to_vec(), 64u32.to_ne_bytes().to_vec()];
    assert_eq!(kernel.arguments, Some(arguments));

    let dot = graph.to_dot()?;
    for part in
        ["digraph", "increment", &format!("n{fill} -> n{launch}"), &format!("n{launch} -> n{copy}")]
    {
        assert!(dot.contains(part), "`{part}` is missing from {dot}");
    }
    Ok(())
}

fn a_token_changes_arguments_and_dimensions(fx: &Fixture) -> Outcome {
    let (stream, increment) = (fx.stream()?, fx.module(BASIC)?.kernel::<Dynamic>("increment")?);
    let (first, second) = (stream.zeros::<u32>(6)?, stream.zeros::<u32>(6)?);
    let list = |buffer, n: u32| [Argument::writes(buffer), Argument::value(n)];
    // SAFETY: no count is over 6.
    unsafe {
        let (graph, token) = fx.context.capture(|capture| {
            capture.launch_with_token(&increment, Launch::new(1, 2), &list(&first, 6))
        })?;
        let (mut changed, as_captured) = (graph.instantiate()?, graph.instantiate()?);
        changed.update(&token, Launch::new(2, 2), &list(&first, 6))?;
        stream.replay(&changed)?;
        changed.update(&token, Launch::new(2, 3), &list(&second, 5))?;
        stream.replay(&changed)?;
        stream.replay(&as_captured)?;
    }
    assert_eq!(stream.download(&first)?, [2, 2, 1, 1, 0, 0]);
    assert_eq!(stream.download(&second)?, [1, 1, 1, 1, 1, 0]);
    Ok(())
}

fn queued_replays_keep_their_arguments(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let increment = fx.module(BASIC)?.kernel::<(InOut<u32>, u32)>("increment")?;
    let (mut values, launch) = (stream.zeros(50)?, Launch::linear(50));
    // SAFETY: no count is over 50.
    unsafe {
        let (graph, token) = fx
            .context
            .capture(|capture| capture.launch_with_token(&increment, launch, (&mut values, 0)))?;
        let mut executable = graph.instantiate()?;
        fx.basic()?.delay(&stream)?;
        for n in 1..=50 {
            executable.update(&token, launch, (&mut values, n))?;
            stream.replay(&executable)?;
        }
    }
    assert_same(&stream.download(&values)?, &(1..=50).rev().collect::<Vec<_>>());
    Ok(())
}

fn an_updated_launch_orders_its_new_buffer(fx: &Fixture) -> Outcome {
    let (stream, other, kernels) = (fx.stream()?, fx.stream()?, fx.basic()?);
    let add = fx.module(BASIC)?.kernel::<(In<u32>, In<u32>, InOut<u32>, u32)>("add")?;
    let (old, mut new, mut sum) = (stream.upload(&[21])?, stream.zeros(1)?, stream.zeros(1)?);
    // SAFETY: each buffer has one element.
    unsafe {
        let one = Launch::new(1, 1);
        let (graph, token) = fx
            .context
            .capture(|capture| capture.launch_with_token(&add, one, (&old, &old, &mut sum, 1)))?;
        let mut executable = graph.instantiate()?;
        kernels.slow_copy(&other, &old, &mut new)?;
        executable.update(&token, one, (&new, &new, &mut sum, 1))?;
        drop(new);
        let _overwritten = other.zeros::<u32>(1)?;
        stream.replay(&executable)?;
    }
    assert_eq!(stream.download(&sum)?, [42]);
    Ok(())
}

fn a_refused_update_changes_nothing(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let increment = fx.module(BASIC)?.kernel::<(InOut<u32>, u32)>("increment")?;
    let (mut values, one) = (stream.zeros(1)?, Launch::new(1, 1));
    // SAFETY: the buffer has one element.
    unsafe {
        let mut record = || {
            fx.context
                .capture(|capture| capture.launch_with_token(&increment, one, (&mut values, 1)))
        };
        let ((graph, token), (_, foreign)) = (record()?, record()?);
        let mut executable = graph.instantiate()?;
        for (token, launch, kind, mention) in [
            (&foreign, one, ErrorKind::InvalidArgument, "another graph"),
            (&token, Launch::linear(0), ErrorKind::InvalidLaunch, "empty grid"),
            (&token, Launch::new(1, 1 << 20), ErrorKind::InvalidLaunch, "limit"),
        ] {
            assert_error(executable.update(token, launch, (&mut values, 0)), kind, &[mention]);
        }
        stream.replay(&executable)?;
    }
    assert_eq!(stream.download(&values)?, [1]);
    Ok(())
}

fn temporaries_are_reused_within_a_capture_and_by_nobody_else(fx: &Fixture) -> Outcome {
    let (stream, kernels) = (fx.stream()?, fx.basic()?);
    let mut total = stream.upload(&[1; 1000])?;
    let (graph, mut addresses) = fx.context.capture(|capture| {
        let mut addresses = Vec::new();
        for _ in 0..5 {
            let mut doubled = capture.alloc(1000)?;
            kernels.add(capture, &total, &total, &mut doubled)?;
            capture.copy(&doubled, &mut total)?;
            addresses.push(doubled.device_ptr());
        }
        Ok(addresses)
    })?;
    addresses.dedup();
    assert_eq!(addresses.len(), 1);
    let executable = graph.instantiate()?;
    drop(graph);
    let bystanders = (0..8).map(|_| stream.zeros::<u32>(1000)).collect::<Result<Vec<_>, _>>()?;
    replay(&stream, &executable)?;
    replay(&stream, &executable)?;
    assert_same(&stream.download(&total)?, &[1024; 1000]);
    for bystander in &bystanders {
        assert_same(&stream.download(bystander)?, &[0; 1000]);
    }
    Ok(())
}

fn threads_can_capture_and_replay_at_once(fx: &Fixture) -> Outcome {
    let (stream, kernels, rounds) = (fx.stream()?, fx.basic()?, sized(25, 3));
    let mut count = stream.zeros(1)?;
    let shared =
        fx.context.capture(|capture| kernels.increment(capture, &mut count))?.0.instantiate()?;
    let threads = AtomicU32::new(0);
    on_threads(|_| {
        threads.fetch_add(1, Relaxed);
        let stream = fx.stream()?;
        let mut own = stream.zeros(1)?;
        for _ in 0..rounds {
            let (graph, ()) = fx.context.capture(|capture| {
                replay(&stream, &shared)?;
                kernels.increment(&*capture.fork()?, &mut own)
            })?;
            replay(&stream, &graph.instantiate()?)?;
        }
        assert_eq!(stream.download(&own)?, [rounds]);
        Ok(())
    })?;
    assert_eq!(stream.download(&count)?, [threads.into_inner() * rounds]);
    Ok(())
}
