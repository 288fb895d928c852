//! The pool that sleeps.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;

use polygpu::{Backend, Buffer, Context, ErrorKind, HostOptions, SleepingPool, TransferOptions};

use crate::harness::*;

tests![
    sleep_returns_device_memory_and_saves_only_the_chosen_tags,
    some_tags_can_wake_before_others,
    use_while_asleep_is_an_error,
    sleeping_or_waking_twice_loses_nothing,
    a_misspelt_tag_changes_nothing,
    buffers_and_the_pool_can_be_dropped_while_asleep,
    sleep_drains_work_in_flight,
    sleep_may_race_launches_and_large_copies,
    a_failed_wake_loses_nothing_and_can_be_retried,
    a_kept_host_copy_is_refreshed_by_each_sleep,
    a_buffer_of_several_pieces_is_whole,
    data_is_whole_after_a_hundred_cycles,
];

const LEN: usize = 1001;

fn new_pool(fx: &Fixture) -> Outcome<SleepingPool> {
    fx.page()?;
    Ok(fx.context.sleeping_pool()?)
}

fn filled(pool: &SleepingPool, tag: &str, data: &[u32]) -> Outcome<Buffer<u32>> {
    let mut buffer = pool.alloc(tag, data.len())?;
    pool.context().stream()?.upload_into(data, &mut buffer)?;
    Ok(buffer)
}

/// Buffers awake and asleep, and bytes on the device and the host.
fn stats(pool: &SleepingPool) -> Outcome<[usize; 4]> {
    let stats = pool.stats()?;
    Ok([stats.awake, stats.asleep, stats.device_bytes, stats.host_bytes])
}

fn sleep_returns_device_memory_and_saves_only_the_chosen_tags(fx: &Fixture) -> Outcome {
    fx.require_undeclared_use()?;
    let (pool, page, stream) = (new_pool(fx)?, fx.page()?, fx.stream()?);
    let data = pattern(120, page / 4 + 1);
    let cache_bytes = sized(256, 32) * MIB;
    let (weights, mut cache) =
        (filled(&pool, "weights", &data)?, pool.alloc("cache", cache_bytes / 4)?);
    let _empty = pool.alloc::<u32>("weights", 0)?;
    let (addresses, held) = ((weights.device_ptr(), cache.device_ptr()), 2 * page + cache_bytes);
    assert_eq!(stats(&pool)?, [3, 0, held, 0]);
    let free = fx.settled_memory()?;
    pool.sleep(&["weights"])?;
    fx.assert_free(free + held);
    assert_eq!(stats(&pool)?, [0, 3, 0, 4 * data.len()]);
    pool.wake_all()?;
    fx.assert_free(free);
    assert_eq!(stats(&pool)?, [3, 0, held, 0]);
    assert_eq!((weights.device_ptr(), cache.device_ptr()), addresses);
    assert_same(&stream.download(&weights)?, &data);

    // Addresses from before the sleep lead to the same data.
    let kernels = fx.basic()?.hurried(100);
    // SAFETY: both buffers are awake, have `LEN` elements, and outlive the download.
    unsafe { kernels.hidden_slow_copy(&stream, addresses.0, addresses.1, LEN)? };
    assert_same(&stream.download(&cache.slice_mut(..LEN)?)?, &data[..LEN]);
    Ok(())
}

fn some_tags_can_wake_before_others(fx: &Fixture) -> Outcome {
    let (pool, page, stream) = (new_pool(fx)?, fx.page()?, fx.stream()?);
    let data = [words(121, LEN), words(122, LEN)];
    let (early, late) = (filled(&pool, "early", &data[0])?, filled(&pool, "late", &data[1])?);
    pool.sleep(&["early", "late"])?;
    pool.wake(&["early"])?;
    assert_eq!(stats(&pool)?, [1, 1, page, 4 * LEN]);
    assert_same(&stream.download(&early)?, &data[0]);
    assert_error(stream.download(&late), ErrorKind::InvalidState, &["asleep"]);
    // A new buffer is awake, whatever its tag.
    assert_eq!(stream.download(&filled(&pool, "late", &[5])?)?, [5]);
    pool.wake(&["late"])?;
    assert_same(&stream.download(&late)?, &data[1]);
    Ok(())
}

