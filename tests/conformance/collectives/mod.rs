//! `polygpu-collective`. On a GPU each test starts two processes, so each checks several things.

pub mod failures;
mod ranks;

use std::fmt::Debug;

use polygpu::graph::CaptureOptions;
use polygpu::{Backend, Capabilities, ErrorKind, Stream, bf16, f16};
use polygpu_collective::{Communicator, Element, Group, Id, Operation, Options, Reduction};

use self::ranks::*;
use crate::harness::*;

tests![
    every_operation_gives_its_result_also_in_place,
    every_type_has_every_reduction,
    an_average_over_one_rank_is_its_input,
    operations_are_ordered_like_launches_and_outlive_their_communicator,
    graphs_keep_the_order_of_operations_and_outlive_their_communicator,
    one_thread_serves_all_ranks_through_a_group,
    bad_arguments_are_refused_and_change_nothing,
];

/// What `rank` brings to an operation.
fn input(rank: usize, len: usize) -> Vec<u32> {
    pattern(rank as u64, len)
}

fn sum(size: usize, len: usize) -> Vec<u32> {
    let add = |sums: Vec<u32>, more: Vec<u32>| {
        sums.iter().zip(more).map(|(sum, more)| sum.wrapping_add(more)).collect()
    };
    (0..size).map(|rank| input(rank, len)).reduce(add).expect("there is a rank")
}

fn every_operation_gives_its_result_also_in_place(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join()?;
        [0, 1, 9001].into_iter().try_for_each(|len| every_operation(&communicator, &stream, len))
    })
}

/// Each rank's share has `len` elements.
fn every_operation(communicator: &Communicator, stream: &Stream, len: usize) -> Outcome {
    let (rank, size) = (communicator.rank(), communicator.size());
    let (own, all) = (rank * len..(rank + 1) * len, size * len);
    let (short, long) = (stream.upload(&input(rank, len))?, stream.upload(&input(rank, all))?);
    let expect = |buffer: &polygpu::Buffer<u32>, expected: &[u32]| -> Outcome {
        communicator.synchronize(stream)?;
        assert_same(&stream.download(buffer)?, expected);
        Ok(())
    };

    let (mut output, mut values) = (stream.zeros(len)?, stream.upload(&input(rank, len))?);
    communicator.all_reduce(stream, &short, &mut output, Reduction::Sum)?;
    communicator.all_reduce_in_place(stream, &mut values, Reduction::Sum)?;
    expect(&output, &sum(size, len)).and(expect(&values, &sum(size, len)))?;

    let (mut output, mut values) = (stream.zeros(all)?, stream.zeros(all)?);
    stream.copy(&short, &mut values.slice_mut(own.clone())?)?;
    communicator.all_gather(stream, &short, &mut output)?;
    communicator.all_gather_in_place(stream, &mut values)?;
    let gathered: Vec<_> = (0..size).flat_map(|rank| input(rank, len)).collect();
    expect(&output, &gathered).and(expect(&values, &gathered))?;

    let (mut output, mut values) = (stream.zeros(len)?, stream.upload(&input(rank, all))?);
    communicator.reduce_scatter(stream, &long, &mut output, Reduction::Sum)?;
    communicator.reduce_scatter_in_place(stream, &mut values, Reduction::Sum)?;
    let (share, mut around) = (&sum(size, all)[own.clone()], input(rank, all));
    around[own].copy_from_slice(share);
    expect(&output, share).and(expect(&values, &around))?;

    let mut values = stream.upload(&input(rank, len))?;
    communicator.broadcast(stream, &mut values, size - 1)?;
    expect(&values, &input(size - 1, len))?;

    let mut output = stream.zeros(len)?;
    match rank {
        0 => communicator.send(stream, &short, 1)?,
        1 => communicator.receive(stream, &mut output, 0)?,
        _ => {}
    }
    expect(&output, &if rank == 1 { input(0, len) } else { vec![0; len] })?;

    // Without the group, each rank would wait in its send.
    let (previous, mut copy) = ((rank + size - 1) % size, stream.zeros(all)?);
    Group::new()
        .add(communicator, stream, Operation::send(&short, (rank + 1) % size))
        .add(communicator, stream, Operation::receive(&mut output, previous))
        .add(communicator, stream, Operation::send(&long, rank))
        .add(communicator, stream, Operation::receive(&mut copy, rank))
        .enqueue()?;
    expect(&output, &input(previous, len)).and(expect(&copy, &input(rank, all)))?;
    expect(&short, &input(rank, len)).and(expect(&long, &input(rank, all)))
}

