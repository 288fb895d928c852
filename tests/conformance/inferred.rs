//! Captures whose edges are inferred from the declared reads and writes.

use fastrand::Rng;
use polygpu::graph::{Capture, CaptureOptions, Graph};
use polygpu::{Argument, Backend, Buffer, DevicePtr, InOut, Indirect, Launch, interop};

use crate::harness::*;

tests![
    a_layer_gets_only_the_edges_that_it_needs,
    parts_of_one_buffer_overlap,
    a_barrier_a_fork_and_a_wait_order_what_is_not_declared,
    what_may_be_shared_unseen_stays_in_order,
    a_module_with_a_table_overlaps_on_request,
    foreign_work_stays_in_order_with_other_foreign_work,
    temporaries_add_no_edge_and_stay_within_a_bound,
    wide_stages_get_edges_in_proportion_to_their_nodes,
    joined_parts_get_edges_in_proportion_to_their_nodes,
    a_launch_can_be_updated,
    random_programs_give_the_results_of_a_chain,
    random_programs_notice_an_edge_that_is_left_out,
];

fn options() -> CaptureOptions {
    CaptureOptions::new().infer_edges(true)
}

fn require_branches(fx: &Fixture) -> Outcome {
    require(fx.backend != Backend::Rocm, "HIP keeps the chain")
}

/// What each node follows, by the order of recording.
fn edges(fx: &Fixture, record: impl FnOnce(&Capture) -> Outcome) -> Outcome<Vec<Vec<usize>>> {
    require_branches(fx)?;
    edges_of(&fx.context.capture_with(&options(), record)?.0)
}

fn edges_of(graph: &Graph) -> Outcome<Vec<Vec<usize>>> {
    Ok(graph.nodes()?.into_iter().map(|node| node.dependencies).collect())
}

fn buffers<const N: usize>(fx: &Fixture) -> Outcome<[Buffer<u32>; N]> {
    let stream = fx.stream()?;
    let all = (0..N).map(|_| stream.zeros(4)).collect::<Result<Vec<_>, _>>()?;
    Ok(all.try_into().expect("there are that many"))
}

fn a_layer_gets_only_the_edges_that_it_needs(fx: &Fixture) -> Outcome {
    require_branches(fx)?;
    let (kernels, [mut x, mut q, mut k, weights]) = (fx.basic()?, buffers(fx)?);
    let (graph, ()) = fx.context.capture_with(&options(), |capture| {
        (0..2).try_for_each(|_| {
            kernels.add(capture, &x, &weights, &mut q)?;
            kernels.add(capture, &x, &weights, &mut k)?;
            kernels.add(capture, &q, &k, &mut x)
        })
    })?;
    assert_eq!(edges_of(&graph)?, [vec![], vec![], vec![0, 1], vec![2], vec![2], vec![3, 4]]);
    let dot = graph.to_dot()?;
    assert!(dot.contains("n2 -> n4;") && !dot.contains("n3 -> n4;"), "{dot}");
    Ok(())
}

fn parts_of_one_buffer_overlap(fx: &Fixture) -> Outcome {
    let found = edges(fx, |capture| {
        let (mut low, mut high) = capture.zeros::<u32>(8)?.split_at(4)?;
        capture.fill(&mut low, 1)?;
        capture.fill(&mut high, 2)?;
        Ok(capture.fill(&mut low.join(high)?, 3)?)
    })?;
    assert_eq!(found, [vec![], vec![0], vec![0], vec![1, 2]]);
    Ok(())
}

fn a_barrier_a_fork_and_a_wait_order_what_is_not_declared(fx: &Fixture) -> Outcome {
    let mut all = buffers::<7>(fx)?.into_iter();
    let found = edges(fx, |capture| {
        let mut fill = |on: &Capture| on.fill(&mut all.next().expect("there are enough"), 1);
        fill(capture).and(fill(capture)).and(capture.barrier())?;
        fill(capture)?;
        let fork = capture.fork()?;
        fill(&fork).and(fill(&fork)).and(fill(capture))?;
        Ok(capture.wait_for(&fork).and(fill(capture))?)
    })?;
    assert_eq!(found, [vec![], vec![], vec![0, 1], vec![2], vec![2], vec![0, 1], vec![3, 4]]);
    Ok(())
}