fn use_while_asleep_is_an_error(fx: &Fixture) -> Outcome {
    let (pool, kernels, stream) = (new_pool(fx)?, fx.basic()?, fx.stream()?);
    // Each size takes another route.
    for len in [LEN, MIB / 4, MIB] {
        let (data, mut other) = (pattern(123, len), stream.zeros::<u32>(len)?);
        let mut buffer = filled(&pool, "a", &data)?;
        pool.sleep(&["a"])?;
        for outcome in [
            kernels.increment(&stream, &mut buffer),
            stream.fill(&mut buffer, 1),
            stream.copy(&other, &mut buffer),
            stream.copy(&buffer, &mut other),
            stream.upload_into(&vec![0; len], &mut buffer),
            stream.download(&buffer).map(drop),
            pollster::block_on(stream.download_async(&buffer)).map(drop),
        ] {
            assert_error(outcome, ErrorKind::InvalidState, &["asleep"]);
        }
        pool.wake_all()?;
        assert_same(&stream.download(&buffer)?, &data);
    }
    Ok(())
}

fn sleeping_or_waking_twice_loses_nothing(fx: &Fixture) -> Outcome {
    let (pool, stream) = (new_pool(fx)?, fx.stream()?);
    let mut buffer = filled(&pool, "a", &[1, 2])?;
    pool.set_keep_host_copies(true)?;
    for save in [&["a"][..], &["a"], &[]] {
        pool.sleep(save)?;
    }
    pool.wake_all()?;
    stream.fill(&mut buffer.slice_mut(1..)?, 3)?;
    stream.synchronize()?;
    pool.wake_all()?;
    assert_eq!(stream.download(&buffer)?, [1, 3]);
    Ok(())
}

fn a_misspelt_tag_changes_nothing(fx: &Fixture) -> Outcome {
    let pool = new_pool(fx)?;
    let buffer = filled(&pool, "weights", &[1, 2])?;
    assert_error(pool.sleep(&["wieghts"]), ErrorKind::NotFound, &["wieghts", "weights"]);
    assert_error(pool.wake(&["wieghts"]), ErrorKind::NotFound, &["wieghts"]);
    assert_eq!(fx.stream()?.download(&buffer)?, [1, 2]);
    Ok(())
}

fn buffers_and_the_pool_can_be_dropped_while_asleep(fx: &Fixture) -> Outcome {
    let (pool, stream) = (new_pool(fx)?, fx.stream()?);
    let free = fx.settled_memory()?;
    let (kept, saved) = (filled(&pool, "a", &[1, 2])?, filled(&pool, "a", &[3])?);
    let discarded = pool.alloc::<u8>("b", sized(64, 32) * MIB)?;
    pool.sleep(&["a"])?;
    drop((saved, discarded));
    pool.wake_all()?;
    assert_eq!(stats(&pool)?, [1, 0, fx.page()?, 0]);
    assert_eq!(stream.download(&kept)?, [1, 2]);
    pool.sleep(&["a"])?;
    drop(pool);
    assert_error(stream.download(&kept), ErrorKind::InvalidState, &["asleep"]);
    drop(kept);
    fx.context.trim()?;
    fx.assert_free(free);
    Ok(())
}

fn sleep_drains_work_in_flight(fx: &Fixture) -> Outcome {
    let (pool, kernels, first, second) = (new_pool(fx)?, fx.basic()?, fx.stream()?, fx.stream()?);
    let data = words(124, LEN);
    let (mut written, read) = (filled(&pool, "saved", &[0; LEN])?, filled(&pool, "lost", &data)?);
    let (from, mut to) = (first.upload(&data)?, second.zeros(LEN)?);
    kernels.slow_copy(&first, &from, &mut written)?;
    kernels.slow_copy(&second, &read, &mut to)?;
    pool.sleep(&["saved"])?;
    assert_same(&second.download(&to)?, &data);
    pool.wake_all()?;
    assert_same(&second.download(&written)?, &data);
    Ok(())
}

