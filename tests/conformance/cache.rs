//! Dropped buffers are kept for reuse, within a cap.

use polygpu::{Backend, Buffer, Context, ErrorKind, HostOptions, Runtime};

use crate::harness::*;

tests![
    a_dropped_block_is_reused_and_counted,
    memory_is_split_and_merged_again,
    what_is_beyond_the_cap_goes_back_once_the_device_is_idle,
    trim_keeps_live_buffers_and_work_in_flight,
    idle_memory_is_released_before_running_out,
    a_limit_of_zero_turns_it_off,
    the_environment_turns_it_off,
    a_malformed_limit_is_refused_by_name,
    uncached_buffers_pass_it_by,
    pinned_memory_is_reused_and_zeroed_again,
    a_growing_temporary_leaves_little_behind,
    the_statistics_account_for_every_byte,
    scattered_free_pages_serve_a_large_buffer,
    a_peak_before_a_trim_does_not_excuse_scattered_pages,
    random_buffers_in_pages_keep_their_contents,
];

fn a_dropped_block_is_reused_and_counted(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, stream) = (fx.cache_limit(16 * MIB)?, fx.stream()?);
    let before = fx.context.memory_cache_stats()?;
    let changes = || -> Outcome<_> {
        let now = fx.context.memory_cache_stats()?;
        assert!(now.peak_used_bytes >= before.used_bytes + MIB);
        assert_eq!(now.limit_bytes, 16 * MIB);
        Ok((
            now.used_bytes - before.used_bytes,
            now.idle_bytes,
            now.hits - before.hits,
            now.misses - before.misses,
        ))
    };
    let first = stream.zeros::<u8>(MIB)?;
    let address = first.device_ptr().address();
    assert_eq!(changes()?, (MIB, 0, 0, 1));
    drop(first);
    assert_eq!(changes()?, (0, MIB, 0, 1));
    let second = stream.alloc::<u32>(MIB / 4)?;
    assert_eq!(second.device_ptr().address(), address);
    assert_eq!(changes()?, (MIB, 0, 1, 1));
    Ok(())
}

fn memory_is_split_and_merged_again(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, stream) = (fx.cache_limit(8 * MIB)?, fx.stream()?);
    let start = stream.zeros::<u8>(8 * MIB)?.device_ptr().address();
    let misses = fx.context.memory_cache_stats()?.misses;
    let parts = [stream.zeros::<u8>(MIB)?, stream.zeros(4 * MIB)?, stream.zeros(3 * MIB)?];
    let offsets = parts.each_ref().map(|part| (part.device_ptr().address() - start) as usize);
    assert_eq!(offsets, [0, MIB, 5 * MIB]);
    drop(parts);
    assert_eq!(stream.zeros::<u8>(8 * MIB)?.device_ptr().address(), start);
    assert_eq!(fx.context.memory_cache_stats()?.misses, misses);
    Ok(())
}

fn what_is_beyond_the_cap_goes_back_once_the_device_is_idle(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let (_limit, stream) = (fx.cache_limit(6 * MIB)?, fx.stream()?);
    let stats = || fx.context.memory_cache_stats().map(|it| (it.idle_bytes, it.releasing_bytes));
    drop([stream.alloc::<u8>(2 * MIB)?, stream.alloc(MIB)?, stream.alloc(4 * MIB)?]);
    assert_eq!(stats()?, (6 * MIB, MIB));
    fx.context.synchronize()?;
    assert_eq!(stats()?, (6 * MIB, 0));
    fx.context.set_memory_cache_limit(4 * MIB)?;
    assert_eq!(stats()?, (4 * MIB, 0));
    let hits = fx.context.memory_cache_stats()?.hits;
    let _kept = stream.alloc::<u8>(4 * MIB)?;
    assert_eq!(fx.context.memory_cache_stats()?.hits, hits + 1);
    Ok(())
}

fn trim_keeps_live_buffers_and_work_in_flight(fx: &Fixture) -> Outcome {
    let (_limit, kernels, stream) = (fx.cache_limit(MIB)?, fx.basic()?, fx.stream()?);
    let (data, mut from) = (words(40, 64), stream.alloc(MIB / 4)?);
    let mut to = stream.zeros(64)?;
    stream.upload_into(&data, &mut from.slice_mut(..64)?)?;
    kernels.slow_copy(&stream, &from, &mut to)?;
    let address = from.device_ptr().address();
    drop(from);
    assert!(fx.context.pointer_info(address)?.is_some());
    fx.context.trim()?;
    assert_eq!(fx.context.memory_cache_stats()?.idle_bytes, 0);
    assert_eq!(fx.context.pointer_info(address)?, None);
    assert_same(&stream.download(&to)?, &data);
    Ok(())
}