fn what_may_be_shared_unseen_stays_in_order(fx: &Fixture) -> Outcome {
    let stateful =
        "__device__ unsigned count; __global__ void next(unsigned* to) { *to = ++count; }";
    let plain = r#"__constant__ unsigned step = 1;
        __global__ void next(unsigned* to) { if (*to == 99) printf("%f", sinf(*to)); *to += step; }"#;
    let one = Launch::new(1, 1);
    let twice = |source, between: &dyn Fn(&Capture, &polygpu::Module) -> Outcome| {
        let (module, [mut a, mut b]) = (fx.context.compile(source)?, buffers(fx)?);
        let next = module.kernel::<(InOut<u32>,)>("next")?;
        // SAFETY: the kernel touches one word.
        edges(fx, |capture| unsafe {
            capture.launch(&next, one, (&mut a,))?;
            between(capture, &module)?;
            Ok(capture.launch(&next, one, (&mut b,))?)
        })
    };
    assert_eq!(twice(stateful, &|_, _| Ok(()))?, [vec![], vec![0]]);
    let chain = [vec![], vec![0], vec![1]];
    assert_eq!(
        twice(plain, &|capture, it| Ok(capture.fill(&mut it.global::<u32>("step")?, 2)?))?,
        chain
    );
    // Only NVIDIA's images tell a `__constant__` from a variable that kernels write.
    let plain = &plain.replace("__constant__", "constexpr");
    assert_eq!(twice(plain, &|_, _| Ok(()))?, [vec![], vec![]]);

    let [other] = buffers(fx)?;
    let by_address = |capture: &Capture, module: &polygpu::Module, declares| {
        let (next, arguments) =
            (module.kernel::<(DevicePtr<u32>,)>("next")?, (other.device_ptr(),));
        // SAFETY: the kernel touches one word, and the graph never runs.
        Ok(unsafe {
            match declares {
                true => capture.launch(&next, one, Indirect::new(arguments).writes(&other)),
                false => capture.launch(&next, one, arguments),
            }
        }?)
    };
    assert_eq!(twice(plain, &|capture, module| by_address(capture, module, false))?, chain);
    assert_eq!(twice(plain, &|capture, module| by_address(capture, module, true))?, [[]; 3]);
    assert_eq!(
        twice(plain, &|capture, _| Ok(interop::stream_handle(capture).map(drop)?))?,
        chain[..2]
    );
    Ok(())
}

fn a_module_with_a_table_overlaps_on_request(fx: &Fixture) -> Outcome {
    require_branches(fx)?;
    let source = "__device__ unsigned table[2] = {5, 7};
        __global__ void look(unsigned* to) { *to = table[*to & 1]; }";
    let look = fx.context.compile(source)?.kernel::<(InOut<u32>,)>("look")?;
    let mut targets: [_; 2] = buffers(fx)?;
    for ignores in [false, true] {
        let (graph, ()) =
            fx.context.capture_with(&options().ignore_variables(ignores), |capture| {
                // SAFETY: the kernel touches one word.
                targets
                    .iter_mut()
                    .try_for_each(|it| unsafe { capture.launch(&look, Launch::new(1, 1), (it,)) })
            })?;
        assert_eq!(graph.to_dot()?.contains("->"), !ignores);
    }
    Ok(())
}

fn foreign_work_stays_in_order_with_other_foreign_work(fx: &Fixture) -> Outcome {
    let [a, b, mut c, mut workspace, mut other] = buffers(fx)?;
    let found = edges(fx, |capture| {
        interop::enqueue(capture, &[Argument::writes(&a)], |_| capture.fill(&mut workspace, 1))??;
        capture.fill(&mut c, 1)?;
        interop::enqueue(capture, &[Argument::writes(&b)], |_| capture.fill(&mut other, 1))??;
        Ok(capture.copy(&b, &mut c)?)
    })?;
    assert_eq!(found, [vec![], vec![], vec![0], vec![1, 2]]);
    Ok(())
}

