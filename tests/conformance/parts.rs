//! Owned parts of a buffer, which are ordered apart.

use polygpu::{Buffer, ErrorKind};

use crate::harness::*;

tests![
    two_parts_do_not_wait_for_each_other,
    the_host_has_one_part_while_the_device_has_another,
    a_part_follows_the_work_on_the_whole_and_a_join_follows_both,
    a_graph_of_the_whole_is_ordered_with_the_parts,
    the_memory_is_reused_only_after_the_last_part,
    parts_sleep_and_wake_with_their_buffer,
    a_refused_split_or_cast_gives_the_buffer_back,
    many_parts_keep_their_own_contents,
    a_guard_on_each_of_many_parts_refuses_only_its_own,
    a_buffer_joined_from_many_parts_follows_all_their_writers,
];

fn two_parts_do_not_wait_for_each_other(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let stream = fx.stream()?;
        let (mut first, mut second) = stream.zeros::<u32>(8)?.split_at(3)?;
        let parked = Parked::new(&fx.context)?;
        parked.stream.fill(&mut first, 1)?;
        stream.fill(&mut second, 2)?;
        assert_eq!(stream.download(&second)?, [2; 5]);
        parked.release()?;
        assert_eq!(stream.download(&first.join(second)?)?, [1, 1, 1, 2, 2, 2, 2, 2]);
        Ok(())
    })
}

fn the_host_has_one_part_while_the_device_has_another(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (stream, parked) = (fx.stream()?, Parked::new(&fx.context)?);
        let (mut first, second) = fx.context.alloc_pinned::<u32>(4)?.split_at(2)?;
        let mut second = second.cast::<u8>()?;
        parked.stream.fill(&mut first, 9)?;
        let mut guard = second.write()?;
        guard.fill(1);
        parked.stream.fill(&mut first.slice_mut(1..)?, 8)?;
        drop(guard);
        assert_eq!(stream.download(&second)?, [1; 8]);
        parked.release()?;
        assert_eq!(*first.join(second.cast()?)?.read()?, [9, 8, 0x0101_0101, 0x0101_0101]);
        Ok(())
    })
}

fn a_part_follows_the_work_on_the_whole_and_a_join_follows_both(fx: &Fixture) -> Outcome {
    let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (source, mut whole) = (first.upload(&[1, 2, 3, 4])?, first.zeros(4)?);
    kernels.slow_copy(&first, &source, &mut whole)?;
    let (mut low, mut high) = whole.split_at(2)?;
    assert_eq!(second.download(&high)?, [3, 4]);
    kernels.slow_copy(&first, &source.slice(2..)?, &mut low)?;
    kernels.slow_copy(&second, &source, &mut high)?;
    assert_eq!(fx.stream()?.download(&low.join(high)?)?, [3, 4, 1, 2]);
    Ok(())
}

fn a_graph_of_the_whole_is_ordered_with_the_parts(fx: &Fixture) -> Outcome {
    let (kernels, first, second) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (source, mut whole) = (first.upload(&[10, 20])?, first.zeros(4)?);
    let (graph, ()) = fx.context.capture(|capture| {
        kernels.delay(capture).and_then(|()| kernels.increment(capture, &mut whole))
    })?;
    let (low, mut high) = whole.split_at(2)?;
    kernels.slow_copy(&first, &source, &mut high)?;
    // SAFETY: the kernels stay within the whole buffer, which the graph keeps.
    unsafe { second.replay(&graph.instantiate()?)? };
    assert_eq!([first.download(&low)?, first.download(&high)?], [[1, 1], [11, 21]]);
    Ok(())
}

fn the_memory_is_reused_only_after_the_last_part(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, kernels) = (fx.cache_limit(16 * MIB)?, fx.basic()?);
    let (first, second) = (fx.stream()?, fx.stream()?);
    let used = || fx.context.memory_cache_stats().map(|stats| stats.used_bytes);
    let (mut copy, before) = (first.zeros::<u32>(32)?, used()?);
    let (low, high) = first.upload(&[7u32; 64])?.split_at(32)?;
    drop(low);
    assert_eq!(used()? - before, 256);
    kernels.slow_copy(&second, &high, &mut copy)?;
    drop(high);
    assert_eq!(used()?, before);
    let _later = first.zeros::<u32>(64)?;
    assert_eq!(first.download(&copy)?, [7; 32]);
    Ok(())
}

fn parts_sleep_and_wake_with_their_buffer(fx: &Fixture) -> Outcome {
    fx.page()?;
    let (kernels, stream, pool) = (fx.basic()?, fx.stream()?, fx.context.sleeping_pool()?);
    let (low, mut high) = pool.upload("weights", &[1u32, 2, 0, 0])?.split_at(2)?;
    kernels.slow_copy(&stream, &low, &mut high)?;
    drop(low);
    pool.sleep(&["weights"])?;
    assert_error(stream.download(&high), ErrorKind::InvalidState, &["asleep"]);
    pool.wake_all()?;
    assert_eq!(stream.download(&high)?, [1, 2]);
    Ok(())
}