fn idle_memory_is_released_before_running_out(fx: &Fixture) -> Outcome {
    require(fx.backend == Backend::Host, "only a host device can be made small")?;
    let context = host_context(&HostOptions::new().memory_bytes(8 * MIB))?;
    context.set_memory_cache_limit(8 * MIB)?;
    let stream = context.stream()?;
    drop([stream.zeros::<u8>(3 * MIB)?, stream.zeros(3 * MIB)?]);
    assert_eq!(context.free_memory()?, 2 * MIB);
    let most = stream.zeros::<u8>(5 * MIB)?;
    assert_eq!(context.memory_cache_stats()?.idle_bytes, 0);
    assert_error(stream.alloc::<u8>(4 * MIB), ErrorKind::OutOfMemory, &[]);
    drop(most);
    // This fits only at its exact size, and leaves no room for rounding up the next.
    let odd = context.alloc_uncached::<u8>(4 * MIB - 1)?;
    drop((stream.zeros::<u8>(4 * MIB + 1)?, odd));
    context.trim()?;
    assert_eq!(context.free_memory()?, 8 * MIB);
    Ok(())
}

fn check_off(fx: &Fixture) -> Outcome {
    let (stream, hits) = (fx.stream()?, fx.context.memory_cache_stats()?.hits);
    for _ in 0..3 {
        let buffer = stream.upload(&[7u8; 1001])?;
        assert_same(&stream.download(&buffer)?, &[7; 1001]);
        if fx.backend == Backend::Host {
            let known = fx.context.pointer_info(buffer.device_ptr().address())?;
            assert_eq!(known.map(|known| known.range.end - known.range.start), Some(1001));
        }
    }
    let stats = fx.context.memory_cache_stats()?;
    assert_eq!((stats.limit_bytes, stats.idle_bytes, stats.hits), (0, 0, hits));
    Ok(())
}

fn a_limit_of_zero_turns_it_off(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    let _limit = fx.cache_limit(0)?;
    check_off(fx)
}

fn the_environment_turns_it_off(fx: &Fixture) -> Outcome {
    fx.require_exact_sizes()?;
    fx.in_child(&[("POLYGPU_MEMORY_CACHE_BYTES", "0")], || check_off(fx))?.outcome()
}

fn a_malformed_limit_is_refused_by_name(fx: &Fixture) -> Outcome {
    // The child fails before its body, in making the fixture's context.
    let ended = fx.in_child(&[("POLYGPU_MEMORY_CACHE_BYTES", "lots")], || {
        Ok(Runtime::load(fx.backend)?.device(0)?.primary_context().map(drop)?)
    })?;
    assert_eq!(ended.status.code(), Some(1), "{}", ended.output);
    assert!(ended.output.contains("POLYGPU_MEMORY_CACHE_BYTES=lots"), "{}", ended.output);
    Ok(())
}

fn uncached_buffers_pass_it_by(fx: &Fixture) -> Outcome {
    let (_limit, kernels, stream) = (fx.cache_limit(MIB)?, fx.basic()?, fx.stream()?);
    let before = fx.context.memory_cache_stats()?;
    let (mut from, mut to) = (fx.context.alloc_uncached(64)?, fx.context.alloc_uncached(64)?);
    stream.fill(&mut from, 9)?;
    kernels.slow_copy(&stream, &from, &mut to)?;
    drop(from);
    assert_same(&stream.download(&to)?, &[9; 64]);
    assert_eq!(fx.context.memory_cache_stats()?, before);
    Ok(())
}

fn pinned_memory_is_reused_and_zeroed_again(fx: &Fixture) -> Outcome {
    fx.in_child(&[("POLYGPU_PINNED_CACHE_BYTES", "16777216")], || {
        let stream = fx.stream()?;
        for len in [100, MIB] {
            let mut first = fx.context.alloc_pinned::<u32>(len)?;
            stream.fill(&mut first, 7)?;
            let address = first.device_ptr();
            drop(first);
            stream.synchronize()?;
            let second = fx.context.alloc_pinned::<u32>(len)?;
            assert_eq!(second.device_ptr(), address);
            assert_same(&second.read()?, &vec![0; len]);
        }
        Ok(())
    })?
    .outcome()
}

fn a_growing_temporary_leaves_little_behind(fx: &Fixture) -> Outcome {
    let (_limit, kernels, stream) = (fx.cache_limit(usize::MAX)?, fx.basic()?, fx.stream()?);
    let (largest, before) = (sized(512, 24) * MIB, fx.context.memory_cache_stats()?.held_bytes());
    kernels.delay(&stream)?;
    for bytes in (MIB..=largest).step_by(MIB) {
        stream.fill(&mut stream.alloc::<u8>(bytes)?.slice_mut(..4)?, 1)?;
        let held = fx.context.memory_cache_stats()?.held_bytes() - before;
        assert!(held <= 4 * bytes + 32 * MIB, "{held} bytes are held for {bytes}");
    }
    Ok(fx.context.trim()?)
}

