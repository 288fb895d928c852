//! `polygpu-collective` on NCCL and RCCL, with two GPUs in one process.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use polygpu::{Buffer, Context, ErrorKind, GrowOptions, Stream, WaitMode};
use polygpu_collective::{Communicator, Group, Id, Operation, Options, Reduction, Reduction::Sum};
use polygpu_standin::scenario::{audited, each, fork, set_variable};
use polygpu_standin::{Spec, Standin, scenarios};

use crate::jobs::*;

scenarios![
    one_thread_runs_every_operation_on_two_gpus,
    a_graph_keeps_its_communicator_in_any_drop_order,
    failing_each_function_of_the_library_gives_an_error_and_leaks_nothing,
    failing_each_call_of_the_driver_leaks_nothing,
    a_rank_that_never_joins_is_a_timeout,
    an_operation_that_nobody_answers_times_out_also_after_a_drop,
    a_lost_connection_fails_both_ranks_at_once,
    a_join_that_rccl_never_ends_is_a_timeout,
    rccl_that_refuses_to_start_names_the_setting_that_it_wants,
    an_average_over_one_rank_has_every_element,
    threads_take_turns_on_a_communicator,
    ranks_that_join_apart_can_write_to_mapped_buffers,
    ranks_that_disagree_fail_and_queue_nothing,
    a_collective_does_not_wait_for_a_rank_that_has_gone,
    a_missing_or_old_library_says_what_to_install,
    a_shared_gpu_and_a_created_context_are_refused,
];

fn each_library(body: impl Fn(Spec, &Standin) -> Result<()>) -> Result<()> {
    each(&VENDORS.map(Spec::with_two_gpus), |spec| {
        spec.force()?;
        body(spec, spec.collectives().force_library()?).and_then(|()| await_release())
    })
}

/// NCCL and RCCL of each release that behaves in its own way.
fn each_release(body: impl Fn(Spec, &Standin) -> Result<()>) -> Result<()> {
    [19, 23, 26, 27, 30].into_iter().try_for_each(|minor| {
        each(&VENDORS.map(Spec::with_two_gpus), |spec| {
            spec.force()?;
            set_variable("HSA_NO_SCRATCH_RECLAIM", "1");
            let library = Spec { version: (2, minor), ..spec.collectives() }.force_library()?;
            body(spec, library).and_then(|()| await_release())
        })
        .context(format!("with release 2.{minor}"))
    })
}

