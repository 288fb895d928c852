//! A sleeping pool's small buffers, and discarding one tag.

use polygpu::ErrorKind;

use crate::harness::*;

tests![
    small_buffers_share_pages_and_survive_a_sleep,
    a_small_buffer_is_awake_whatever_its_tag_is,
    discarding_a_tag_leaves_the_rest_awake,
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