/// Whether the call went through. The only error allowed is that the pool is asleep.
fn went_through(outcome: polygpu::Result<()>) -> Outcome<bool> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::InvalidState => {
            thread::yield_now();
            Ok(false)
        }
        outcome => Ok(outcome.map(|()| true)?),
    }
}

fn sleep_may_race_launches_and_large_copies(fx: &Fixture) -> Outcome {
    // A context of its own, so that large copies can be parallel on every backend.
    let context = fx.page().and_then(|_| fx.other_context())?;
    context.set_transfer_options(&TransferOptions::new().threads(3))?;
    let (pool, kernels) = (context.sleeping_pool()?, Basic::new(&context.compile(BASIC)?)?);
    let data = [pattern(125, MIB), pattern(126, MIB)];
    let (mut counts, mut large) = (filled(&pool, "a", &[0; LEN])?, filled(&pool, "a", &data[0])?);
    let (done, launches, copies) = (AtomicBool::new(false), AtomicU32::new(0), AtomicU32::new(0));
    thread::scope(|scope| {
        let launcher = scope.spawn(|| -> Outcome {
            let stream = context.stream()?;
            while !done.load(Relaxed) {
                let launched = went_through(kernels.increment(&stream, &mut counts))?;
                // A flood of launches would starve the other threads on a slow device.
                if launches.fetch_add(launched.into(), Relaxed).is_multiple_of(8) {
                    stream.synchronize()?;
                    thread::sleep(std::time::Duration::from_micros(100));
                }
            }
            Ok(())
        });
        let copier = scope.spawn(|| -> Outcome {
            let (stream, mut seen, mut held) = (context.stream()?, vec![0; MIB], 0);
            while !done.load(Relaxed) {
                if went_through(stream.download_into(&large, &mut seen))? {
                    assert_same(&seen, &data[held]);
                    copies.fetch_add(1, Relaxed);
                }
                if went_through(stream.upload_into(&data[1 - held], &mut large))? {
                    held = 1 - held;
                }
            }
            Ok(())
        });
        let cycles = (0..sized(15, 3)).try_for_each(|_| {
            let before = (launches.load(Relaxed), copies.load(Relaxed));
            let stalled = || launches.load(Relaxed) == before.0 || copies.load(Relaxed) == before.1;
            while stalled() && !launcher.is_finished() && !copier.is_finished() {
                thread::yield_now();
            }
            pool.sleep(&["a"]).and_then(|()| pool.wake_all())
        });
        done.store(true, Relaxed);
        launcher.join().expect("the launcher panicked")?;
        copier.join().expect("the copier panicked")?;
        Outcome::Ok(cycles?)
    })?;
    assert_same(&context.stream()?.download(&counts)?, &[launches.into_inner(); LEN]);
    Ok(())
}

/// Takes the device's memory until less than `unit` is left.
fn hoard(context: &Context, unit: usize) -> Outcome<Vec<Buffer<u8>>> {
    let (mut taken, mut bytes) = (Vec::new(), context.free_memory()? / unit * unit);
    while bytes >= unit {
        match context.alloc_uncached(bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => bytes = bytes / 2 / unit * unit,
            outcome => taken.push(outcome?),
        }
    }
    Ok(taken)
}

