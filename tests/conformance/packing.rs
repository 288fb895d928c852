//! A sleeping pool's small buffers, and discarding one tag.

use polygpu::ErrorKind;

use crate::harness::*;

tests![
    small_buffers_share_pages_and_survive_a_sleep,
    a_small_buffer_is_awake_whatever_its_tag_is,
    discarding_a_tag_leaves_the_rest_awake,
    a_range_that_is_asleep_does_not_make_the_next_larger,
    dropped_buffers_make_room_for_new_ones,
    random_buffers_never_share_bytes,
    bytes_that_work_or_a_graph_still_uses_are_not_reused,
];

fn small_buffers_share_pages_and_survive_a_sleep(fx: &Fixture) -> Outcome {
    let (page, stream, pool) = (fx.page()?, fx.stream()?, fx.context.sleeping_pool()?);
    let (count, len) = (sized(300, 20), page / 256 + 1);
    let tag = |index: u32| ["weights", "cache"][index as usize % 2];
    let buffers =
        (0..count).map(|it| pool.upload(tag(it), &vec![it; len])).collect::<Result<Vec<_>, _>>()?;
    let stats = pool.stats()?;
    assert_eq!(stats.awake, count as usize);
    assert!(stats.device_bytes <= 2 * (4 * len * stats.awake + page), "{stats:?}");
    assert!(buffers.iter().all(|buffer| buffer.device_ptr().address() % 256 == 0));
    pool.sleep(&["weights"])?;
    assert_eq!((pool.stats()?.asleep, pool.stats()?.device_bytes), (count as usize, 0));
    pool.wake(&["weights"])?;
    for (index, buffer) in (0..).zip(&buffers) {
        match tag(index) {
            "weights" => assert_same(&stream.download(buffer)?, &vec![index; len]),
            _ => _ = assert_error(stream.download(buffer), ErrorKind::InvalidState, &["asleep"]),
        }
    }
    drop(buffers);
    assert_eq!(pool.stats()?, Default::default());
    Ok(())
}

fn a_small_buffer_is_awake_whatever_its_tag_is(fx: &Fixture) -> Outcome {
    fx.page()?;
    let (stream, pool) = (fx.stream()?, fx.context.sleeping_pool()?);
    pool.set_keep_host_copies(true)?;
    let mut buffers = vec![pool.upload("weights", &[0u8; 3])?];
    pool.sleep(&["weights"])?;
    buffers.push(pool.upload("weights", &[1; 3])?);
    assert_eq!(stream.download(&buffers[1])?, [1; 3]);
    // The second range gains a buffer after its host copy was made.
    for value in 2..4 {
        pool.sleep(&["weights"])?;
        pool.wake_all()?;
        buffers.push(pool.upload("weights", &[value; 3])?);
    }
    for (value, buffer) in (0..).zip(&buffers) {
        assert_eq!(stream.download(buffer)?, [value; 3]);
    }
    Ok(())
}

fn discarding_a_tag_leaves_the_rest_awake(fx: &Fixture) -> Outcome {
    let (page, stream, pool) = (fx.page()?, fx.stream()?, fx.context.sleeping_pool()?);
    let (weights, mut cache) =
        (pool.upload("weights", &[7u8; 9])?, pool.alloc::<u8>("cache", 2 * page)?);
    assert_error(pool.discard(&["cache", "cahce"]), ErrorKind::NotFound, &["cahce"]);
    stream.fill(&mut cache.slice_mut(..1)?, 1)?;
    pool.discard(&["cache"])?;
    let stats = pool.stats()?;
    assert_eq!((stats.awake, stats.asleep, stats.device_bytes), (1, 1, page));
    assert_eq!(stream.download(&weights)?, [7; 9]);
    assert_error(stream.fill(&mut cache, 1), ErrorKind::InvalidState, &["asleep"]);
    pool.wake(&["cache"])?;
    stream.fill(&mut cache.slice_mut(..1)?, 2)?;
    pool.sleep(&["weights", "cache"])?;
    pool.discard(&["cache"])?;
    assert_eq!(pool.stats()?.host_bytes, 9);
    pool.wake_all()?;
    assert_eq!(stream.download(&weights)?, [7; 9]);
    Ok(())
}

fn a_range_that_is_asleep_does_not_make_the_next_larger(fx: &Fixture) -> Outcome {
    let (page, pool, mut kept) = (fx.page()?, fx.context.sleeping_pool()?, Vec::new());
    for _ in 0..5 {
        kept.push(pool.alloc::<u8>("a", 256)?);
        pool.sleep(&["a"])?;
    }
    pool.wake_all()?;
    assert_eq!(pool.stats()?.device_bytes, 5 * page);
    // The older ranges have room too.
    for _ in 0..5 {
        kept.push(pool.alloc("a", page - 256)?);
    }
    assert_eq!(pool.stats()?.device_bytes, 5 * page);
    Ok(())
}

fn dropped_buffers_make_room_for_new_ones(fx: &Fixture) -> Outcome {
    let (page, stream, pool) = (fx.page()?, fx.stream()?, fx.context.sleeping_pool()?);
    let mut kept = Vec::new();
    for _ in 0..8 {
        kept.push(pool.alloc::<u8>("a", 256)?);
        stream.fill(&mut pool.alloc::<u8>("a", page / 2)?.slice_mut(..4)?, 1)?;
        stream.synchronize()?;
    }
    assert_eq!(pool.stats()?.device_bytes, page);
    pool.sleep(&["a"])?;
    assert_eq!(pool.stats()?.host_bytes, 8 * 256);
    Ok(())
}

fn random_buffers_never_share_bytes(fx: &Fixture) -> Outcome {
    let (page, pool) = (fx.page()?, fx.context.sleeping_pool()?);
    let (mut rng, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..2000 {
        live.push(pool.alloc::<u8>("a", rng.usize(1..page / 8))?);
        if live.len() > 32 {
            live.swap_remove(rng.usize(..live.len()));
        }
        live.sort_by_key(|it| it.device_ptr().address());
        let start = |index: usize| live[index].device_ptr().address();
        assert!((1..live.len()).all(|it| start(it - 1) + live[it - 1].len() as u64 <= start(it)));
        assert!(pool.stats()?.device_bytes <= 8 * page);
    }
    Ok(())
}

fn bytes_that_work_or_a_graph_still_uses_are_not_reused(fx: &Fixture) -> Outcome {
    fx.page()?;
    fx.isolated(|| {
        let pool = fx.context.sleeping_pool()?;
        let new = || pool.alloc::<u32>("a", 64);
        let (mut queued, mut captured, split, last) = (new()?, new()?, new()?, new()?);
        let (first, parked) = (queued.device_ptr(), Parked::new(&fx.context)?);
        parked.stream.fill(&mut queued, 1)?;
        let (graph, ()) = fx.context.capture(|capture| capture.fill(&mut captured, 1))?;
        let (_, part) = split.split_at(63)?;
        drop((queued, captured));
        assert!(new()?.device_ptr().address() > last.device_ptr().address());
        parked.release()?;
        parked.stream.synchronize()?;
        drop((graph, part));
        assert_eq!(pool.alloc::<u32>("a", 3 * 64)?.device_ptr(), first);
        Ok(())
    })
}