fn the_statistics_account_for_every_byte(fx: &Fixture) -> Outcome {
    let (_limit, kernels, stream) = (fx.cache_limit(64 * MIB)?, fx.basic()?, fx.stream()?);
    let held = || fx.context.memory_cache_stats().map(|stats| stats.held_bytes());
    let all = fx.settled_memory()? + held()?;
    let (mut live, mut random) = (Vec::new(), fastrand::Rng::with_seed(5));
    for step in 0..sized(300, 40) {
        let bytes = 1 << random.u32(..sized(27, 23));
        match step % 10 {
            0 => kernels.delay(&stream)?,
            1 => stream.fill(&mut fx.context.alloc_uncached::<u8>(2 * MIB)?.slice_mut(..1)?, 1)?,
            2..6 if !live.is_empty() => drop(live.swap_remove(random.usize(..live.len()))),
            _ => live.push(stream.alloc::<u8>(bytes + random.usize(..bytes))?),
        }
        fx.assert_free(all - held()?);
    }
    drop(live);
    Ok(fx.context.trim()?)
}

/// Runs `body` with a context that makes large buffers of pages.
fn with_pages(fx: &Fixture, body: impl FnOnce(&Context) -> Outcome) -> Outcome {
    require(fx.backend != Backend::Rocm, "HIP's virtual memory is not relied on")?;
    let variables = [("POLYGPU_MEMORY_PAGES", "1"), ("POLYGPU_MEMORY_CACHE_BYTES", "8589934592")];
    let small = HostOptions::new().memory_bytes(1 << 30);
    let context =
        || if fx.backend == Backend::Host { host_context(&small) } else { Ok(fx.context.clone()) };
    fx.in_child(&variables, || body(&context()?))?.outcome()
}

/// Two pages.
fn unit_of_pages(fx: &Fixture) -> usize {
    if fx.backend == Backend::Host { 8 * MIB } else { 64 * MIB }
}

/// Frees every other one of 16 buffers, and sees that a buffer of the sum takes their pages.
fn check_gathering(context: &Context, unit: usize) -> Outcome {
    let (stream, mut kept) = (context.stream()?, Vec::new());
    for value in 0..16 {
        kept.push(stream.alloc::<u8>(unit)?);
        stream.fill(&mut kept[value as usize].slice_mut(unit - 8..)?, value)?;
    }
    let kept: Vec<_> = kept.into_iter().step_by(2).collect();
    stream.synchronize()?;
    let mut large = stream.alloc::<u8>(8 * unit)?;
    stream.fill(&mut large, 99)?;
    let stats = context.memory_cache_stats()?;
    assert!(stats.held_bytes() <= stats.used_bytes + 2 * unit, "{stats:?}");
    let known = context.pointer_info(large.device_ptr().address())?.expect("it is a buffer");
    assert!(known.range.end >= large.device_ptr().address() + 8 * unit as u64);
    assert!(context.mapping_at(large.device_ptr().address())?.is_none());
    for (value, buffer) in (0..).step_by(2).zip(&kept) {
        assert_eq!(stream.download(&buffer.slice(unit - 8..)?)?, [value; 8]);
    }
    Ok(())
}

fn scattered_free_pages_serve_a_large_buffer(fx: &Fixture) -> Outcome {
    with_pages(fx, |context| check_gathering(context, unit_of_pages(fx)))
}

fn a_peak_before_a_trim_does_not_excuse_scattered_pages(fx: &Fixture) -> Outcome {
    with_pages(fx, |context| {
        let unit = unit_of_pages(fx);
        drop(context.stream()?.alloc::<u8>(24 * unit)?);
        context.trim()?;
        check_gathering(context, unit)?;
        assert!(context.memory_cache_stats()?.peak_used_bytes >= 24 * unit);
        Ok(())
    })
}

fn random_buffers_in_pages_keep_their_contents(fx: &Fixture) -> Outcome {
    with_pages(fx, |context| {
        let (all, scale) =
            (context.free_memory()?, if fx.backend == Backend::Host { 1 } else { 8 });
        on_threads(|id| {
            let (stream, mut random) = (context.stream()?, fastrand::Rng::with_seed(id.into()));
            let mut live = Vec::<(Buffer<u32>, u32)>::new();
            for step in 0..sized(60, 12) {
                let mut buffer = stream.alloc(random.usize(MIB / 4..scale * 3 * MIB))?;
                // Every MiB has a mark, so that a page in the wrong place shows.
                let marks = (0..buffer.len()).step_by(MIB / 4).chain([buffer.len() - 1]);
                for at in marks {
                    stream.fill(&mut buffer.slice_mut(at..=at)?, id << 16 | step)?;
                }
                live.push((buffer, id << 16 | step));
                if live.len() > 4 {
                    let (buffer, mark) = live.swap_remove(random.usize(..live.len()));
                    for at in (0..buffer.len()).step_by(MIB / 4).chain([buffer.len() - 1]) {
                        assert_eq!(stream.download(&buffer.slice(at..=at)?)?, [mark]);
                    }
                }
                if step % 20 == 19 {
                    context.try_trim()?;
                }
            }
            Ok(())
        })?;
        context.trim()?;
        assert_eq!(context.memory_cache_stats()?.held_bytes(), 0);
        assert!(fx.backend != Backend::Host || context.free_memory()? == all);
        Ok(())
    })
}