fn a_failed_wake_loses_nothing_and_can_be_retried(fx: &Fixture) -> Outcome {
    fx.page()?;
    // On a GPU, each buffer is more than its driver may find by tidying up.
    let (context, unit) = match fx.backend {
        Backend::Host => (host_context(&HostOptions::new().memory_bytes(8 * MIB))?, 2 * MIB),
        _ => (fx.context.clone(), 64 * MIB),
    };
    require(fx.backend == Backend::Host || sized(true, false), "it fills the device")?;
    let (pool, stream) = (context.sleeping_pool()?, context.stream()?);
    let data = [127, 128, 129, 130].map(|seed| pattern(seed, unit / 4));
    let buffers = data.iter().map(|data| filled(&pool, "a", data)).collect::<Outcome<Vec<_>>>()?;
    // Each allocation of the wake in turn is the one that fails.
    for room in (0..4).map(|buffers| buffers * unit) {
        pool.sleep(&["a"])?;
        let spared = context.alloc_uncached::<u8>(room)?;
        let rivals = hoard(&context, unit)?;
        drop(spared);
        context.trim()?;
        let free = context.free_memory()?;
        assert_error(pool.wake_all(), ErrorKind::OutOfMemory, &[]);
        assert_eq!(stats(&pool)?, [0, 4, 0, 4 * unit]);
        assert!(context.free_memory()?.abs_diff(free) < unit / 2, "the wake kept memory");
        assert_error(stream.download(&buffers[0]), ErrorKind::InvalidState, &["asleep"]);
        drop(rivals);
        pool.wake_all()?;
        for (buffer, data) in buffers.iter().zip(&data) {
            assert_same(&stream.download(buffer)?, data);
        }
    }
    Ok(())
}

fn a_kept_host_copy_is_refreshed_by_each_sleep(fx: &Fixture) -> Outcome {
    let (pool, page, stream) = (new_pool(fx)?, fx.page()?, fx.stream()?);
    let mut buffer = pool.alloc::<u32>("a", LEN)?;
    pool.set_keep_host_copies(true)?;
    for value in 1..4 {
        stream.fill(&mut buffer, value)?;
        pool.sleep(&["a"])?;
        pool.wake_all()?;
        assert_eq!(stats(&pool)?, [1, 0, page, 4 * LEN]);
        assert_same(&stream.download(&buffer)?, &[value; LEN]);
    }
    // A copy that is the only one is not a spare.
    pool.sleep(&["a"])?;
    pool.set_keep_host_copies(false)?;
    pool.wake_all()?;
    assert_eq!(stats(&pool)?, [1, 0, page, 0]);
    assert_same(&stream.download(&buffer)?, &[3; LEN]);
    Ok(())
}

fn a_buffer_of_several_pieces_is_whole(fx: &Fixture) -> Outcome {
    require(!flag("POLYGPU_TEST_SMALL"), "POLYGPU_TEST_SMALL is set")?;
    // A piece is 256 MiB.
    let (pool, data) = (new_pool(fx)?, pattern(131, 65 * MIB + 3));
    let buffer = filled(&pool, "a", &data)?;
    pool.sleep(&["a"])?;
    assert_eq!(stats(&pool)?, [0, 1, 0, 4 * data.len()]);
    pool.wake_all()?;
    assert_same(&fx.stream()?.download(&buffer)?, &data);
    Ok(())
}

fn data_is_whole_after_a_hundred_cycles(fx: &Fixture) -> Outcome {
    let (pool, kernels, stream) = (new_pool(fx)?, fx.basic()?, fx.stream()?);
    let (data, cycles) = (pattern(132, fx.page()? / 4 + LEN), sized(100, 5));
    let (weights, mut counts) = (filled(&pool, "a", &data)?, filled(&pool, "a", &[0; LEN])?);
    let _cache = pool.alloc::<u8>("b", 1)?;
    kernels.check(&stream)?;
    let free = fx.settled_memory()?;
    for cycle in 0..cycles {
        pool.set_keep_host_copies(cycle % 10 < 8)?;
        kernels.increment(&stream, &mut counts)?;
        pool.sleep(&["a"])?;
        pool.wake_all()?;
    }
    fx.assert_free(free);
    assert_same(&stream.download(&weights)?, &data);
    assert_same(&stream.download(&counts)?, &[cycles; LEN]);
    Ok(())
}