/// If a keeper looks just as its communicator is dropped, another thread makes the release.
/// The scenario's timeout ends this wait.
fn await_release() -> Result<()> {
    while std::fs::read_dir("/proc/self/task")?.count() > 1 {
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// Rank 0 has `[1, 2]` as its input, and rank 1 has `[10, 20]`.
struct Rank {
    communicator: Communicator,
    stream: Stream,
    input: Buffer<u32>,
    output: Buffer<u32>,
}

fn ranks(spec: Spec, timeout: Duration) -> Result<Vec<Rank>> {
    equip(Communicator::for_contexts(&both_contexts(spec)?, &Options::new().timeout(timeout))?)
}

fn equip(all: Vec<Communicator>) -> Result<Vec<Rank>> {
    let rank = |(communicator, input): (Communicator, [u32; 2])| {
        // The stand-in takes a wait within the driver for a hang, since it runs one call at a time.
        communicator.context().set_wait_mode(WaitMode::Sleep);
        let stream = communicator.context().stream()?;
        Ok(Rank { input: stream.upload(&input)?, output: stream.zeros(0)?, stream, communicator })
    };
    all.into_iter().zip([[1, 2], [10, 20]]).map(rank).collect()
}

type Describe = for<'a> fn(usize, &'a Buffer<u32>, &'a mut Buffer<u32>) -> Operation<'a>;

/// Runs one operation on all ranks, whose outputs start as their number plus 7.
fn run<const N: usize>(
    ranks: &mut [Rank],
    describe: Describe,
    expected: [[u32; N]; 2],
) -> Result<()> {
    let mut group = Group::new();
    for (index, Rank { communicator, stream, input, output }) in ranks.iter_mut().enumerate() {
        *output = stream.upload(&[index as u32 + 7; N])?;
        group = group.add(communicator, stream, describe(index, input, output));
    }
    group.enqueue()?;
    for (rank, expected) in ranks.iter().zip(expected) {
        let output = rank.stream.download(&rank.output)?;
        rank.communicator.check()?;
        assert_eq!(output, expected);
    }
    Ok(())
}

fn all_reduce(ranks: &mut [Rank]) -> Result<()> {
    run(ranks, |_, input, output| Operation::all_reduce(input, output, Sum), [[11, 22]; 2])
}

fn every_operation(spec: Spec) -> Result<()> {
    let ranks = &mut ranks(spec, Duration::MAX)?;
    all_reduce(ranks)?;
    run(ranks, |_, input, output| Operation::all_gather(input, output), [[1, 2, 10, 20]; 2])?;
    run(ranks, |_, input, output| Operation::reduce_scatter(input, output, Sum), [[11], [22]])?;
    run(ranks, |_, _, values| Operation::all_gather_in_place(values), [[7, 8]; 2])?;
    run(ranks, |_, _, values| Operation::reduce_scatter_in_place(values, Sum), [[15, 7], [8, 15]])?;
    run(ranks, |_, _, values| Operation::broadcast(values, 1), [[8]; 2])?;
    let pass: Describe = |rank, input, output| match rank {
        0 => Operation::send(input, 1),
        _ => Operation::receive(output, 0),
    };
    run(ranks, pass, [[7, 7], [1, 2]])
}

fn one_thread_runs_every_operation_on_two_gpus() -> Result<()> {
    each_release(|spec, library| {
        every_operation(spec)?;
        assert_eq!(count(&library.calls(), "ncclCommDestroy"), 2);
        Ok(())
    })
}

fn a_graph_keeps_its_communicator_in_any_drop_order() -> Result<()> {
    each_library(|spec, library| {
        let mut replayed = Vec::new();
        for Rank { communicator, stream, mut input, .. } in ranks(spec, Duration::MAX)? {
            let (graph, ()) = (stream.context())
                .capture(|capture| communicator.all_reduce_in_place(capture, &mut input, Sum))?;
            replayed.push((graph.instantiate()?, stream, input));
        }
        replayed.iter().try_for_each(|(_, stream, _)| stream.context().trim())?;
        assert_eq!(library.live_objects(), ["communicator"; 2]);
        for (executable, stream, _) in &replayed {
            // SAFETY: the graph has only a collective.
            unsafe { stream.replay(executable) }?;
        }
        for (executable, stream, values) in replayed {
            drop(executable);
            assert_eq!(stream.download(&values)?, [11, 22]);
        }
        Ok(())
    })
}

/// A communicator's thread makes calls too, so this goes by function and not by the order of calls.
fn failing_each_function_of_the_library_gives_an_error_and_leaks_nothing() -> Result<()> {
    each_library(|spec, library| {
        // These have nobody to tell, or return no status.
        let unreported = ["ncclCommDestroy", "ncclCommAbort", "ncclGetLastError"];
        let symbols = polygpu_sys::nccl::ABI.functions.iter().map(|function| function.symbol);
        for symbol in symbols.filter(|symbol| !unreported.contains(symbol)) {
            let job = || {
                library.fail_every(&[symbol], 3);
                let error =
                    every_operation(spec).err().context("the failure was lost")?.to_string();
                ensure!(error.contains(symbol) && error.contains("ncclInternalError"), error);
                await_release()
            };
            fork(|| audited(job)).context(symbol)?;
        }
        Ok(())
    })
}

fn failing_each_call_of_the_driver_leaks_nothing() -> Result<()> {
    each_library(|spec, _| {
        let (driver, record) =
            (Standin::driver(), Standin::driver().path().with_file_name("calls"));
        let job = || all_reduce(&mut ranks(spec, Duration::from_secs(60))?);
        fork(|| {
            job().and_then(|()| Ok(std::fs::write(&record, driver.calls().len().to_string())?))
        })?;
        for index in 0..std::fs::read_to_string(&record)?.parse()? {
            let job = || {
                driver.fail_call(index, 999);
                // The job asserts its result, if it gets one.
                job().or_else(|error| {
                    error.to_string().contains("999").then_some(()).ok_or(error)
                })?;
                await_release()
            };
            fork(|| audited(job)).context(format!("with call {index} failing"))?;
        }
        Ok(())
    })
}

fn a_rank_that_never_joins_is_a_timeout() -> Result<()> {
    each_library(|_, library| {
        let (context, options) =
            (Context::gpu()?, Options::new().timeout(Duration::from_millis(300)));
        let id = Id::from_bytes(&Id::new(context.device().runtime())?.to_bytes())?;
        let outcome = Communicator::join(&context, &id, 1, 2, &options);
        refused(outcome, ErrorKind::TimedOut, &["did not join", "300ms"]);
        await_release()?;
        assert_eq!(count(&library.calls(), "ncclCommAbort"), 1);
        Ok(())
    })
}

fn an_operation_that_nobody_answers_times_out_also_after_a_drop() -> Result<()> {
    each_library(|spec, _| {
        for drops in [false, true] {
            let mut ranks = ranks(spec, Duration::from_millis(500))?;
            let Rank { communicator, stream, mut input, .. } = ranks.remove(0);
            communicator.all_reduce_in_place(&stream, &mut input, Sum)?;
            let _kept = (!drops).then_some(communicator);
            refused(stream.download(&input), ErrorKind::TimedOut, &["rank 0", "500ms"]);
            refused(ranks[0].communicator.check(), ErrorKind::TimedOut, &["rank 0", "500ms"]);
        }
        Ok(())
    })
}

fn a_lost_connection_fails_both_ranks_at_once() -> Result<()> {
    each_library(|spec, library| {
        let ranks = &mut ranks(spec, Duration::MAX)?;
        let Rank { communicator, stream, input, .. } = &mut ranks[0];
        communicator.all_reduce_in_place(stream, input, Sum)?;
        library.fail_every(&["ncclCommGetAsyncError"], 6);
        let words = ["lost its connection", "the library's last words"];
        refused(communicator.synchronize(stream), ErrorKind::Io, &words);
        assert!(all_reduce(ranks).is_err_and(|error| error.to_string().contains(words[0])));
        Ok(())
    })
}

fn rccl_2_27() -> Result<(Context, &'static Standin)> {
    let spec = Spec::hip(7, 2).with_two_gpus();
    spec.force()?;
    let library = Spec { version: (2, 27), ..spec.collectives() }.force_library()?;
    Ok((Context::gpu()?, library))
}

fn a_join_that_rccl_never_ends_is_a_timeout() -> Result<()> {
    set_variable("HSA_NO_SCRATCH_RECLAIM", "1");
    let (context, library) = rccl_2_27()?;
    let runtime = context.device().runtime();
    let (id, options) = (Id::new(runtime)?, Options::new().timeout(Duration::from_millis(500)));
    refused(Communicator::join(&context, &id, 0, 2, &options), ErrorKind::TimedOut, &["not join"]);
    assert_eq!(count(&library.calls(), "ncclCommAbort"), 0, "the call is still using the handle");
    // The other rank comes after all, which lets the call return.
    drop(Communicator::join(&runtime.device(1)?.primary_context()?, &id, 1, 2, &Options::new())?);
    await_release()?;
    assert_eq!(count(&library.calls(), "ncclCommAbort"), 1);
    Ok(())
}

fn rccl_that_refuses_to_start_names_the_setting_that_it_wants() -> Result<()> {
    let (context, _) = rccl_2_27()?;
    let joined = Communicator::join(&context, &Id::from_bytes(&[1; 128])?, 0, 2, &Options::new());
    for outcome in [Id::new(context.device().runtime()).map(drop), joined.map(drop)] {
        let text = outcome.err().context("it started")?.to_string();
        ensure!(text.contains("HSA_NO_SCRATCH_RECLAIM=1"), text);
        ensure!(!text.contains("socket") && !text.contains("last words"), text);
    }
    drop(context);
    await_release()
}

fn an_average_over_one_rank_has_every_element() -> Result<()> {
    each_release(|_, _| {
        let alone = Communicator::for_contexts(&[Context::gpu()?], &Options::new())?.remove(0);
        let stream = alone.context().stream()?;
        let (input, mut all, mut share) =
            (stream.upload(&[3u32; 5])?, stream.zeros(5)?, stream.zeros(5)?);
        alone.all_reduce(&stream, &input, &mut all, Reduction::Average)?;
        alone.reduce_scatter(&stream, &input, &mut share, Reduction::Average)?;
        assert_eq!([stream.download(&all)?, stream.download(&share)?], [[3; 5]; 2]);
        Ok(())
    })
}

fn threads_take_turns_on_a_communicator() -> Result<()> {
    each_release(|spec, _| {
        let ranks = &mut ranks(spec, Duration::MAX)?;
        all_reduce(ranks)?;
        std::thread::scope(|scope| scope.spawn(|| all_reduce(ranks)).join().unwrap())?;
        all_reduce(ranks)
    })
}

/// Ranks that share no communicator's failure, as those of two processes do not.
fn ranks_apart(spec: Spec) -> Result<Vec<Rank>> {
    let contexts = both_contexts(spec)?;
    let (id, options) = (Id::new(contexts[0].device().runtime())?, Options::new());
    let join = |rank| Communicator::join(&contexts[rank], &id, rank, 2, &options);
    let (first, second) = std::thread::scope(|scope| {
        let second = scope.spawn(|| join(1));
        (join(0), second.join().unwrap())
    });
    equip(vec![first?, second?])
}

fn ranks_that_join_apart_can_write_to_mapped_buffers() -> Result<()> {
    each_library(|spec, _| {
        for ranks in [ranks_apart, |spec| ranks(spec, Duration::MAX)] {
            let (ranks, mut outputs) = (ranks(spec)?, Vec::new());
            for rank in &ranks {
                outputs.push(rank.stream.context().alloc_growable(2, &GrowOptions::new())?);
            }
            let mut group = Group::new();
            for (Rank { communicator, stream, input, .. }, output) in ranks.iter().zip(&mut outputs)
            {
                output.resize(2)?;
                group = group.add(communicator, stream, Operation::all_reduce(input, output, Sum));
            }
            group.enqueue()?;
            for (rank, output) in ranks.iter().zip(&outputs) {
                assert_eq!(rank.stream.download(output)?, [11, 22]);
            }
        }
        Ok(())
    })
}

fn ranks_that_disagree_fail_and_queue_nothing() -> Result<()> {
    each_library(|spec, library| {
        let [first, second] = &mut ranks_apart(spec)?[..] else { unreachable!() };
        first.communicator.all_reduce_in_place(&first.stream, &mut first.input, Sum)?;
        let mut floats = second.input.slice_mut(..)?.cast::<f32>()?;
        let words = ["disagree", "2 × u32", "2 × f32"];
        let outcome = second.communicator.all_reduce_in_place(&second.stream, &mut floats, Sum);
        refused(outcome, ErrorKind::InvalidArgument, &words);
        refused(first.stream.download(&first.input), ErrorKind::InvalidArgument, &words);
        assert_eq!(count(&library.calls(), "ncclAllReduce"), 1);
        Ok(())
    })
}

fn a_collective_does_not_wait_for_a_rank_that_has_gone() -> Result<()> {
    each_library(|spec, _| {
        for goes_first in [true, false] {
            let mut ranks = ranks_apart(spec)?;
            all_reduce(&mut ranks)?;
            let other = ranks.pop().filter(|_| !goes_first);
            let Rank { communicator, stream, input, .. } = &mut ranks[0];
            let queued = communicator.all_reduce_in_place(stream, input, Sum);
            drop(other);
            let outcome = queued.and_then(|()| stream.download(input));
            refused(outcome, ErrorKind::Io, &["rank 1 has gone"]);
        }
        Ok(())
    })
}

fn a_missing_or_old_library_says_what_to_install() -> Result<()> {
    each(&VENDORS, |spec| {
        spec.force()?;
        let old = Spec { version: (2, 18), ..spec.collectives() }.force_library()?;
        let package = spec.by_vendor("nvidia-nccl", "the `rccl` package");
        let new_id = |why| {
            refused(
                Id::new(Context::gpu()?.device().runtime()),
                ErrorKind::Unavailable,
                &[why, package],
            );
            Ok(())
        };
        fork(|| new_id("older than 2.19"))?;
        let variable = spec.by_vendor("POLYGPU_NCCL_LIB", "POLYGPU_RCCL_LIB");
        set_variable(variable, old.path().with_file_name("absent.so"));
        new_id("not found")
    })
}

fn a_shared_gpu_and_a_created_context_are_refused() -> Result<()> {
    let spec = Spec::cuda(13, 0);
    let (_, library) = (spec.force()?, spec.collectives().force_library()?);
    let (context, options) = (Context::gpu()?, Options::new());
    let outcome = Communicator::for_contexts(&[context.clone(), context.clone()], &options);
    refused(outcome, ErrorKind::InvalidArgument, &["each needs a GPU"]);
    let outcome = Communicator::for_contexts(&[context.device().create_context()?], &options);
    refused(outcome, ErrorKind::Unsupported, &["primary context"]);
    assert_eq!(count(&library.calls(), "Init"), 0);
    Ok(())
}