fn temporaries_add_no_edge_and_stay_within_a_bound(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, kernels, len) = (fx.cache_limit(usize::MAX)?, fx.basic()?, MIB / 2);
    let used = || fx.context.memory_cache_stats().map(|stats| stats.used_bytes);
    let (before, mut held) = (used()?, 0);
    let found = edges(fx, |capture| {
        let mut x = capture.zeros::<u32>(len)?;
        for _ in 0..20 {
            let (mut q, mut k) = (capture.alloc(len)?, capture.alloc(len)?);
            kernels.add(capture, &x, &x, &mut q)?;
            kernels.add(capture, &x, &x, &mut k)?;
            x = capture.alloc(len)?;
            kernels.add(capture, &q, &k, &mut x)?;
        }
        // These depend on nothing, so only the bound makes them share.
        (0..50).try_for_each(|_| capture.zeros::<u32>(len).map(drop))?;
        held = used()? - before;
        Ok(())
    })?;
    for first in (1..61).step_by(3) {
        assert_eq!(
            found[first..first + 3],
            [vec![first - 1], vec![first - 1], vec![first, first + 1]]
        );
    }
    assert!(held <= 2 * 4 * (4 * len), "{held} bytes are held");
    Ok(())
}

fn wide_stages_get_edges_in_proportion_to_their_nodes(fx: &Fixture) -> Outcome {
    let width = sized(2000, 40);
    let mut parts = fx.stream()?.alloc::<u32>(2 * width)?.into_chunks(1)?;
    let found = edges(fx, |capture| {
        for stage in parts.chunks_mut(width) {
            stage.iter_mut().try_for_each(|part| capture.fill(part, 1))?;
            capture.barrier()?;
        }
        Ok(())
    })?;
    assert_eq!(found.concat().len(), 2 * width - 1);
    Ok(())
}

fn joined_parts_get_edges_in_proportion_to_their_nodes(fx: &Fixture) -> Outcome {
    require_branches(fx)?;
    let (width, stream) = (200, fx.stream()?);
    let (mut whole, mut copies) =
        (stream.alloc::<u32>(width)?, stream.alloc::<u32>(width * width)?.into_chunks(width)?);
    let capture = fx.context.begin_capture(&options())?;
    // Each read of the whole conflicts with every write of a part, before it and after it.
    for (round, copies) in (1..).zip(copies.chunks_mut(width / 2)) {
        let mut parts = whole.into_chunks(1)?;
        parts.iter_mut().try_for_each(|part| capture.fill(part, round))?;
        let first = parts.remove(0);
        whole = parts.into_iter().try_fold(first, Buffer::join)?;
        copies.iter_mut().try_for_each(|copy| capture.copy(&whole, copy))?;
    }
    let graph = capture.end()?;
    let edges = edges_of(&graph)?;
    assert!(edges.concat().len() <= 3 * edges.len(), "{} edges", edges.concat().len());
    // SAFETY: the graph has no kernel.
    unsafe { stream.replay(&graph.instantiate()?)? };
    for (index, copy) in copies.iter().enumerate() {
        assert_same(&stream.download(copy)?, &vec![1 + (2 * index / width) as u32; width]);
    }
    Ok(())
}

fn a_launch_can_be_updated(fx: &Fixture) -> Outcome {
    let (stream, [mut a, mut b]) = (fx.stream()?, buffers(fx)?);
    let increment = fx.module(BASIC)?.kernel::<(InOut<u32>, u32)>("increment")?;
    let launch = Launch::linear(4);
    // SAFETY: both buffers have four elements, and the update brings no other.
    unsafe {
        let (graph, token) = fx.context.capture_with(&options(), |capture| {
            capture.launch(&increment, launch, (&mut a, 4))?;
            capture.launch_with_token(&increment, launch, (&mut b, 4))
        })?;
        let mut executable = graph.instantiate()?;
        executable.update(&token, launch, (&mut b, 1))?;
        stream.replay(&executable)?;
    }
    assert_eq!([stream.download(&a)?, stream.download(&b)?], [[1; 4], [1, 0, 0, 0]]);
    Ok(())
}