fn every_type_has_every_reduction(fx: &Fixture) -> Outcome {
    /// Every result is exact in each type, and an integer's average is cut off by the conversion.
    fn check<T: Element + PartialEq + Debug>(
        (communicator, stream): &(Communicator, Stream),
        is_signed: bool,
        convert: fn(f64) -> T,
    ) -> Outcome {
        let values = |rank: usize| {
            let rising = rank as f64 + 1.0;
            [rising, 4.0 - rising, if is_signed { 2.0 - 2.0 * rising } else { 0.0 }]
        };
        let (size, own) = (communicator.size(), values(communicator.rank()).map(convert));
        type Combine = fn(f64, f64) -> f64;
        let reductions: [(_, Combine, _); 5] = [
            (Reduction::Sum, |a, b| a + b, 1),
            (Reduction::Product, |a, b| a * b, 1),
            (Reduction::Min, f64::min, 1),
            (Reduction::Max, f64::max, 1),
            (Reduction::Average, |a, b| a + b, size),
        ];
        for (reduction, combine, divisor) in reductions {
            let mut buffer = stream.upload(&own)?;
            communicator.all_reduce_in_place(stream, &mut buffer, reduction)?;
            let expected = [0, 1, 2].map(|at| {
                let combined = (0..size).map(|rank| values(rank)[at]).reduce(combine);
                convert(combined.expect("there is a rank") / divisor as f64)
            });
            communicator.synchronize(stream)?;
            let name = std::any::type_name::<T>();
            assert_eq!(stream.download(&buffer)?, expected, "{reduction:?} of {name}");
        }
        Ok(())
    }
    on_each_rank(fx, |rank| {
        let on = &rank.join()?;
        check(on, true, |it| it as i8).and(check(on, false, |it| it as u8))?;
        check(on, true, |it| it as i32).and(check(on, false, |it| it as u32))?;
        check(on, true, |it| it as i64).and(check(on, false, |it| it as u64))?;
        check(on, true, f16::from_f64).and(check(on, true, bf16::from_f64))?;
        check(on, true, |it| it as f32).and(check(on, true, |it| it))?;

        let (communicator, stream) = on;
        for reduction in [Reduction::Min, Reduction::Max] {
            let own = [0, 1].map(|odd| if rank.index == odd { f32::NAN } else { 2.0 });
            let mut values = stream.upload(&own)?;
            communicator.all_reduce_in_place(stream, &mut values, reduction)?;
            assert_eq!(stream.download(&values)?, [2.0; 2], "{reduction:?} passes over NaN");
        }
        let mut values = stream.upload(&[200u8])?;
        communicator.all_reduce_in_place(stream, &mut values, Reduction::Average)?;
        assert_eq!(stream.download(&values)?, [(200 * rank.size % 256 / rank.size) as u8]);
        Ok(())
    })
}

fn an_average_over_one_rank_is_its_input(fx: &Fixture) -> Outcome {
    let job = || {
        new_id(fx)?;
        let alone = Communicator::for_contexts(std::slice::from_ref(&fx.context), &Options::new())?;
        let (stream, values) = (fx.stream()?, [3.0f32; 4097]);
        let (input, mut output) = (stream.upload(&values)?, stream.zeros(values.len())?);
        alone[0].all_reduce(&stream, &input, &mut output, Reduction::Average)?;
        assert_same(&stream.download(&output)?, &values);
        Ok(())
    };
    fx.in_child(&LOOPBACK, job)?.outcome()
}

fn operations_are_ordered_like_launches_and_outlive_their_communicator(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let basic = Basic::new(&rank.context.compile(BASIC)?)?;
        let (communicator, first) = rank.join()?;
        let [second, third, fourth] = [(); 3].map(|()| rank.context.stream());
        let (second, third, fourth) = (second?, third?, fourth?);
        let (source, mut late) = (first.upload(&input(rank.index, 8))?, first.zeros::<u32>(8)?);
        let (mut sums, mut greatest) = (first.zeros(8)?, first.upload(&[rank.index as u32])?);
        // This one connects, which would give the slow copy time to finish.
        communicator.all_reduce_in_place(&first, &mut sums, Reduction::Sum)?;
        basic.slow_copy(&first, &source, &mut late)?;
        if rank.index == 0 {
            basic.delay(&second)?;
        }
        communicator.all_reduce(&second, &late, &mut sums, Reduction::Sum)?;
        // It shares no buffer with the one before, and still must not overtake it.
        communicator.all_reduce_in_place(&third, &mut greatest, Reduction::Max)?;
        fourth.fill(&mut late, 0)?;
        drop((communicator, late, second, third));
        assert_eq!(fourth.download(&sums)?, sum(rank.size, 8));
        assert_eq!(fourth.download(&greatest)?, [rank.size as u32 - 1]);
        Ok(rank.context.trim()?)
    })
}

