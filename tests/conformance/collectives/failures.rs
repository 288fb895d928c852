//! Ranks that die, never come, or disagree.

use std::time::Duration;

use polygpu::{Backend, Buffer, Capabilities, ErrorKind, Stream};
use polygpu_collective::{Communicator, Options, Reduction};

use super::ranks::*;
use crate::failed_work::Link;
use crate::harness::*;

tests![
    a_rank_that_never_joins_is_a_timeout,
    a_rank_survives_the_death_of_another,
    a_replay_that_nobody_answers_times_out,
    an_abort_ends_a_wait_in_another_thread,
    a_failed_operation_has_no_result_and_an_earlier_one_keeps_its_own,
    a_failed_result_that_one_rank_gives_fails_them_all,
    a_collective_does_not_wait_for_a_rank_that_has_gone,
    ranks_that_disagree_on_a_type_all_fail,
    a_panic_fails_the_other_ranks_at_once,
    ranks_that_disagree_in_any_way_fail,
    a_rank_joins_once_and_with_the_right_size,
];

/// Time enough to join and connect, on a GPU.
fn short(fx: &Fixture) -> Duration {
    Duration::from_millis(if fx.backend == Backend::Host { 700 } else { sized(6000, 40_000) })
}

/// A buffer that has been through one all-reduce, so that the ranks are connected.
fn connect(rank: &Rank<'_>, communicator: &Communicator, stream: &Stream) -> Outcome<Buffer<u32>> {
    let mut values = stream.upload(&[1u32; 4])?;
    communicator.all_reduce_in_place(stream, &mut values, Reduction::Sum)?;
    communicator.synchronize(stream)?;
    assert_eq!(stream.download(&values)?, [rank.size as u32; 4]);
    rank.meet().map(|()| values)
}

/// The stream works, and so does a new communicator.
fn check_recovery(rank: &Rank<'_>, stream: &Stream) -> Outcome {
    let alone = Communicator::for_contexts(std::slice::from_ref(&rank.context), &Options::new())?;
    let (input, mut output) = (stream.upload(&[7u32])?, stream.zeros(1)?);
    alone[0].all_reduce(stream, &input, &mut output, Reduction::Sum)?;
    assert_eq!(stream.download(&output)?, [7]);
    Ok(alone[0].check()?)
}

fn a_rank_that_never_joins_is_a_timeout(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        if rank.index == 0 {
            let options = Options::new().timeout(Duration::from_millis(200));
            let outcome = Communicator::join(&rank.context, &rank.id, 0, rank.size, &options);
            assert_error(outcome, ErrorKind::TimedOut, &["did not join", "200ms"]);
            check_recovery(rank, &rank.context.stream()?)?;
        }
        rank.meet()
    })
}

fn a_rank_survives_the_death_of_another(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join_within(short(fx))?;
        let mut values = connect(rank, &communicator, &stream)?;
        if rank.index == 1 && fx.backend == Backend::Host {
            drop(communicator);
            return Ok(rank.context.synchronize()?);
        } else if rank.index == 1 {
            // SAFETY: it ends the process, with no drop and no exit handler, as a kill would.
            unsafe { libc::_exit(0) }
        }
        let queued = communicator.all_reduce_in_place(&stream, &mut values, Reduction::Sum);
        let error = queued.and_then(|()| stream.download(&values)).expect_err("a rank is missing");
        assert!(matches!(error.kind(), ErrorKind::Io | ErrorKind::TimedOut), "{error}");
        assert!(fx.backend != Backend::Host || error.summary().contains("has gone"), "{error}");
        assert_error(communicator.broadcast(&stream, &mut values, 0), error.kind(), &[]);
        check_recovery(rank, &stream)
    })
}

fn a_failed_result_that_one_rank_gives_fails_them_all(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join_within(short(fx))?;
        let mut values = connect(rank, &communicator, &stream)?;
        if rank.index == 0 {
            let link = Link::new(&rank.context)?;
            link.fail();
            link.receive(&stream, &values)?;
        }
        let queued = communicator.all_reduce_in_place(&stream, &mut values, Reduction::Sum);
        let error = queued.and_then(|()| stream.download(&values)).expect_err("an input is bad");
        assert!(rank.index != 0 || error.summary().contains("the peer has gone"), "{error}");
        rank.meet()
    })
}

fn a_replay_that_nobody_answers_times_out(fx: &Fixture) -> Outcome {
    fx.require(Capabilities::GRAPHS)?;
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join_within(short(fx))?;
        let mut values = connect(rank, &communicator, &stream)?;
        if rank.index == 0 {
            let (graph, ()) = rank.context.capture(|capture| {
                communicator.all_reduce_in_place(capture, &mut values, Reduction::Sum)
            })?;
            let executable = graph.instantiate()?;
            // The second replay comes after the failure, and ends at once.
            for _ in 0..2 {
                // SAFETY: the graph has only a collective.
                unsafe { stream.replay(&executable) }?;
                assert_error(communicator.synchronize(&stream), ErrorKind::TimedOut, &["rank 0"]);
            }
            drop((graph, executable, communicator));
            rank.context.trim()?;
        }
        rank.meet()
    })
}