fn a_refused_split_or_cast_gives_the_buffer_back(fx: &Fixture) -> Outcome {
    fn refused<T: std::fmt::Debug, B>(outcome: Result<T, polygpu::Rejected<B>>, why: &str) -> B {
        let rejected = outcome.unwrap_err();
        assert_error(Err::<(), _>(rejected.error().clone()), ErrorKind::InvalidArgument, &[why]);
        rejected.into_inner()
    }
    let stream = fx.stream()?;
    let buffer = refused(stream.upload(&[1u8, 2, 3, 4, 5])?.split_at(6), "not within 5");
    let buffer = refused(buffer.into_parts([2, 2]), "4 of the buffer's 5");
    let buffer = refused(buffer.into_parts([2, usize::MAX]), "more than");
    let buffer = refused(buffer.into_chunks(0), "empty");
    let buffer = refused(buffer.cast::<u16>(), "whole, aligned");
    let [a, none, b, c] =
        <[Buffer<u8>; 4]>::try_from(buffer.into_parts([1, 0, 2, 2])?).expect("four");
    let b = refused(b.cast::<u16>(), "whole, aligned");
    let (a, c) = refused(a.join(c), "adjoining");
    let (a, _) = refused(a.join(stream.zeros(1)?), "adjoining");
    assert_eq!(stream.download(&none)?, []);
    assert_eq!(stream.download(&a.join(none)?.join(b)?.join(c)?)?, [1, 2, 3, 4, 5]);
    Ok(())
}

fn many_parts_keep_their_own_contents(fx: &Fixture) -> Outcome {
    let (streams, count) = ([fx.stream()?, fx.stream()?], sized(20_000, 50));
    let mut pages = streams[0].zeros::<u32>(3 * count - 1)?.into_chunks(3)?;
    assert_eq!((pages.len(), pages[count - 1].len()), (count, 2));
    for (index, page) in pages.iter_mut().enumerate() {
        streams[index % 2].fill(page, index as u32)?;
    }
    let whole = pages.into_iter().map(Ok).reduce(|all, page| all?.join(page?)).expect("some")?;
    let expected: Vec<_> = (0..3 * count as u32 - 1).map(|index| index / 3).collect();
    assert_same(&streams[0].download(&whole)?, &expected);
    Ok(())
}

/// Were a guard's cost to grow with the number of others, this would take minutes.
fn a_guard_on_each_of_many_parts_refuses_only_its_own(fx: &Fixture) -> Outcome {
    let (stream, count) = (fx.stream()?, sized(100_000, 100));
    let mut parts = fx.context.alloc_pinned::<u32>(count + 2)?.into_chunks(1)?;
    let (mut free, mut held) = (parts.remove(count / 2), parts.remove(count / 2));
    let mut guards = parts.iter_mut().map(|part| part.write()).collect::<Result<Vec<_>, _>>()?;
    guards.iter_mut().zip(0..).for_each(|(guard, index)| guard[0] = index);
    std::mem::forget(held.write()?);
    stream.fill(&mut free, 7)?;
    assert_error(stream.fill(&mut held, 7), ErrorKind::InvalidState, &["writing"]);
    drop(guards);
    assert_eq!((free.read()?[0], stream.download(&parts[count - 1])?[0]), (7, count as u32 - 1));
    Ok(())
}

/// Were each read to go through the uses of all the parts, this would take minutes.
fn a_buffer_joined_from_many_parts_follows_all_their_writers(fx: &Fixture) -> Outcome {
    let (streams, kernels, count) = ([fx.stream()?, fx.stream()?], fx.basic()?, sized(30_000, 100));
    let (reader, seven) = (fx.stream()?, fx.stream()?.upload(&[7])?);
    let mut parts = reader.alloc::<u32>(count)?.into_chunks(1)?;
    for (index, part) in parts.iter_mut().enumerate() {
        streams[index % 2].fill(part, index as u32)?;
    }
    kernels.slow_copy(&streams[1], &seven, &mut parts[1])?;
    let mut parts = parts.into_iter();
    let first = parts.next().expect("there are many");
    let joined = parts.try_fold(first, |joined, next| joined.join(next))?;
    // The first stream has an entry of its own, and still has to follow the second.
    let (mut copy, mut last) = (reader.zeros::<u32>(3)?, reader.zeros::<u32>(1)?);
    reader.copy(&joined.slice(count - 1..)?, &mut last)?;
    streams[0].copy(&joined.slice(..3)?, &mut copy)?;
    for _ in 0..count {
        reader.copy(&joined.slice(count - 1..)?, &mut last)?;
    }
    assert_eq!(
        (reader.download(&copy)?, reader.download(&last)?),
        (vec![0, 7, 2], vec![count as u32 - 1])
    );
    Ok(())
}