fn graphs_keep_the_order_of_operations_and_outlive_their_communicator(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::GRAPHS)?;
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join()?;
        let (mut sums, mut gathered) = (stream.zeros::<u32>(8)?, stream.zeros::<u32>(rank.size)?);
        let own = stream.upload(&[rank.index as u32])?;
        let mut executables = Vec::new();
        for infers in [false, true] {
            let options = CaptureOptions::new().infer_edges(infers);
            let (graph, ()) = rank.context.capture_with(&options, |capture| {
                communicator.all_reduce_in_place(capture, &mut sums, Reduction::Sum)?;
                communicator.all_gather(capture, &own, &mut gathered)
            })?;
            if fx.backend == Backend::Host {
                assert_eq!(graph.nodes()?[1].dependencies.len(), 1, "{}", graph.to_dot()?);
            }
            executables.push(graph.instantiate()?);
        }
        drop(communicator);
        rank.context.trim()?;
        for executable in executables.iter().cycle().take(4) {
            stream.upload_into(&input(rank.index, 8), &mut sums)?;
            stream.fill(&mut gathered, 9)?;
            // SAFETY: the graph has only collectives.
            unsafe { stream.replay(executable) }?;
            assert_eq!(stream.download(&sums)?, sum(rank.size, 8));
            assert_eq!(stream.download(&gathered)?, Vec::from_iter(0..rank.size as u32));
        }
        drop(executables);
        Ok(rank.context.trim()?)
    })
}

/// Runs `body` in a child process, on ranks of that process: two on host, and else one for each GPU.
fn with_own_ranks(fx: &Fixture, body: impl FnOnce(&[Communicator]) -> Outcome) -> Outcome {
    let job = || {
        new_id(fx)?;
        let contexts = match fx.backend {
            Backend::Host => vec![fx.context.clone(); 2],
            _ => (fx.device().runtime().devices().map(|device| device.primary_context()))
                .collect::<Result<_, _>>()?,
        };
        body(&Communicator::for_contexts(&contexts, &Options::new())?)
    };
    fx.in_child(&LOOPBACK, job)?.outcome()
}

fn one_thread_serves_all_ranks_through_a_group(fx: &Fixture) -> Outcome {
    with_own_ranks(fx, |ranks| {
        let mut parts = Vec::new();
        for communicator in ranks {
            let stream = communicator.context().stream()?;
            parts.push((communicator, stream.upload(&input(communicator.rank(), 8))?, stream));
        }
        let group = parts.iter_mut().fold(Group::new(), |group, (communicator, values, stream)| {
            group.add(communicator, stream, Operation::all_reduce_in_place(values, Reduction::Sum))
        });
        group.enqueue()?;
        for (communicator, values, stream) in &parts {
            communicator.synchronize(stream)?;
            assert_eq!(stream.download(values)?, sum(ranks.len(), 8));
        }
        Ok(())
    })
}

fn bad_arguments_are_refused_and_change_nothing(fx: &Fixture) -> Outcome {
    #[track_caller]
    fn refused<T>(outcome: polygpu::Result<T>, mention: &str) {
        assert_error(outcome, ErrorKind::InvalidArgument, &[mention]);
    }
    with_own_ranks(fx, |ranks| {
        let (first, size, options) = (&ranks[0], ranks.len(), Options::new());
        let (stream, another) = (fx.stream()?, fx.stream()?);
        let (mut odd, mut one) = (stream.upload(&[5u32; 17])?, stream.upload(&[6u32])?);
        refused(first.all_reduce(&stream, &odd, &mut one, Reduction::Sum), "17 elements");
        refused(first.all_gather(&stream, &one, &mut odd), "its output 17");
        refused(first.reduce_scatter(&stream, &odd, &mut one, Reduction::Sum), "its output 1");
        if size > 1 {
            refused(first.all_gather_in_place(&stream, &mut odd), "evenly");
        }
        refused(first.broadcast(&stream, &mut odd, size), "there is no rank");
        refused(first.receive(&stream, &mut odd, usize::MAX), "there is no rank");
        refused(first.send(&stream, &odd, 0), "to itself");
        // SAFETY: the memory outlives the second buffer, which no work uses.
        let mut again =
            unsafe { polygpu::interop::borrow_memory(&stream, odd.device_ptr(), 17, ()) }?;
        refused(first.all_reduce(&stream, &odd, &mut again, Reduction::Sum), "same memory");
        let group = Group::new().add(first, &stream, Operation::broadcast(&mut odd, 0));
        refused(
            group.add(first, &another, Operation::broadcast(&mut one, 0)).enqueue(),
            "one stream",
        );

        let id = Id::new(fx.device().runtime())?;
        refused(Communicator::join(&fx.context, &id, 2, 2, &options), "there is no rank 2");
        refused(Communicator::join(&fx.context, &id, 0, usize::MAX, &options), "at most");
        refused(Communicator::for_contexts(&[], &options), "at least one");
        refused(Id::from_bytes(&id.to_bytes()[1..]), "not 127");

        first.synchronize(&stream)?;
        assert_eq!((stream.download(&odd)?, stream.download(&one)?), (vec![5; 17], vec![6]));
        let foreign = fx.other_context()?.stream()?;
        let outcome = first.broadcast(&foreign, &mut odd, 0);
        assert_error(outcome, ErrorKind::WrongContext, &["the stream"]);
        let outcome = first.broadcast(&stream, &mut foreign.zeros::<u32>(1)?, 0);
        assert_error(outcome, ErrorKind::WrongContext, &["a buffer"]);
        Ok(())
    })
}