fn an_abort_ends_a_wait_in_another_thread(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join_within(Duration::MAX)?;
        let mut values = connect(rank, &communicator, &stream)?;
        if rank.index == 0 {
            communicator.all_reduce_in_place(&stream, &mut values, Reduction::Sum)?;
            let early = stream.synchronize_timeout(Duration::from_millis(100));
            assert_error(early, ErrorKind::TimedOut, &[]);
            let outcome = std::thread::scope(|scope| {
                scope.spawn(|| communicator.abort());
                communicator.synchronize(&stream)
            });
            assert_error(outcome, ErrorKind::InvalidState, &["rank 0 aborted"]);
        }
        rank.meet()
    })
}

fn a_failed_operation_has_no_result_and_an_earlier_one_keeps_its_own(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join()?;
        let earlier = connect(rank, &communicator, &stream)?;
        if rank.index == 0 {
            let (mut output, mut copy) = (stream.zeros(4)?, stream.zeros(4)?);
            communicator.all_reduce(&stream, &earlier, &mut output, Reduction::Sum)?;
            stream.copy(&output, &mut copy)?;
            communicator.abort();
            for spoiled in [&output, &copy, &output] {
                assert_error(stream.download(spoiled), ErrorKind::InvalidState, &["aborted"]);
            }
            assert_eq!(stream.download(&earlier)?, [rank.size as u32; 4]);
            stream.fill(&mut output, 5)?;
            assert_eq!(stream.download(&output)?, [5; 4]);
        }
        rank.meet()
    })
}

fn a_collective_does_not_wait_for_a_rank_that_has_gone(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join()?;
        let mut values = connect(rank, &communicator, &stream)?;
        if rank.index == 0 {
            let queued = communicator.all_reduce_in_place(&stream, &mut values, Reduction::Sum);
            assert_error(queued.and_then(|()| stream.download(&values)), ErrorKind::Io, &["gone"]);
        }
        drop(communicator);
        rank.meet()
    })
}

fn ranks_that_disagree_on_a_type_all_fail(fx: &Fixture) -> Outcome {
    on_each_rank(fx, |rank| {
        let (communicator, stream) = rank.join()?;
        let (mut values, sum) = (stream.upload(&[1u32; 4])?, Reduction::Sum);
        let queued = match rank.index {
            0 => communicator.all_reduce_in_place(&stream, &mut values, sum),
            _ => {
                let mut floats = values.slice_mut(..)?.cast::<f32>()?;
                communicator.all_reduce_in_place(&stream, &mut floats, sum)
            }
        };
        let outcome = queued.and_then(|()| stream.download(&values));
        assert_error(outcome, ErrorKind::InvalidArgument, &["disagree", "4 × u32", "4 × f32"]);
        rank.meet()
    })
}

/// Two ranks that would wait for each other for good.
fn host_pair(fx: &Fixture) -> Outcome<[Communicator; 2]> {
    require(fx.backend == Backend::Host, "only host ranks know what the others do")?;
    let (contexts, options) = (vec![fx.context.clone(); 2], Options::new().timeout(Duration::MAX));
    Ok(Communicator::for_contexts(&contexts, &options)?.try_into().expect("there are two"))
}

fn a_panic_fails_the_other_ranks_at_once(fx: &Fixture) -> Outcome {
    let ([first, second], stream) = (host_pair(fx)?, fx.stream()?);
    first.broadcast(&stream, &mut stream.zeros::<u8>(1)?, 0)?;
    let dying = std::thread::spawn(move || {
        let _held = second;
        std::panic::resume_unwind(Box::new("a panic that prints nothing"))
    });
    assert!(dying.join().is_err());
    assert_error(first.synchronize(&stream), ErrorKind::InvalidState, &["rank 1", "panicked"]);
    Ok(())
}

fn ranks_that_disagree_in_any_way_fail(fx: &Fixture) -> Outcome {
    for case in 0..4 {
        let ([first, second], one, other) = (host_pair(fx)?, fx.stream()?, fx.stream()?);
        let (mut ours, mut theirs) = (one.upload(&[1u32; 4])?, other.upload(&[2u32; 4])?);
        match case {
            0 => first.send(&one, &ours, 1)?,
            _ => first.all_reduce_in_place(&one, &mut ours, Reduction::Sum)?,
        }
        match case {
            0 => second.receive(&other, &mut theirs.slice_mut(..3)?, 0),
            1 => second.all_reduce_in_place(&other, &mut theirs.slice_mut(..3)?, Reduction::Sum),
            2 => second.all_reduce_in_place(&other, &mut theirs, Reduction::Max),
            _ => second.all_reduce_in_place(
                &other,
                &mut theirs.slice_mut(..)?.cast::<f32>()?,
                Reduction::Sum,
            ),
        }?;
        for outcome in [first.synchronize(&one), second.synchronize(&other)] {
            assert_error(outcome, ErrorKind::InvalidArgument, &["disagree", "4 × u32"]);
        }
        assert_error(other.download(&theirs), ErrorKind::InvalidArgument, &["disagree"]);
    }
    Ok(())
}

fn a_rank_joins_once_and_with_the_right_size(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only host ranks know what the others do")?;
    let (id, options) = (new_id(fx)?, Options::new());
    let join = |rank, size| Communicator::join(&fx.context, &id, rank, size, &options);
    let _only = join(0, 1)?;
    assert_error(join(0, 1), ErrorKind::InvalidArgument, &["joined with this id already"]);
    assert_error(join(1, 2), ErrorKind::InvalidArgument, &["1 ranks, not of 2"]);
    Ok(())
}