/// Records the program of `seed`, replays it twice, and gives what its lasting buffers hold.
/// With `hides`, some launches declare the wrong memory.
fn run(fx: &Fixture, seed: u64, options: &CaptureOptions, hides: bool) -> Outcome<Vec<Vec<u32>>> {
    const LEN: usize = 32;
    let (kernels, stream, mut random) =
        (fx.basic()?.hurried(2000), fx.stream()?, Rng::with_seed(seed));
    let hidden = fx.module(BASIC)?.kernel::<(DevicePtr<u32>, u32)>("increment")?;
    let mut slots = stream.upload(&words(seed, 4 * LEN))?.into_chunks(LEN)?;
    slots.extend([stream.upload(&words(seed + 1, LEN))?, stream.upload(&words(seed + 2, LEN))?]);
    let (mut lasting, decoy) = (buffers::<0>(fx).map(Vec::from)?, stream.zeros::<u32>(1)?);
    let (graph, ()) = fx.context.capture_with(options, |capture| -> Outcome {
        let fork = capture.fork()?;
        for _ in 0..sized(120, 25) {
            random.shuffle(&mut slots);
            let on = if random.u8(..5) == 0 { &fork } else { capture };
            let [target, a, b, ..] = &mut slots[..] else { unreachable!("there are several") };
            match random.u8(..12) {
                0..3 => kernels.add(on, a, b, target)?,
                3 => kernels.slow_copy(on, a, target)?,
                4 => on.copy(&a.slice(..LEN / 2)?, &mut target.slice_mut(LEN / 2..)?)?,
                5 => on.fill(&mut target.slice_mut(..3)?, random.u32(..))?,
                6 => on.upload_into(&[random.u32(..); 2], &mut target.slice_mut(5..7)?)?,
                7 | 8 => {
                    let mut sum = on.alloc(LEN)?;
                    kernels.add(on, a, target, &mut sum)?;
                    kernels.add(on, &sum, b, target)?;
                }
                9 => {
                    let mut snapshot = on.alloc(LEN)?;
                    on.copy(a, &mut snapshot)?;
                    lasting.push(snapshot);
                }
                10 if random.u8(..4) == 0 => on.barrier()?,
                _ => {
                    let declared = if hides { &decoy } else { &*target };
                    let arguments =
                        Indirect::new((target.device_ptr(), LEN as u32)).writes(declared);
                    // SAFETY: the buffer is that long. A race is the point, and spoils only plain words.
                    unsafe { on.launch(&hidden, Launch::linear(LEN), arguments)? };
                }
            }
        }
        Ok(())
    })?;
    let executable = graph.instantiate()?;
    // SAFETY: as for each launch.
    (0..2).try_for_each(|_| unsafe { stream.replay(&executable) })?;
    Ok(slots.iter().chain(&lasting).map(|it| stream.download(it)).collect::<Result<_, _>>()?)
}

/// How many of the programs give other results with inferred edges. The host runs independent nodes
/// one after another, so it is told to shuffle them.
fn differences(fx: &Fixture, hides: bool, check: impl FnOnce(usize)) -> Outcome {
    fx.in_child(&[("POLYGPU_HOST_SHUFFLE", "7")], || {
        let mut count = 0;
        for seed in 0..sized(100, 3) {
            let chain = run(fx, seed, &CaptureOptions::new(), false)?;
            count += usize::from(run(fx, seed, &options(), hides)? != chain);
        }
        check(count);
        Ok(())
    })?
    .outcome()
}

fn random_programs_give_the_results_of_a_chain(fx: &Fixture) -> Outcome {
    differences(fx, false, |count| assert_eq!(count, 0))
}

fn random_programs_notice_an_edge_that_is_left_out(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    require(sized(true, false), "a sanitizer may run one node at a time, in the captured order")?;
    require_branches(fx)?;
    differences(fx, true, |count| assert!(count > 10, "only {count} of 100 noticed"))
}
